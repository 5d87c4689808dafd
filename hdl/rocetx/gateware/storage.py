"""Queues and tables in distributed RAM."""

from collections.abc import Sequence

from amaranth.hdl import Module, Mux, Shape, ShapeLike, Signal, Value
from amaranth.lib import memory, stream, wiring
from amaranth.lib.wiring import In, Out

from .logic import lookup, named


def lutram(shape: ShapeLike, depth: int, init: Sequence[int] = ()) -> memory.Memory:
    return memory.Memory(shape=shape, depth=depth, init=init, attrs={"ram_style": "distributed"})


def delayed_by_ram(
    m: Module, value: Value, *, write: Value, write_at: Value, read_at: Value
) -> Value:
    """One lane of a queue whose addresses are kept elsewhere. Reading is combinational."""
    ram = lutram(len(value), 1 << len(write_at))
    m.submodules += ram
    writer, reader = ram.write_port(), ram.read_port(domain="comb")
    m.d.comb += [
        writer.en.eq(write),
        writer.addr.eq(write_at),
        writer.data.eq(value),
        reader.addr.eq(read_at),
    ]
    return reader.data


def feed(payload: ShapeLike) -> wiring.Signature:
    """A stream whose back-pressure comes early, so that the source's pipeline needs no stall.

    Every `valid` cycle is a transfer. After the last cycle with `room`, two more may follow.
    """
    return wiring.Signature({"payload": Out(payload), "valid": Out(1), "room": In(1)})


class Ring(wiring.Component):
    """The addresses and flags of a queue. All outputs are registers.

    An entry is written on `push`, becomes readable on `publish`, and is released on `pop`.
    `room` is as in `feed`, and leaves the entry at `last_read_at` untouched.

    A source that announces each push by a `claim`, in a cycle with `room`, can use more of the
    queue, and may push any time later.
    """

    def __init__(self, *, depth: int, claimed: bool = False) -> None:
        assert depth >= 8 and depth.bit_count() == 1
        self._depth = depth
        self._claimed = claimed
        super().__init__(
            {
                "claim": In(1),
                "push": In(1),
                "publish": In(1),
                "pop": In(1),
                "write_at": Out(range(depth)),
                "publish_at": Out(range(depth)),
                "read_at": Out(range(depth)),
                "last_read_at": Out(range(depth), init=depth - 1),
                "available": Out(1),
                "room": Out(1, init=1),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        next_read_at = Signal(range(self._depth), init=1)
        with m.If(self.push):
            m.d.sync += self.write_at.eq(self.write_at + 1)
        with m.If(self.publish):
            m.d.sync += self.publish_at.eq(self.publish_at + 1)
        with m.If(self.pop):
            m.d.sync += [
                next_read_at.eq(next_read_at + 1),
                self.read_at.eq(next_read_at),
                self.last_read_at.eq(self.read_at),
            ]
        remains = Mux(self.pop, next_read_at != self.publish_at, self.available)
        m.d.sync += [self.available.eq(self.publish | remains), self.room.eq(self._has_room(m))]
        return m

    def _has_room(self, m: Module) -> Value:
        if self._claimed:
            claim_at = Signal.like(self.write_at)
            with m.If(self.claim):
                m.d.sync += claim_at.eq(claim_at + 1)
            return ~(claim_at - self.read_at)[1 : len(claim_at)].all()
        level = (self.write_at - self.read_at)[: len(self.read_at)]
        # A quarter stays free, or what can still come, so that the top bits of `level` decide.
        limit = self._depth - max(4, self._depth // 4)
        return lookup(level[-2:], [n * self._depth // 4 < limit for n in range(4)])


class Queue(wiring.Component):
    """Turns a `feed` into a stream with registered outputs. Latency: 2 cycles."""

    def __init__(self, payload: ShapeLike, *, depth: int = 16) -> None:
        self._depth = depth
        super().__init__({"i": In(feed(payload)), "o": Out(stream.Signature(payload))})

    def elaborate(self, platform: object) -> Module:
        m = Module()
        m.submodules.ring = ring = Ring(depth=self._depth)
        oldest = delayed_by_ram(
            m,
            Value.cast(self.i.payload),
            write=self.i.valid,
            write_at=ring.write_at,
            read_at=ring.read_at,
        )
        m.d.comb += [
            ring.push.eq(self.i.valid),
            ring.publish.eq(self.i.valid),
            self.i.room.eq(ring.room),
        ]
        ready = output_register(m, self.o, oldest, ring.available)
        m.d.comb += ring.pop.eq(ring.available & ready)
        return m


class Table:
    """One value for each queue pair, with one writer and combinational readers.

    It is a register for one queue pair and distributed RAM for more; `rst` clears neither.
    """

    def __init__(self, m: Module, name: str, shape: ShapeLike, init: Sequence[int]) -> None:
        self._m = m
        self._shape = shape
        self._ram = None
        width = Shape.cast(shape).width
        if len(init) == 1:
            self._register = Signal(width, name=name, init=init[0], reset_less=True)
        else:
            # A full power of two, so that no index reads an undefined value.
            m.submodules[name] = self._ram = lutram(width, 1 << (len(init) - 1).bit_length(), init)

    def read(self, index: Value) -> Value:
        value = Signal(self._shape, name="entry")
        if self._ram is None:
            self._m.d.comb += value.eq(self._register)
        else:
            port = self._ram.read_port(domain="comb")
            self._m.d.comb += [port.addr.eq(index), value.eq(port.data)]
        return value

    def write(self, index: Value, value: Value, *, when: Value) -> None:
        if self._ram is None:
            with self._m.If(when):
                self._m.d.sync += self._register.eq(value)
        else:
            port = self._ram.write_port()
            self._m.d.comb += [port.addr.eq(index), port.data.eq(value), port.en.eq(when)]


def output_register(m: Module, o: stream.Interface, payload: Value, valid: Value) -> Value:
    """Drives `o` from a register; returns whether that takes `payload` in this cycle."""
    held = Signal(o.payload.shape(), reset_less=True, name="out")
    # The wide enable has far to go, and would slow down any control logic that shared it.
    full = Signal()
    with m.If(~full | o.ready):
        m.d.sync += [full.eq(valid), held.eq(payload)]
    m.d.comb += o.payload.eq(held)
    ready = named(m, ~o.valid | o.ready, "out_ready")
    with m.If(ready):
        m.d.sync += o.valid.eq(valid)
    return ready
