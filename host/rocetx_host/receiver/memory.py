"""The memory of a stream's slots, and the views of it that are lent to the program."""

import contextlib
import ctypes
import dataclasses
import functools
import gc
import mmap
import operator
import os
import sys
import weakref
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from rocetx.errors import RocetxError

from ..libc import MAP_FAILED, libc
from . import binding
from .message import Message

_MAP_FIXED, _MAP_NORESERVE = 0x10, 0x4000
_PRIVATE = mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS | _MAP_NORESERVE
_MREMAP_TO_FIXED_ADDRESS = 3
_HUGE_PAGE = 2 << 20
#: Its result is true while a view, or anything made from it, is alive.
Probe = Callable[[], object]

_guarded: dict[int, object] = {}


@dataclasses.dataclass(frozen=True)
class DmaBuf:
    """A device's memory: `size` bytes of the dma-buf `fd`, from `offset` on.

    `address` is that memory's address on its device. `copy(to, source, length)` copies between
    such an address and one of the host, in either direction, and raises if it cannot.
    """

    fd: int
    size: int
    _: dataclasses.KW_ONLY
    address: int
    offset: int = 0
    copy: Callable[[int, int, int], object] | None = None


class Slots:
    """Makes views of the slots. Each view has a managed buffer of its own, which CPython shares
    with everything that is made from it, and lets go only when the last of those has gone."""

    is_on_device = False
    #: Where the slots begin in the memory that the caller gave.
    offset = 0
    _exporter: Any

    def describe(self, options: binding.Options) -> None:
        raise NotImplementedError

    def attach(self, info: binding.Info) -> None:
        """Called once the library has opened."""

    def view(self, start: int, stop: int) -> memoryview:
        return memoryview(self._exporter).cast("B")[start + self.offset : stop + self.offset]

    def lend(self, places: list[slice]) -> list[memoryview]:
        """Views for messages. `in_use` is asked about them before the next are lent."""
        return [self.view(place.start, place.stop) for place in places]

    def in_use(self, messages: list[Message]) -> Iterator[tuple[int, Probe]]:
        """Those of the first views that something still uses, each with its probe."""
        for at, message in enumerate(messages):
            if (probe := probe_for(message.data))():
                yield at, probe

    def close(self) -> None:
        self._exporter = None


class OwnSlots(Slots):
    """The library's memory. Views lie in a second mapping of it, which can be cut loose.

    Each message that is lent has an exporter of its own, whose references show whether it is in
    use. An exporter that is not serves again, since making one costs more than the message does.
    """

    def describe(self, options: binding.Options) -> None:
        options.shared = 1

    def attach(self, info: binding.Info) -> None:
        self._file = info.memory_fd
        self._size = os.fstat(self._file).st_size
        self._exporter = _exporter_of(self._map_again())
        self._lenders: list[Any] = []

    def _map_again(self) -> ctypes.Array:
        """Only an aligned mapping can use the memory's huge pages."""
        alignment = max(_HUGE_PAGE, os.fstat(self._file).st_blksize)
        room = mmap.mmap(-1, self._size + alignment, _PRIVATE)
        skipped = -ctypes.addressof(ctypes.c_char.from_buffer(room)) % alignment
        mapping = (ctypes.c_ubyte * self._size).from_buffer(room, skipped)
        _map(ctypes.addressof(mapping), self._size, mmap.MAP_SHARED | _MAP_FIXED, self._file)
        return mapping

    def view(self, start: int, stop: int) -> memoryview:
        return memoryview(self._exporter).cast("B")[start:stop]

    def lend(self, places: list[slice]) -> list[memoryview]:
        while len(self._lenders) < len(places):
            self._lenders.append(_exporter_of(self._exporter.mapping))
        pairs = zip(self._lenders, places, strict=False)
        return [memoryview(lender).cast("B")[place] for lender, place in pairs]

    def in_use(self, messages: list[Message]) -> Iterator[tuple[int, Probe]]:
        """This also sees what keeps an address without a buffer: torch.frombuffer refers to the
        view, and np.ndarray to its exporter."""
        lenders = self._lenders
        for at in _shared(map(operator.itemgetter(0), messages)):
            _guard(messages[at].data, lenders[at])
        for at in _shared(lenders):
            if at < len(messages):
                yield at, weakref.ref(lenders[at])
                lenders[at] = _exporter_of(self._exporter.mapping)

    def cut_loose(self, ranges: Iterable[tuple[int, int]]) -> None:
        """Puts private copies of `ranges` under the views so far, in one step and at the same
        addresses, so that not even another thread can tell."""
        fresh, old = _exporter_of(self._map_again()), self._exporter
        address = ctypes.addressof(old)
        copy = _map(None, self._size, _PRIVATE, -1)
        libc().madvise(copy, self._size, mmap.MADV_NOHUGEPAGE)
        for start, stop in ranges:
            ctypes.memmove(copy + start, address + start, stop - start)
        try:
            moved = libc().mremap(copy, self._size, self._size, _MREMAP_TO_FIXED_ADDRESS, address)
            if moved != address:
                fresh = old
                libc().munmap(copy, self._size)
                raise _no_mapping()
        finally:
            # No call lies between, so KeyboardInterrupt cannot leave new views on the copy.
            self._exporter, self._lenders = fresh, []

    def close(self) -> None:
        self._exporter, self._lenders = None, []


