from types import SimpleNamespace

import numpy as np
import pytest

import gdbscan as gd
from gdbscan.indexes.choice import LEAST_TRIED


def broken_index(method):
    class Broken(gd.Index):
        def refusal(self, space, need):
            return 1 / 0 if method == "refusal" else None

        def cost(self, space, need):
            return 1 / 0

        def build(self, space, need, run):
            raise AssertionError("It must not be chosen.")

    return Broken()


@pytest.mark.parametrize("method", ["refusal", "cost"])
def test_an_index_that_raises_is_named_and_skipped(method, register):
    register(
        SimpleNamespace(gdbscan_indexes=gd.hookimpl(lambda: {"broken": broken_index(method)})),
        "faulty",
    )
    with pytest.warns(
        RuntimeWarning, match="index 'broken' of faulty was skipped.*ZeroDivisionError"
    ):
        result = gd.dbscan([0, 1, 5], 1, 2)
    assert result.labels.tolist() == [0, 0, -1]
    assert "index 'broken' of" in result.stats["reason"]
    with pytest.raises(ZeroDivisionError):
        gd.dbscan([0, 1, 5], 1, 2, index="broken")


@pytest.mark.filterwarnings("error")
def test_an_exception_of_the_metric_is_not_blamed_on_an_index():
    with pytest.raises(ZeroDivisionError):
        gd.dbscan(range(50), 1, metric=lambda a, b: 1 / 0)


class Timed(gd.Index):
    """A scan with a made-up estimate, whose queries move a made-up clock."""

    suits_trial = True
    building = 0

    def __init__(self, now, estimate, seconds_a_row, compiled=False):
        self.now, self.estimate, self.seconds_a_row = now, estimate, seconds_a_row
        self.compiled = compiled
        self.builds = 0

    def startup(self, space, need):
        return 0.0

    def warm_up_key(self, need):
        return self

    def cost(self, space, need):
        return self.estimate

    def build(self, space, need, run):
        index = self
        index.builds += 1

        class Scan(gd.Search):
            def within(self, rows, eps):
                index.now[0] += len(rows) * index.seconds_a_row
                yield self.space.within(rows, np.arange(self.n), eps)

        return Scan(space)


@pytest.fixture
def race(register, inject):
    """Clusters by "auto", where the index with the least estimate is ten times the slower."""

    def run(seconds, metric=None, compiled=False):
        now = [0.0]
        hopeful = Timed(now, 1e-9, seconds / 400)
        modest = Timed(now, 2e-9, seconds / 4000, compiled)
        indexes = {"hopeful": hopeful, "modest": modest}
        register(SimpleNamespace(gdbscan_indexes=gd.hookimpl(lambda: indexes)), "timed")
        inject(clock=lambda: now[0], overrides={LEAST_TRIED: 0})
        result = gd.dbscan(
            np.arange(400) // 2 * 3 + np.arange(400) % 2, 1, 2, metric=metric, n_jobs=1
        )
        assert result.labels.tolist() == (np.arange(400) // 2).tolist()
        return result.stats, modest.builds

    return run


def test_a_trial_corrects_an_estimate_that_is_far_off(race):
    stats, _ = race(0.5)
    assert stats["index"] != "hopeful"
    assert "the quickest on trial: hopeful 0.5 s, modest 0.05 s" in stats["reason"]


@pytest.mark.parametrize(
    "options",
    [
        {"seconds": 0.001},
        {"seconds": 0.5, "compiled": True},
        {"seconds": 0.5, "metric": lambda a, b: abs(a - b)},
    ],
    ids=["a short job", "kernels that are not loaded", "the user's function"],
)
def test_no_rival_is_built_where_a_trial_would_cost_too_much(race, options):
    assert race(**options)[1] == 0
