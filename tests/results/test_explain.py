"""`memberships`, `explain` and the notebook's view."""

import itertools
from html.parser import HTMLParser

import networkx as nx
import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy.spatial.distance import cdist

import gdbscan as gd
from gdbscan.results.chains import PAIRS_PER_BATCH


def test_tied_borders():
    points = [0, 1, 2, 10, 60, 59, 58, 50, 20, 40, 25, 30, 35, 99]
    for border in ("nearest", "first", "noise"):
        result = gd.dbscan(points, 10, 5, border=border)
        assert [result.memberships(row) for row in (8, 9, 3, 13)] == [{0, 2}, {1, 2}, {0}, set()]


def test_chain():
    result = gd.dbscan(["aaa", "aab", "abb", "bbb", "zzzz"], 1, 2)
    assert result.explain(0, 3) == [0, 1, 2, 3]
    assert result.explain(2, 2) == [2]
    with pytest.raises(ValueError, match=r"'aaa'\) is in cluster 0, and row 4 \('zzzz'\) is noise"):
        result.explain(0, 4)
    with pytest.raises(ValueError, match="no row 5"):
        result.memberships(5)
    with pytest.raises(TypeError, match=r"position in the input.* must be a number"):
        result.explain("aaa", "bbb")


@pytest.mark.parametrize("kind", ["ball", "function", "listed", "graph", "groups", "either"])
def test_against_the_definitions(kind):
    points = np.random.default_rng(0).integers(0, 22, (160, 2))
    near = cdist(points, points) <= 2
    data, predicate = {
        "ball": (points, gd.Ball(2)),
        "function": (range(160), lambda a, b: near[a, b]),
        "listed": (points, gd.Neighbors(lambda row: np.flatnonzero(near[row]))),
        "graph": (nx.from_numpy_array(near), gd.Adjacent()),
        "groups": (points, gd.Ball(2) & gd.Same([0] * 160)),
        "either": (points, gd.Ball(1) | gd.Ball(2)),
    }[kind]
    result = gd.cluster(data, predicate, gd.MinPoints(6))
    labels, is_core, graph = result.labels, result.is_core, nx.from_numpy_array(near)
    touched = [result.memberships(row) for row in range(160)]
    assert touched == [set(labels[row & is_core]) for row in near]
    assert max(map(len, touched)) > 1
    pairs = [
        (a, b) for a, b in itertools.combinations(range(160), 2) if labels[a] == labels[b] >= 0
    ]
    for a, b in pairs[:: len(pairs) // 60]:
        allowed = graph.subgraph([a, b, *np.flatnonzero(is_core & (labels == labels[a]))]).copy()
        if not is_core[[a, b]].any():
            allowed.remove_edges_from([(a, b)])
        chain = result.explain(a, b)
        assert (chain[0], chain[-1]) == (a, b) and nx.is_path(allowed, chain)
        assert len(chain) == nx.shortest_path_length(allowed, a, b) + 1


def test_dense_clusters_with_one_narrow_bridge(inject):
    inject(pair_budget=lambda n: 0)
    inject(overrides={PAIRS_PER_BATCH: 100})
    points = np.concatenate([np.arange(400) / 128 + start for start in (0, 399 / 128 + 1)])
    chain = gd.dbscan(points, 1, 5).explain(0, 799)
    assert (chain[0], chain[-1]) == (0, 799) and {399, 400} <= set(chain)
    assert abs(np.diff(points[chain])).max() <= 1 and len(chain) < 20


def test_hierarchies_explain_by_their_tree():
    result = gd.hdbscan([0, 1, 3, 6, 50, 51, 52, 500], 3, 1)
    assert result.explain(3, 0) == [3, 2, 1, 0]
    assert [result.memberships(row) for row in (0, 4, 7)] == [{0}, {1}, set()]
    assert result.hierarchy.cut(3).explain(3, 0) == [3, 2, 0]


class Page(HTMLParser):
    def __init__(self, result):
        super().__init__()
        self.tags, self.texts = set(), []
        self.feed(result._repr_html_())

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)

    def handle_data(self, text):
        self.texts.append(text)


@pytest.mark.parametrize("hold", [list, pd.Series, lambda cells: pl.DataFrame({"<i>": cells})])
def test_the_view_keeps_text_as_text(hold):
    page = Page(gd.dbscan(hold(["<script>", "<script>", "</td><b>&amp;\x1b"]), 1, 2))
    assert page.tags == {"div", "p", "table", "thead", "tbody", "tr", "th", "td", "code"}
    assert "'<script>'" in "".join(page.texts) and "</td><b>&amp;\\x1b" in "".join(page.texts)


def test_the_view_shows_the_largest_clusters_and_stays_small():
    words = [letter * 500 for size, letter in enumerate("abcdefghijklmn", 2) for _ in range(size)]
    result = gd.dbscan(words, 1, 2)
    texts = Page(result).texts
    assert texts[4:6] == ["13", "15"] and texts[-2:] == ["4 more", "14"]
    assert len(result._repr_html_()) < 3000
