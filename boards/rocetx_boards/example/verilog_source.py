"""The user's own data source, in the pattern's place."""

import codecs
import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from amaranth.build import Platform
from amaranth.hdl import ClockSignal, Instance, ResetSignal

from rocetx.errors import RocetxError
from rocetx.export.design import check_name
from rocetx.gateware import Core

PARAMETERS = ("WIDTH", "QPS")
_FIELDS = ("data", "keep", "last", "dest")
PORTS = ("clk", "rst", *(f"m_axis_t{role}" for role in (*_FIELDS, "valid", "ready")), "qp_ready")
#: It goes into Tcl and into Yosys's script as it is.
_FILE_NAME = re.compile(r"\w[\w.-]*\.s?vh?", re.ASCII)
_COMMENT = re.compile(r"//[^\r\n]*|/\*.*?\*/", re.DOTALL)
_MODEL = "examples/counter_source.v shows what a source needs"


@dataclass(frozen=True)
class VerilogSource:
    """`files` holds each file's contents, by its name."""

    module: str
    files: dict[str, bytes]

    @classmethod
    def read(cls, paths: Sequence[str | os.PathLike[str]]) -> Self:
        """The first file holds the top module, and is named after it."""
        files: dict[str, bytes] = {}
        for path in map(Path, paths):
            if not _FILE_NAME.fullmatch(path.name):
                raise RocetxError(
                    f"{path}: give a .v, .sv, .vh or .svh file, with only letters, digits and "
                    "'_.-' in its name."
                )
            if path.name in files:
                raise RocetxError(f"Two source files are named {path.name}. Rename or drop one.")
            try:
                files[path.name] = path.read_bytes().removeprefix(codecs.BOM_UTF8)
            except OSError as error:
                raise RocetxError(
                    f"{path}: cannot be read: {error.strerror}. Give the path of a Verilog file."
                ) from None
            if files[path.name].startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
                raise RocetxError(
                    f"{path} is UTF-16, which Verilog tools misread. Save it as UTF-8."
                )
        top = Path(paths[0])
        _check_top(top, files[top.name])
        return cls(top.stem, files)

    def instance(self, core: Core, platform: Platform) -> Instance:
        for name, contents in self.files.items():
            platform.add_file(f"source/{name}", contents)
        beats = core.s_axis
        return Instance(
            self.module,
            p_WIDTH=len(beats.payload.data),
            p_QPS=len(core.qp_ready),
            i_clk=ClockSignal(),
            i_rst=ResetSignal(),
            **{f"o_m_axis_t{field}": beats.payload[field] for field in _FIELDS},
            o_m_axis_tvalid=beats.valid,
            i_m_axis_tready=beats.ready,
            i_qp_ready=core.qp_ready,
        )


def _check_top(path: Path, contents: bytes) -> None:
    """Finds at once what the tools would find after minutes, and on another machine."""
    text = _COMMENT.sub(" ", contents.decode(errors="replace"))
    if not re.search(rf"\bmodule\s+{re.escape(path.stem)}\b", text):
        raise RocetxError(
            f"{path} has no module {path.stem}. Give the top module's file first, named after it."
        )
    check_name(path.stem)
    words = set(re.findall(r"\w+", text))
    if missing := [name for name in PARAMETERS + PORTS if name not in words]:
        raise RocetxError(f"{path} lacks {', '.join(missing)}. {_MODEL}.")
