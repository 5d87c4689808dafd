"""stable.txt lists what docs/interface.md promises. It may grow, and must never lose a line."""

import re

import pytest

from rocetx.export.register_files import c_header

from ..support import ROOT
from .python_names import MODULES
from .surface import listed, surface


@pytest.fixture(scope="module")
def present():
    return surface()


def test_nothing_stable_has_changed_or_gone(present):
    assert sorted(listed() - present) == [], "users rely on these: put them back"


def test_everything_public_is_listed(present):
    advice = "to keep these for good, run: python -m tests.interface.surface"
    assert sorted(present - listed()) == [], advice


def test_the_manual_names_the_modules_and_variables(present):
    page = (ROOT / "docs" / "interface.md").read_text()
    variables = [line.split()[1] for line in present if line.startswith("environment")]
    assert [name for name in (*MODULES, *variables) if f"`{name}`" not in page] == []


def test_one_program_may_include_both_c_headers(present):
    constants = {line.split()[1] for line in present if line.startswith("c ROCETX_")}
    assert constants and not constants & set(re.findall(r"#define (\w+)", c_header()))
