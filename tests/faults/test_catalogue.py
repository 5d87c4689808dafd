"""The faults still fit the gateware and the tests. Only scripts/mutate plants them."""

import ast
import re
import subprocess
import sys

import pytest
from faults import catalogue
from faults.command import GATEWARE_SUITE

from tests.support import ROOT

FAULTS = catalogue.load(ROOT)
SELECTIONS = {selection for fault in FAULTS for selection in fault.likely_tests}


@pytest.mark.parametrize("fault", FAULTS, ids=lambda fault: fault.name)
def test_it_applies_once_and_changes_the_code(fault):
    sound = (ROOT / fault.file).read_text(encoding="utf-8")
    assert ast.dump(ast.parse(fault.planted_in(ROOT))) != ast.dump(ast.parse(sound))


def test_there_are_enough_and_they_reach_every_folder():
    folders = {path.parent for path in ROOT.glob("hdl/rocetx/gateware/**/*.py")}
    assert {ROOT / fault.file.parent for fault in FAULTS} == folders | {ROOT / "hdl/rocetx/mac"}
    assert len(FAULTS) >= 40 and all(fault.likely_tests for fault in FAULTS)


def test_the_likely_tests_exist():
    nodes = sorted({node for selection in SELECTIONS for node in selection.nodes})
    command = [sys.executable, "-m", "pytest", "--collect-only", "-q", *nodes]
    collection = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert collection.returncode == 0, collection.stdout + collection.stderr

    benches = "".join(path.read_text(encoding="utf-8") for path in ROOT.glob("tests/**/*bench.py"))
    names = "\n".join(re.findall(r"^async def (\w+)\(dut", benches, re.MULTILINE))
    wanted = {part for selection in SELECTIONS for part in selection.cocotb_tests.split("|")}
    assert {part for part in wanted if not re.search(part, names)} == set()


def test_the_whole_suite_holds_every_likely_test():
    folders = tuple(f"{folder}/" for folder in GATEWARE_SUITE.nodes)
    assert all((ROOT / folder).is_dir() for folder in folders)
    assert [each for each in SELECTIONS if not each.nodes[0].startswith(folders)] == []
