"""The one description of each parameter that many public functions share."""

import re
import textwrap
from typing import TypeVar

T = TypeVar("T")

_SHARED = {
    "data": """\
data : sequence, array, series, data frame, sparse matrix or graph
    The objects, one to a row. A graph stands for its nodes. The input is never changed.""",
    "metric": """\
metric : str, Measure or callable, optional
    A registered name, "precomputed", a rapidfuzz distance, a `Metric`, or a function of two
    objects. By default it follows the objects: Levenshtein for strings, Euclidean for numbers,
    Jaccard for sets, days for dates, and shortest paths for the nodes of a graph.""",
    "key": """\
key : callable, column or list of columns, optional
    What is compared of each object. Results still show the whole objects.""",
    "index": """\
index : str or Index, default "auto"
    How neighbours are found. "auto" takes the cheapest exact index by estimate. The choice changes
    only the time, unless it names a plugin's approximate index.""",
    "by": """\
by : callable, column, list of columns, or a value for each row, optional
    Groups that no cluster may cross.""",
    "where": """\
where : Neighborhood or callable, optional
    A symmetric neighbourhood, outside which pairs are infinitely far apart. Its own keys pick from
    the whole objects, whatever `key` is.""",
    "weights": """\
weights : callable, column, or a number for each row, optional
    How many objects each row stands for. Counts of objects then become total weights.""",
    "duplicates": """\
duplicates : {"count", "once"}, default "count"
    Whether every row adds to the density, or each distinct value only once.""",
    "border": """\
border : {"nearest", "first", "noise"} or callable, default "nearest"
    The cluster that a border object joins: that of its nearest core, the one with the lowest
    label, none (as in DBSCAN*), or that of the core that `border(obj, cores)` returns.""",
    "must_link": """\
must_link : sequence of pairs of int, optional
    Pairs of row numbers that share a cluster. Such rows are never noise.""",
    "cannot_link": """\
cannot_link : sequence of pairs of int, optional
    Pairs of row numbers that share no cluster. Links, and then border objects, are taken nearest
    first, and one that would join such a pair is skipped.""",
    "n_jobs": """\
n_jobs : int or None, default -1
    The number of threads. -1 is one for each usable core, -2 one fewer, and None is one.""",
    "progress": """\
progress : bool or callable, optional
    Whether to show a bar, or a function `(done, total)`. By default a long run shows a bar in a
    terminal or notebook.""",
    "executor": """\
executor : dask.distributed.Client or concurrent.futures.Executor, optional
    Workers that make the calls of a costly metric or predicate.""",
}
_PLACEHOLDER = re.compile(r"^( *)\{(\w+)\}$", re.MULTILINE)


def documented(owner: T) -> T:
    """Replace each line `{name}` in a docstring with the description of that parameter."""
    if owner.__doc__:  # `python -OO` strips docstrings.
        owner.__doc__ = _PLACEHOLDER.sub(
            lambda line: textwrap.indent(_SHARED[line[2]], line[1]), owner.__doc__
        )
    return owner
