"""The container: a ZIP file with no compression, so nothing in it is larger than the file."""

import contextlib
import json
import os
import shutil
import tempfile
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from gdbscan.arrays import Array
from gdbscan.checks import brief
from gdbscan.saving.checked import mapping

VERSION = 1
_HEADER, _RESULT, _ARRAYS = "header.json", "result.json", "arrays.bin"


class Refused(ValueError):
    """A reason to stop loading that is worded for the user."""


def write(path: Path, asks: dict[str, str], result: Any, arrays: list[Array]) -> None:
    header = {"format": "gdbscan", "version": VERSION, "asks": asks}
    with replacing(path) as draft, open(draft, "wb") as file:
        with zipfile.ZipFile(file, "w") as archive:
            for name, content in ((_HEADER, header), (_RESULT, result)):
                # Escapes would join two lone surrogates into one character.
                text = json.dumps(content, ensure_ascii=False, separators=(",", ":"))
                archive.writestr(zipfile.ZipInfo(name), text.encode(errors="surrogatepass"))
            with archive.open(zipfile.ZipInfo(_ARRAYS), "w", force_zip64=True) as member:
                for array in arrays:
                    member.write(array.reshape(-1).view("u1").data)
        file.flush()
        os.fsync(file.fileno())


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[str]:
    """The name of a draft that takes the place of `path` only once it is complete."""
    target = path.resolve()
    if not target.parent.is_dir():
        raise FileNotFoundError(f"There is no folder {path.parent}. Create it first.")
    if target.exists() and not target.is_file():
        raise ValueError(f"{path} is no regular file. Name one, such as result.gdbscan.")
    with tempfile.TemporaryDirectory(prefix=".gdbscan-", dir=target.parent) as folder:
        yield (draft := os.path.join(folder, "draft"))
        if target.exists():
            shutil.copymode(target, draft)
        os.replace(draft, target)


def read(file: Any, path: Path) -> tuple[dict[str, str], bytes, bytes]:
    """What the file asks for, the result's JSON, and the bytes of its arrays."""
    start, size = file.read(30 + len(_HEADER)), file.seek(0, os.SEEK_END)
    if not (start.startswith(b"PK\x03\x04") and start.endswith(_HEADER.encode())):
        raise Refused(f"{path} is no result of gdbscan, or is cut off. Write one with save().")
    with zipfile.ZipFile(file) as archive:

        def member(name: str) -> bytes:
            info = archive.getinfo(name)
            if info.compress_type != zipfile.ZIP_STORED:
                raise ValueError(f"{name} is compressed")
            if not info.file_size == info.compress_size <= size:
                raise ValueError(f"{name} has a wrong size")
            return archive.read(info)

        header = json.loads(member(_HEADER))
        if header.get("format") != "gdbscan":
            raise Refused(f"{path} is no result of gdbscan. Write one with save().")
        if type(version := header["version"]) is not int or version < 1:
            raise ValueError("it has no version")
        if version > VERSION:
            raise Refused(
                f"{path} has the format version {brief(version)}, newer than this gdbscan's "
                f"{VERSION}. Upgrade gdbscan."
            )
        return mapping(header["asks"]), member(_RESULT), member(_ARRAYS)
