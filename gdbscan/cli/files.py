"""Bytes in and out: standard streams, gzip, and output that is whole or absent."""

import contextlib
import gzip
import io
import os
import shutil
import stat
import sys
import tempfile
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import click

STREAM = "-"
MAX_BYTES = 2**31  # the whole table is held in memory, several times over


def suffix(path: str) -> str:
    """The ending that tells the format."""
    return Path(path.lower().removesuffix(".gz")).suffix


def is_standard_output(path: str | None) -> bool:
    return path in (STREAM, "/dev/stdout")


def read(path: str) -> bytes:
    with click.open_file(path, "rb") as file:
        content = file.read(MAX_BYTES + 1)
    try:
        if content.startswith(b"\x1f\x8b") and len(content) <= MAX_BYTES:
            content = gzip.GzipFile(fileobj=io.BytesIO(content)).read(MAX_BYTES + 1)
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise ValueError(f"{path} is a damaged gzip file ({error}). Fetch it again.") from None
    if len(content) > MAX_BYTES:
        raise ValueError(
            f"The input is past the limit of {MAX_BYTES:,} bytes. "
            "Keep only the columns that are needed, or call gdbscan from Python."
        )
    return bytes(content)


def check_output(path: str, source: str, overwrite_input: bool = False) -> None:
    """Refuse now what would otherwise lose the input, or fail after the work is done."""
    written, kept = _regular(path, sys.stdout), _regular(source, sys.stdin)
    if written and kept and os.path.samestat(written, kept) and not overwrite_input:
        raise ValueError("The output is the input file. Name another, or pass --overwrite-input.")
    if is_standard_output(path):
        return
    if not os.path.basename(path):
        raise ValueError(f"The output {path!r} has no file name. Give one, such as out.csv.")
    target = Path(path).resolve()
    if not os.path.exists(path) and not target.parent.is_dir():
        raise ValueError(f"There is no folder {Path(path).parent} for the output. Create it first.")
    if not os.access(path if os.path.exists(path) else target.parent, os.W_OK):
        raise ValueError(f"There is no permission to write {path}. Name another output.")


@contextlib.contextmanager
def writing(path: str) -> Iterator[Any]:
    """A binary file that takes the place of `path` only once it is complete."""
    path = STREAM if is_standard_output(path) else path
    with contextlib.ExitStack() as stack:
        is_stream = path == STREAM or (os.path.exists(path) and not os.path.isfile(path))
        draft = path if is_stream else stack.enter_context(_replacing(Path(path).resolve()))
        file: Any = stack.enter_context(click.open_file(draft, "wb"))
        if path.lower().endswith(".gz"):
            file = stack.enter_context(gzip.GzipFile("", "wb", 1, file, mtime=0))
        yield file
        file.flush()


@contextlib.contextmanager
def _replacing(target: Path) -> Iterator[str]:
    with tempfile.TemporaryDirectory(prefix=".gdbscan-", dir=target.parent) as folder:
        draft = os.path.join(folder, target.name)
        yield draft
        if target.exists():
            shutil.copymode(target, draft)
        os.replace(draft, target)


def _regular(path: str, stream: Any) -> os.stat_result | None:
    """The status of the regular file behind a path or a redirected stream, if there is one."""
    try:
        status = os.stat(stream.fileno() if path == STREAM else path)
    except OSError:
        return None
    return status if stat.S_ISREG(status.st_mode) else None
