"""The metrics for sets and for the q-grams of strings, and the index for sets."""

from gdbscan.domains.sets.jaccard import Jaccard
from gdbscan.domains.sets.prefix import Prefix
from gdbscan.domains.sets.tfidf import TfIdf
from gdbscan.protocols.hooks import hookimpl
from gdbscan.protocols.indexes import Index
from gdbscan.protocols.spaces import Measure


@hookimpl
def gdbscan_metrics() -> dict[str, Measure]:
    return {"jaccard": Jaccard(), "tanimoto": Jaccard(), "tfidf": TfIdf()}


@hookimpl
def gdbscan_indexes() -> dict[str, Index]:
    return {"prefix": Prefix()}
