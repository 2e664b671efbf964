"""`score` and `compare`."""

import itertools
import pickle

import networkx as nx
import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import adjusted_rand_score

import gdbscan as gd


def pairs_of(labels):
    rows = itertools.combinations(range(len(labels)), 2)
    return {(p, q) for p, q in rows if labels[p] == labels[q]}


@pytest.mark.parametrize("noise", ["singletons", "class"])
@pytest.mark.parametrize("seed", range(5))
def test_scores_count_pairs(noise, seed):
    rng = np.random.default_rng(seed)
    X = rng.random(60)
    truth = (X * 5).astype(int) - 1
    result = gd.dbscan(X, 0.02, 3)
    labels, classes = result.labels, truth
    if noise == "singletons":
        labels, classes = (np.where(each < 0, -1 - np.arange(60), each) for each in (labels, truth))
    found, known = pairs_of(labels), pairs_of(classes)
    both = len(found & known)
    assert result.score(truth, noise=noise) == pytest.approx(
        {
            "ari": adjusted_rand_score(classes, labels),
            "pair_f": 2 * both / (len(found) + len(known)),
            "pair_precision": both / len(found),
            "pair_recall": both / len(known),
        }
    )


def test_with_no_pairs():
    assert list(gd.dbscan([1, 9], 1, 2).score(["a", "a"]).values()) == [0, 0, 1, 0]
    assert set(gd.dbscan([1, 9], 1, 2).score(["a", "b"]).values()) == {1}
    assert set(gd.dbscan([], 1, 2).score([]).values()) == {1}


def test_truth_is_a_column_or_a_series_by_label():
    frame = pd.DataFrame({"x": [0, 1, 8, 9], "kind": list("aabb")}, index=list("pqrs"))
    result = gd.dbscan(frame, 1, 2, key="x")
    for truth in "kind", frame["kind"].iloc[[0, 2, 1, 3]], result, ["a", None, "b", "b"]:
        assert result.score(truth)["ari"] == 1


def test_truth_by_node_also_after_loading(tmp_path):
    graph = nx.relabel_nodes(nx.karate_club_graph(), str)
    result = gd.scan(graph)
    expected = result.score([club for _, club in graph.nodes(data="club")])
    assert result.score("club") == expected
    by_node = dict(sorted(graph.nodes(data="club")))
    result.save(tmp_path / "karate")
    for each in result, gd.load(tmp_path / "karate"), pickle.loads(pickle.dumps(result)):
        assert each.score(by_node) == each.score(pd.Series(by_node)) == expected
    with pytest.raises(ValueError, match="Pass a dict by node"):
        gd.load(tmp_path / "karate").score("club")


def test_compare_takes_results_and_plain_labels():
    result = gd.dbscan([0, 1, 5, 7], 1, 2)
    truth = list("aabb")
    table = gd.compare({"ours": result, "plain\x1b": np.array([7, 7, -1, -1])}, truth)
    expected = result.score(truth) | {"n_clusters": 1, "noise": 2}
    assert table["ours"] == table["plain\x1b"] == expected
    assert table.to_frame().loc["ours"].to_dict() == expected
    assert "\x1b" not in repr(table)
    assert gd.compare({"plain": [7, 7, -1, -1]}, pd.Series(truth))["plain"] == expected


def test_compare_names_what_is_wrong():
    with pytest.raises(ValueError, match=r"'short'.*2 labels for 3 rows"):
        gd.compare({"short": [0, 0]}, [1, 1, 2])
    with pytest.raises(TypeError, match="takes a dict"):
        gd.compare([[0, 0]], [1, 1])
    with pytest.raises(TypeError, match="no objects"):
        gd.compare({"plain": [0, 0]}, "kind")
