"""Stores the beats of a stream, and a descriptor of each chunk."""

from typing import TypeAlias

from amaranth.hdl import Cat, Module, Mux, Signal, Value
from amaranth.lib import memory, stream, wiring
from amaranth.lib.wiring import In, Out, connect, flipped
from amaranth.utils import ceil_log2

from ....config import Config
from ...lib.deep_ram import DeepRam
from ...lib.fifo import FEED_SLACK, feed
from ...lib.logic import choose, named, registered
from ...lib.offer import offer
from ...lib.ram import block_ram
from ...lib.rollback_fifo import RollbackPointers
from ..source.sizes import can_drop, held_words, word_beats
from . import layouts
from .drop_ledger import DropLedger
from .layouts import PAGE_BITS, End, channel_of, lane_bits
from .read_ahead import ReadAhead

#: `room` is one register behind the FIFOs' `has_space`, which lets one more beat in.
FIFO_SLACK = FEED_SLACK + 1
#: The beats that a source may still give a queue pair after its bit of `qp_ready` has fallen.
GRACE_BEATS = 32
#: From a beat at the core's port to `qp_ready`: the splitter's two stages, the write, `level`,
#: `ready`, and the port's register.
_READY_LATENCY = 6
#: There is one chunk descriptor for so many bytes of a channel.
_BYTES_PER_DESCRIPTOR = 64
#: Without an input FIFO: space for the next chunk to come in, and get through the framer, while
#: one goes out.
_LEAST_BYTES = 2 << PAGE_BITS
_LEAST_BEATS = 128

_Ram: TypeAlias = memory.ReadPort | DeepRam


