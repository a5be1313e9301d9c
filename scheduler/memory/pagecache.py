"""Takes one file out of the page cache, so that its next read comes from the disk."""

import ctypes
import mmap
import os
import sys
from pathlib import Path

MOST_LEFT_SHARE = 0.05


def evict(path: Path) -> str | None:
    """Why the file is still cached, if it is. No other file is touched."""
    if sys.platform != "linux":
        return "this system cannot drop one file from its cache"
    try:
        with path.open("rb") as file:
            os.fdatasync(file)  # pages that are not written yet would stay
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
        share = cached_share(path)
    except OSError as error:
        return f"its file cannot be dropped from the cache ({error.strerror})"
    if share <= MOST_LEFT_SHARE:
        return None
    return (
        f"{share:.0%} of its file counts as cached still: another program has it mapped, it is "
        "on a disk in memory, or it is another user's"
    )


def cached_share(path: Path) -> float:
    """Linux calls every page cached if the user can neither write the file nor owns it."""
    libc = ctypes.CDLL(None, use_errno=True)
    # ctypes gives the address only of a writable mapping. Nothing is written, or even read.
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY) as mapped:
        address = ctypes.c_void_p(ctypes.addressof(ctypes.c_char.from_buffer(mapped)))
        pages = ctypes.create_string_buffer(-(-len(mapped) // mmap.PAGESIZE))
        if libc.mincore(address, ctypes.c_size_t(len(mapped)), pages):
            raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return sum(page & 1 for page in pages.raw) / len(pages)
