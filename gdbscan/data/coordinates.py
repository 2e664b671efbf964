"""Tells from the names of two columns which is the latitude, and which the longitude.

The haversine metric asks, so that the columns `lon, lat` are not read the wrong way round. The
patterns cover English and German names, their abbreviations and common misspellings.
"""

import re
import unicodedata
from typing import Any

from gdbscan import errors

# A word in snake_case or camelCase: "GPSLatitude_deg" has "GPS", "Latitude" and "deg".
_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")
# These match a whole word in lower case and without accents, such as "gpslatitude", "lattitude",
# "latd" or "breitengrad", and "longtitude", "lng", "laenge" or "geogrlange".
_LATITUDE = re.compile(r".*lat+itud[a-z]*|lats?|lati|latd|(geo(gr)?)?breite(ngrad)?")
_LONGITUDE = re.compile(
    r".*longt?itud[a-z]*|lons?|lngs?|longs?|longi|long?d|(geo(gr)?)?lae?nge(ngrad)?"
)
# These abbreviations also occur inside other words, such as "flat" and "gallon". There they count
# only if the two names differ in nothing else, as "xlat" and "xlon" do.
_ABBREVIATIONS = [("lat", "lon"), ("lat", "lng"), ("lat", "long")]


def is_longitude_first(names: list[Any]) -> bool:
    """Whether the first of two columns is the longitude. In doubt, the latitude comes first."""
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
    first_name, second_name = "".join(first), "".join(second)
    return any(
        lon in first_name and first_name.replace(lon, lat) == second_name
        for lat, lon in _ABBREVIATIONS
    )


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
