"""The bytes of the command's files: standard streams, gzip and encodings, in and out.

`formats` reads and writes through this module. The sub-commands call `check_outputs` before any
work, so that no output overwrites an input or fails at the end.
"""

import contextlib
import gzip
import io
import itertools
import json
import os
import stat
import sys
import zlib
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import click

from gdbscan.cli.terminal import say
from gdbscan.runtime.policy import Tunable
from gdbscan.saving import atomic

STREAM = "-"
MAX_BYTES = Tunable(2**31)
"""The largest input, once unpacked. The whole table is held in memory, several times over."""
_PIECE = 1 << 20  # The bytes that are read at once.
_GZIP_MARK = b"\x1f\x8b"
# What `json.detect_encoding` answers to a byte-order mark. Its other answers are guesses.
_MARKED = ("utf-8-sig", "utf-16", "utf-32")
# This is how a line break reads in UTF-16 of the wrong byte order. Unicode assigns it no character.
_SWAPPED_NEWLINE = "\u0a00"


def suffix(path: str) -> str:
    """The ending that tells the format."""
    return Path(path.lower().removesuffix(".gz")).suffix


def is_standard_output(path: str | None) -> bool:
    return path in (STREAM, "/dev/stdout")


def is_stream(path: str) -> bool:
    """Whether this is standard output, a pipe or a device, and so cannot be replaced whole."""
    return is_standard_output(path) or (os.path.exists(path) and not os.path.isfile(path))


def or_piped(output: str | None) -> str | None:
    """The output for rows: by default standard output, unless that is a terminal."""
    return STREAM if output is None and not sys.stdout.isatty() else output


def read(path: str) -> bytes:
    """The content of a file or of standard input, unpacked if it is gzipped."""
    if status := _regular_status(path, sys.stdin):
        _check_size(status.st_size)
    with click.open_file(path, "rb") as file:
        content = _read_all(file)
    try:
        is_packed = content.startswith(_GZIP_MARK)
        return _read_all(gzip.open(io.BytesIO(content))) if is_packed else content
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise ValueError(f"{path} is a damaged gzip file ({error}). Fetch it again.") from None


class Decoded(NamedTuple):
    """The text of a file."""

    text: str
    needs_mark: bool
    """Whether a CSV output needs a byte-order mark. Any encoding but plain UTF-8 suggests Excel."""


def decode(content: bytes, named: str | None) -> Decoded:
    """Decode by the byte-order mark, else by the `named` encoding, else as UTF-8."""
    detected = json.detect_encoding(content[:4])
    has_mark = detected in _MARKED
    encoding = detected if has_mark else named or "utf-8"
    try:
        text = content.decode(encoding)
    except UnicodeDecodeError as error:
        line = content[: error.start].decode(encoding, "replace").count("\n") + 1
        if has_mark:
            raise ValueError(
                f"Line {line} is not {encoding} text, though the file's byte-order mark says so. "
                "Save it again as UTF-8."
            ) from None
        raise ValueError(
            f"Line {line} is not {encoding} text. Name the file's --encoding, "
            "such as cp1252 or utf-16-le, or save it as UTF-8."
        ) from None
    if "\0" in text and not has_mark and named != "utf-8":
        line = text.count("\n", 0, text.index("\0")) + 1
        raise ValueError(
            f"Line {line} has a NUL character, as UTF-16 without a byte-order mark does. Pass "
            "--encoding utf-16-le or utf-16-be, or --encoding utf-8 if the NULs belong there."
        )
    if encoding.startswith("utf-16") and _SWAPPED_NEWLINE in text:
        raise ValueError(
            f"The input has the other byte order than {encoding}. "
            "Pass --encoding utf-16-be or utf-16-le."
        )
    return Decoded(text, needs_mark=encoding not in ("utf-8", "ascii"))


