"""`check_neighborhood` and `check_core`, which test a plugin's predicates.

A predicate that is bound to objects can be asked in several ways: for lists, pairs, single tests,
subsets and new objects. Each is compared with one boolean matrix, `near`, in which `near[p, q]`
says whether q is a neighbour of p. `show` describes a row for a message.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from gdbscan.arrays import Floats, Mask, Rows, offsets, sample
from gdbscan.data import Data
from gdbscan.engine.borders import border_rule
from gdbscan.engine.gdbscan import gdbscan
from gdbscan.pairs import Block, Pairs
from gdbscan.predicates.checked import unchecked
from gdbscan.predicates.core_function import check_monotone
from gdbscan.predicates.cores import as_core
from gdbscan.predicates.directions import allowing_one_way
from gdbscan.predicates.neighborhood import (
    Extend,
    Fitted,
    Neighborhood,
    as_neighborhood,
    operands,
)
from gdbscan.predicates.weights import read_weights, weight_at_least
from gdbscan.protocols.cores import Cores
from gdbscan.protocols.predicates import Neighborhoods, nothing_joined
from gdbscan.runtime.run import Run
from gdbscan.testing.comparison import (
    Show,
    all_pairs,
    as_failure,
    assert_duplicates,
    assert_none,
    assert_same_pairs,
    check_size,
    half_of,
    right_clusters,
)

_NEIGHBORHOOD_SIZES = 16  # `check_core` tries this many sizes, from one row to all.


def check_neighborhood(
    neighborhood: Any,
    objects: Any,
    definition: Callable[[Any, Any], Any] | None = None,
    *,
    directed: bool = False,
) -> None:
    """Test a neighbourhood predicate on all pairs of some objects.

    It must be reflexive and, unless `directed`, symmetric. Its pairs, tests, subsets, duplicates
    and own answers must agree with its lists of neighbours. If it has an `extender`, that must
    relate new objects to fitted ones as binding them all together does. A predicate whose answer
    for a pair depends on the other objects, such as `Nearest`, is spared this last comparison.

    Parameters
    ----------
    neighborhood : Neighborhood or callable
        Anything that `cluster` takes as its neighbourhood.
    objects : collection
        From 2 to 2,000 objects like the real ones, with ties and copies among them.
    definition : callable, optional
        `definition(a, b)` says whether b should be a neighbour of a.
    directed : bool, default False
        Whether it may be one-way, as under `cluster(..., directed=True)`.

    Raises
    ------
    AssertionError
        With the first counter-example.

    Notes
    -----
    Time and memory are quadratic in the number of objects.

    Examples
    --------
    >>> check_neighborhood(gd.Ball(1), [0, 1, 5], lambda a, b: abs(a - b) <= 1)
    >>> check_neighborhood(gd.Ball(abs), [0, 1, 5], lambda a, b: abs(a - b) <= a, directed=True)
    """
    predicate = as_neighborhood(neighborhood)
    data = Data(objects, predicate.reads_graph)
    check_size(data)
    run = Run()
    show = data.show
    with as_failure():
        formula = allowing_one_way(predicate) if directed else predicate
        bound = formula.bind(data, run)
        listed = _relation(bound)
        assert_none(~listed.diagonal(), lambda p: f"{show(p)} is not its own neighbour.")
        if bound.symmetric or not directed:
            assert_none(
                listed & ~listed.T,
                lambda p, q: f"Not symmetric: {show(p)} has {show(q)}, but not back.",
            )
        near = _defined(definition, data) if definition else listed
        distances = all_pairs(data.n, bound.distances) if bound.has_distances else None
        check_bound(bound, near, distances, show, run)
        _check_subset(bound, near, show)
        for lists in near, near.T:
            assert_duplicates(bound.twins(np.arange(data.n)), lists, show)
        if data.graph is None:  # New nodes are placed by binding a whole new graph.
            for operand in operands(formula):
                _check_extender(operand, data, run)


def _check_extender(predicate: Neighborhood, data: Data, run: Run) -> None:
    """Fit half of the objects, and ask about the others in two batches, as `predict` would.

    `predicate.extender` gives the function that relates new objects to the `members`, the fitted
    rows that they may join. With `outgoing`, a new object lists the members in its own
    neighbourhood. Without it, it lists those that have it in theirs.
    """
    whole = predicate.bind(data, run)
    if not _extender_if_any(predicate, Fitted(unchecked(whole), data, np.arange(data.n))):
        return
    # `old`, `new` and `members` are rows of `data`. `Fitted` counts the old rows alone.
    old = np.sort(sample(data.n, (data.n + 1) // 2))
    batches = np.array_split(np.setdiff1d(np.arange(data.n), old), 2)
    # Some fitted rows are no members, as border objects and noise are none in a real result.
    is_member = np.arange(len(old)) % 3 != 1
    members = old[is_member]
    old_data = data.take(old)
    try:
        bound = predicate.bind(old_data, run)
        among_old = _relation(bound)
    except ValueError:  # It has a value for each row, or cannot learn from so few objects.
        return
    near = _relation(whole)

    def depends_on_the_others(new_row: int) -> bool:
        """Whether this object's neighbours change with the objects that are bound beside it."""
        if bound.space is not None and bound.space.learnt() is not None:
            return True  # The metric learns from all objects, say the ranges of their columns.
        rows = np.append(old, new_row)
        together = _relation(predicate.bind(data.take(rows), run))
        differs_from_whole = not np.array_equal(together, near[np.ix_(rows, rows)])
        changes_the_old = not np.array_equal(together[:-1, :-1], among_old)
        return differs_from_whole or changes_the_old

    for outgoing in [False] if bound.symmetric else [False, True]:
        fitted = Fitted(unchecked(bound), old_data, np.flatnonzero(is_member), outgoing=outgoing)
        extend = _extender_if_any(predicate, fitted)
        if not extend:
            continue
        expected = near if outgoing else near.T
        for new in filter(len, batches):
            found = _members_listed(extend(data.take(new), run), len(members), len(new))
            wrong = np.argwhere(found != expected[np.ix_(new, members)])
            if not len(wrong):
                continue
            i, j = wrong[0]
            if not depends_on_the_others(new[i]):
                raise AssertionError(
                    f"extender {'wrongly gives' if found[i, j] else 'lost'} the member "
                    f"{data.show(members[j])} for the new object {data.show(new[i])}."
                )


