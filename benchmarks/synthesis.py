"""Area and logic depth of generated Verilog, from Yosys's mapping to UltraScale+."""

import functools
import json
import re
import subprocess
import sys
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from rocetx.cache import cached_directory, digest
from rocetx_sim.toolchain import find_tool

_SYNTHESIS = "synth_xilinx -family xcup -noiopad -noclkbuf"
#: ABC proves its own result, which does not change it, but may never end on a wide XOR network.
_NO_SELF_CHECK = "scratchpad -set abc9.verify false"
#: Yosys indexes the whole module anew for each RAM in it, and a deep buffer has hundreds of banks.
#: So a bank is mapped once, as a module, and flattened afterwards.
_KEEP_BANKS = "setattr -mod -set keep_hierarchy 1 *__ultra_ram_*"
_LUTS_IN = {
    **{f"LUT{inputs}": 1 for inputs in range(1, 7)},
    "SRL16E": 1,
    "SRLC32E": 1,
    "RAM32M16": 8,
    "RAM64M8": 8,
    "RAM32M": 4,
    "RAM64M": 4,
    "RAM32X16DR8": 8,
    "RAM64X8SW": 8,
    "RAM64X1S": 1,
    "RAM128X1S": 2,
    "RAM256X1S": 4,
    "RAM512X1S": 8,
    "RAM32X1S": 1,
    "RAM32X1D": 2,
    "RAM64X1D": 2,
    "RAM128X1D": 4,
    "RAM256X1D": 8,
}
_BLOCK_RAMS_IN = {"RAMB18E2": 0.5, "RAMB36E2": 1.0, "URAM288": 8.0}
_FREE = re.compile(r"MUXF\d|CARRY\d|INV|FD[RSCP]E|\$scopeinfo")
_COMBINATIONAL = re.compile(r"LUT\d|MUXF\d|CARRY\d|INV")


@dataclass(frozen=True)
class Figures:
    luts: int
    flip_flops: int
    #: In units of 36 kbit.
    block_rams: float
    depth: int
    #: Depth, start and end of the deepest paths.
    deepest: list[tuple[int, str, str]]

    def by_name(self) -> dict[str, float]:
        return {
            "LUTs": self.luts,
            "flip-flops": self.flip_flops,
            "block RAMs": self.block_rams,
            "depth": self.depth,
        }


@dataclass(frozen=True)
class Netlist:
    """A flattened module of Yosys's JSON, and the source's name of each bit that has one."""

    module: dict[str, Any]
    names: dict[int, str]


def flattened(verilog: str, top: str) -> Netlist:
    module = _synthesize(verilog, top, "-flatten")[top]
    lines = (_run_yosys(verilog, top, "-flatten") / "design.v").read_text().splitlines()
    ranked = []
    for name, net in module["netnames"].items():
        declared = re.match(r"design\.v:(\d+)", net["attributes"].get("src", ""))
        if declared and not re.search(r"^\$|\b_\d+_$", name):
            # Of a signal's many names, the one in the component that drives it says most.
            keyword = lines[int(declared[1]) - 1].split()[0]
            driven_here = {"reg": 2, "output": 2, "input": 0}.get(keyword, 1)
            rank = "$signal" not in name, driven_here, name.count("."), "$" not in name, name
            ranked.append((rank, net["bits"]))
    names = {bit: source_name(rank[-1]) for rank, bits in sorted(ranked) for bit in bits}
    return Netlist(module, names)


def source_name(name: str) -> str:
    """Of a net or a cell of a flattened module."""
    name = name.replace("$signal", "(unnamed)")
    return re.sub(r"^generated\.(u\.)?|\$\d+| ", "", name).replace("__", ".")


def measure(verilog: str, top: str) -> Figures:
    design = flattened(verilog, top)
    module = design.module
    cells = Counter(cell["type"] for cell in module["cells"].values())
    unknown = [k for k in cells if k not in _LUTS_IN | _BLOCK_RAMS_IN and not _FREE.fullmatch(k)]
    if unknown:
        raise ValueError(f"cells whose area is not known: {unknown}")
    paths = _deepest_paths(design)
    return Figures(
        luts=_luts(module),
        flip_flops=sum(count for kind, count in cells.items() if kind.startswith("FD")),
        block_rams=sum(_BLOCK_RAMS_IN.get(kind, 0) * count for kind, count in cells.items()),
        depth=paths[0][0],
        deepest=paths[:12],
    )


