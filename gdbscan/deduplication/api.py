"""`gd.dedupe`: choose the cleaning, the metric and the radius, cluster, and cut the chains.

`strings` and `records` make the choice, and `history` adds the rows of an earlier result. A chain
is a cluster whose ends are far apart, which `Clustering.split` cuts. The second half of this file
writes the choice as Python code, for the result's `call`.
"""

import dataclasses
import inspect
from typing import Any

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
    options = {"by": by, "must_link": must_link, "cannot_link": cannot_link}
    arguments = {"key": key, **options, "source": source}
    written = {name: _argument_code(name, value, objects) for name, value in arguments.items()}
    if previous is None:
        key = _compared(objects, key, [by, source])
        data = objects.values if objects.series is None else objects.series
        result, key, approach = _run(data, key, options, origins, n_jobs, progress)
        return Deduplication(result, _equivalent_call(key, approach, written, objects))

    history = History(previous, objects)
    key = _compared(objects, history.key(key), [by, source])
    new_links = read_pairs("must_link", must_link, objects.n)
    options = {
        "must_link": np.concatenate([new_links, history.links()]),
        "cannot_link": read_pairs("cannot_link", cannot_link, objects.n),
        "by": history.by(by),
    }
    origins = history.origins(origins)
    result, _, _ = _run(history.objects(key), key, options, origins, n_jobs, progress, split=True)
    return history.continued(result, _code("gd.dedupe", "data", **written, previous="previous"))


def _run(
    data: Any,
    key: Key | None,
    options: dict[str, Any],
    origins: Origins,
    n_jobs: int | None,
    progress: ProgressOption,
    split: bool = False,
) -> tuple[Clustering, Key | None, strings.Approach]:
    """Choose, cluster and cut. It returns the clusters, and the key and approach that it chose.

    `options` go to `cluster`. `origins` has each row's source and earlier cluster, which the cut
    keeps apart. With `split`, chains are cut even if the approach would keep them.
    """
    with Run(n_jobs, progress) as choosing:
        objects = Data(data)
        groups = None if options["by"] is None else objects.column("by", options["by"]).groups("by")
        with choosing.step("choose"):
            key, approach = _chosen(objects, key, groups, origins, choosing)

    ball = approach.ball
    running: dict[str, Any] = {"n_jobs": n_jobs, "progress": progress}
    if key is None:
        # The ball's key cleans the strings. It is passed as the call's key, since a result keeps
        # that key's output, but would apply a ball's key again at each use.
        bare = Ball(ball.eps, ball.metric)
        result = cluster(data, bare, MinPoints(2), key=ball.key, **options, **running)
    else:
        result = cluster(data, ball, MinPoints(2), key=key, **options, **running)

    with Run(n_jobs, progress) as splitting:
        if approach.split or split:
            result = result._split(None, origins, splitting)
    seconds = choosing.stats()["seconds"] | result.stats["seconds"] | splitting.stats()["seconds"]
    result.stats["seconds"] = seconds
    return result, key, approach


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


def _chosen(
    data: Data, key: Key | None, groups: Rows | None, origins: Origins, run: Run
) -> tuple[Key | None, strings.Approach]:
    """What to pick from each object, and the ball in which to compare that."""
    values = data.select(key).as_column()
    if values.names and not callable(key):
        key = records.informative_columns(values)
        values = data.select(key).as_column() if len(key) == 1 else values
    names = [] if key is None or callable(key) else names_in(key)
    if len(names) == 1 and isinstance(names[0], str | int):
        key = names[0]  # A list of one name would pick records of one field.
    has_sources = bool((origins.sources != NONE).any())
    if records.holds_records(values):
        return key, strings.Approach(records.choose(has_sources))
    _check_strings(values)
    sources = origins.sources if has_sources else None
    return key, strings.choose(values.objects, groups, sources, run)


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


# The call, as code.


def _equivalent_call(
    key: Key | None, approach: strings.Approach, written: dict[str, str | None], data: Data
) -> str:
    """The ordinary call that these choices amount to. `written` has the user's arguments."""
    ball, split = approach
    options = {name: code for name, code in written.items() if name not in ("key", "source")}
    eps = repr(ball.eps)
    metric = _metric_code(ball.metric)
    picking = _argument_code("key", key, data)
    cleaning = _argument_code("key", ball.key, data)
    if picking and cleaning:
        near = _code("gd.Ball", eps, metric, key=cleaning)
        call = _code("gd.cluster", "data", near, "gd.MinPoints(2)", key=picking, **options)
    else:
        call = _code(
            "gd.dbscan", "data", eps, "2", metric=metric, key=picking or cleaning, **options
        )
    return call + _code(".split", source=written["source"]) if split else call


def _code(function: str, *arguments: str, **options: str | None) -> str:
    named = [f"{name}={code}" for name, code in options.items() if code is not None]
    return f"{function}({', '.join([*arguments, *named])})"


def _argument_code(name: str, value: Any, data: Data) -> str | None:
    """An argument as code. One that holds values or is the user's function goes by its name."""
    if value is None:
        return None
    if inspect.isfunction(value) and value.__module__ == text.__name__:
        return f"gd.text.{value.__name__}"
    if type(value) is registry.lookup("key", "without_placeholders"):
        return _code("gd.key", "'without_placeholders'", legal_forms=repr(value.legal_forms))
    if callable(value) or name.endswith("_link") or (name != "key" and lists_values(value, data)):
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
    return _code("gd.metric", repr(entry.name), **changed) if changed else repr(entry.name)
