"""Does this index find exactly what all pairs do?"""

from collections.abc import Iterable
from typing import Any

import numpy as np

from gdbscan.arrays import Floats, Rows
from gdbscan.data import Data
from gdbscan.indexes.choice import choose_index
from gdbscan.predicates.ball import Balls
from gdbscan.predicates.measures import MetricOption, bind_space
from gdbscan.protocols.indexes import Index, Need
from gdbscan.protocols.spaces import Space
from gdbscan.runtime.run import Run
from gdbscan.testing.faults import Show, few_enough, same_pairs, shrinking
from gdbscan.testing.metrics import distance_matrix, radii_for
from gdbscan.testing.neighborhoods import check_bound

_K = 4


def check_index(
    index: str | Index,
    objects: Any,
    metric: MetricOption = None,
    radii: Iterable[float] | None = None,
) -> None:
    """Test balls, nearest neighbours, new objects and shortcuts. `radii` follow the data."""
    data, run = Data(objects), Run()
    few_enough(data)
    space = bind_space(metric, data, run)
    distances = distance_matrix(space)
    radii = radii_for(distances) if radii is None else list(map(float, radii))
    for eps in radii:
        choose_index(index, space, Need(eps))  # a refusal is the test's mistake, not a failure

    def check(rows: Rows) -> None:
        subset, d = space.take(rows), distances[np.ix_(rows, rows)]

        def show(row: int) -> str:
            return data.show(rows[row])

        for eps in radii:
            try:
                check_bound(Balls(subset, eps, index, run), d <= eps, d, show, run)
                _check_queries(index, subset, d, eps, show, run)
            except AssertionError as error:
                raise AssertionError(f"At radius {eps}: {error}") from None

    shrinking(data, check)


def _check_queries(
    index: str | Index, space: Space, d: Floats, eps: float, show: Show, run: Run
) -> None:
    """Build over all rows but the last few, which then stand for new objects."""
    need, members = Need(eps, _K), space.n - space.n // 5
    search = choose_index(index, space, need).build(space.take(np.arange(members)), need, run)
    search = search.extended(space) or search
    rows, d = np.arange(search.space.n), d[: search.space.n, :members]
    smaller = float(d[d <= eps / 2].max())
    same_pairs(f"within {smaller}", search.within(rows, smaller), d <= smaller, show, d)
    kth = np.fmin(np.sort(d, axis=1)[:, min(_K, members) - 1], eps)
    same_pairs(f"nearest {_K}", search.nearest(rows, _K, eps), d <= kth[:, None], show, d)
