import json
import re
from pathlib import Path

import pytest
from amaranth.hdl import Module

from rocetx.config import BoardConfig
from rocetx_boards import ecp5, find_board
from rocetx_boards.configuration import fit
from rocetx_cli.main import main
from rocetx_sim.cocotb_runner import run_bench

from .configs import multicast_config

HERE = Path(__file__).parent


def simulate(config, bench, monkeypatch, **settings):
    monkeypatch.setenv("AMARANTH_debug_verilog", "1")
    board = find_board("ecpix5")
    settings = BoardConfig(uart_baud=6_250_000, pattern_gbps=1, **settings)
    files = board.plan(fit(board, config)[0].model_copy(update={"board": settings})).files
    sources = [HERE / "ecp5_board.sv", HERE / "ecp5_cells.sv"]
    sources += [text for name, text in files.items() if name.endswith(".v")]
    run_bench(sources, "board", f"tests.boards.{bench}", verilator_options=["--timing"])


def test_the_ecpix5_with_work_requests_from_its_pins(monkeypatch):
    simulate(multicast_config(), "ecp5_bench", monkeypatch)


def test_the_ecpix5_with_the_default_core_from_its_pins(monkeypatch):
    simulate(None, "ecp5_default_bench", monkeypatch, pattern_message_size=8192)


def test_every_port_of_the_versa_has_its_own_pin():
    board = find_board("versa-ecp5-5g")
    files = board.plan(fit(board, multicast_config())[0]).files
    pins = dict(re.findall(r'COMP "(.*)" SITE "(.*)"', files["rocetx_versa_ecp5_5g.lpf"]))
    top = files["rocetx_versa_ecp5_5g.il"].partition("\nend\n")[0]
    ports = {
        name if width == "1" else f"{name}[{bit}]"
        for width, name in re.findall(r"wire width (\d+) (?:in|out)put \d+ +\\(\S+)", top)
        for bit in range(int(width))
    }
    assert pins.keys() == ports and len(set(pins.values())) == len(pins) == 19


@pytest.mark.parametrize(
    ("others", "message"),
    [
        ({"rx": (125.0, 125)}, ""),
        ({"rx": (124.9, 125)}, "Timing is not met"),
        ({"rx": (124.9, 12)}, "other clocks"),
        ({"rx": (125.0, 125), "adc": (90, 12)}, "The clock adc has no frequency"),
        ({"rx": (125.0, 125), "adc": (90, 12.1)}, ""),
    ],
)
def test_missed_timing_leaves_no_bitstream(others, message, tmp_path, monkeypatch, capsys):
    """Real place and route takes minutes, so .ci/run does that."""
    clocks = {"core": (80, 50), "tx": (200, 125), **others}
    report = {
        "fmax": {net: {"achieved": got, "constraint": mhz} for net, (got, mhz) in clocks.items()},
        "utilization": {key: {"used": 1, "available": 2} for key in ecp5._CELLS},
    }

    def tool(command, stem, progress):
        stem.with_suffix(".nextpnr.json").write_text(json.dumps(report))
        if command[0] == "ecppack":
            stem.with_suffix(".bit").write_text("new")

    monkeypatch.setattr(ecp5, "_run_tool", tool)
    monkeypatch.setattr(ecp5, "Ecp5Top", lambda *arguments, **options: Module())
    assert main(["build", "ecpix5", "-o", str(tmp_path), "--no-run"]) == 0
    (tmp_path / "rocetx_ecpix5.bit").write_text("old")
    assert main(["build", "ecpix5", "-o", str(tmp_path)]) == bool(message)
    assert (tmp_path / "rocetx_ecpix5.bit").exists() != bool(message)
    assert (tmp_path / "rocetx_ecpix5.previous.bit").read_text() == "old"
    assert message in capsys.readouterr().err
