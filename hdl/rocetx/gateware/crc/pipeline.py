"""The CRC of a frame, one beat every cycle."""

from collections.abc import Sequence

from amaranth.hdl import Cat, Const, Module, Mux, Signal, Value
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from ..logic import named, registered
from . import algebra
from .narrowing import Sum, narrow, powers
from .sharing import share

#: Frames end this many bytes before a word does, as the IP header starts two bytes into one.
_BYTES_AFTER_END = 2
#: The bits that a beat is narrowed to in each cycle, such that an XOR has about 16 inputs.
_STAGES = {32: (), 64: (32,), 128: (56,), 256: (104, 48), 512: (160, 64), 1024: (304, 120, 56)}


class CrcPipeline(wiring.Component):
    """CRC-32, from a state of zero, of frames whose length is 2 more than a multiple of 4.

    It never stalls. The last beat is filled up with zeros, which are taken back afterwards;
    without `exact`, all but the first two bytes of them stay in the state.

    Members
    -------
    valid, data, last : In
        One beat. Bits that are not to count must be 0.
    last_word : In
        On the last beat, the index of the 32-bit word in which the frame ends.
    seeds : In
        Bit n adds `seeds[n]` to the state at the end of this beat.
    state : Out
        `latency` cycles after the last beat: the CRC register, not inverted. With `exact`, it
        comes through logic.
    """

    def __init__(self, *, width: int, seeds: Sequence[int], exact: bool = True) -> None:
        self._width = width
        self._seeds = seeds
        word_bits = (width // 32).bit_length() - 1 if exact else 0
        self.latency = len(_STAGES[width]) + max(1, word_bits)
        super().__init__(
            {
                "valid": In(1),
                "data": In(width),
                "last": In(1),
                "last_word": In(word_bits),
                "seeds": In(len(seeds)),
                "state": Out(32),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        stages = _STAGES[self._width]

        early = -8 * _BYTES_AFTER_END
        columns = (
            *algebra.data_matrix(self._width, then_shift=early),
            *(algebra.shifted(seed, early) for seed in self._seeds),
        )
        beat = Cat(self.data, self.seeds)
        for size in stages:
            beat = registered(m, _sums(m, narrow(columns, size), beat), "narrowed")
            columns = powers(size)

        valid = registered(m, self.valid, "valid", cycles=len(stages), reset=True)
        carried = Signal(32)
        step = [*columns, *algebra.shift_matrix(self._width)]
        total = named(m, _times(m, step, Cat(beat, carried)), "total")
        with m.If(valid):
            m.d.sync += carried.eq(total)
        with m.If(registered(m, self.valid & self.last, "ended", cycles=len(stages), reset=True)):
            m.d.sync += carried.eq(0)

        state = registered(m, total, "with_zeros")
        for bit, ends_late in enumerate(self.last_word):
            state = registered(m, state, "zeros_undone") if bit else state
            keep = registered(m, ends_late, "ends_late", cycles=len(stages) + 1 + bit)
            undone = _times(m, algebra.shift_matrix(-32 << bit), state)
            state = Mux(keep, state, undone)
        m.d.comb += self.state.eq(state)
        return m


def _times(m: Module, matrix: Sequence[int], value: Value) -> Value:
    terms, outputs = share(tuple(matrix))
    return _sums(m, outputs, Cat(value, _sums(m, terms, value)))


def _sums(m: Module, sums: Sequence[Sum], value: Value) -> Value:
    # Words are much faster to elaborate and to simulate than a whole beat.
    starts = range(0, len(value), 32)
    bits = [bit for start in starts for bit in named(m, value[start : start + 32], "word")]
    xors = [Cat(bits[index] for index in each).xor() if each else Const(0, 1) for each in sums]
    return Cat(named(m, Cat(xors[at : at + 32]), "sums") for at in range(0, len(xors), 32))
