"""The metric "names"."""

from dataclasses import dataclass

from gdbscan.checks import is_missing
from gdbscan.data import Data
from gdbscan.domains.sets.tfidf import TfIdf
from gdbscan.emptied import EmptiedString
from gdbscan.protocols.spaces import Measure, Space


@dataclass(frozen=True)
class Names(Measure):
    """TF-IDF of padded strings, in which a missing or empty one is near no other."""

    def bind(self, data: Data) -> Space:
        strings = data.unwrapped().objects
        filled = [EmptiedString() if is_missing(s) or s == "" else s for s in strings]
        return TfIdf(pad=True).bind(Data(filled))