def check_outputs(paths: Iterable[str | None], inputs: Sequence[str]) -> None:
    """Refuse now what would lose an input or another output, or fail after the work is done."""
    named = [path for path in paths if path is not None]
    for path in named:
        if source := _replaced_input(path, inputs):
            raise ValueError(f"The output is the input file {source}. Name another.")
    for a, b in itertools.combinations(named, 2):
        has_same_path = os.path.realpath(a) == os.path.realpath(b)
        if has_same_path or _is_same_file(a, _regular_status(b, sys.stdout)):
            raise ValueError(f"Two outputs would both go to {b}. Name another file for one.")
    for path in named:
        if not is_stream(path):
            _check_writable(path)


def check_overwriting(output: str | None, inputs: Sequence[str], overwrite_input: bool) -> None:
    """Refuse to write the rows over an input, unless --overwrite-input allows it."""
    source = None if output is None else _replaced_input(output, inputs)
    if source and not overwrite_input:
        raise ValueError(
            f"The output is the input file {source}. Name another, or pass --overwrite-input."
        )


def _replaced_input(output: str, inputs: Sequence[str]) -> str | None:
    """The input that this output would replace, if any. A workbook may never be replaced."""
    for source in inputs:
        if _is_same_file(output, _regular_status(source, sys.stdin)):
            if suffix(source) in (".xlsx", ".xlsm"):
                raise ValueError(
                    f"The output is the workbook {source}, which would lose its other sheets, "
                    "formulas and styles. Name another."
                )
            return source
    return None


def _check_writable(path: str) -> None:
    if not os.path.basename(path):
        raise ValueError(f"The output {path!r} has no file name. Give one, such as out.csv.")
    target = Path(path)
    atomic.check(target)
    if not os.access(target if target.exists() else target.resolve().parent, os.W_OK):
        raise ValueError(f"There is no permission to write {path}. Name another output.")


@contextlib.contextmanager
def writing(path: str) -> Iterator[Any]:
    """A binary file that writes to `path`, through gzip if its name ends in .gz."""
    with _opened(path) as file:
        if path.lower().endswith(".gz"):
            with gzip.GzipFile("", "wb", compresslevel=1, fileobj=file, mtime=0) as packed:
                yield packed
        else:
            yield file
        file.flush()


def _opened(path: str) -> contextlib.AbstractContextManager[Any]:
    """A stream is written directly. A regular file is replaced once the new one is complete."""
    if is_standard_output(path):
        return _terminal() if sys.stdout.isatty() else click.open_file(STREAM, "wb")
    return click.open_file(path, "wb") if is_stream(path) else atomic.replacing(Path(path))


@contextlib.contextmanager
def _terminal() -> Iterator[io.BytesIO]:
    """A buffer that is printed with escapes, since a terminal would obey control codes in cells."""
    shown = io.BytesIO()
    yield shown
    text = shown.getvalue().decode("utf-8-sig", "backslashreplace").replace("\r\n", "\n")
    say(text.removesuffix("\n"), err=False, kept="\t\n")


def _read_all(file: Any) -> bytes:
    """Read in pieces, since one `read` would reserve the whole limit, and not hear Ctrl-C."""
    content = io.BytesIO()
    while content.write(file.read(_PIECE)):
        _check_size(content.tell())
    return content.getvalue()


def _check_size(size: int) -> None:
    if size > MAX_BYTES():
        raise ValueError(
            f"The input is past the limit of {MAX_BYTES():,} bytes. "
            "Keep only the columns that are needed, or call gdbscan from Python."
        )


def _is_same_file(output: str, other: os.stat_result | None) -> bool:
    """Whether an output is the file that has this status, under whatever name."""
    written = _regular_status(output, sys.stdout)
    return bool(written and other and os.path.samestat(written, other))


def _regular_status(path: str, stream: Any) -> os.stat_result | None:
    """The status of the regular file behind a path or a redirected stream, if there is one."""
    try:
        status = os.stat(stream.fileno() if path == STREAM else path)
    except OSError:
        return None
    return status if stat.S_ISREG(status.st_mode) else None
