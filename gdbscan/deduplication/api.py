"""`gd.dedupe`: choose the cleaning, the metric and the radius, cluster, and cut the chains.

`strings` and `records` make the choice, and `history` adds the rows of an earlier result. A chain
is a cluster whose ends are far apart, which `Clustering.split` cuts.
`code` writes the result's `call`.
"""

from typing import Any, NamedTuple

import numpy as np

from gdbscan import errors
from gdbscan.api import cluster
from gdbscan.arrays import Rows
from gdbscan.binding import read_pairs
from gdbscan.checks import is_missing
from gdbscan.data import Data, Key
from gdbscan.data.keys import names_in
from gdbscan.deduplication import code, records, strings
from gdbscan.deduplication.history import History
from gdbscan.deduplication.results import Deduplication
from gdbscan.docstrings import documented
from gdbscan.predicates.ball import Ball
from gdbscan.predicates.cores import MinPoints
from gdbscan.predicates.same import lists_values
from gdbscan.results.clustering import Clustering
from gdbscan.results.splitting import NONE, Origins
from gdbscan.runtime.progress import ProgressOption
from gdbscan.runtime.run import Run


@documented
def dedupe(
    data: Any,
    *,
    key: Key | None = None,
    by: Any = None,
    source: Any = None,
    must_link: Any = None,
    cannot_link: Any = None,
    previous: Clustering | None = None,
    n_jobs: int | None = -1,
    progress: ProgressOption = None,
) -> Deduplication:
    """Find the strings or records that stand for the same thing, with no parameter to tune.

    It chooses a cleaning, a metric and a radius from the data, runs DBSCAN with `min_samples=2`,
    and as a rule applies `split`. The result's `call` shows that as code, to run again or change.

    Parameters
    ----------
    data : sequence, array, series or data frame
        Strings, or records. A missing or empty string matches nothing. Nor does "n/a", "unknown",
        "null" or "none", in any case. In a record, such a cell counts as missing.
    key : callable, column or list of columns, optional
        What is compared: one column of strings, or the columns of records. By default, all columns
        that `by` and `source` do not name.
    {by}
    source : callable, column, or a value for each row, optional
        The list that each row came from, if no list has duplicates of its own. A cluster then has
        at most one row of each.
    {must_link}
    {cannot_link}
    previous : Clustering, optional
        The result for earlier rows, whose clusters keep their ids and names and never merge. A new
        row may join one of them, match an earlier single row, or form a cluster with other new
        rows. The other arguments are about the new rows.
    {n_jobs}
    {progress}

    Returns
    -------
    Deduplication
        A label for each row of `data`, with -1 for a row that has no duplicate.

    Notes
    -----
    The choice searches the neighbours of a sample. Then it costs as much as `dbscan` and `split`,
    in linear memory. No order of the rows changes the partition.

    Examples
    --------
    >>> names = ["Zorvath Optics GmbH", "Café Mirabou", "zorvath optic", "CAFE MIRABOU", None]
    >>> gd.dedupe(names).labels
    array([ 0,  1,  0,  1, -1])
    """
    objects = Data(data)
    origins = Origins.read(source, objects)
    arguments = {"by": by, "must_link": must_link, "cannot_link": cannot_link, "source": source}
    if previous is None:
        values = objects.values if objects.series is None else objects.series
        compared = _compared(objects, key, [by, source])
        problem = _Problem(values, compared, by, must_link, cannot_link, origins)
        solved = _solve(problem, n_jobs, progress)
        call = code.equivalent_call(objects, solved.key, solved.approach, arguments)
        return Deduplication(solved.clustering, call)

    history = History(previous, objects)
    compared = _compared(objects, history.key(key), [by, source])
    problem = _Problem(
        must_link=np.concatenate([read_pairs("must_link", must_link, objects.n), history.links()]),
        cannot_link=read_pairs("cannot_link", cannot_link, objects.n),
        by=history.by(by),
        origins=history.origins(origins),
        data=history.objects(compared),
        key=compared,
        has_history=True,
    )
    solved = _solve(problem, n_jobs, progress)
    return history.continued(solved.clustering, code.continuing_call(objects, key, arguments))


