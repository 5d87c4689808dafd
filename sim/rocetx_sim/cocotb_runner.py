"""Runs a cocotb test module on Verilog, in Verilator.

Three environment variables steer every run: ROCETX_SEED replaces the seed, ROCETX_TESTS is a
regular expression that narrows the cocotb tests, and ROCETX_WAVES names a folder for waveforms.
"""

import json
import os
import re
import subprocess
import sys
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import cocotb_tools.config
import find_libpython

from rocetx.errors import CheckFailed, RocetxError

from .verilate import build_simulator

__all__ = ["BenchResult", "bench_parameters", "report", "run_bench"]

_PARAMETERS = "ROCETX_BENCH_PARAMETERS"
_REPORT_FILE = "report.jsonl"
_LOG_LINES = 120


@dataclass(frozen=True)
class BenchResult:
    """The names of the cocotb tests that ran and passed, and what they gave to `report`."""

    passed: list[str]
    reported: dict[str, Any]


def run_bench(
    sources: str | Sequence[str | Path],
    top: str,
    module: str,
    *,
    tests: str | None = None,
    seed: int = 1,
    parameters: Mapping[str, Any] | None = None,
    verilator_options: Sequence[str] = (),
) -> BenchResult:
    """Builds `sources` (Verilog text, or paths) and runs the cocotb tests of `module` on `top`.

    `tests` is a regular expression, searched for in each test's name. `parameters` must fit JSON;
    the bench reads them with `bench_parameters`. The bench sees the signals of `top`, and those
    below it too with `verilator_options=["--public-flat-rw"]`. Raises `CheckFailed` if a test
    failed or none ran.
    """
    seed = int(os.environ.get("ROCETX_SEED") or seed)
    waves = os.environ.get("ROCETX_WAVES")
    tests = "".join(f"(?=.*(?:{t}))" for t in (tests, os.environ.get("ROCETX_TESTS")) if t)
    command = [str(_build(sources, top, verilator_options, trace=bool(waves)))]
    if waves:
        command += ["--trace", "--trace-file", str(_waves_file(Path(waves), top))]
    with tempfile.TemporaryDirectory(prefix="rocetx-") as scratch:
        results, reports = Path(scratch, "results.xml"), Path(scratch, _REPORT_FILE)
        reports.touch()
        environment = {
            "COCOTB_LOG_LEVEL": "WARNING",
            "GPI_LOG_LEVEL": "WARNING",
            # Rewriting the asserts of every imported module would take seconds of each run.
            "COCOTB_REWRITE_ASSERTION_FILES": module.rpartition(".")[2] + ".py",
            "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
            # As cocotb's own runner sets it for Verilator. It saves a callback in every cycle.
            "COCOTB_TRUST_INERTIAL_WRITES": "1",
            **os.environ,
            **_python_environment(),
            "COCOTB_TOPLEVEL": top,
            "COCOTB_TEST_MODULES": module,
            "COCOTB_TEST_FILTER": tests,
            "COCOTB_RANDOM_SEED": str(seed),
            "COCOTB_RESULTS_FILE": str(results),
            _PARAMETERS: json.dumps(dict(parameters or {})),
        }
        run = subprocess.run(
            command,
            cwd=scratch,
            env=environment,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            errors="replace",
        )
        passed, failed = _outcomes(results)
        reported = dict(json.loads(line) for line in reports.read_text().splitlines())
    if failed or run.returncode or not passed:
        if failed:
            fault = f"{', '.join(failed)} failed"
        else:
            fault = f"exit status {run.returncode}" if run.returncode else "no test ran"
        log = "\n".join(run.stdout.splitlines()[:_LOG_LINES])
        raise CheckFailed(
            f"{module} on {top}: {fault}. Replay with ROCETX_SEED={seed}; ROCETX_WAVES=FOLDER "
            f"writes waveforms.\n{log}"
        )
    return BenchResult(passed, reported)


def bench_parameters() -> dict[str, Any]:
    """Inside a bench: the `parameters` of `run_bench`."""
    return dict(json.loads(os.environ.get(_PARAMETERS, "{}")))


def report(name: str, value: Any) -> None:
    """Inside a bench: hands a value that fits JSON back to the caller of `run_bench`."""
    with Path(os.environ["COCOTB_RESULTS_FILE"]).with_name(_REPORT_FILE).open("a") as file:
        print(json.dumps([name, value]), file=file)


def _build(
    sources: str | Sequence[str | Path], top: str, options: Sequence[str], *, trace: bool
) -> Path:
    # Public signals cannot be optimised, so only the top module's are.
    files = {"public.vlt": f'`verilator_config\npublic_flat_rw -module "{top}" -var "*"\n'}
    for index, source in enumerate([sources] if isinstance(sources, str) else sources):
        if isinstance(source, str):
            files[f"source{index}.v"] = source
        else:
            files[f"source{index}_{source.name}"] = source.read_text(encoding="utf-8")
    main = cocotb_tools.config.share_dir / "lib" / "verilator" / "verilator.cpp"
    files["main.cpp"] = main.read_text(encoding="utf-8")
    libraries = cocotb_tools.config.libs_dir
    link = f"-Wl,-rpath,{libraries} -L{libraries} -lcocotbvpi_verilator"
    options = ["--vpi", "--timescale", "1ns/1ps", "-LDFLAGS", link, *options]
    return build_simulator(files, top, options=options + ["--trace"] * trace)


def _waves_file(folder: Path, top: str) -> Path:
    folder.mkdir(parents=True, exist_ok=True)
    test = os.environ.get("PYTEST_CURRENT_TEST", top).rpartition("::")[2].partition(" ")[0]
    return folder.absolute() / (re.sub(r"[^\w-]+", "_", test).strip("_") + ".vcd")


def _python_environment() -> dict[str, str]:
    library = os.environ.get("LIBPYTHON_LOC") or find_libpython.find_libpython()
    if not library:
        raise RocetxError(
            "cocotb needs Python's shared library, and there is none. Install it (on Debian, "
            f"libpython3.{sys.version_info.minor}) or set LIBPYTHON_LOC."
        )
    return {
        "GPI_USERS": f"{library};{cocotb_tools.config.pygpi_entry_point()}",
        "PYGPI_PYTHON_BIN": sys.executable,
        "PYTHONPATH": os.pathsep.join(os.path.abspath(entry) for entry in sys.path),
        "TOPLEVEL_LANG": "verilog",
    }


def _outcomes(results: Path) -> tuple[list[str], list[str]]:
    passed: list[str] = []
    failed: list[str] = []
    for case in ElementTree.parse(results).iter("testcase") if results.exists() else ():
        marks = {child.tag for child in case}
        if marks & {"failure", "error"}:
            failed.append(case.attrib["name"])
        elif "skipped" not in marks:
            passed.append(case.attrib["name"])
    return passed, failed
