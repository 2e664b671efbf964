"""The metrics, keys and indexes for strings."""

from typing import Any

from rapidfuzz import distance as rf

from gdbscan import text
from gdbscan.domains.strings.bands import Bands
from gdbscan.domains.strings.deletions import Deletions
from gdbscan.domains.strings.one_edit import OneEdit
from gdbscan.domains.strings.scorers import KNOWN, TOKEN_SET
from gdbscan.domains.strings.segments import Segments
from gdbscan.domains.strings.signatures import Signatures
from gdbscan.domains.strings.space import string_metric
from gdbscan.domains.strings.token_set import Words
from gdbscan.domains.vectors.hamming import Hamming
from gdbscan.domains.vectors.metrics import NumbersOr
from gdbscan.protocols.hooks import hookimpl
from gdbscan.protocols.indexes import Index
from gdbscan.protocols.spaces import Measure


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
