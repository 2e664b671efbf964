"""`gd.dedupe`: choose the cleaning, the metric and the radius, cluster, and cut the chains.

`strings` and `records` make the choice, and `history` adds the rows of an earlier result. A chain
is a cluster whose ends are far apart, which `Clustering.split` cuts.

Two keys are in play. The *picking* key takes the compared columns from each object, and is the
user's `key`. The *cleaning* key tidies a string, and is that of the chosen ball.
"""

import dataclasses
import inspect
from typing import Any, NamedTuple

import numpy as np

from gdbscan import errors, text
from gdbscan.api import cluster
from gdbscan.arrays import Rows
from gdbscan.binding import read_pairs
from gdbscan.checks import is_missing
from gdbscan.data import Data, Key
from gdbscan.data.keys import names_in
from gdbscan.deduplication import records, strings
from gdbscan.deduplication.history import History
from gdbscan.deduplication.results import Deduplication
from gdbscan.docstrings import documented
from gdbscan.predicates.ball import Ball
from gdbscan.predicates.cores import MinPoints
from gdbscan.predicates.same import lists_values
from gdbscan.registry import registry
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
        # A series is passed on as one, so that the result has its index.
        values = objects.values if objects.series is None else objects.series
        picking = _picking_key(objects, key, [by, source])
        problem = _Problem(values, picking, by, must_link, cannot_link, origins)
        solved = _solve(problem, n_jobs, progress)
        call = _equivalent_call(objects, solved.picking, solved.approach, arguments)
        return Deduplication(solved.clustering, call)

    history = History(previous, objects)
    picking = _picking_key(objects, history.default_key(key), [by, source])
    problem = _Problem(
        must_link=np.concatenate(
            [read_pairs("must_link", must_link, objects.n), history.must_links()]
        ),
        cannot_link=read_pairs("cannot_link", cannot_link, objects.n),
        by=history.joint_by(by),
        origins=history.joint_origins(origins),
        data=history.joint_objects(picking),
        picking=picking,
        has_history=True,
    )
    solved = _solve(problem, n_jobs, progress)
    return history.continued(solved.clustering, _continuing_call(objects, key, arguments))


class _Problem(NamedTuple):
    """All rows to de-duplicate, with those of `previous`, and the arguments about them."""

    data: Any
    picking: Key | None
    by: Any
    must_link: Any
    cannot_link: Any
    origins: Origins
    """Each row's source and earlier cluster. DBSCAN ignores them, and `split` then separates rows
    of one source, or of two earlier clusters."""
    has_history: bool = False


class _Solution(NamedTuple):
    clustering: Clustering
    picking: Key | None
    """The problem's, without the columns that tell nothing."""
    approach: strings.Approach


def _solve(problem: _Problem, n_jobs: int | None, progress: ProgressOption) -> _Solution:
    """Choose, cluster and cut."""
    with Run(n_jobs, progress) as choosing:
        objects = Data(problem.data)
        groups = None if problem.by is None else objects.column("by", problem.by).groups("by")
        with choosing.step("choose"):
            picking, values = _without_useless_columns(objects, problem.picking)
            approach = _approach(values, groups, problem.origins, choosing)

    ball, call_key = approach.ball, picking
    if picking is None:
        # The call's key is free, so the cleaning moves there. A result keeps that key's output, but
        # would apply a ball's key again at each use.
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
            result = result._split(eps=None, origins=problem.origins, run=splitting)
    seconds = choosing.stats()["seconds"] | result.stats["seconds"] | splitting.stats()["seconds"]
    result.stats["seconds"] = seconds
    return _Solution(result, picking, approach)


def _picking_key(data: Data, key: Key | None, others: list[Any]) -> Key | None:
    """The key, or else all columns but those that the other arguments name."""
    if key is None and data.was_string_array_column:  # An array of strings with the shape (n, 1).
        return 0
    if key is not None or not data.names:
        return key
    columns = [spec for spec in others if not callable(spec) and not lists_values(spec, data)]
    named = [name for spec in columns if spec is not None for name in names_in(spec)]
    left = [name for name in data.names if name not in named]
    if not left:
        raise ValueError(f"No column of {data.names} is left to compare. Name one as key=.")
    return left


def _without_useless_columns(data: Data, key: Key | None) -> tuple[Key | None, Data]:
    """The picking key without row ids and constants, and the strings or records to choose from."""
    values = data.select(key).as_column()  # A table of one column becomes its cells.
    if callable(key):  # A function's result cannot be narrowed by names.
        return key, values
    if values.names:
        key = records.informative_columns(values)
        if len(key) == 1:  # What is left is no record, but a string.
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


# The result's `call`. In that code the objects are `data`, and an argument that held values or a
# user's function goes by its own name, as in `gd.dbscan(data, 0.45, 2, metric='names', by=by)`.


def _equivalent_call(
    data: Data, key: Key | None, approach: strings.Approach, arguments: dict[str, Any]
) -> str:
    """The ordinary call that compares `key` by this approach, with the user's other `arguments`."""
    ball = approach.ball
    options = {name: _argument_code(name, value, data) for name, value in arguments.items()}
    source = options.pop("source")
    eps = repr(ball.eps)
    metric = _metric_code(ball.metric)
    picking = _argument_code("key", key, data)
    cleaning = _argument_code("key", ball.key, data)
    if picking and cleaning:
        near = _call_code("gd.Ball", eps, metric, key=cleaning)
        call = _call_code("gd.cluster", "data", near, "gd.MinPoints(2)", key=picking, **options)
    else:
        only_key = picking or cleaning
        call = _call_code("gd.dbscan", "data", eps, "2", metric=metric, key=only_key, **options)
    return call + _call_code(".split", source=source) if approach.split else call


def _continuing_call(data: Data, key: Key | None, arguments: dict[str, Any]) -> str:
    """The user's own call with `previous`, since no ordinary one keeps the earlier ids."""
    options = {name: _argument_code(name, value, data) for name, value in arguments.items()}
    return _call_code(
        "gd.dedupe", "data", key=_argument_code("key", key, data), **options, previous="previous"
    )


def _call_code(function: str, *arguments: str, **options: str | None) -> str:
    named = [f"{name}={code}" for name, code in options.items() if code is not None]
    return f"{function}({', '.join([*arguments, *named])})"


def _argument_code(name: str, value: Any, data: Data) -> str | None:
    """The code for an argument, or None if it was not given."""
    if value is None:
        return None
    if inspect.isfunction(value) and value.__module__ == text.__name__:
        return f"gd.text.{value.__name__}"
    if type(value) is registry.lookup("key", "without_placeholders"):
        return _call_code("gd.key", "'without_placeholders'", legal_forms=repr(value.legal_forms))
    if callable(value) or name in ("must_link", "cannot_link"):
        return name
    if name != "key" and lists_values(value, data):
        return name
    columns = names_in(value)
    if not all(type(column) in (str, int) for column in columns):
        return name
    return repr(value if type(value) in (str, int) else columns)


def _metric_code(metric: Any) -> str:
    """A registered metric by its name, with the options that differ from its defaults."""
    if isinstance(metric, str):
        return repr(metric)
    entry = next(entry for entry in registry.entries("metric") if type(entry.value) is type(metric))
    options = {field.name: getattr(metric, field.name) for field in dataclasses.fields(metric)}
    changed = {name: repr(v) for name, v in options.items() if v != getattr(entry.value, name)}
    return _call_code("gd.metric", repr(entry.name), **changed) if changed else repr(entry.name)
