"""Decides whether the tests catch a fault."""

import enum
import functools
import subprocess
import time
from collections.abc import Sequence
from dataclasses import dataclass

from rocetx.errors import RocetxError

from .catalogue import Fault, Selection
from .tree import Tree


class Outcome(enum.Enum):
    CAUGHT = "caught"
    MISSED = "missed"
    #: A test broke, was skipped, fails anyway or ran out of time, and no other caught it.
    UNDECIDED = "undecided"


@dataclass(frozen=True)
class Verdict:
    """`evidence` is what pytest said."""

    outcome: Outcome
    reason: str
    evidence: str = ""


class Trial:
    """Runs a fault's likely tests and then `further_tests`, for `seconds` in all. A test that
    fails then has as long again to pass without the fault."""

    def __init__(self, tree: Tree, *, seconds: float, further_tests: Sequence[Selection]) -> None:
        self._tree, self._seconds, self._further_tests = tree, seconds, further_tests
        self._passes_unspoilt = functools.cache(self._passes)

    def judge(self, fault: Fault) -> Verdict:
        deadline = time.monotonic() + self._seconds
        verdict = Verdict(Outcome.UNDECIDED, "it names no test")
        doubt = None
        for tests in (*fault.likely_tests, *self._further_tests):
            try:
                verdict = self._try(fault, tests, deadline)
            except subprocess.TimeoutExpired:
                return Verdict(Outcome.UNDECIDED, f"{tests} ran out of time")
            except RocetxError as error:
                reason, _, evidence = str(error).partition(":\n")
                verdict = Verdict(Outcome.UNDECIDED, reason, evidence)
            if verdict.outcome is Outcome.CAUGHT:
                return verdict
            if verdict.outcome is Outcome.UNDECIDED:
                doubt = doubt or verdict
        return doubt or verdict

    def _try(self, fault: Fault, tests: Selection, deadline: float) -> Verdict:
        done: list[str] = []
        doubt = None
        while True:
            with self._tree.planted(fault):
                seconds = deadline - time.monotonic()
                records = self._tree.run(tests, seconds=seconds, leave_out=done)
            done += [record.node for record in records]
            for record in records:
                if record.failure is None:
                    continue
                test = Selection((record.node,), tests.cocotb_tests)
                if record.is_behaviour and self._passes_unspoilt(test):
                    return Verdict(Outcome.CAUGHT, str(test), record.failure)
                why = "fails without the fault too" if record.is_behaviour else "broke"
                doubt = doubt or Verdict(Outcome.UNDECIDED, f"{test} {why}", record.failure)
            # A run stops at a failed check, and the tests behind it are still to be tried.
            if not any(record.is_behaviour for record in records):
                break
        if not done:
            return Verdict(Outcome.UNDECIDED, f"{tests} was skipped")
        return doubt or Verdict(Outcome.MISSED, f"{tests} passed")

    def _passes(self, test: Selection) -> bool:
        records = self._tree.run(test, seconds=self._seconds)
        return bool(records) and all(record.failure is None for record in records)
