"""The recorded figures of area, depth and latency, and their targets.

`figures.json` is the tests' baseline, and the source of the manual's tables.
"""

import json
import math
from pathlib import Path
from typing import Any, NamedTuple

PATH = Path(__file__).with_name("figures.json")
DESIGNS = ("ICRC unit", "Transmit path", "Full core")


class Target(NamedTuple):
    required: float | None = None
    goal: float | None = None


#: Upper limits, at 512 bits.
TARGETS = {
    "Idle cycles": Target(0, 0),
    "Latency in cycles": Target(17, 12),
    "RC stream: latency of 64 B": Target(40, 30),
    "RC stream: latency of 4096 B": Target(165, 100),
    "ICRC unit: LUTs": Target(2400, 2000),
    "ICRC unit: flip-flops": Target(3000, 2200),
    "ICRC unit: block RAMs": Target(0, 0),
    "ICRC unit: depth": Target(4, 3),
    "Transmit path: LUTs": Target(6600, 5000),
    "Transmit path: flip-flops": Target(8500, 5500),
    "Transmit path: block RAMs": Target(0, 0),
    "Transmit path: depth": Target(5, 4),
    "Full core: LUTs": Target(13000, 11000),
    "Full core: flip-flops": Target(),
    "Full core: block RAMs": Target(80, 70),
    "Full core: depth": Target(6, 4),
}
#: Upper limits of the estimate, with the MAC block. A cycle of the CMAC's clock is 3.103 ns.
LONGEST_PATH_NS = {
    "Full core": Target(2.8, 2.5),
    "Every option": Target(2.8, 2.5),
    "Largest RAMs": Target(2.8, 2.5),
    "16 queue pairs": Target(3.1, 2.8),
    "64 queue pairs": Target(4.0, 3.1),
    "Largest replay buffer, 16 queue pairs": Target(3.1, 2.8),
    "Largest replay buffer, 64 queue pairs": Target(4.0, 3.1),
}
#: Lower limits.
ROUTED_MHZ = {"ICRC unit": Target(), "Transmit path": Target(200, 260)}
#: What `[control]` must keep within.
CONTROL_LIMITS = {
    "Further LUTs": (0, 1500),
    "A read, in µs": (0, 20),
    "A read with a packet ID, in µs": (0, 20),
    "Block reads, in MB/s": (1, math.inf),
    "A stream's rate under a flood, in %": (98, math.inf),
}


def recorded() -> dict[str, Any]:
    """For each benchmark, what it last recorded."""
    figures: dict[str, Any] = json.loads(PATH.read_text())
    return figures


def stated(name: str) -> float:
    """The recorded value of one of `TARGETS`."""
    return float(recorded()["targets"][name])


def too_slow(measured: dict[str, Any]) -> list[str]:
    return [name for name, path in measured.items() if path["ns"] > LONGEST_PATH_NS[name].required]


def missed(measured: dict[str, float]) -> list[str]:
    return [
        name
        for name, target in TARGETS.items()
        if target.required is not None and measured[name] > target.required
    ]
