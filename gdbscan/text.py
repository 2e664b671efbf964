"""Ready keys for strings. Each hands a missing value on, so that its error can name the row."""

import re
import unicodedata
from dataclasses import KW_ONLY, dataclass
from typing import Any

from gdbscan.checks import brief, is_missing, whole
from gdbscan.emptied import Emptied, EmptiedSet, emptied_string

# Letters whose stroke or ligature Unicode does not count as an accent.
_PLAIN = dict(zip("øłđðħŧıæœþ", ["o", "l", "d", "d", "h", "t", "i", "ae", "oe", "th"], strict=True))

_NUMBER = re.compile(
    r"""
      \b[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}\b  # a UUID
    | \b0x[0-9a-f]+\b
    | \b(?=[a-f]*\d)[0-9a-f]{8,}\b                     # a hash
    | (?:(?<![^\W_])-)?\d+(?:[.:,]\d+)*                # a number, address, version or time
    """,
    re.IGNORECASE | re.VERBOSE,
)


class _Simpler(dict[int, str]):
    """A table for `str.translate` that learns each character when it first meets it."""

    def __missing__(self, code: int) -> str:
        char = chr(code)
        category = unicodedata.category(char)
        # Only these marks are accents. Those of Indic scripts, for example, are vowels.
        if "\u0300" <= char <= "\u036f" or category == "Cf":
            simpler = ""
        elif category[0] == "P" or category == "Cc" or char == "`":
            simpler = " "
        else:
            simpler = _PLAIN.get(char, char)
        self[code] = simpler
        return simpler


_SIMPLER = _Simpler()


def clean(text: Any) -> Any:
    """Lower case, no accents, punctuation as spaces, and single spaces between words."""
    if not isinstance(text, str):
        return _only_missing(text)
    simpler = unicodedata.normalize("NFKD", text).casefold().translate(_SIMPLER)
    cleaned = unicodedata.normalize("NFC", " ".join(simpler.split()))
    if not cleaned and (text or isinstance(text, Emptied)):
        return emptied_string()
    return cleaned


def mask_numbers(text: Any) -> Any:
    """A `#` for each number, address, time or hexadecimal id, so that log lines differ in words."""
    if not isinstance(text, str):
        return _only_missing(text)
    return text if isinstance(text, Emptied) else _NUMBER.sub("#", text)


def words(text: Any) -> Any:
    """The set of words that `clean` leaves, for the Jaccard distance."""
    if not isinstance(text, str):
        return _only_missing(text)
    cleaned = clean(text)
    return EmptiedSet() if isinstance(cleaned, Emptied) else frozenset(cleaned.split())


@dataclass(frozen=True)
class qgrams:
    """A key that gives the set of a string's substrings of length `q`, for the Jaccard distance.

    A shorter string is its own only q-gram. With `clean`, that key is applied first.
    """

    q: int = 3
    _: KW_ONLY
    clean: bool = False

    def __post_init__(self) -> None:
        if isinstance(self.q, str):
            raise TypeError("qgrams makes a key from a length. Pass key=gd.text.qgrams(3).")
        whole("q", self.q)

    def __call__(self, text: Any) -> Any:
        if not isinstance(text, str):
            return _only_missing(text)
        text, q = clean(text) if self.clean else text, int(self.q)
        if isinstance(text, Emptied):
            return EmptiedSet()
        return frozenset([text[at : at + q] for at in range(len(text) - q + 1)] or [text])


def _only_missing(value: Any) -> Any:
    if not is_missing(value):
        raise TypeError(f"Expected a string, not {brief(value)}. Convert it with str().")
    return value
