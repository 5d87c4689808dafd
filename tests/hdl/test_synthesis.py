"""Area and depth are deterministic, so their targets are tests."""

import shutil
import subprocess

import pytest
from benchmarks import cycles, figures, pages, synthesis, tables, targets, timing
from benchmarks.designs import full_core, headline_verilog, transmit_path

from rocetx.export import testbench as export
from rocetx.export.blocks import BLOCKS
from rocetx_sim.toolchain import find_tool

DESIGNS = [pytest.param(name, marks=pytest.mark.xdist_group(name)) for name in figures.DESIGNS]


@pytest.mark.parametrize("design", DESIGNS)
def test_area_and_depth_get_no_worse(design):
    for name, value in targets.area(design).items():
        assert value <= figures.stated(name), f"{name}: see `scripts/bench components`"
        assert value > 0 or name.endswith("block RAMs")


@pytest.mark.xdist_group("Full core")
def test_the_full_core_with_its_mac_block_keeps_within_its_estimated_delay():
    paths = timing.longest_paths(full_core())
    report = "\n".join(tables.markdown(tables.paths("Full core", paths[:8])))
    assert paths[0].ns <= figures.LONGEST_PATH_NS["Full core"].required, report
    blocks = {(path.start.partition(".")[0], path.end.partition(".")[0]) for path in paths}
    assert {("core", "core"), ("cmac", "cmac"), ("core", "cmac"), ("cmac", "core")} == blocks
    assert "core.parser.validator.icrc_check.ends_here" in [path.start for path in paths]


@pytest.mark.xdist_group("bulk")
def test_a_streams_latency_gets_no_worse():
    for name, value in cycles.stream_latencies().items():
        assert 0 < value <= figures.stated(name), name


def test_the_recorded_figures_meet_their_targets():
    recorded = figures.recorded()["targets"]
    assert figures.missed(recorded) == []
    assert figures.missed(recorded | {"Latency in cycles": 18}) == ["Latency in cycles"]
    estimates = figures.recorded()["timing"]
    assert estimates.keys() == figures.LONGEST_PATH_NS.keys()
    assert figures.too_slow(estimates) == []
    assert figures.too_slow({"Full core": {"ns": 2.81}}) == ["Full core"]


def test_the_manual_shows_the_recorded_figures():
    texts = [page.read_text() for page in pages.PAGES]
    assert list(map(pages.updated, texts)) == texts, "run `scripts/bench pages`"
    assert [name for name, block in pages.blocks().items() if block not in "".join(texts)] == []


@pytest.mark.parametrize("asked", [False, True])
def test_a_figure_is_recorded_only_on_request(asked, tmp_path, monkeypatch):
    def copy(path):
        return tmp_path / shutil.copy(path, tmp_path)

    monkeypatch.setattr(figures, "PATH", copy(figures.PATH))
    monkeypatch.setattr(pages, "PAGES", list(map(copy, pages.PAGES)))
    monkeypatch.setenv("ROCETX_RECORD", str(int(asked)))
    before = figures.recorded()
    measured = before["targets"] | {"Full core: LUTs": 98765}
    pages.record("targets", measured)
    assert figures.recorded() == (before | {"targets": measured} if asked else before)
    assert ["| 98,765 |" in page.read_text() for page in pages.PAGES] == [asked, asked]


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
