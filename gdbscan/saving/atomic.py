"""Write a file whole or not at all: into a draft beside it, which then takes its name.

Saved results and all of the command's outputs are written in this way.
"""

import contextlib
import os
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO


def check(path: Path) -> None:
    """Refuse a path that no file can take."""
    if not path.resolve().parent.is_dir():
        raise FileNotFoundError(f"There is no folder {path.parent}. Create it first.")
    if path.exists() and not path.is_file():
        raise ValueError(f"{path} is no regular file. Name one, such as result.gdbscan.")


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """A draft that takes the place of `path` only once it is complete and on the disk."""
    check(path)
    target = path.resolve()  # A symbolic link stays, and the file that it points to is replaced.
    try:
        with tempfile.TemporaryDirectory(prefix=".gdbscan-", dir=target.parent) as folder:
            draft = Path(folder, "draft")
            with open(draft, "wb") as file:
                yield file
                file.flush()
                os.fsync(file.fileno())
            if target.exists():
                shutil.copymode(target, draft)
            os.replace(draft, target)
    except OSError as error:
        # The system's error names the temporary draft or no file at all, so it is raised again
        # with the path that the user gave.
        reason = f"{error.strerror or error}. Nothing was written; make room or write elsewhere"
        raise OSError(error.errno, reason, str(path)) from error
