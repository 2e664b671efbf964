"""numba's disk cache, made safe across upgrades and damage. Importing this file imports numba.

numba stamps a cached kernel with its own source file only, but our kernels inline helpers from
other files. So the stamp here is a digest of the whole package. The files go in the folders of
`cache_folders.py`, of which a read-only one is still read.
"""

import contextlib
import hashlib
import os
from pathlib import Path
from typing import Any

from numba.core.caching import CompileResultCacheImpl, FunctionCache, IndexDataCacheFile

from gdbscan.runtime.cache_folders import package_state, readable_folders, writable_folder


class _Locator:
    """Tells numba the folder, the file name and the stamp of one kernel."""

    def __init__(self, function: Any, source: str) -> None:
        self._module: str = function.__module__
        self._source = Path(source)

    @classmethod
    def from_function(cls, function: Any, source: str) -> "_Locator | None":
        return cls(function, source) if os.path.isfile(source) else None

    def get_cache_path(self) -> str:
        return str(writable_folder() or readable_folders()[0])

    def ensure_cache_path(self) -> None:
        os.makedirs(self.get_cache_path(), exist_ok=True)

    def get_disambiguator(self) -> str:
        """The part of the file name that tells kernels of the same name apart."""
        return self._module

    def get_source_stamp(self) -> tuple[bytes, bytes]:
        return hashlib.sha256(self._source.read_bytes()).digest(), package_state().digest


class _Serializer(CompileResultCacheImpl):
    """numba's reader and writer of compiled code, with our locator in place of its own."""

    _locator_classes = (_Locator,)


class KernelCache(FunctionCache):
    """The compiled forms of one kernel. Whatever cannot be trusted is compiled again."""

    _impl_class = _Serializer

    def __init__(self, function: Any, imported_at: float) -> None:
        super().__init__(function)
        if package_state().changed_at > imported_at:  # The code in memory is older than the files.
            self.disable()
        stamp = self._impl.locator.get_source_stamp()
        self._cache_file = _StampedFiles(self.cache_path, self._impl.filename_base, stamp)
        self._cache_file.others = [
            IndexDataCacheFile(str(folder), self._impl.filename_base, stamp)
            for folder in readable_folders()
            if str(folder) != self.cache_path
        ]

    def load_overload(self, signature: Any, context: Any) -> Any:
        try:
            return super().load_overload(signature, context)
        except Exception:  # Unpickling a damaged file can raise anything.
            with contextlib.suppress(OSError):
                self.flush()  # This empties the kernel's index, so that it can be saved again.
            return None

    def save_overload(self, signature: Any, compiled: Any) -> None:
        # On a full or read-only disk the kernel still runs, from memory.
        with contextlib.suppress(OSError):
            super().save_overload(signature, compiled)


class _StampedFiles(IndexDataCacheFile):
    """The files of one kernel. Each file of code says what it was compiled from.

    numba writes its index first and reuses the names of code files. After a failed write, or two
    at once, the index can point to the code of an older release or of another signature.
    """

    others: list[IndexDataCacheFile]
    """The same kernel's files in the folders that are only read."""

    def save(self, key: Any, code: Any) -> None:
        super().save(key, (self._source_stamp, key, code))

    def load(self, key: Any) -> Any:
        for load in super().load, *(files.load for files in self.others):
            entry = load(key)
            if entry is not None and entry[:2] == (self._source_stamp, key):
                return entry[2]
        return None
