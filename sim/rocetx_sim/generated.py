"""Generated Verilog, kept between runs for as long as its generator is unchanged."""

import functools
from importlib import metadata
from pathlib import Path
from typing import Literal

import rocetx
from rocetx.cache import cached_directory, digest
from rocetx.config import Config


def generated_verilog(config: Config, block: Literal["core", "icrc"] = "core") -> str:
    def fill(directory: Path) -> None:
        from rocetx.export import verilog  # Amaranth is slow to import

        (directory / "design.v").write_text(verilog(config, block=block), encoding="utf-8")

    # With cm_port, it matters whether a key was written or is a default.
    dumps = (config.model_dump_json(exclude_unset=written) for written in (False, True))
    key = digest(_generator(), block, *dumps)
    return (cached_directory("verilog", key, fill) / "design.v").read_text(encoding="utf-8")


@functools.cache
def _generator() -> str:
    files = sorted(Path(rocetx.__file__).parent.rglob("*"))
    sources = [
        path.read_bytes() for path in files if path.is_file() and path.parent.name != "__pycache__"
    ]
    return digest(metadata.version("amaranth"), *sources)