class InputBuffer(wiring.Component):
    """Each channel is a FIFO of beats and a FIFO of descriptors. All channels share the RAMs, and
    each has a fixed part of them, so one that is full takes nothing from the others.

    Without `input_fifo_kib`, each beat and chunk is committed at once, and a full channel stalls
    the source. With it, a message is committed at its end, and rolled back if it does not fit.

    Latency: 4 cycles from a commit to `chunks`, and 5 from `switch`. With `input_fifo_kib` the
    RAMs are `DeepRam`s, whose latency adds to both.

    Members
    -------
    delimited : In
        From the splitter. With `input_fifo_kib`, its `room` is always 1.
    ready : Out
        One bit for each queue pair: its channel has space for `GRACE_BEATS` more. Only without
        `input_fifo_kib`.
    empty : Out
        One bit for each channel. It falls in the cycle after a commit, and may rise late.
    settled : Out
        With `input_fifo_kib`, one bit for each queue pair: no message and no gap of it waits here.
    channel, switch : In
        The channel that `chunks` shows. It changes only in the cycle after `switch`.
    chunks : Out
        Its descriptors. `switch` withdraws the one on offer.
    beats : In
        For reading the payload of the chunks that were taken.
    trailing_gaps, gaps_wait : Out, In
        The drop ledger's.
    port_gaps : In
        If a source port can drop: its gaps, between the messages of their queue pair.
    overflow : Out
        Pulses for each message that was dropped.
    peak : Out
        With `input_fifo_kib`: the most bytes that a channel has held since reset.
    """

    def __init__(self, config: Config) -> None:
        self._config = config
        core, channels = config.core, len(layouts.channels(config))
        least = max(_LEAST_BYTES, _LEAST_BEATS << lane_bits(config))
        if core.has_source_port:
            word_bytes = max(core.word_bytes, _BYTES_PER_DESCRIPTOR)
            least = 1 << ceil_log2(least + _late_words(config) * word_bytes)
        size = core.input_fifo_kib * 1024 if core.input_fifo_kib else least
        self._beats, self._chunks = (
            [RollbackPointers(depth=depth, slack=FIFO_SLACK) for _ in range(channels)]
            for depth in (size >> lane_bits(config), size // _BYTES_PER_DESCRIPTOR)
        )
        gaps = stream.Signature(layouts.trailing_gap_layout(config))
        super().__init__(
            {
                "delimited": In(feed(layouts.delimited_beat_layout(config))),
                "ready": Out(len(config.qp), init=(1 << len(config.qp)) - 1),
                "empty": Out(channels),
                "settled": Out(len(config.qp)),
                "channel": In(layouts.channel_bits(config)),
                "switch": In(1),
                "chunks": Out(offer(layouts.stored_chunk_layout(config))),
                "beats": In(layouts.beat_reads(config)),
                "trailing_gaps": Out(gaps),
                "gaps_wait": In(len(config.qp)),
                **({"port_gaps": In(gaps)} if can_drop(config) else {}),
                "overflow": Out(1),
                "peak": Out(range(size)),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        config, delimited = self._config, self.delimited.payload
        channel = named(m, channel_of(config, delimited.chunk.qp), "write_channel")
        read_channel = named(m, channel_of(config, self.beats.qp), "read_channel")
        for number, (beats, chunks) in enumerate(zip(self._beats, self._chunks, strict=True)):
            m.submodules[f"beats{number}"], m.submodules[f"chunks{number}"] = beats, chunks
            m.d.comb += [
                beats.push.eq(self.delimited.valid & (channel == number)),
                chunks.push.eq(beats.push & delimited.ends_chunk),
                chunks.pop.eq(self.chunks.valid & self.chunks.ready & (self.channel == number)),
                self.empty[number].eq(chunks.empty),
            ]

        write_at = _address(channel, self._beats, "write_at")
        beat_ram = self._ram(m, "beat_ram", self.delimited.valid, write_at, delimited.data)
        self._read_beats(m, beat_ram, read_channel)
        ends_chunk = self.delimited.valid & delimited.ends_chunk
        write_at = _address(channel, self._chunks, "write_at")
        readers = [self._ram(m, "chunk_ram", ends_chunk, write_at, delimited.chunk.as_value())]
        if config.core.input_fifo_kib:
            readers.append(self._drop_what_does_not_fit(m, channel))
            self._track_peak(m, channel)
        else:
            self._stall_when_full(m)
        self._fetch_chunks(m, readers)
        return m

    def _ram(self, m: Module, name: str, write: Value, at: Value, word: Value) -> _Ram:
        core, depth = self._config.core, len(self.empty) << len(at) - len(self.channel)
        # UltraRAM needs its output register at any depth.
        if core.input_fifo_kib or core.input_fifo_ram == "ultra":
            m.submodules[name] = deep = DeepRam(
                width=len(word), depth=depth, style=core.input_fifo_ram
            )
            writer, reader = deep.writer, deep
        else:
            m.submodules[name] = ram = block_ram(len(word), depth)
            writer, reader = ram.write_port(), ram.read_port()
        m.d.comb += [writer.en.eq(write), writer.addr.eq(at), writer.data.eq(word)]
        return reader

    def _read_beats(self, m: Module, ram: _Ram, channel: Value) -> None:
        reads = Cat(self.beats.read & (channel == number) for number in range(len(self._beats)))
        pops = Cat(fifo.pop for fifo in self._beats)
        if not isinstance(ram, DeepRam):
            m.d.comb += pops.eq(reads)
            m.d.comb += ram.addr.eq(_address(channel, self._beats, "read_at"))
            m.d.comb += self.beats.data.eq(ram.data)
            return
        m.submodules.beats_ahead = ahead = ReadAhead(self._beats, [ram])
        turns = named(m, channel != ahead.channel, "turns")
        # `read` waits for `late`, so the pointers follow in the next cycle. No turn is that quick.
        m.d.sync += [ahead.channel.eq(channel), ahead.restart.eq(turns), pops.eq(reads)]
        m.d.comb += [
            ahead.pop.eq(self.beats.read),
            self.beats.late.eq(turns | ahead.restart | ~ahead.available),
            self.beats.data.eq(registered(m, ahead.oldest, "beat_read")),
        ]

    def _fetch_chunks(self, m: Module, readers: list[_Ram]) -> None:
        m.submodules.chunks_ahead = ahead = ReadAhead(self._chunks, readers)
        # A RAM's output is too slow for the logic that reads a chunk.
        copy = Signal(self.chunks.payload.shape(), reset_less=True)
        is_free = named(m, ~self.chunks.valid | self.chunks.ready, "is_free")
        m.d.comb += [
            ahead.channel.eq(self.channel),
            ahead.pop.eq(ahead.available & is_free),
            self.chunks.payload.eq(copy),
        ]
        m.d.sync += ahead.restart.eq(self.switch)
        with m.If(is_free):
            m.d.sync += self.chunks.valid.eq(ahead.available)
        with m.If(ahead.pop):
            m.d.sync += copy.eq(ahead.oldest)
        with m.If(self.switch | ahead.restart):
            m.d.sync += self.chunks.valid.eq(0)

    def _stall_when_full(self, m: Module) -> None:
        config, fifos = self._config, self._beats + self._chunks
        m.d.comb += [fifo.commit.eq(1) for fifo in fifos]
        m.d.sync += self.delimited.room.eq(Cat(fifo.has_space for fifo in fifos).all())

        def threshold(fifo: RollbackPointers) -> int:
            late = _late_words(config) * (word_beats(config) if fifo in self._beats else 1)
            return (1 << len(fifo.level)) - fifo.reserve - late - _READY_LATENCY

        page_beats = 1 << PAGE_BITS - lane_bits(config)
        assert threshold(self._beats[0]) > page_beats, "a source must be able to finish a chunk"
        ready = [
            (beats.level < threshold(beats)) & (chunks.level < threshold(chunks))
            for beats, chunks in zip(self._beats, self._chunks, strict=True)
        ]
        m.d.sync += self.ready.eq(Cat(ready[number] for number in layouts.channel_numbers(config)))

    def _drop_what_does_not_fit(self, m: Module, channel: Value) -> _Ram:
        """Returns the reader of the gap before each message, at its first descriptor's address."""
        config, delimited = self._config, self.delimited.payload
        chunk = delimited.chunk
        m.submodules.ledger = ledger = DropLedger(config)
        connect(m, ledger.trailing_gaps, flipped(self.trailing_gaps))
        pairs = list(zip(self._beats, self._chunks, strict=True))
        has_space = [beats.has_space & chunks.has_space for beats, chunks in pairs]
        ends_message = named(m, self.delimited.valid & (chunk.end != End.SPLIT), "ends_message")
        dropping = Signal()
        is_doomed = dropping | choose(chunk.qp, ledger.must_drop)
        if can_drop(config):
            is_doomed |= delimited.spoiled
        is_doomed = named(m, is_doomed, "is_doomed")
        drops = named(m, is_doomed | ~choose(channel, has_space), "drops")
        with m.If(self.delimited.valid):
            m.d.sync += dropping.eq(drops & ~ends_message)
        # Each channel decides for itself, since `drops` takes longer.
        for (beats, chunks), fits in zip(pairs, has_space, strict=True):
            for fifo in (beats, chunks):
                m.d.comb += fifo.commit.eq(ends_message)
                m.d.comb += fifo.rollback.eq(beats.push & (is_doomed | ~fits))

        end = ledger.ends.payload
        m.d.sync += [
            ledger.ends.valid.eq(ends_message),
            end.qp.eq(chunk.qp),
            end.dropped.eq(drops),
            end.last_byte.eq(Cat(chunk.last_byte, delimited.page)),
        ]
        m.d.comb += [
            ledger.empty.eq(Cat(self.empty[number] for number in layouts.channel_numbers(config))),
            ledger.gaps_wait.eq(self.gaps_wait),
            self.settled.eq(ledger.empty & ~ledger.has_gap),
            self.delimited.room.eq(1),
            self.overflow.eq(ledger.ends.valid & end.dropped),
        ]
        if can_drop(config):
            self._enter_port_gaps(m, ledger, ends_message)
        # This write comes a cycle after the commit, and the first read a cycle after that.
        first_at = registered(m, _address(channel, self._chunks, "committed_at"), "first_at")
        kept = ledger.ends.valid & ~end.dropped
        return self._ram(m, "gap_ram", kept, first_at, Cat(ledger.follows_gap, ledger.gap))

    def _enter_port_gaps(self, m: Module, ledger: DropLedger, ends_message: Value) -> None:
        """Each takes the place of a dropped message, in a cycle in which none ends."""
        gaps, end = self.port_gaps, ledger.ends.payload
        enters = gaps.valid & ~gaps.ready & ~ends_message
        m.d.sync += [
            end.from_port.eq(enters),
            end.spoiled.eq(ends_message & self.delimited.payload.spoiled),
        ]
        with m.If(enters):
            m.d.sync += [ledger.ends.valid.eq(1), end.qp.eq(gaps.payload.qp), end.dropped.eq(1)]
        m.d.comb += [gaps.ready.eq(end.from_port), ledger.port_gap.eq(gaps.payload.gap)]
        # The port counts its own.
        with m.If(end.from_port | end.spoiled):
            m.d.comb += self.overflow.eq(0)

    def _track_peak(self, m: Module, channel: Value) -> None:
        written = registered(m, channel, "written_channel", cycles=2)
        level = registered(m, choose(written, [each.level for each in self._beats]), "level")
        peak = Signal(len(level))
        m.d.sync += peak.eq(Mux(level > peak, level, peak))
        m.d.comb += self.peak.eq(peak << lane_bits(self._config))


def _late_words(config: Config) -> int:
    """What may still come after `ready` has fallen. Each beat of a source may begin a word."""
    return GRACE_BEATS + held_words(config) * config.core.has_source_port


def _address(channel: Value, fifos: list[RollbackPointers], pointer: str) -> Value:
    return Cat(choose(channel, [getattr(fifo, pointer) for fifo in fifos]), channel)
