"""A temporary copy of the project, in which faults are planted and tests are run."""

import contextlib
import os
import shutil
import signal
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from importlib.util import cache_from_source
from pathlib import Path

import pytest

from rocetx.errors import RocetxError

from . import recorder
from .catalogue import Fault, Selection

_IMPORT_ROOTS = ("hdl", "boards", "host", "sim", "cli")
_COPIED = (*_IMPORT_ROOTS, "faults", "tests", "benchmarks", "examples", "docs")
_RAN = (pytest.ExitCode.OK, pytest.ExitCode.TESTS_FAILED, pytest.ExitCode.NO_TESTS_COLLECTED)
_SHOWN_LINES = 8


class Tree:
    def __init__(self, original: Path, folder: Path) -> None:
        self._folder = folder
        self._root = folder / "rocetx"
        for name in _COPIED:
            if (original / name).is_dir():
                ignored = shutil.ignore_patterns("__pycache__")
                shutil.copytree(original / name, self._root / name, ignore=ignored)
        shutil.copy(original / "pyproject.toml", self._root)

    @contextlib.contextmanager
    def planted(self, fault: Fault) -> Iterator[None]:
        path = self._root / fault.file
        faulty, sound = fault.planted_in(self._root), path.read_text(encoding="utf-8")
        try:
            _replace_module(path, faulty)
            yield
        finally:
            _replace_module(path, sound)

    def run(
        self, tests: Selection, *, seconds: float, leave_out: Sequence[str] = ()
    ) -> list[recorder.Record]:
        """Raises `subprocess.TimeoutExpired` once the tests and all they started have ended."""
        with tempfile.TemporaryDirectory(dir=self._folder) as scratch:
            records = Path(scratch, "records")
            records.touch()
            command = [sys.executable, "-m", "pytest", "-p", recorder.__name__, "-q", "--tb=line"]
            command += [f"--records={records}", *(f"--leave-out={node}" for node in leave_out)]
            environment = os.environ | {
                # Before the installed package, which is the original.
                "PYTHONPATH": os.pathsep.join(str(self._root / each) for each in _IMPORT_ROOTS),
                "PYTEST_ADDOPTS": "",
                "ROCETX_TESTS": tests.cocotb_tests,
                "TMPDIR": scratch,
            }
            status, output = _run([*command, *tests.nodes], self._root, environment, seconds)
            if status not in _RAN:
                ending = output.strip().splitlines()[-_SHOWN_LINES:]
                raise RocetxError("\n".join([f"pytest could not run {tests}:", *ending]))
            return recorder.read_records(records)


@contextlib.contextmanager
def copy_of(original: Path) -> Iterator[Tree]:
    with tempfile.TemporaryDirectory(prefix="rocetx-") as folder:
        yield Tree(original, Path(folder).resolve())


def _replace_module(path: Path, text: str) -> None:
    path.write_text(text, encoding="utf-8")
    # Python would trust the old bytecode if neither the size nor the second had changed.
    Path(cache_from_source(str(path))).unlink(missing_ok=True)


def _run(
    command: Sequence[str], folder: Path, environment: dict[str, str], seconds: float
) -> tuple[int, str]:
    with subprocess.Popen(
        command,
        cwd=folder,
        env=environment,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        errors="replace",
        start_new_session=True,
    ) as process:
        try:
            output, _ = process.communicate(timeout=seconds)
        except BaseException:
            # A fault may make a simulator run for ever.
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            raise
    return process.returncode, output
