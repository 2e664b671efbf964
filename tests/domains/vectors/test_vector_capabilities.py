"""What the vector spaces declare to other layers, and what their indexes ask of a space."""

import datetime as dt
import pickle

import numpy as np
import pandas as pd
import pytest
from oracle import expected_dbscan, outcome

import gdbscan as gd


class Wrapper(gd.Space):
    """A plugin's space that passes everything on to another."""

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
    def bind(self, data):
        return Wrapper(gd.metric("euclidean").bind(data))


@pytest.mark.parametrize("index", ["cells", "grid", "kdtree", "blocks"])
def test_indexes_serve_a_wrapped_space(index):
    points = np.random.default_rng(0).integers(40, size=(300, 2))
    found = gd.dbscan(points, 2, 4, metric=Wrapped(), index=index)
    assert outcome(found) == outcome(gd.dbscan(points, 2, 4, metric=Wrapped(), index="brute"))


@pytest.mark.parametrize("p", [0.5, 1, 2, 3, np.inf])
def test_the_point_view_allows_for_rounded_points(p):
    rng = np.random.default_rng(0)
    values = rng.choice([-(2**61), 0, 2**61], (200, 1)) + rng.integers(900, size=(200, 2))
    space = gd.metric("minkowski", p=p).bind(gd.Data(values))
    view = space.view(gd.PointView)
    near = space.within(np.arange(200), np.arange(200), 150)
    gaps = abs(view.points[near.p] - view.points[near.q])
    sums = gaps.max(axis=1) if p == np.inf else (gaps**p).sum(axis=1)
    assert gaps.max() > 150
    assert sums.max() <= view.limit(150)
    assert (pickle.loads(pickle.dumps(view.embed))(values) == view.points).all()


def test_dates_take_a_duration_as_a_radius():
    space = gd.metric("days").bind(gd.Data([dt.date(2020, 1, 1)]))
    assert space.radius(dt.timedelta(hours=36)) == 1.5
    assert gd.metric("euclidean").convert_radius(dt.timedelta(1)) is None


def test_only_a_learnt_map_depends_on_the_other_rows():
    data = gd.Data(np.random.default_rng(0).random((9, 2)))
    assert not gd.metric("seuclidean").bind(data).is_pairwise
    given = gd.metric("seuclidean", V=[1, 2]).bind(data)
    assert given.is_pairwise
    with pytest.raises(ValueError, match="learns from all of the data"):
        given.portable(data)


def test_ordered_categories_of_numbers_are_their_values():
    grades = pd.Categorical([1, 2, 5], ordered=True)
    for data in grades, pd.Series(grades), pd.DataFrame({"grade": grades, "x": 0}):
        assert gd.dbscan(data, 1, 2, metric="euclidean").labels.tolist() == [0, 0, -1]


def test_dense_timestamps_are_linked_without_listing_their_pairs():
    n = 20_000
    times = 1_700_000_000 * 10**9 + np.random.default_rng(0).integers(3 * 10**16, size=n)
    found = gd.dbscan(times, 3e14, 5, index="kdtree")  # Each has 400 neighbours.
    assert found.n_clusters == 1
    assert found.stats["distance_calls"] < 20 * n


@pytest.mark.parametrize("index", ["kdtree", "blocks"])
def test_links_that_rounding_leaves_in_doubt_are_measured(index):
    steps = np.random.default_rng(0).choice([1000, 99_999, 100_000, 100_001], 150).cumsum()
    times = np.concatenate([steps - 2**61, steps, steps + 2**61])
    found = gd.dbscan(times, 100_000, 3, index=index)
    assert outcome(found) == expected_dbscan(
        abs(times[:, None] - times), 100_000, 3, values=times.tolist()
    )