def _extender_if_any(predicate: Neighborhood, fitted: Fitted) -> Extend | None:
    try:
        return predicate.extender(fitted)
    except TypeError:  # This is how a predicate says that it cannot place new objects.
        return None


def _members_listed(extended: Neighborhoods, n_members: int, n_new: int) -> Mask:
    """Which members each new object lists, as a matrix of the shape (n_new, n_members)."""
    if extended.n != n_members + n_new:
        raise AssertionError(
            f"extender gives a relation of {extended.n} rows. It must have the {n_members} rows of "
            f"`fitted.members`, and then the {n_new} new objects."
        )
    extended.prepare()
    listed = np.zeros((extended.n, extended.n), bool)
    for pairs in extended.neighbors(np.arange(n_members, extended.n)):
        listed[pairs.p, pairs.q] = True
    return listed[n_members:, :n_members]


def _relation(bound: Neighborhoods) -> Mask:
    """The matrix `near`, as the predicate's `neighbors` lists it."""
    bound.prepare()
    near = np.zeros((bound.n, bound.n), bool)
    for pairs in bound.neighbors(np.arange(bound.n)):
        near[pairs.p, pairs.q] = True
    return near


def _defined(definition: Callable[[Any, Any], Any], data: Data) -> Mask:
    """The matrix `near`, as the user's definition gives it. Each row is its own neighbour."""
    near = np.array([[bool(definition(a, b)) for b in data.objects] for a in data.objects])
    np.fill_diagonal(near, True)
    return near


def _check_subset(bound: Neighborhoods, near: Mask, show: Show) -> None:
    some = half_of(bound.n)
    if subset := bound.take(some):
        subset.prepare()
        found = subset.neighbors(np.arange(len(some)))
        assert_same_pairs("A subset", found, near[np.ix_(some, some)], lambda row: show(some[row]))


def check_bound(
    bound: Neighborhoods, near: Mask, distances: Floats | None, show: Show, run: Run
) -> None:
    """Hold `neighbors`, `pairs`, `test` and `answers` to the relation `near`."""
    bound.prepare()
    rows = np.arange(bound.n)
    chunks = [chunk for chunk in np.array_split(rows, 3) if len(chunk)]
    # The rows descend, since `neighbors` must not rely on their order.
    blocks = [pairs for chunk in chunks for pairs in bound.neighbors(chunk[::-1].copy())]
    assert_same_pairs("neighbors", blocks, near, show, distances)
    blocks_by_row = np.bincount(np.concatenate([np.unique(pairs.p) for pairs in blocks]))
    assert_none(
        blocks_by_row > 1, lambda p: f"The neighbours of {show(p)} come in more than one block."
    )

    shares = (bound.pairs(chunk, nothing_joined) for chunk in chunks)
    once = Pairs.concatenate(pairs for share in shares for pairs in share)
    both_ways = [once, once.flipped()] if bound.symmetric else [once]
    assert_same_pairs("pairs", [*both_ways, Pairs(rows, rows)], near, show, distances)
    tested = all_pairs(bound.n, bound.test)
    assert_none(
        tested != near, lambda p, q: f"test says {tested[p, q]} for {show(p)} and {show(q)}."
    )
    if not bound.symmetric:
        return  # Only a symmetric relation is asked for `answers`.
    # The totals are quantiles of the neighbourhoods' weights, so that many, some and few rows are
    # cores.
    for weights in (np.ones_like(rows), rows % 3):
        for total in np.unique(np.quantile(near @ weights, [0.2, 0.6, 0.9], method="higher")):
            _check_clusters(bound, near, weights, int(total), show, run)


