"""Awkward holders of ordinary data, and the limits on their size."""

from decimal import Decimal

import networkx as nx
import numpy as np
import pandas as pd
import pytest
from rapidfuzz import fuzz
from scipy import sparse

import gdbscan as gd

POINTS = np.array([[0, 0], [0, 1], [1, 1], [9, 9.0]])
FRAME = pd.DataFrame(POINTS, columns=["x", "y"]).assign(w=1)
GRAPH = nx.Graph([(0, 1), (1, 2), (2, 3)])
nx.set_node_attributes(GRAPH, dict(enumerate("aaab")), "group")


@pytest.mark.parametrize(
    ("data", "options"),
    [
        (FRAME, {"key": FRAME.columns[:2]}),
        (FRAME, {"key": np.array(["x", "y"])}),
        (FRAME, {"weights": FRAME[["w"]]}),
        (POINTS, {"weights": np.ones((4, 1))}),
        (np.c_[POINTS, np.ones(4)], {"weights": np.int64(2)}),
        (np.ma.masked_invalid(POINTS), {}),
        (pd.DataFrame({"embedding": list(POINTS)}), {}),
        (list(map(Decimal, "0129")), {}),
        (GRAPH, {"by": GRAPH.nodes(data="group")}),
        (np.array([["cat"], ["cot"], ["cut"], ["zebra"]]), {"key": 0}),
    ],
)
def test_holders(data, options):
    assert gd.dbscan(data, 1, 2, **options).labels.tolist() == [0, 0, 0, -1]


@pytest.mark.parametrize("metric", ["cosine", "euclidean", "manhattan", "jaccard"])
def test_sparse_rows_cost_nothing_for_unused_columns(metric):
    columns = [5, 2**39, 5, 2**39, 7]
    rows = sparse.csr_array((np.ones(5), columns, [0, 2, 4, 5]), shape=(3, 2**40))
    assert gd.dbscan(rows, 0.5, 2, metric=metric).labels.tolist() == [0, 0, -1]
    assert gd.dbscan(sparse.csr_array((0, 3)), 0.5, metric=metric).labels.tolist() == []


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        (np.array([["cat"], ["zebra"]]), {}, "one column.*ravel"),
        (np.ma.masked_equal(POINTS, 9), {}, "row 3 .* missing"),
        (POINTS, {"weights": np.ma.masked_equal([1, 1, -9, 1], -9)}, "weight .* row 2"),
        (FRAME[["x", "x"]], {"metric": lambda a, b: 0}, "2 columns are named 'x'"),
        (FRAME, {"key": FRAME.x}, "column's name, not its values"),
        (GRAPH, {"key": dict.fromkeys(GRAPH, "a")}, "pass its .get"),
        (["cat"], {"metric": gd.Metric(fuzz.ratio)}, "is a similarity"),
        (POINTS, {"key": 2}, "No column 2.* 0 to 1"),
        (np.array(3.0), {}, "collection of objects"),
        (range(2**31), {}, "past the limit of 2,147,483,647"),
        (sparse.coo_array((2**31, 2**31)), {"metric": "shortest_path"}, "past the limit"),
        (sparse.coo_array((2**31, 2)), {}, "past the limit"),
        (np.broadcast_to(0.0, (10**6, 2**24 + 1)), {}, "past the limit of 16,777,216"),
        ([np.broadcast_to(0.0, 2**24 + 1)] * 10**5, {}, "past the limit of 16,777,216"),
        (np.zeros((2, 4097)), {"metric": "mahalanobis"}, "past the limit of 4,096"),
    ],
)
def test_bad_input_names_its_cause(data, options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        gd.dbscan(data, 1, **options)
