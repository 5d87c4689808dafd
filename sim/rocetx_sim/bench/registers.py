"""The core's registers by name, over cocotbext-axi's AXI4-Lite master."""

from random import Random
from typing import Any

import cocotb
from cocotb.triggers import RisingEdge
from cocotbext.axi import AxiLiteBus, AxiLiteMaster, AxiResp

from rocetx.config import Config
from rocetx.registers import CORE_REGISTERS, QP_REGISTERS, REGISTERS, Access, Register, address

_APPLY_POLLS = 5000


def registers_of(config: Config, access: Access) -> list[tuple[Register, int]]:
    """Each register of that kind, with the index of its queue pair."""
    every = [(register, 0) for register in CORE_REGISTERS]
    every += [(register, qp) for qp in range(len(config.qp)) for register in QP_REGISTERS]
    return [(register, qp) for register, qp in every if register.access is access]


class Registers:
    """With `stalls`, all five channels stall at random."""

    def __init__(self, dut: Any, rng: Random, *, stalls: bool = True) -> None:
        self.master = AxiLiteMaster(AxiLiteBus.from_prefix(dut, "s_axil"), dut.clk)
        if stalls:
            cocotb.start_soon(self._stall(RisingEdge(dut.clk), Random(rng.random())))

    async def read(self, name: str, qp: int = 0) -> int:
        answer = await self.master.read(address(name, qp), 4 * REGISTERS[name].words)
        assert answer.resp == AxiResp.OKAY
        return int.from_bytes(answer.data, "little")

    async def write(self, name: str, value: int, qp: int = 0) -> None:
        data = value.to_bytes(4 * REGISTERS[name].words, "little")
        assert (await self.master.write(address(name, qp), data)).resp == AxiResp.OKAY

    async def stage(self, config: Config, *, psn: bool) -> None:
        """Writes every setting of `config`; the PSNs only on request."""
        for register, qp in registers_of(config, Access.SETTING):
            if psn or register.name != "QP_PSN":
                await self.write(register.name, register.reset_value(config, qp), qp)

    async def apply(self) -> None:
        await self.write("APPLY", 1)
        for _ in range(_APPLY_POLLS):
            if not await self.read("APPLY"):
                return
        raise AssertionError("APPLY never returned to 0")

    async def _stall(self, edge: RisingEdge, rng: Random) -> None:
        # cocotbext-axi's pause generators would wake seven tasks in every cycle, however idle.
        write, read = self.master.write_if, self.master.read_if
        channels = write.aw_channel, write.w_channel, write.b_channel
        while True:
            await edge
            if not self.master.idle():
                for channel in (*channels, read.ar_channel, read.r_channel):
                    channel.pause = rng.random() < 0.3
