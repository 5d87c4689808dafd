"""Constant tables that are too large for one level of logic."""

from collections.abc import Sequence

from amaranth.hdl import Module, Mux, Value

from .logic import lookup, registered, select


def banked_lookup(m: Module, index: Value, table: Sequence[int], bank_bits: int) -> Value:
    """`table[index]` a cycle later, as an OR of registers.

    Each bit of a bank is one LUT, and the register behind it clears the other banks'.
    """
    size = 1 << bank_bits
    banks = []
    for number, first in enumerate(range(0, len(table), size)):
        found = lookup(index[:bank_bits], table[first : first + size])
        banks.append(registered(m, Mux(index[bank_bits:] != number, 0, found), "bank"))
    return select((1, bank) for bank in banks)
