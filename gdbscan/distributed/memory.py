"""Dask starts its workers so that glibc hands freed memory back to the system at once.

Every new array then pays for page faults, which doubles the time of a part.
"""

import contextlib
import ctypes
import functools
import platform
import re
from collections.abc import Iterator
from pathlib import Path

_TRIM_THRESHOLD, _MMAP_THRESHOLD = -1, -3  # of mallopt(3)


@contextlib.contextmanager
def recycling() -> Iterator[None]:
    """Let one task use its freed memory again, and hand that back when the task ends."""
    if (trim := _threshold_at_start()) is None:
        yield
        return
    libc = ctypes.CDLL(None)
    libc.mallopt(_TRIM_THRESHOLD, 64 << 20)  # the limits that glibc reaches if it is left alone
    libc.mallopt(_MMAP_THRESHOLD, 32 << 20)
    try:
        yield
    finally:
        libc.mallopt(_TRIM_THRESHOLD, trim)
        libc.mallopt(_MMAP_THRESHOLD, 128 << 10)
        libc.malloc_trim(0)


@functools.cache
def _threshold_at_start() -> int | None:
    """The one for trimming, if no other was set. `os.environ` has it in the client too."""
    environ = Path("/proc/self/environ")
    if platform.libc_ver()[0] != "glibc" or not environ.exists():
        return None
    found = dict(re.findall(rb"(?:^|\0)MALLOC_(\w+)_THRESHOLD_=(\d+)", environ.read_bytes()))
    return int(found[b"TRIM"]) if set(found) == {b"TRIM"} else None
