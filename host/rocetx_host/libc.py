"""Mappings by the C library, since Python's own mmap keeps a descriptor open for each."""

import ctypes
import functools
import mmap
import os
import weakref
from pathlib import Path

MAP_FAILED = ctypes.c_void_p(-1).value


@functools.cache
def libc() -> ctypes.CDLL:
    library = ctypes.CDLL(None, use_errno=True)
    address, size, number = ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int
    library.mmap.argtypes = address, size, number, number, number, ctypes.c_long
    library.mremap.argtypes = address, size, size, number, address
    library.madvise.argtypes = address, size, number
    library.munmap.argtypes = address, size
    library.mmap.restype = library.mremap.restype = address
    return library


def mapped(path: Path) -> memoryview:
    """A file that is not empty, read-only, for as long as any view of it is alive."""
    with path.open("rb") as file:
        size = os.fstat(file.fileno()).st_size
        address = libc().mmap(None, size, mmap.PROT_READ, mmap.MAP_SHARED, file.fileno(), 0)
    if address == MAP_FAILED:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()), str(path))
    contents = (ctypes.c_ubyte * size).from_address(address)
    weakref.finalize(contents, libc().munmap, address, size).atexit = False
    return memoryview(contents).cast("B").toreadonly()
