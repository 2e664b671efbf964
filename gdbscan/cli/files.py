"""Bytes in and out: standard streams, gzip, and output that is whole or absent."""

import contextlib
import gzip
import io
import itertools
import os
import stat
import sys
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import click

from gdbscan.saving.archive import replacing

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


def check_outputs(paths: list[str | None], sources: list[str], may: bool | None = None) -> None:
    """Refuse now what would otherwise lose a file, or fail after the work is done.

    `may` is --overwrite-input, if the command has it. It frees only the first path.
    """
    named = [path for path in paths if path is not None]
    for path, source in itertools.product(named, sources):
        if _are_one(path, _regular(source, sys.stdin)) and not (may and path is paths[0]):
            remedy = ", or pass --overwrite-input" * (may is not None and path is paths[0])
            raise ValueError(f"The output is the input file {source}. Name another{remedy}.")
    for a, b in itertools.combinations(named, 2):
        if os.path.realpath(a) == os.path.realpath(b) or _are_one(a, _regular(b, sys.stdout)):
            raise ValueError(f"Two outputs would both go to {b}. Name another file for one.")
    for path in named:
        _check_writable(path)


def _are_one(output: str, other: os.stat_result | None) -> bool:
    written = _regular(output, sys.stdout)
    return bool(written and other and os.path.samestat(written, other))


def _check_writable(path: str) -> None:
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
        draft = path if is_stream else stack.enter_context(replacing(Path(path)))
        file: Any = stack.enter_context(click.open_file(draft, "wb"))
        if path.lower().endswith(".gz"):
            file = stack.enter_context(gzip.GzipFile("", "wb", 1, file, mtime=0))
        yield file
        file.flush()


def _regular(path: str, stream: Any) -> os.stat_result | None:
    """The status of the regular file behind a path or a redirected stream, if there is one."""
    try:
        status = os.stat(stream.fileno() if path == STREAM else path)
    except OSError:
        return None
    return status if stat.S_ISREG(status.st_mode) else None
