"""The test pattern, and a checker that locates its gaps and damage.

The pattern is a stream of 64-bit little-endian words. Word n, from 0, is (n + 1) * MULTIPLIER
modulo 2^64. The multiplier is odd, so every word gives its own position.
"""

import functools
from dataclasses import dataclass
from typing import Literal

__all__ = ["Checker", "Fault", "generate"]

MULTIPLIER = 0x9E3779B97F4A7C15
MAX_FAULTS = 1000

_MODULUS = 1 << 64
_INVERSE = pow(MULTIPLIER, -1, _MODULUS)
_BLOCK_WORDS = 1024
_BLOCK_BYTES = 8 * _BLOCK_WORDS
# Any stretch this long holds two whole words, wherever it starts.
_RESYNC_BYTES = 23


def generate(offset: int, length: int) -> bytes:
    """`length` bytes of the pattern, from byte `offset`."""
    if offset < 0 or length < 0:
        raise ValueError(f"offset {offset} and length {length} must not be negative")
    first, skip = divmod(offset, _BLOCK_BYTES)
    count = -(-(skip + length) // _BLOCK_BYTES)
    return b"".join(map(_block, range(first, first + count)))[skip : skip + length]


def word_offset(word: int) -> int:
    """The byte offset at which the 64-bit `word` stands in the pattern."""
    return 8 * ((word * _INVERSE - 1) % _MODULUS)


@functools.cache
def _lanes() -> tuple[int, int, int]:
    """Long integers with a word in every 128 bits, so that one addition advances them all."""
    ones = sum(1 << 64 * word for word in range(0, _BLOCK_WORDS, 2))
    ramp = sum(word * MULTIPLIER << 64 * word for word in range(0, _BLOCK_WORDS, 2))
    return ones, ramp, ones * (_MODULUS - 1)


@functools.lru_cache(maxsize=2)
def _block(index: int) -> bytes:
    ones, ramp, mask = _lanes()
    even, odd = (
        ramp + ones * ((index * _BLOCK_WORDS + lane) * MULTIPLIER % _MODULUS) & mask
        for lane in (1, 2)
    )
    return (even | odd << 64).to_bytes(_BLOCK_BYTES, "little")


@dataclass(frozen=True)
class Fault:
    """At byte `position` of what was received, `length` bytes are missing, repeated or wrong."""

    kind: Literal["gap", "repeat", "damage"]
    position: int
    length: int


class Checker:
    """Takes received bytes in pieces of any size. The first should be the pattern's `offset`.

    After a fault, two good words in a row find the place again; faults closer than that merge.
    `faults` keeps the first 1000, and `fault_count` counts them all.
    """

    def __init__(self, offset: int = 0) -> None:
        self.faults: list[Fault] = []
        self.fault_count = 0
        self._shift = offset  # the pattern's offset, less the position in what was received
        self._position = 0  # of the first byte of `_held`
        self._held = b""
        self._lost_at: int | None = None

    def feed(self, data: bytes) -> None:
        self._held += data
        while self._held and (self._follow() if self._lost_at is None else self._search()):
            pass

    def finish(self) -> list[Fault]:
        """Judges the last bytes, and returns `faults`."""
        if self._lost_at is not None:
            self._resume(len(self._held), self._shift)
        return self.faults

    def _follow(self) -> bool:
        expected = generate(self._position + self._shift, min(len(self._held), 8 * _BLOCK_BYTES))
        if self._held.startswith(expected):
            self._drop(len(expected))
        else:
            self._drop(_common_prefix(self._held, expected))
            self._lost_at = self._position
        return True

    def _search(self) -> bool:
        held = self._held
        for start in range(len(held) - 15):
            word = int.from_bytes(held[start : start + 8], "little")
            following = int.from_bytes(held[start + 8 : start + 16], "little")
            # Zeros before word 0 would otherwise pass for the last word of the pattern.
            if (following - word) % _MODULUS == MULTIPLIER and word:
                self._resume(start, word_offset(word) - self._position - start)
                return True
        self._drop(max(0, len(held) - 2 * _RESYNC_BYTES))
        return False

    def _resume(self, good_from: int, shift: int) -> None:
        assert self._lost_at is not None
        end = good_from
        while end and (offset := self._position + end - 1 + shift) >= 0:
            if generate(offset, 1)[0] != self._held[end - 1]:
                break
            end -= 1
        position = self._position + end
        if position > self._lost_at:
            self._record(Fault("damage", self._lost_at, position - self._lost_at))
        if jump := shift - self._shift:
            self._record(Fault("gap" if jump > 0 else "repeat", position, abs(jump)))
        self._drop(good_from)
        self._shift, self._lost_at = shift, None

    def _drop(self, count: int) -> None:
        self._held = self._held[count:]
        self._position += count

    def _record(self, fault: Fault) -> None:
        self.fault_count += 1
        if len(self.faults) < MAX_FAULTS:
            self.faults.append(fault)


def _common_prefix(data: bytes, expected: bytes) -> int:
    ours, theirs = (int.from_bytes(part, "little") for part in (data[: len(expected)], expected))
    difference = ours ^ theirs
    return ((difference & -difference).bit_length() - 1) // 8
