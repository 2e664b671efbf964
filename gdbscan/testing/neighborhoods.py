"""Is this a symmetric relation, and do all the ways to ask it agree?"""

from collections.abc import Callable
from typing import Any

import numpy as np

from gdbscan.arrays import Floats, Mask, Rows, sample
from gdbscan.data import Data
from gdbscan.engine.borders import border_rule
from gdbscan.engine.gdbscan import gdbscan
from gdbscan.pairs import Pairs
from gdbscan.predicates.neighborhood import as_neighborhood
from gdbscan.predicates.weights import weight_at_least
from gdbscan.protocols.predicates import Neighborhoods
from gdbscan.runtime.run import Run
from gdbscan.testing.faults import Show, all_pairs, as_failure, few_enough, no_pair, same_pairs
from gdbscan.testing.textbook import reference


def check_neighborhood(
    neighborhood: Any, objects: Any, definition: Callable[[Any, Any], Any] | None = None
) -> None:
    """Test symmetry and every shortcut. `definition(a, b)` says who should be neighbours."""
    data, run = Data(objects), Run()
    few_enough(data)
    show, rows = data.show, np.arange(data.n)
    with as_failure():
        bound = as_neighborhood(neighborhood).bind(data, run)
        bound.prepare()
        near = np.zeros((data.n, data.n), bool)
        for pairs in bound.neighbors(rows):
            near[pairs.p, pairs.q] = True
        no_pair(np.diag(~near.diagonal()), lambda p, _: f"{show(p)} is not its own neighbour.")
        no_pair(
            near & ~near.T, lambda p, q: f"Not symmetric: {show(p)} has {show(q)}, but not back."
        )
        if definition:
            near = np.array([[bool(definition(a, b)) for b in data.objects] for a in data.objects])
            near[rows, rows] = True
        distances = all_pairs(data.n, bound.distances) if bound.has_distances else None
        check_bound(bound, near, distances, show, run)
        some = np.sort(sample(data.n, data.n // 2 + 1))
        if subset := bound.take(some):
            subset.prepare()
            found = subset.neighbors(np.arange(len(some)))
            same_pairs("A subset", found, near[np.ix_(some, some)], lambda row: show(some[row]))
        if (first := bound.twins(rows)) is not None:
            no_pair(
                near != near[first],
                lambda p, q: (
                    f"{show(p)} and {show(first[p])} are no twins: {show(q)} tells them apart."
                ),
            )


def check_bound(
    bound: Neighborhoods, near: Mask, distances: Floats | None, show: Show, run: Run
) -> None:
    """Hold `neighbors`, `pairs`, `test` and `answers` to the relation `near`."""
    bound.prepare()
    rows = np.arange(bound.n)
    chunks = [chunk for chunk in np.array_split(rows, 3) if len(chunk)]
    blocks = [pairs for chunk in chunks for pairs in bound.neighbors(chunk[::-1].copy())]
    same_pairs("neighbors", blocks, near, show, distances)
    owners = np.concatenate([np.unique(pairs.p) for pairs in blocks])
    for row in np.flatnonzero(np.bincount(owners) > 1)[:1]:
        raise AssertionError(f"The neighbours of {show(row)} come in more than one block.")

    once = Pairs.concatenate(pairs for chunk in chunks for pairs in bound.pairs(chunk, lambda r: r))
    same_pairs("pairs", [once, once.flipped(), Pairs(rows, rows)], near, show, distances)
    tested = all_pairs(bound.n, bound.test)
    no_pair(tested != near, lambda p, q: f"test says {tested[p, q]} for {show(p)} and {show(q)}.")

    for weights in (np.ones_like(rows), rows % 3):
        for total in np.unique(np.quantile(near @ weights, [0.2, 0.6, 0.9], method="higher")):
            _check_clusters(bound, near, weights, int(total), show, run)


def _check_clusters(
    bound: Neighborhoods, near: Mask, weights: Rows, total: int, show: Show, run: Run
) -> None:
    first = border_rule("first", bound, Data([]))
    found = gdbscan(bound, weight_at_least(total, weights), first, run)
    table = near.tolist()
    wanted = reference(
        range(bound.n), lambda p, q: table[p][q], lambda _, q: weights[q].sum() >= total
    )
    for name, ours, right in zip(("is_core", "label"), found[::-1], wanted[::-1], strict=True):
        for row in np.flatnonzero(ours != right)[:1]:
            kind = "points" if weights.min() else "weight, with the weights 0, 1, 2, 0, ..."
            raise AssertionError(
                f"A shortcut is wrong. Where a core needs {total} {kind}, {show(row)} gets the "
                f"{name} {ours[row]} instead of {right[row]}."
            )
