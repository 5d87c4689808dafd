"""The designs whose figures are quoted."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from rocetx.config import Config, load_config
from rocetx.config.core import FIFO_SIZES_KIB, REPLAY_SIZES_KIB
from rocetx_sim.generated import generated_verilog
from rocetx_sim.peer import with_keys

EXAMPLES = Path(__file__).resolve().parent.parent / "examples"


def transmit_path() -> Config:
    return load_config(EXAMPLES / "uc.toml")


def rc_stream() -> Config:
    return load_config(EXAMPLES / "stream.toml")


def full_core() -> Config:
    return load_config(EXAMPLES / "full.toml")


def with_queue_pairs(count: int) -> Config:
    """The full core, with further streams like its first."""
    config = full_core().model_dump(exclude_unset=True)
    more = [config["qp"][0] | {"qpn": 0x100 + n, "cm_port": 8000 + n} for n in range(count)]
    return Config.model_validate(config | {"qp": [*config["qp"], *more][:count]})


def _full_core_with(core: dict[str, Any], **tables: Any) -> Config:
    config = full_core().model_dump(exclude_unset=True)
    return Config.model_validate(config | {"core": config["core"] | core} | tables)


def with_every_option() -> Config:
    core = {"timestamps": True, "source_width": 256, "source_clock_mhz": 300, "input_fifo_kib": 256}
    return _full_core_with(core, control={"write": True, "user_bytes": 65536})


def with_largest_replay(queue_pairs: int) -> Config:
    """In UltraRAM, as are the largest FIFOs, since no part has that much block RAM."""
    core = {"replay_kib": REPLAY_SIZES_KIB[-1], "replay_ram": "ultra"}
    return with_keys(with_queue_pairs(queue_pairs), core=core)


def with_largest_rams() -> Config:
    core = {"input_fifo_kib": FIFO_SIZES_KIB[-1], "input_fifo_ram": "ultra"}
    return with_keys(with_largest_replay(2), core=core)


#: Under the names that `figures.LONGEST_PATH_NS` has.
TIMED: dict[str, Callable[[], Config]] = {
    "Full core": full_core,
    "Every option": with_every_option,
    "Largest RAMs": with_largest_rams,
    "16 queue pairs": lambda: with_queue_pairs(16),
    "64 queue pairs": lambda: with_queue_pairs(64),
    "Largest replay buffer, 16 queue pairs": lambda: with_largest_replay(16),
    "Largest replay buffer, 64 queue pairs": lambda: with_largest_replay(64),
}


def headline_verilog(design: str) -> tuple[str, str]:
    """The text and the top module of the "ICRC unit", "Transmit path" or "Full core"."""
    if design == "ICRC unit":
        return generated_verilog(transmit_path(), "icrc"), "rocetx_icrc"
    config = {"Transmit path": transmit_path, "Full core": full_core}[design]()
    return generated_verilog(config), "rocetx_core"
