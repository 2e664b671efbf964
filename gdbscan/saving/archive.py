"""The container of a saved result, which `files` writes and reads.

It is a ZIP file of three members: a header, the result as JSON, and the bytes of its arrays. None
is compressed, so nothing in it is larger than the file. The header's `asks` names the arguments,
such as the user's own metric, that the file could not hold and that `load` must be given.
"""

import json
import zipfile
from pathlib import Path
from typing import Any

from gdbscan import errors
from gdbscan.arrays import Array
from gdbscan.checks import brief
from gdbscan.results.fields import mapping
from gdbscan.saving import atomic
from gdbscan.saving.checked import Refused

VERSION = 2
_HEADER = "header.json"
_RESULT = "result.json"
_ARRAYS = "arrays.bin"

# A ZIP file opens with its first member's local header, which ends with that member's name.
_ZIP_SIGNATURE = b"PK\x03\x04"
_ZIP_NAME_OFFSET = 30

_WRITE_ONE = "Write one " + errors.wording("with save()", "with `gdbscan cluster --save`") + "."


def write(path: Path, asks: dict[str, str], result: Any, arrays: list[Array]) -> None:
    """Write a result's JSON and arrays. `asks` has the type of each argument that is left out."""
    header = {"format": "gdbscan", "version": VERSION, "asks": asks}
    with atomic.replacing(path) as file, zipfile.ZipFile(file, "w") as archive:
        for name, content in ((_HEADER, header), (_RESULT, result)):
            # The text is not escaped to ASCII, since `json.loads` would read the escapes of two
            # adjacent lone surrogates back as one character.
            text = json.dumps(content, ensure_ascii=False, separators=(",", ":"))
            archive.writestr(zipfile.ZipInfo(name), text.encode(errors="surrogatepass"))
        with archive.open(zipfile.ZipInfo(_ARRAYS), "w", force_zip64=True) as member:
            for array in arrays:
                member.write(array.reshape(-1).view("u1").data)


def read(path: Path) -> tuple[dict[str, str], bytes, bytes]:
    """What the file asks for, the result's JSON, and the bytes of its arrays.

    The caller, `files.load`, shows the message of a `Refused` as it is. It reports other errors as
    "<path> is cut off or damaged: <message>", so the plain `ValueError`s here hold only a fragment.
    """
    if not path.is_file():
        raise Refused(
            f"{path} is no regular file. Name one "
            + errors.wording("that save() wrote", "that --save wrote")
            + "."
        )
    with open(path, "rb") as file:
        start = file.read(_ZIP_NAME_OFFSET + len(_HEADER))
    if not (start.startswith(_ZIP_SIGNATURE) and start.endswith(_HEADER.encode())):
        raise Refused(f"{path} is no result of gdbscan, or is cut off. " + _WRITE_ONE)
    with zipfile.ZipFile(path) as archive:

        def member(name: str) -> bytes:
            info = archive.getinfo(name)
            if info.compress_type != zipfile.ZIP_STORED:
                raise ValueError(f"{name} is compressed")
            if not info.file_size == info.compress_size <= path.stat().st_size:
                raise ValueError(f"{name} has a wrong size")
            return archive.read(info)

        header = json.loads(member(_HEADER))
        if header.get("format") != "gdbscan":
            raise Refused(f"{path} is no result of gdbscan. " + _WRITE_ONE)
        version = header["version"]
        if type(version) is not int or version < 1:
            raise ValueError("it has no version")
        if version > VERSION:
            raise Refused(
                f"{path} has the format version {brief(version)}, newer than this gdbscan's "
                f"{VERSION}. Upgrade gdbscan."
            )
        return mapping(header["asks"]), member(_RESULT), member(_ARRAYS)
