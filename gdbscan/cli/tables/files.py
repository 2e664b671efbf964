"""Bytes in and out: standard streams, gzip, and outputs that harm nothing."""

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

from gdbscan.cli.terminal import say
from gdbscan.saving import atomic

STREAM = "-"
MAX_BYTES = 2**31  # the whole table is held in memory, several times over


def suffix(path: str) -> str:
    """The ending that tells the format."""
    return Path(path.lower().removesuffix(".gz")).suffix


def is_standard_output(path: str | None) -> bool:
    return path in (STREAM, "/dev/stdout")


def is_stream(path: str) -> bool:
    return is_standard_output(path) or (os.path.exists(path) and not os.path.isfile(path))


def or_piped(output: str | None) -> str | None:
    """Rows go to standard output by default, unless that is a terminal."""
    return STREAM if output is None and not sys.stdout.isatty() else output


def read(path: str) -> bytes:
    if status := _regular(path, sys.stdin):
        _check_size(status.st_size)
    with click.open_file(path, "rb") as file:
        content = _whole(file)
    try:
        is_packed = content.startswith(b"\x1f\x8b")
        return _whole(gzip.open(io.BytesIO(content))) if is_packed else content
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise ValueError(f"{path} is a damaged gzip file ({error}). Fetch it again.") from None


def check_outputs(paths: list[str | None], sources: list[str], may: bool | None = None) -> None:
    """Refuse now what would otherwise lose a file, or fail after the work is done.

    `may` is --overwrite-input, if the command has it. It frees only the first path.
    """
    named = [path for path in paths if path is not None]
    for path, source in itertools.product(named, sources):
        if suffix(source) in (".xlsx", ".xlsm") and _are_one(path, _regular(source, sys.stdin)):
            raise ValueError(
                f"The output is the workbook {source}, which would lose its other sheets, "
                "formulas and styles. Name another."
            )
        if _are_one(path, _regular(source, sys.stdin)) and not (may and path is paths[0]):
            remedy = ", or pass --overwrite-input" * (may is not None and path is paths[0])
            raise ValueError(f"The output is the input file {source}. Name another{remedy}.")
    for a, b in itertools.combinations(named, 2):
        if os.path.realpath(a) == os.path.realpath(b) or _are_one(a, _regular(b, sys.stdout)):
            raise ValueError(f"Two outputs would both go to {b}. Name another file for one.")
    for path in itertools.filterfalse(is_stream, named):
        if not os.path.basename(path):
            raise ValueError(f"The output {path!r} has no file name. Give one, such as out.csv.")
        atomic.check(target := Path(path))
        if not os.access(target if target.exists() else target.resolve().parent, os.W_OK):
            raise ValueError(f"There is no permission to write {path}. Name another output.")


@contextlib.contextmanager
def writing(path: str) -> Iterator[Any]:
    """A binary file. If it is a regular one, it takes the place of `path` once it is complete."""
    path = STREAM if is_standard_output(path) else path
    if path == STREAM and sys.stdout.isatty():  # where the cells' control codes would act
        yield (shown := io.BytesIO())
        text = shown.getvalue().decode("utf-8-sig", "backslashreplace").replace("\r\n", "\n")
        say(text.removesuffix("\n"), err=False, kept="\t\n")
        return
    with click.open_file(path, "wb") if is_stream(path) else atomic.replacing(Path(path)) as file:
        if path.lower().endswith(".gz"):
            with gzip.GzipFile("", "wb", 1, file, mtime=0) as packed:
                yield packed
        else:
            yield file
        file.flush()


def _whole(file: Any) -> bytes:
    """In pieces, since one `read` would reserve the whole limit, and not hear Ctrl-C."""
    content = io.BytesIO()
    while content.write(file.read(1 << 20)):
        _check_size(content.tell())
    return content.getvalue()


def _check_size(size: int) -> None:
    if size > MAX_BYTES:
        raise ValueError(
            f"The input is past the limit of {MAX_BYTES:,} bytes. "
            "Keep only the columns that are needed, or call gdbscan from Python."
        )


def _are_one(output: str, other: os.stat_result | None) -> bool:
    written = _regular(output, sys.stdout)
    return bool(written and other and os.path.samestat(written, other))


def _regular(path: str, stream: Any) -> os.stat_result | None:
    """The status of the regular file behind a path or a redirected stream, if there is one."""
    try:
        status = os.stat(stream.fileno() if path == STREAM else path)
    except OSError:
        return None
    return status if stat.S_ISREG(status.st_mode) else None
