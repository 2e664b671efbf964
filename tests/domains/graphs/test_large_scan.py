"""SCAN's kernel and the threaded readers of graphs, against the definition."""

from fractions import Fraction

import numpy as np
import pytest
from scipy import sparse
from scipy.sparse.csgraph import connected_components

import gdbscan as gd
from gdbscan.data.graph import FEW_EDGES
from gdbscan.runtime.run import SHORTEST_SLICE
from gdbscan.runtime.warm_up import WarmUp

N = 400


@pytest.fixture(autouse=True)
def as_if_large(inject):
    inject(small=0, overrides={FEW_EDGES: 0, SHORTEST_SLICE: 128})


def adjacency(seed):
    """Groups of many sizes and densities, and hubs."""
    rng = np.random.default_rng(seed)
    group = rng.geometric(0.15, N)
    chance = np.where(group[:, None] == group, rng.uniform(0.3, 1, N)[group], 0.004)
    chance[:, :6] = rng.uniform(0.2, 0.9, 6)
    edges = np.tril(rng.random((N, N)) < chance, -1)
    return edges | edges.T


def assert_is_scan(result, edges, similarity, min_samples, weights=None):
    closed = (edges | np.eye(len(edges), dtype=bool)).astype(float)
    sizes = closed.sum(axis=1)
    top, bottom = Fraction(str(similarity)).as_integer_ratio()
    near = (closed > 0) & ((closed @ closed * bottom) ** 2 >= top**2 * np.outer(sizes, sizes))
    is_core = near @ (np.ones(len(edges)) if weights is None else weights) >= min_samples
    assert result.is_core.tolist() == is_core.tolist()
    clusters = connected_components(near[np.ix_(is_core, is_core)])[1]
    assert result.labels[is_core].tolist() == clusters.tolist()
    for node in np.flatnonzero(~is_core):
        assert result.labels[node] in (set(clusters[near[node, is_core]]) or {-1})


@pytest.mark.parametrize("similarity", [0, 0.4, 0.75, 1])
def test_scan_is_its_definition_on_any_number_of_threads(similarity, budget):
    edges = adjacency(int(100 * similarity))
    weights = np.random.default_rng(0).integers(4, size=N)
    for min_samples, own in [(1, None), (3, None), (20, None), (9, weights)]:
        one, many = (
            gd.scan(sparse.csr_array(edges), similarity, min_samples, weights=own, n_jobs=n_jobs)
            for n_jobs in (1, 7)
        )
        assert_is_scan(one, edges, similarity, min_samples, own)
        assert many.labels.tolist() == one.labels.tolist()


@pytest.mark.parametrize("n_jobs", [1, 5])
@pytest.mark.parametrize("seed", range(6))
def test_one_odd_entry_of_a_matrix_is_noticed(seed, n_jobs):
    edges = adjacency(0)
    rng = np.random.default_rng(seed)
    stored = edges.copy()
    for u, v in rng.permutation(np.argwhere(edges))[: seed % 3]:
        stored[u, v] = False
    if seed % 2:
        stored[seed, seed] = True
    result = gd.scan(sparse.csr_array(stored), 0.4, n_jobs=n_jobs)
    read = result.neighborhoods.space.view(gd.GraphView)
    assert np.diff(read.indptr).tolist() == edges.sum(axis=1).tolist()
    assert_is_scan(result, edges, 0.4, 3)


@pytest.mark.parametrize("n_jobs", [1, 5])
@pytest.mark.parametrize(("scale", "shift"), [(1, 0), (3, -50), (2**50, 0)])
def test_an_array_of_edges_with_loops_and_repeats(scale, shift, n_jobs):
    edges = adjacency(1)
    rng = np.random.default_rng(2)
    listed = np.argwhere(np.triu(edges))
    listed = rng.permutation(np.concatenate([listed, listed[::7, ::-1], [[3, 3], [9, 9]]]))
    order = list(dict.fromkeys(listed.ravel().tolist()))
    result = gd.scan(listed * scale + shift, 0.5, n_jobs=n_jobs)
    assert list(result.to_dict()) == [node * scale + shift for node in order]
    assert_is_scan(result, edges[np.ix_(order, order)], 0.5, 3)


class Cold(WarmUp):
    """A process in which compiled code is never worth its wait."""

    def wait(self, key, compiling=0):
        return np.inf


@pytest.mark.parametrize("similarity", [0, 0.4, 0.75])
def test_a_large_graph_needs_no_kernel(similarity, inject):
    inject(eager=False, warm_up=(cold := Cold()))
    edges = adjacency(3)
    one_way = np.triu(edges) | np.eye(N, dtype=bool)
    for stored in edges, one_way:
        assert_is_scan(gd.scan(sparse.csr_array(stored), similarity), edges, similarity, 3)
    assert not cold.has_started


def test_signatures_of_several_cache_lines():
    """At a low similarity, large neighbourhoods need more than 512 bits."""
    edges = np.tril(np.random.default_rng(0).random((N, N)) < 0.17, -1)
    edges |= edges.T
    assert_is_scan(gd.scan(sparse.csr_array(edges), 0.24, 6), edges, 0.24, 6)