def luts_by_component(verilog: str, top: str) -> dict[str, int]:
    """Each module mapped alone, so the sum is a little above the flattened figure."""
    modules = _synthesize(verilog, top, "")
    prefix = f"{top}__logic__"
    luts = {n.removeprefix(prefix): _luts(m) for n, m in modules.items() if n.startswith(prefix)}
    return {name: count for name, count in luts.items() if count}


def netlist(verilog: str, top: str) -> Path:
    """The flattened design that `measure` counts, as Verilog that needs Yosys's cell models."""
    return _run_yosys(verilog, top, "-flatten") / "netlist.v"


def _synthesize(verilog: str, top: str, options: str) -> dict[str, Any]:
    text = (_run_yosys(verilog, top, options) / "netlist.json").read_text()
    modules: dict[str, Any] = json.loads(text)["modules"]
    return modules


def _run_yosys(verilog: str, top: str, options: str) -> Path:
    script = (
        f"read_verilog design.v; {_NO_SELF_CHECK}; {_KEEP_BANKS}; "
        f"{_SYNTHESIS} {options} -top {top}; "
    )
    if "-flatten" in options:
        script += "setattr -mod -unset keep_hierarchy; flatten; write_json netlist.json; "
        script += "splitnets; opt_clean -purge; write_verilog -noattr netlist.v"
    else:
        script += "write_json netlist.json"

    def run(folder: Path) -> None:
        (folder / "design.v").write_text(_with_separate_initials(verilog))
        # Its block RAM mapping warns about every port, and most designs have no UltraRAM.
        quiet = ["-qq", "-w", "Resizing|ultra_ram"]
        subprocess.run([find_tool("yosys"), *quiet, "-p", script], cwd=folder, check=True)

    return cached_directory("synthesis", digest(verilog, script), run)


def _with_separate_initials(verilog: str) -> str:
    """Yosys's time for one `initial` block grows with the square of a RAM's words."""
    block = re.compile(r"  initial begin\n((?:    \S.*;\n)+)  end\n")
    return block.sub(lambda found: found[1].replace("    ", "  initial "), verilog)


def _luts(module: dict[str, Any]) -> int:
    return sum(_LUTS_IN.get(cell["type"], 0) for cell in module["cells"].values())


def _bits(cell: dict[str, Any], direction: str) -> list[int]:
    return [
        bit
        for port, bits in cell["connections"].items()
        if cell["port_directions"][port] == direction
        for bit in bits
        if isinstance(bit, int)
    ]


def _deepest_paths(design: Netlist) -> list[tuple[int, str, str]]:
    module, names = design.module, design.names
    cells = [cell for cell in module["cells"].values() if cell["connections"]]
    logic = [cell for cell in cells if _COMBINATIONAL.fullmatch(cell["type"])]
    drivers = {bit: cell for cell in logic for bit in _bits(cell, "output")}

    @functools.cache
    def arrival(bit: int) -> tuple[int, int]:
        if bit not in drivers:
            return 0, bit
        cell = drivers[bit]
        depth, start = max(map(arrival, _bits(cell, "input")), default=(0, bit))
        return depth + cell["type"].startswith("LUT"), start

    ends = [
        (bit, names.get(next(iter(_bits(cell, "output")), bit), cell["type"]))
        for cell in cells
        if not _COMBINATIONAL.fullmatch(cell["type"])
        for bit in _bits(cell, "input")
    ]
    for name, port in module["ports"].items():
        if port["direction"] == "output":
            ends += [(bit, name) for bit in port["bits"] if isinstance(bit, int)]
    sys.setrecursionlimit(10_000)
    deepest = {
        end: (depth, start) for (depth, start), end in sorted((arrival(b), e) for b, e in ends)
    }
    paths = [(depth, names.get(start, "?"), end) for end, (depth, start) in deepest.items()]
    return sorted(paths, reverse=True)