class CallersSlots(Slots):
    def __init__(self, memory: Any, offset: int, size: int) -> None:
        # This keeps the memory from being resized or closed under the NIC.
        self._anchor = (ctypes.c_ubyte * (offset + size)).from_buffer(memory)
        self._exporter = self._anchor if isinstance(memory, memoryview) else memory
        self.offset, self._size = offset, size

    def describe(self, options: binding.Options) -> None:
        options.memory = ctypes.addressof(self._anchor) + self.offset
        options.memory_size = self._size
        options.copy = ctypes.cast(libc().memmove, binding.COPY)

    def close(self) -> None:
        super().close()
        self.__dict__.pop("_anchor", None)


class DeviceSlots(Slots):
    """The CPU cannot see these, so a view is empty, and only shows that slots are in use."""

    is_on_device = True

    def __init__(self, memory: DmaBuf, offset: int, size: int) -> None:
        self._memory, self.offset, self._size = memory, offset, size

    def describe(self, options: binding.Options) -> None:
        memory = self._memory
        options.memory, options.memory_size = memory.address + self.offset, self._size
        options.dmabuf_fd, options.dmabuf_offset = memory.fd, memory.offset + self.offset
        if memory.copy:
            options.copy = self._copy = binding.COPY(functools.partial(_try_copy, memory.copy))

    def view(self, start: int, stop: int) -> memoryview:
        return memoryview(b"")


def _exporter_of(mapping: ctypes.Array) -> Any:
    exporter: Any = type(mapping).from_address(ctypes.addressof(mapping))
    exporter.mapping = mapping
    return exporter


def _shared(objects: Iterable[object]) -> list[int]:
    """The places of the objects that something refers to besides their one container."""
    (alone,) = map(sys.getrefcount, [object()])
    return [at for at, count in enumerate(map(sys.getrefcount, objects)) if count > alone]


def _guard(view: memoryview, exporter: object) -> None:
    """Keeps the view's bytes for as long as the object lives, even once it is released."""
    # A callback in Python could swallow a KeyboardInterrupt.
    forget = functools.partial(_guarded.pop, id(view))
    _guarded.setdefault(id(view), (weakref.ref(view, forget), exporter))


def _try_copy(copy: Callable[..., object], to: int, source: int, length: int) -> int | None:
    """ctypes would turn an exception into a random result. The library names the failure."""
    try:
        copy(to, source, length)
    except BaseException:
        return None
    return to


def share_out(memory: Any, count: int) -> list[Slots]:
    """Gives each of `count` streams an equal part."""

    def parts(kind: Callable[[Any, int, int], Slots], total: int) -> list[Slots]:
        size = total if count == 1 else total // count // mmap.PAGESIZE * mmap.PAGESIZE
        return [kind(memory, number * size, size) for number in range(count)] if size > 0 else []

    if memory is None:
        return [OwnSlots() for _ in range(count)]
    if isinstance(memory, DmaBuf):
        is_valid = memory.fd > 0 and memory.address > 0 and memory.offset >= 0
        if is_valid and (shares := parts(DeviceSlots, memory.size)):
            return shares
        raise RocetxError(
            "A DmaBuf needs an open descriptor, an address, and room for each stream. Check them."
        )
    with contextlib.suppress(TypeError), memoryview(memory).cast("B") as view:
        if shares := parts(CallersSlots, len(view)):
            return shares
    raise RocetxError(
        "The memory must be a writable, contiguous buffer with room for each stream. "
        "Use an mmap or an array."
    )


def probe_for(view: memoryview) -> Probe:
    """A managed buffer refers to its exporter for as long as any view of it is in use."""
    return functools.partial(gc.get_referents, gc.get_referents(view)[0])


def _map(at: int | None, size: int, flags: int, file: int) -> int:
    address: int = libc().mmap(at, size, mmap.PROT_READ | mmap.PROT_WRITE, flags, file, 0)
    if address == MAP_FAILED:
        raise _no_mapping()
    return address


def _no_mapping() -> RocetxError:
    return RocetxError(
        f"Cannot map the slots again: {os.strerror(ctypes.get_errno())}. "
        "Keep copies of arrays, not the arrays themselves."
    )
