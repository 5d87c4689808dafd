"""What every board's platform adds to Amaranth's."""

from collections.abc import Iterator
from typing import Any

from amaranth.build import Platform
from amaranth.build.run import BuildPlan
from amaranth.lib.memory import Memory

from rocetx.export.large_rams import LargeRams


class BoardPlatform(Platform):
    """Goes before a vendor's platform, for the core's large RAMs and for a source's pins."""

    def __init__(self) -> None:
        self._large_rams = LargeRams("rocetx")
        super().__init__()

    def get_memory(self, ram: Memory) -> object:
        return self._large_rams.get_memory(ram)

    def iter_port_constraints_bits(self) -> Iterator[tuple[str, str, dict[str, str]]]:
        """Without a source's ports, whose pins are in the user's constraints."""
        for name, port, _ in self._design.ports:
            for bit, pin in enumerate(port.metadata):
                if pin is not None:
                    yield f"{name}[{bit}]" if len(port) > 1 else name, pin.name, pin.attrs

    def toolchain_prepare(self, fragment: object, name: str, **kwargs: Any) -> BuildPlan:
        if verilog := self._large_rams.verilog():
            self.add_file("rams.v", f"`timescale 1ns / 1ps\n{verilog}")
        return super().toolchain_prepare(fragment, name, **kwargs)
