"""What strings and sets declare to the rest of the package, asked through public names only."""

import pickle

import numpy as np
import pytest
from oracle import outcome
from rapidfuzz import distance as rf

import gdbscan as gd
from gdbscan.domains.strings import growing

WORDS = ["form", "from", "fork", "forks", "", "okafor"]


class Wrapper(gd.Space):
    """Hands everything on to another space."""

    def __init__(self, inner):
        super().__init__(inner.n)
        self.inner = inner

    def measure(self, p, q, cutoff):
        return self.inner.measure(p, q, cutoff)

    def keep(self, rows):
        self.inner = self.inner.take(rows)

    def view(self, kind):
        return self.inner.view(kind)


class Wrapped(gd.Measure):
    def __init__(self, name):
        self.name = name

    def bind(self, data):
        return Wrapper(gd.metric(self.name).bind(data))


@pytest.mark.parametrize(
    ("metric", "index", "eps"),
    [
        ("levenshtein", "one_edit", 1),
        ("levenshtein", "segments", 2),
        ("hamming", "masks", 1),
        ("token_set", "words", 0.3),
        ("jaccard", "prefix", 0.4),
    ],
)
def test_indexes_serve_a_wrapped_space(metric, index, eps):
    data = list(map(set, WORDS)) if metric == "jaccard" else WORDS
    wrapped = gd.dbscan(data, eps, 2, metric=Wrapped(metric), index=index)
    assert wrapped.stats["index"] == index
    assert outcome(wrapped) == outcome(gd.dbscan(data, eps, 2, metric=metric, index="brute"))


@pytest.mark.parametrize("metric", ["levenshtein", "osa", "indel", "hamming", "jaro_winkler"])
def test_neighbours_are_within_the_edits_of_the_view(metric):
    space = gd.metric(metric).bind(gd.Data(WORDS))
    view, rows = space.view(gd.StringView), np.arange(space.n)
    for eps in 0, 1, 2.5, np.inf:
        p, q, _ = space.within(rows, rows, eps)
        edits = [
            rf.Levenshtein.distance(view.strings[i], view.strings[j])
            for i, j in zip(p, q, strict=True)
        ]
        assert max(edits) <= view.max_edits(eps)


def test_a_string_metric_is_its_function_and_has_no_options():
    metric = gd.metric("levenshtein")
    assert gd.metric("osa").recognize(rf.Levenshtein.distance) is metric
    assert pickle.loads(pickle.dumps(metric)) == metric != gd.metric("osa")
    with pytest.raises(ValueError, match="has no options"):
        gd.metric("levenshtein", foo=3)


def test_rows_that_are_added_without_kernels_are_found(monkeypatch):
    # A space that was pickled with signatures may grow in a process that has no kernels yet.
    monkeypatch.setattr(growing, "is_small", lambda n: False)
    monkeypatch.setattr(growing, "prefers_kernel", lambda n: True)
    space = gd.metric("levenshtein").bind(gd.Data(WORDS)).extended(gd.Data(["okafors"]))
    monkeypatch.setattr(growing, "prefers_kernel", lambda n: False)
    space = space.extended(gd.Data(["okafo"]))
    assert sorted(space.within(np.array([7]), np.arange(8), 1).q) == [5, 7]
