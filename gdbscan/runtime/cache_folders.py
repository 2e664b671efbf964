"""Where compiled kernels are kept on disk, and a record of which ones are there.

The record lets a run tell whether it would have to compile, without importing numba to find out.
The run uses that to choose between compiled code and a slower way that is ready at once, such as
NumPy. A wrong record can only cost time, since `compile_cache.py` checks every kernel that it
loads.

The record is a small file for each named group of kernels. The file holds the digest of the sources
that were compiled.
"""

import contextlib
import functools
import hashlib
import os
import tempfile
from pathlib import Path
from typing import NamedTuple

_PACKAGE = Path(__file__).parents[1]


@functools.cache
def readable_folders() -> tuple[Path, ...]:
    """The folders to look in, best first. One in a container image may be read-only."""
    # Installations that share a cache must not overwrite each other's kernels.
    installation = "gdbscan-" + hashlib.sha256(os.fsencode(_PACKAGE)).hexdigest()[:12]
    if chosen := os.environ.get("NUMBA_CACHE_DIR"):
        return (Path(chosen).absolute() / installation,)
    beside_package = _PACKAGE / "__pycache__" / "kernels"
    if os.access(_PACKAGE, os.W_OK):
        return (beside_package,)
    import platformdirs

    return beside_package, platformdirs.user_cache_path("gdbscan") / installation


@functools.cache
def writable_folder() -> Path | None:
    """The first of those folders that takes new files. It is made if need be."""
    for folder in readable_folders():
        with contextlib.suppress(OSError):
            folder.mkdir(parents=True, exist_ok=True)
            tempfile.TemporaryFile(dir=folder).close()
            return folder
    return None


@functools.cache
def is_recorded(name: str) -> bool:
    """Whether an earlier process has compiled the kernels of this name from the same sources."""
    for folder in readable_folders():
        with contextlib.suppress(OSError):
            if (folder / f"{name}.compiled").read_bytes() == package_state().digest:
                return True
    return False


def record(name: str) -> None:
    """Tell later processes that the kernels of this name are in the cache."""
    if not is_recorded(name) and (folder := writable_folder()):
        with contextlib.suppress(OSError):  # The disk may be full.
            (folder / f"{name}.compiled").write_bytes(package_state().digest)


class PackageState(NamedTuple):
    """The state of the package's source files."""

    digest: bytes
    """A hash of their contents."""
    changed_at: float
    """When one of them last changed, in seconds since the epoch."""


@functools.cache
def package_state() -> PackageState:
    """The state of the source files when this process first asked for it."""
    digest = hashlib.sha256()
    changed_at = 0.0
    for path in sorted(_PACKAGE.rglob("*.py")):
        digest.update(path.read_bytes())
        changed_at = max(changed_at, path.stat().st_ctime)
    return PackageState(digest.digest(), changed_at)
