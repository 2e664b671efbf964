"""From bytes to text: by the byte-order mark, else by --encoding, else as UTF-8."""

import json
from typing import NamedTuple

# What `detect_encoding` answers to a byte-order mark. Its other answers are guesses.
_MARKED = ("utf-8-sig", "utf-16", "utf-32")
_SWAPPED_NEWLINE = "\u0a00"  # which is no character


class Text(NamedTuple):
    text: str
    needs_mark: bool
    """Whether its author's programs would misread UTF-8 that has no byte-order mark."""


def decode(content: bytes, named: str | None) -> Text:
    marked = json.detect_encoding(content[:4])
    encoding = marked if marked in _MARKED else named or "utf-8"
    try:
        text = content.decode(encoding)
    except UnicodeDecodeError as error:
        line = content[: error.start].decode(encoding, "replace").count("\n") + 1
        if marked in _MARKED:
            raise ValueError(
                f"Line {line} is not {encoding} text, though the file's byte-order mark says so. "
                "Save it again as UTF-8."
            ) from None
        raise ValueError(
            f"Line {line} is not {encoding} text. Name the file's --encoding, "
            "such as cp1252 or utf-16-le, or save it as UTF-8."
        ) from None
    if "\0" in text and marked not in _MARKED and named != "utf-8":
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
    return Text(text, needs_mark=encoding not in ("utf-8", "ascii"))
