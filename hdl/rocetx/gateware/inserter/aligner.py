"""Moves payload to where it lies behind the header."""

from collections.abc import Sequence

from amaranth.hdl import Cat, Module, Mux, Signal
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from ...config import Config
from ..logic import choose, lookup, named, registered, runs
from ..packets import payload_layout
from ..storage import Ring, banks, delayed_by_ram, feed

_DEPTH = 16


class Aligner(wiring.Component):
    """A queue of payload beats, read out `offsets[offset]` bytes late.

    The lanes that wrap around are read from the entry before, so no register holds them over.

    Members
    -------
    payload : In
    available, pop : Out, In
    offset, header_only, header_ends : In
        What the beat being read holds of the header; those bytes come out as 0.
    data, abort : Out
        Two cycles after the read.
    """

    def __init__(self, config: Config, offsets: Sequence[int]) -> None:
        self._lanes = config.core.width // 8
        self._offsets = offsets
        super().__init__(
            {
                "payload": In(feed(payload_layout(config))),
                "available": Out(1),
                "pop": In(1),
                "offset": In(range(len(offsets))),
                "header_only": In(1),
                "header_ends": In(1),
                "data": Out(config.core.width),
                "abort": Out(1),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        lanes, offsets = self._lanes, self._offsets
        m.submodules.ring = ring = Ring(depth=_DEPTH)
        m.d.comb += [
            ring.push.eq(self.payload.valid),
            ring.publish.eq(self.payload.valid),
            ring.pop.eq(self.pop),
            self.payload.room.eq(ring.room),
            self.available.eq(ring.available),
        ]

        pushed = {"write": ring.push, "write_at": ring.write_at}
        wraps = [[lane + offset >= lanes for offset in offsets] for lane in range(lanes)]
        stored = Cat(self.payload.payload.abort, self.payload.payload.data)
        # The first lane never wraps, so the abort flag travels with it.
        bits_wrap = [wraps[0], *(lane for lane in wraps for _ in range(8))]
        read = []
        for run in runs(bits_wrap):
            wrapped = lookup(self.offset, bits_wrap[run.start])
            next_read_at = named(m, Mux(wrapped, ring.last_read_at, ring.read_at), "next_read_at")
            for number, bank in enumerate(banks(stored[run])):
                # The first value is never used, but keeps synthesis from merging the two copies.
                first = number % 2 * (_DEPTH - 1)
                read_at = Signal(range(_DEPTH), init=first, reset_less=True)
                m.d.sync += read_at.eq(next_read_at)
                read.append(delayed_by_ram(m, bank, **pushed, read_at=read_at))
        entries = named(m, Cat(read), "entries")
        m.d.sync += self.abort.eq(entries[0] & registered(m, self.pop, "popped", reset=True))

        choices = [entries[1:].rotate_left(8 * offset) for offset in offsets]
        rotated = named(m, choose(registered(m, self.offset, "rotation"), choices), "rotated")
        in_header = [[lane < offset for offset in offsets] for lane in range(lanes)]
        aligned = Signal(8 * lanes, reset_less=True)
        for run in runs(in_header):
            clear = self.header_only | self.header_ends & lookup(self.offset, in_header[run.start])
            bits = slice(8 * run.start, 8 * run.stop)
            m.d.sync += aligned[bits].eq(Mux(registered(m, clear, "clear"), 0, rotated[bits]))
        m.d.comb += self.data.eq(aligned)
        return m