def _check_clusters(
    bound: Neighborhoods, near: Mask, weights: Rows, total: int, show: Show, run: Run
) -> None:
    """The engine, with any shortcuts of `bound`, must give the clusters of `reference`."""
    first = border_rule("first", bound, Data([]))  # Only a user's own rule reads the objects.
    labels, is_core = gdbscan(bound, weight_at_least(total, weights), first, run)
    right_labels, right_cores = right_clusters(near, weights, total)
    unit = "points" if (weights == 1).all() else "weight, with the weights 0, 1, 2, 0, ..."
    where = f"A shortcut is wrong. Where a core needs {total} {unit},"
    assert_none(
        is_core != right_cores,
        lambda p: f"{where} {show(p)} gets the is_core {is_core[p]} instead of {right_cores[p]}.",
    )
    assert_none(
        labels != right_labels,
        lambda p: f"{where} {show(p)} gets the label {labels[p]} instead of {right_labels[p]}.",
    )


def check_core(
    core: Any,
    objects: Any,
    definition: Callable[..., Any] | None = None,
    weights: Any = None,
) -> None:
    """Test a core predicate on random neighbourhoods of some objects.

    Its answer must depend on an object's neighbours alone, and must be monotone if it says so.

    Parameters
    ----------
    core : CorePredicate or callable
        Anything that `cluster` takes as its core predicate.
    objects : collection
        From 2 to 2,000 objects like the real ones.
    definition : callable, optional
        `definition(obj, neighbours)` says which objects should be cores. If the predicate needs
        distances, it gets made-up ones, and so does this function as a third argument.
    weights : callable, column, or a number for each row, optional
        The weights of the call, as `cluster` takes them.

    Raises
    ------
    AssertionError
        With a counter-example that has few neighbours.

    Notes
    -----
    It tests each object with neighbourhoods of 16 sizes.

    Examples
    --------
    >>> check_core(gd.MinPoints(3), range(10), lambda _, near: len(near) >= 3)
    """
    data = Data(objects)
    check_size(data)
    bound = as_core(core).bind(data, None if weights is None else read_weights(weights, data))
    rng = np.random.default_rng(0)
    rows = np.arange(data.n)
    # Small neighbourhoods come first, so that a counter-example is small.
    for size in np.unique(np.geomspace(1, data.n, _NEIGHBORHOOD_SIZES).astype(int)).tolist():
        lists = [np.union1d(rng.choice(data.n, size - 1, replace=False), [row]) for row in rows]
        block = _block(bound, rows, lists, data.n)
        with as_failure():
            together = bound.test(block)
            if bound.monotone:
                check_monotone(bound.test, block, data, most=data.n)
            for row, near in enumerate(lists):
                alone = _block(bound, np.array([row]), [near], data.n)
                for how, answer in _answers_alone(bound, definition, alone, data).items():
                    if answer != together[row]:
                        raise AssertionError(
                            f"With the neighbours {near.tolist()}, the test of {data.show(row)} "
                            f"gives {together[row]}, but {answer} {how}."
                        )


def _answers_alone(
    bound: Cores, definition: Callable[..., Any] | None, block: Block, data: Data
) -> dict[str, bool]:
    """Whether the one row of this block is a core, by each way to ask."""
    answers = {"alone in its block": bool(bound.test(block)[0])}
    if definition:
        arguments = [data.objects[block.rows[0]], data.boxed[block.neighbors].tolist()]
        if bound.needs_distances:
            arguments.append(block.distances)
        answers["by the definition"] = bool(definition(*arguments))
    return answers


def _block(bound: Cores, rows: Rows, lists: list[Rows], n: int) -> Block:
    """These neighbourhoods. If the test needs distances, the n rows lie evenly from 0 to 1."""
    sizes = np.array(list(map(len, lists)))
    block = Block(rows, offsets(sizes), np.concatenate(lists))
    distances = abs(np.repeat(rows, sizes) - block.neighbors) / n
    return block.with_distances(distances if bound.needs_distances else None)
