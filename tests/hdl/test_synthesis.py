"""Area and depth are deterministic, so their targets are tests."""

import subprocess

import pytest
from benchmarks import synthesis
from benchmarks.designs import headline_verilog, transmit_path
from benchmarks.targets import SYNTHESIS_TARGETS
from tests.figures import stated
from tests.support import ROOT

from rocetx.export import testbench as export
from rocetx.export.blocks import BLOCKS
from rocetx_sim.toolchain import find_tool

DESIGNS = [pytest.param(name, marks=pytest.mark.xdist_group(name)) for name in SYNTHESIS_TARGETS]


@pytest.mark.parametrize("design", DESIGNS)
def test_area_and_depth_get_no_worse(design):
    figures = synthesis.measure(*headline_verilog(design))
    measured = {"LUTs": figures.luts, "flip-flops": figures.flip_flops, "depth": figures.depth}
    for (name, value), target in zip(measured.items(), SYNTHESIS_TARGETS[design], strict=True):
        assert 0 < value <= stated(f"{design}: {name}"), (name, figures.deepest)
        assert target.required is None or value <= target.required
    assert figures.block_rams <= (stated("Full core: block RAMs") if design == "Full core" else 0)


@pytest.mark.parametrize(
    ("design", "row"),
    [("ICRC unit", "The ICRC unit"), ("Transmit path",) * 2, ("Full core",) * 2],
)
def test_the_readme_repeats_the_figures(design, row):
    lines = (ROOT / "README.md").read_text().splitlines()
    (line,) = (each for each in lines if each.startswith(f"| {row}"))
    luts, flip_flops, _, depth = (float(n.replace(",", "")) for n in line.split("|")[2:-1])
    names = ("LUTs", "flip-flops", "depth")
    assert [luts, flip_flops, depth] == [stated(f"{design}: {name}") for name in names]


@pytest.mark.xdist_group("Transmit path")
def test_the_synthesized_netlist_sends_in_a_four_state_simulator(tmp_path):
    config = transmit_path()
    bench = export.testbench(config, BLOCKS["core"].design(config), "rocetx_core")
    (tmp_path / "bench.v").write_text(bench)
    cells = find_tool("yosys").resolve().parent.parent / "share/yosys/xilinx/cells_sim.v"
    netlist, iverilog = synthesis.netlist(*headline_verilog("Transmit path")), find_tool("iverilog")
    compiles = [iverilog, "-s", "rocetx_core_tb", "-o", "bench", "bench.v", netlist, cells]
    subprocess.run(compiles, cwd=tmp_path, check=True)
    said = subprocess.check_output([iverilog.with_name("vvp"), "bench"], cwd=tmp_path, text=True)
    assert "PASS: 3 messages arrived intact" in said
