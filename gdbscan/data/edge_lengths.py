"""Tells from their names which attributes of a graph's edges may hold the edges' lengths.

With `weight="auto"`, the reader of graphs tries three kinds of name, from the surest to the least
sure: `length_names`, `compound_length_names` and `cost_names`. To have another name recognized,
add it to the pattern of its kind.
"""

import re
from collections.abc import Iterable
from typing import Any

AUTO = "auto"
"""As a `weight`: the attribute that is named like a length, or the values of a matrix."""

# These patterns are matched against a whole name.
_UNIT = r"(?:kilo)?met(?:re|er)s|km|miles|feet"
# Such as "length_m", "distance (km)" or "dist[ft]".
_WITH_UNIT = rf"(?:length|distance|dist)[ _(\[]+(?:m|mi|ft|{_UNIT})[)\]]?"
_LENGTH_NAME = re.compile(f"weight|length|distance|dist|{_UNIT}|{_WITH_UNIT}", re.IGNORECASE)

# The others are matched against each word of a name in snake_case or camelCase.
_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")
# A word may end in "length" or "distance", as "roadlength" does, but "wavelength" is none.
_LENGTH_WORD = re.compile(rf"(?:(?!wave).*(?:length|distance)|len|leng|dist|weight)s?|{_UNIT}")
_COST_WORD = re.compile(
    r"(?:.*(?:cost|time|duration)|delay|latency|impedance|price|fare|toll|effort|resistance"
    r"|dissimilarity|sec|second|minute|hour|day|mileage|metre|meter|mile|weighting)s?|mins|ms|w|wt"
)
# With one of these, a name is about something else: `length_unit`, `km_per_hour`, `dist_id`.
_OTHER_WORD = re.compile(
    "id|code|name|class|type|category|unit|units|per|speed|limit|zone|stamp|wave|width|height"
    "|elevation|altitude|depth|kg|tons|h"
)


def length_names(names: Iterable[Any]) -> list[str]:
    """The names that are a word for a length, such as `weight`, `Length` or `distance_km`."""
    return [
        name for name in names if isinstance(name, str) and _LENGTH_NAME.fullmatch(name.strip())
    ]


def compound_length_names(names: Iterable[Any]) -> list[str]:
    """The names that contain a word for a length, such as `edge_length`, `roadKm` or `len`.

    Such an attribute is taken for the lengths if it holds numbers and there are no `length_names`.
    """
    return _with_word(names, _LENGTH_WORD)


def cost_names(names: Iterable[Any]) -> list[str]:
    """The names that may or may not mean a length, such as `cost` or `travel_time`.

    If they hold numbers and nothing else is a length, the user must choose.
    """
    return _with_word(names, _COST_WORD)


def _with_word(names: Iterable[Any], wanted: re.Pattern[str]) -> list[str]:
    """The names with a `wanted` word, and with no word that shows them to mean something else."""
    found = []
    for name in names:
        if not isinstance(name, str):
            continue
        words = [word.lower() for word in _WORD.findall(name)]
        if any(map(wanted.fullmatch, words)) and not any(map(_OTHER_WORD.fullmatch, words)):
            found.append(name)
    return found
