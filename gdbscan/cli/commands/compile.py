"""`gdbscan compile`: fill numba's disk cache ahead of time, as when an image is built.

A kernel is compiled when it first runs, once for each combination of argument types. So this runs
the public functions on small made-up inputs, under a policy that always takes the compiled route.
On such inputs "auto" would pick other indexes than on large ones, so each index is also named.

To cover another path, add a job to its group below. Left out are the kernels of plugins, of Dask
workers, and of loops over a function that the user has compiled.
"""

import time
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import click
import numpy as np
import polars as pl

import gdbscan as gd
from gdbscan.cli.options import flag
from gdbscan.cli.terminal import say
from gdbscan.predicates.measures import as_measure, default_metric
from gdbscan.registry import registry
from gdbscan.runtime import cache_folders, policy
from gdbscan.runtime.warm_up import JIT_IS_DISABLED

Jobs = Iterator[tuple[str, Callable[[], object]]]
"""Each job has a name for the progress report, and a function that does it."""

_ROWS = 600  # Enough for trees of several levels, and quick beside the compiler.
_FAMILY = 6  # Objects come in families of about this many near copies, so that there are clusters.
_MANY_ROWS = 70_000  # Some steps use their kernels, or threads, only on an input this large.


# The groups of jobs.


def _points() -> Jobs:
    plane = _made_points(2)
    for width in 2, 3, 12:
        yield f"points in {width}-D", partial(_with_each_index, _made_points(width), 0.2)
    for metric in "manhattan", "chebyshev", "haversine":
        yield metric, partial(_with_each_index, plane, 0.2, metric)
    yield "minkowski", partial(_with_each_index, plane, 0.2, gd.metric("minkowski", p=3))
    for dtype in np.float32, np.float64:
        embeddings = _made_points(128).astype(dtype)
        yield (
            f"embeddings of {dtype.__name__}",
            partial(_with_each_index, embeddings, 0.1, "cosine"),
        )
        yield f"wide points of {dtype.__name__}", partial(_with_each_index, embeddings, 2)
    containers = {
        "float32": plane.astype(np.float32),
        "integers": (10 * plane).astype(np.int64),
        "Fortran order": np.asfortranarray(plane),
        "a data frame": pl.DataFrame(plane),
    }
    for name, points in containers.items():
        yield f"points as {name}", partial(_with_each_index, points, 1)
    hashes = _made_codes(1, 2**62).ravel().astype(np.uint64)
    yield "hashes", partial(_with_each_index, hashes, 3, "hamming")
    yield "what follows a run on points", partial(_with_each_option, plane, 0.2)
    yield "many points", partial(_on_many, _made_points(2, _MANY_ROWS), 0.2)
    yield "many points in 12-D", partial(_on_many, _made_points(12, _MANY_ROWS // 4), 0.6)


def _strings() -> Jobs:
    words = _made_strings(9)
    for eps in 1, 2, 4:
        yield f"words within {eps}", partial(_with_each_index, words, eps)
    yield "long strings", partial(_with_each_index, _made_strings(90), 4)
    yield "reads", partial(_with_each_index, _made_strings(60, "ACGT"), 3)
    for name, alphabet in ("Latin", "aäeéioöuüßnrst"), ("Cyrillic", "абвгдежзиклмно"):
        accented = _made_strings(9, alphabet)
        yield f"{name} letters", partial(_with_each_index, accented, 2)
        yield f"{name} letters in a column", partial(_with_each_option, pl.Series(accented), 1)
        many = pl.Series(_made_strings(9, alphabet, _MANY_ROWS))
        yield f"many words of {name} letters", partial(_on_many_words, many)
    yield "hamming", partial(_with_each_index, _made_strings(60, "ACGT"), 3, "hamming")
    for metric in "osa", "damerau_levenshtein", "indel":
        yield metric, partial(_with_each_index, words, 2, metric)
    phrases = _made_strings(20, "abcdefghijklmn   ")
    for metric in "normalized_levenshtein", "jaro_winkler", "token_set", "tfidf", "names":
        yield metric, partial(_with_each_index, phrases, 0.15, metric)
    function = gd.Metric(lambda a, b: len(set(a) ^ set(b)), triangle=True)
    yield "a function", partial(_with_each_index, words[: _ROWS // 2], 2, function)
    yield "updates under a function", partial(_add_and_remove, words[: _ROWS // 2], 2, function)
    yield "dedupe", partial(gd.dedupe, phrases, progress=False)
    yield "what follows a run on strings", partial(_with_each_option, words, 2)
    yield "many words", partial(_on_many_words, _made_strings(9, n=_MANY_ROWS))


def _sets() -> Jobs:
    from scipy import sparse

    items = _made_codes(12, 5000)
    yield "sets", partial(_with_each_index, list(map(set, items.tolist())), 0.4)
    rows = np.repeat(np.arange(len(items)), items.shape[1])
    for dtype in np.float32, np.float64:
        matrix = sparse.csr_array((np.ones(items.size, dtype), (rows, items.ravel())))
        for metric, eps in ("cosine", 0.3), ("euclidean", 2):
            name = f"sparse rows of {dtype.__name__} under {metric}"
            yield name, partial(_with_each_index, matrix, eps, metric)


def _graphs() -> Jobs:
    import networkx
    from scipy import sparse

    matrix = _made_graph(_ROWS)
    forms = {
        "a matrix": matrix,
        "a triangle": sparse.triu(matrix),
        "NetworkX": networkx.Graph(matrix),
    }
    for name, graph in forms.items():
        yield f"paths in {name}", partial(_with_each_index, graph, 0.4, "shortest_path")
        yield f"communities in {name}", partial(_find_communities, graph)
    large = _made_graph(_MANY_ROWS // 2)
    yield "paths in a large graph", partial(_on_many, large, 0.4, "shortest_path")
    yield "communities in a large graph", partial(_find_communities, large)
    edges = pl.DataFrame(dict(zip(["source", "target"], large.nonzero(), strict=True)))
    yield "a list of edges", partial(gd.scan, edges, progress=False)
    trees = [networkx.random_labeled_tree(12, seed=seed % 20) for seed in range(100)]
    yield "whole graphs", partial(_with_each_index, trees, 0.3, "weisfeiler_lehman")


def _records() -> Jobs:
    x, y = _made_points(2).T
    mixed = pl.DataFrame({"x": x, "y": y, "sort": _made_strings(1)})
    yield "mixed records", partial(_with_each_index, mixed, 0.01, "gower")
    people = pl.DataFrame({"name": _made_strings(9), "street": _made_strings(14), "x": x.round()})
    yield "dedupe of records", partial(gd.dedupe, people, progress=False)


def _variants() -> Jobs:
    calls: dict[Callable[..., Any], dict[str, Any]] = {
        gd.snn: {"k": 10, "shared": 4, "min_samples": 4},
        gd.lsdbc: {"k": 10, "alpha": 2},
        gd.predecon: {"eps": 0.5, "min_samples": 4, "delta": 0.01},
        gd.subclu: {"eps": 0.1, "min_samples": 4},
        gd.four_c: {"eps": 0.5, "min_samples": 4},
        gd.copac: {"k": 10, "eps": 0.01, "min_samples": 4},
        gd.eric: {"k": 10, "min_samples": 4},
    }
    for function, options in calls.items():
        yield function.__name__, partial(function, _made_points(3), **options, progress=False)


GROUPS = {
    "points": _points,
    "strings": _strings,
    "sets": _sets,
    "graphs": _graphs,
    "records": _records,
    "variants": _variants,
}


# The command.


@click.command(
    name="compile",
    params=[
        click.Argument(["groups"], type=click.Choice(list(GROUPS)), nargs=-1),
        flag("-q --quiet", "Do not report each step."),
    ],
    epilog="""\b
Examples:
  gdbscan compile
  NUMBA_CACHE_DIR=/opt/cache gdbscan compile points strings""",
    short_help="Compile ahead of time, as for an image.",
)
def compile_ahead(groups: tuple[str, ...], quiet: bool) -> None:
    """Fill the compile cache, so that no later run waits for the compiler.

    All groups take a few minutes. Name some to compile only those. The cache serves this
    installation of gdbscan, on processors of this kind.
    """
    if JIT_IS_DISABLED:
        raise ValueError("NUMBA_DISABLE_JIT has turned the compiler off. Unset that variable.")
    folder = cache_folders.writable_folder()
    if folder is None:
        tried = " or ".join(map(str, cache_folders.readable_folders()))
        raise ValueError(
            f"The compile cache cannot be written in {tried}. Set NUMBA_CACHE_DIR to a folder that "
            "can, both now and for later runs."
        )
    started = time.perf_counter()
    jobs = [job for group in dict.fromkeys(groups or GROUPS) for job in GROUPS[group]()]
    # Under this policy no input counts as small, and no step avoids the wait for the compiler.
    # Any warnings would be about the made-up inputs.
    with policy.using(small=0, eager=True), warnings.catch_warnings(action="ignore"):
        for number, (name, job) in enumerate(jobs, 1):
            if not quiet:
                say(f"[{number}/{len(jobs)}] {name}")
            job()
    say(f"Filled the compile cache in {folder} ({time.perf_counter() - started:.0f} s).", err=False)


# What a job does with its objects.


def _with_each_index(objects: Any, eps: float, metric: Any = None) -> None:
    """Run DBSCAN and HDBSCAN with each built-in index that can serve, then OPTICS and `predict`."""
    measure = as_measure(default_metric(gd.Data(objects)) if metric is None else metric)
    space = measure.bind(gd.Data(objects, measure.reads_graph))
    for entry in registry.entries("index"):
        index = entry.value
        is_built_in = entry.plugin.startswith("gdbscan.")
        if not is_built_in or index.refusal(space, gd.Need(eps)):
            continue
        if index.needs_triangle and not space.opaque:
            # The metric trees have the same kernels for any metric. So only the job with a
            # Python function, whose space is `opaque`, runs them.
            continue
        options: dict[str, Any] = {"metric": metric, "index": entry.name, "progress": False}
        gd.dbscan(objects, eps, 4, **options)
        gd.hdbscan(objects, max_eps=eps, **options)
        # Without `max_eps`, HDBSCAN needs an index that finds the nearest at any distance.
        if not index.refusal(space, gd.Need(np.inf, 5)):
            gd.hdbscan(objects, **options)
    gd.optics(objects, metric=metric, progress=False)
    if space.can_extend:
        gd.dbscan(objects, eps, 4, metric=metric, progress=False).predict(objects, progress=False)


def _with_each_option(objects: Any, eps: float) -> None:
    """Reach the kernels behind other options and algorithms, and behind the methods of results."""
    rows = np.arange(len(objects))
    dbscan = partial(gd.dbscan, objects, eps, progress=False)
    result = dbscan(4)
    result.representatives()
    result.filled(progress=False)
    result.split(progress=False)
    dbscan(40)
    dbscan(4, weights=1 + rows % 3)
    dbscan(4, weights=0.5 + rows % 3)
    dbscan(2, by=rows % 3)
    dbscan(2, cannot_link=[np.flatnonzero(result.labels == 0)[:2]])

    cluster = partial(gd.cluster, objects, progress=False)
    cluster(gd.Nearest(3), gd.MinPoints(2), priority=rows)
    cluster(gd.Nearest(3), gd.MinPoints(2), directed=True)
    cluster(gd.Ball(eps), gd.MinDistinct(2, rows % 3))
    cluster(gd.Ball(eps), gd.MinDensity(2, eps))

    gd.hdbscan(objects, progress=False).predict(objects, scores=True, progress=False)
    gd.hdbscan(objects, 100, progress=False).membership_vectors()
    gd.hdbscan(objects, weights=1 + rows % 3, progress=False)
    gd.optics(objects, progress=False).xi()
    gd.sweep(objects, radii=[eps / 2, eps], progress=False)
    gd.suggest_eps(objects, progress=False)
    _add_and_remove(objects, eps)


def _add_and_remove(objects: Any, eps: float, metric: Any = None) -> None:
    changing = gd.Incremental(eps, 4, metric=metric)
    ids = changing.add(objects)
    changing.remove(ids[:10])
    changing.add(objects[:1])
    changing.result()


def _on_many(objects: Any, eps: float, metric: Any = None) -> None:
    """Run the three main algorithms, on an input large enough for the kernels of large inputs."""
    gd.dbscan(objects, eps, metric=metric, progress=False)
    gd.hdbscan(objects, metric=metric, progress=False)
    gd.optics(objects, metric=metric, progress=False).xi()


def _on_many_words(words: Any) -> None:
    gd.dbscan(words, 1, progress=False).representatives()
    gd.dbscan(words, 2, progress=False)
    # `take` copies a subset of the strings. A real run does so with a large one when it searches
    # only the cores, or only the distinct values.
    gd.metric("levenshtein").bind(gd.Data(words)).take(np.arange(len(words)))


def _find_communities(graph: Any) -> None:
    gd.scan(graph, progress=False).filled(progress=False)
    gd.scan(graph, "auto", progress=False)
    gd.scan(graph, weight="weight", progress=False)


# The made-up inputs.


def _families(n: int) -> np.ndarray:
    """The family of each of n objects, as a number below n."""
    return np.random.default_rng(0).integers(n // _FAMILY, size=n)


def _made_points(width: int, n: int = _ROWS) -> np.ndarray:
    rng = np.random.default_rng(1)
    centres = rng.uniform(-20, 20, (n, width))
    return (centres[_families(n)] + rng.normal(0, 0.1, (n, width))).round(2)


def _made_codes(width: int, stop: int, n: int = _ROWS) -> np.ndarray:
    """Rows of integers below `stop`. Each differs from its family's row in about one place."""
    rng = np.random.default_rng(2)
    codes = rng.integers(stop, size=(n, width))[_families(n)]
    # Each place is raised by 1 with a chance of 1 / (width + 1).
    return (codes + (rng.random(codes.shape) < 1 / (width + 1))) % stop


def _made_strings(
    length: int, alphabet: str = "abcdefghijklmnopqrstuvwxyz", n: int = _ROWS
) -> list[str]:
    letters = np.array(list(alphabet))[_made_codes(length, len(alphabet), n)]
    return list(map("".join, letters.tolist()))


def _made_graph(n: int) -> Any:
    """A symmetric matrix of lengths, in which each node is joined to a few of the next ones."""
    from scipy import sparse

    rng = np.random.default_rng(3)
    p = rng.integers(n - _FAMILY, size=4 * n)
    q = p + rng.integers(1, _FAMILY, len(p))
    upper = sparse.coo_array((rng.random(len(p)), (p, q)), (n, n))
    return (upper + upper.T).tocsr()