class _Problem(NamedTuple):
    """All rows to de-duplicate, with those of `previous`, and the arguments about them."""

    data: Any
    key: Key | None
    by: Any
    must_link: Any
    cannot_link: Any
    origins: Origins
    """Each row's source and earlier cluster. Only the cut keeps those apart."""
    has_history: bool = False


class _Solution(NamedTuple):
    clustering: Clustering
    key: Key | None
    """What was picked from each object."""
    approach: strings.Approach


def _solve(problem: _Problem, n_jobs: int | None, progress: ProgressOption) -> _Solution:
    """Choose, cluster and cut."""
    with Run(n_jobs, progress) as choosing:
        objects = Data(problem.data)
        groups = None if problem.by is None else objects.column("by", problem.by).groups("by")
        with choosing.step("choose"):
            key, values = _picked(objects, problem.key)
            approach = _approach(values, groups, problem.origins, choosing)

    ball, call_key = approach.ball, key
    if key is None:
        # The ball's key cleans the strings. It is passed as the call's key, since a result keeps
        # that key's output, but would apply a ball's key again at each use.
        ball, call_key = Ball(ball.eps, ball.metric), ball.key
    result = cluster(
        problem.data,
        ball,
        MinPoints(2),
        key=call_key,
        by=problem.by,
        must_link=problem.must_link,
        cannot_link=problem.cannot_link,
        n_jobs=n_jobs,
        progress=progress,
    )

    with Run(n_jobs, progress) as splitting:
        if approach.split or problem.has_history:
            result = result._split(None, problem.origins, splitting)
    seconds = choosing.stats()["seconds"] | result.stats["seconds"] | splitting.stats()["seconds"]
    result.stats["seconds"] = seconds
    return _Solution(result, key, approach)


def _compared(data: Data, key: Key | None, others: list[Any]) -> Key | None:
    """The key, or else all columns but those that the other arguments name."""
    if key is None and data.is_boxed_column:  # An array of strings with the shape (n, 1).
        return 0
    if key is not None or not data.names:
        return key
    columns = [spec for spec in others if not callable(spec) and not lists_values(spec, data)]
    named = [name for spec in columns if spec is not None for name in names_in(spec)]
    left = [name for name in data.names if name not in named]
    if not left:
        raise ValueError(f"No column of {data.names} is left to compare. Name one as key=.")
    return left


def _picked(data: Data, key: Key | None) -> tuple[Key | None, Data]:
    """The key without the columns that tell nothing, and the strings or records to choose from."""
    values = data.select(key).as_column()
    if callable(key):
        return key, values
    if values.names:
        key = records.informative_columns(values)
        if len(key) == 1:
            values = data.select(key).as_column()
    names = [] if key is None else names_in(key)
    if len(names) == 1 and isinstance(names[0], str | int):
        return names[0], values  # A list of one name would pick records of one field.
    return key, values


def _approach(values: Data, groups: Rows | None, origins: Origins, run: Run) -> strings.Approach:
    has_sources = bool((origins.sources != NONE).any())
    if records.holds_records(values):
        return strings.Approach(records.choose(has_sources))
    _check_strings(values)
    return strings.choose(values.objects, groups, origins.sources if has_sources else None, run)


def _check_strings(values: Data) -> None:
    if set(map(type, values.objects)) <= {str, type(None)}:
        return
    for row, value in enumerate(values.objects):
        if not isinstance(value, str) and not is_missing(value):
            raise TypeError(
                "dedupe compares strings or records, but " + values.show(row) + " is neither. "
                "Convert it with str(), or name the columns to compare as "
                + errors.argument("key")
                + "."
            )
