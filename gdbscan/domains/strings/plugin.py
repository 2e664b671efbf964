"""The metrics, keys and indexes for strings."""

import functools
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
from rapidfuzz import distance as rf

from gdbscan import errors, text
from gdbscan.data import Data
from gdbscan.domains.strings.bands import Bands
from gdbscan.domains.strings.deletions import Deletions
from gdbscan.domains.strings.one_edit import OneEdit
from gdbscan.domains.strings.reading import holds_strings, look_like_packed_bits
from gdbscan.domains.strings.scorers import KNOWN, TOKEN_SET, Scorer, find_scorer
from gdbscan.domains.strings.segments import Segments
from gdbscan.domains.strings.signatures import Signatures
from gdbscan.domains.strings.space import StringSpace
from gdbscan.domains.strings.token_set import Words
from gdbscan.domains.vectors.hamming import Hamming
from gdbscan.domains.vectors.metrics import NumbersOr
from gdbscan.protocols.hooks import hookimpl
from gdbscan.protocols.indexes import Index
from gdbscan.protocols.spaces import Measure, Space

_TOKEN_LISTS = list, tuple, np.ndarray


class StringMetric(Measure):
    """A rapidfuzz distance, such as "levenshtein". It has no options, and so it is no dataclass."""

    def __init__(self, scorer: Scorer) -> None:
        self.scorer = scorer

    def __eq__(self, other: object) -> bool:
        return isinstance(other, StringMetric) and self.scorer == other.scorer

    def __hash__(self) -> int:
        return hash(self.scorer)

    def __repr__(self) -> str:
        function = self.scorer.function
        return f"StringMetric({function.__module__}.{function.__name__})"

    def is_default_for(self, data: Data) -> bool:
        return self.scorer.function is rf.Levenshtein.distance and holds_strings(data)

    def recognize(self, function: Callable[..., Any]) -> Measure | None:
        scorer = find_scorer(function)
        return None if scorer is None else string_metric(scorer)

    def bind(self, data: Data) -> Space:
        if self.scorer == TOKEN_SET and data.n and isinstance(data.objects[0], _TOKEN_LISTS):
            raise TypeError(
                errors.argument("metric", "token_set")
                + " splits strings into words itself. Pass "
                + errors.wording("key=' '.join", "--as text")
                + ", or compare the tokens with "
                + errors.argument("metric", "jaccard")
                + "."
            )
        space = StringSpace(self.scorer, data)
        if self.scorer.function is rf.Hamming.distance and look_like_packed_bits(data):
            warnings.warn(
                "'hamming' counts the bytes that differ. If these are hashes, pass "
                + errors.argument("metric", "hamming_bits")
                + " to count their bits.",
                stacklevel=2,
            )
        return space


@functools.cache
def string_metric(scorer: Scorer) -> StringMetric:
    """The one metric of this scorer, so that a recognized function is its registered name."""
    return StringMetric(scorer)


@hookimpl
def gdbscan_metrics() -> dict[str, Measure]:
    scorers = {
        "levenshtein": KNOWN[rf.Levenshtein.distance],
        "normalized_levenshtein": KNOWN[rf.Levenshtein.normalized_distance],
        "damerau_levenshtein": KNOWN[rf.DamerauLevenshtein.distance],
        "osa": KNOWN[rf.OSA.distance],
        "indel": KNOWN[rf.Indel.distance],
        "jaro_winkler": KNOWN[rf.JaroWinkler.distance],
        "token_set": TOKEN_SET,
    }
    # The one name serves both rows of numbers and strings.
    hamming = NumbersOr(Hamming(), string_metric(KNOWN[rf.Hamming.distance]))
    return {"hamming": hamming, **{name: string_metric(scorer) for name, scorer in scorers.items()}}


@hookimpl
def gdbscan_keys() -> dict[str, Any]:
    return {
        "clean": text.clean,
        "mask_numbers": text.mask_numbers,
        "words": text.words,
        "sorted_words": text.sorted_words,
        "without_legal_forms": text.without_legal_forms,
        "qgrams": text.qgrams,
    }


@hookimpl
def gdbscan_indexes() -> dict[str, Index]:
    return {
        "deletions": Deletions(),
        "segments": Segments(),
        "signatures": Signatures(),
        "one_edit": OneEdit(),
        "bands": Bands(),
        "words": Words(),
    }
