"""Which of two named columns is the latitude, and which the longitude."""

import re
import unicodedata
from typing import Any

from gdbscan import errors

_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")
_LATITUDE = re.compile(r".*lat+itud[a-z]*|lats?|lati|latd|(geo(gr)?)?breite(ngrad)?")
_LONGITUDE = re.compile(
    r".*longt?itud[a-z]*|lons?|lngs?|longs?|longi|long?d|(geo(gr)?)?lae?nge(ngrad)?"
)
# Inside a word these are weak signs, as "flat" and "gallon" show. They count only if they are all
# that two names differ in.
_PAIRS = [("lat", "lon"), ("lat", "lng"), ("lat", "long")]


def is_longitude_first(names: list[Any]) -> bool:
    """Whether these two names say so. Names that say nothing definite leave the latitude first."""
    first, second = map(_words, names)
    first_kind = _coordinate(first)
    second_kind = _coordinate(second)
    if first_kind != second_kind:
        return first_kind == "longitude" or second_kind == "latitude"
    if first_kind is not None:
        raise ValueError(
            f"haversine needs a latitude and a longitude, but {names[0]!r} and {names[1]!r} are "
            f"both {first_kind}s. Pick others with " + errors.wording("key=", "--column") + "."
        )
    east = "".join(first)
    north = "".join(second)
    return any(lon in east and east.replace(lon, lat) == north for lat, lon in _PAIRS)


def _words(name: Any) -> list[str]:
    """The words of a name such as "GPSLatitude", in lower case and without accents."""
    plain = unicodedata.normalize("NFKD", str(name)).encode("ascii", "ignore").decode()
    return [word.lower() for word in _WORD.findall(plain)]


def _coordinate(words: list[str]) -> str | None:
    """Which coordinate these words name, if any. In "latlon_lon" the last word decides."""
    for word in ["".join(words), *reversed(words)]:
        if _LATITUDE.fullmatch(word):
            return "latitude"
        if _LONGITUDE.fullmatch(word):
            return "longitude"
    return None
