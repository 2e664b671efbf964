"""The names that say that an edge attribute, or a column of a list of edges, holds lengths."""

import re
from collections.abc import Iterable
from typing import Any

_UNIT = r"(?:kilo)?met(?:re|er)s|km|miles|feet"
_WITH_UNIT = rf"(?:length|distance|dist)[ _(\[]+(?:m|mi|ft|{_UNIT})[)\]]?"
_LENGTH = re.compile(f"weight|length|distance|dist|{_UNIT}|{_WITH_UNIT}", re.IGNORECASE)


def length_names(names: Iterable[Any]) -> list[str]:
    """Those of these names that stand for a length, such as `weight`, `Length` or `distance_km`."""
    return [name for name in names if isinstance(name, str) and _LENGTH.fullmatch(name.strip())]
