from types import SimpleNamespace

import pytest

import gdbscan as gd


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
