"""The index as a series of blocks of rows. docs/reference/recording-format.md has the fields."""

import os
from abc import ABC, abstractmethod
from collections import OrderedDict
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from rocetx.errors import CheckFailed

from ..libc import mapped

UNKNOWN = 2**64 - 1
MOST_ROWS = 65536
HAS_IMMEDIATE, OUT_OF_ORDER, CUT, CONTINUED = 1, 2, 8, 16
UNKNOWN_GAP, RESET, HAS_TIMESTAMP, CLOSED, LOSSES_UNSEEN = 32, 64, 128, 256, 512
COLUMNS = (
    *("number", "position", "length", "file", "offset", "flags", "immediate"),
    *("arrival", "timestamp", "lost_messages", "lost_bytes"),
)
Rows = Mapping[str, NDArray[np.uint64]]

_MOST_MAPS = 128


class Entry(NamedTuple):
    """The state of the recording at the end of a block."""

    rows_offset: int = 0
    rows_size: int = 0
    rows_crc: int = 0
    synced: int = 0
    messages: int = 0
    bytes: int = 0
    gaps: int = 0
    unknown_gaps: int = 0
    lost_messages: int = 0
    lost_bytes: int = 0
    run: int = 0
    section: int = 0
    top_number: int = 0
    top_timestamp: int = 0
    top_arrival: int = 0
    next_number: int = 0
    next_position: int = 0
    next_lost_messages: int = 0
    next_lost_bytes: int = 0
    flags: int = 0
    mtu: int = 0
    slot_size: int = 0
    depth: int = 0
    crc: int = 0


class Blocks(ABC):
    """`count` blocks, and the payloads that they list."""

    def __init__(self) -> None:
        self.count = 0
        self.description: dict[str, Any] = {}
        self._maps: OrderedDict[int, memoryview] = OrderedDict()

    @abstractmethod
    def refresh(self) -> None:
        """Takes in the blocks that have been added."""

    @abstractmethod
    def entry(self, block: int) -> Entry:
        """Before the first block, an entry of zeros."""

    @abstractmethod
    def rows(self, block: int) -> Rows: ...

    @abstractmethod
    def data_path(self, file: int) -> Path: ...

    @property
    @abstractmethod
    def index_path(self) -> Path:
        """The file that a writer locks."""

    @property
    def last(self) -> Entry:
        return self.entry(self.count - 1)

    def is_being_written(self) -> bool:
        if os.name != "posix":
            return False
        import fcntl

        with self.index_path.open("rb") as file:
            try:
                fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
            except OSError as refusal:
                return isinstance(refusal, BlockingIOError)
        return False

    def check_size(self, file: int, end: int) -> Path:
        path = self.data_path(file)
        if (size := path.stat().st_size) < end:
            raise CheckFailed(
                f"{path} has {size} bytes, but the index lists at least {end}. Check that it was "
                "copied whole, and that the two belong together."
            )
        return path

    def check_samples(self, block: int, rows: Rows) -> None:  # noqa: B027
        """Raises if a data file holds other bytes than these rows were written for."""

    def view(self, file: int, start: int, end: int) -> memoryview:
        if start == end:
            return memoryview(b"")
        if len(self._maps.get(file, b"")) < end:
            self._maps[file] = mapped(self.check_size(file, end))
            self._maps.move_to_end(file)
            if len(self._maps) > _MOST_MAPS:
                self._maps.popitem(last=False)
        return self._maps[file][start:end]

    def close(self) -> None:
        """A file stays mapped while a view of it is alive."""
        self._maps.clear()


def ends_by_file(rows: Rows) -> dict[int, int]:
    """Where the last of these messages ends, in each data file."""
    files = rows["file"]
    if not len(files):
        return {}
    lasts = np.append(np.flatnonzero(files[1:] != files[:-1]), len(files) - 1)
    ends = rows["offset"][lasts] + rows["length"][lasts]
    return dict(zip(files[lasts].tolist(), ends.tolist(), strict=True))
