"""Which of two named columns is the latitude, and which the longitude."""

import re
import unicodedata
from typing import Any

_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")
_LATITUDE = re.compile(r".*lat+itud[a-z]*|lats?|lati|latd|(geo(gr)?)?breite(ngrad)?")
_LONGITUDE = re.compile(
    r".*longt?itud[a-z]*|lons?|lngs?|longs?|longi|long?d|(geo(gr)?)?lae?nge(ngrad)?"
)
# These are weaker signs, since "flat" and "gallon" end alike: they count only as a pair.
_PAIRS = [("lat", "lon"), ("lat", "lng"), ("lat", "long")]


def is_longitude_first(names: list[Any]) -> bool:
    """Whether these two names say so. Names that say nothing leave the latitude first."""
    first, second = map(_words, names)
    leanings = _leaning(first), _leaning(second)
    if leanings[0] != leanings[1]:
        return leanings[0] < leanings[1]
    if leanings[0]:
        raise ValueError(
            f"haversine needs a latitude and a longitude, but {names[0]!r} and {names[1]!r} are "
            f"both {'latitudes' if leanings[0] > 0 else 'longitudes'}. Pick others with key=."
        )
    east, north = "".join(first), "".join(second)
    if any(lon in east and east.replace(lon, lat) == north for lat, lon in _PAIRS):
        return True
    if "x" in first and "y" in second:
        raise ValueError(
            f"haversine takes the latitude first, but on maps {names[0]!r} is the longitude. If it "
            f"is here, pass key={names[::-1]!r}. If not, name the columns 'lat' and 'lon'."
        )
    return False


def _words(name: Any) -> list[str]:
    plain = unicodedata.normalize("NFKD", str(name)).encode("ascii", "ignore").decode()
    return [word.lower() for word in _WORD.findall(plain)]


def _leaning(words: list[str]) -> int:
    """1 for a latitude, -1 for a longitude and 0 for neither. In "latlon_lon" the last decides."""
    for word in ["".join(words), *reversed(words)]:
        if _LATITUDE.fullmatch(word):
            return 1
        if _LONGITUDE.fullmatch(word):
            return -1
    return 0
