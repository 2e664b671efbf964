"""numba's disk cache, made safe across upgrades and damage. Importing this file imports numba."""

import contextlib
import functools
import hashlib
from pathlib import Path
from typing import Any

from numba.core.caching import FunctionCache, IndexDataCacheFile


class KernelCache(FunctionCache):
    """The compiled forms of one kernel. Whatever cannot be trusted is compiled again."""

    def __init__(self, function: Any, imported_at: float) -> None:
        super().__init__(function)
        digest, changed_at = _package_state()
        if changed_at > imported_at:  # The code in memory is older than the files.
            self.disable()
        self._cache_file = _StampedFiles(
            self.cache_path,
            self._impl.filename_base,
            # numba stamps only the kernel's own file, but a kernel inlines helpers from others.
            (self._impl.locator.get_source_stamp(), digest),
        )

    def load_overload(self, signature: Any, context: Any) -> Any:
        try:
            return super().load_overload(signature, context)
        except Exception:  # Unpickling a damaged file can raise anything.
            with contextlib.suppress(OSError):
                self.flush()
            return None

    def save_overload(self, signature: Any, compiled: Any) -> None:
        # On a full or read-only disk the kernel still runs, from memory.
        with contextlib.suppress(OSError):
            super().save_overload(signature, compiled)


class _StampedFiles(IndexDataCacheFile):
    """Each file of code says what it was compiled from.

    numba writes its index first and reuses the names of code files. After a failed write, or two
    at once, the index can point to the code of an older release or of another signature.
    """

    def save(self, key: Any, code: Any) -> None:
        super().save(key, (self._source_stamp, key, code))

    def load(self, key: Any) -> Any:
        entry = super().load(key)
        if entry is None or entry[:2] != (self._source_stamp, key):
            return None
        return entry[2]


@functools.cache
def _package_state() -> tuple[bytes, float]:
    """A digest of the package's source files, and the time at which one last changed."""
    digest = hashlib.sha256()
    changed_at = 0.0
    for path in sorted(Path(__file__).parents[1].rglob("*.py")):
        digest.update(path.read_bytes())
        changed_at = max(changed_at, path.stat().st_ctime)
    return digest.digest(), changed_at
