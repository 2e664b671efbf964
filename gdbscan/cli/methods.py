"""The built-in algorithms that `gdbscan cluster --method` can name, with their options.

They enter by the hook `gdbscan_methods`, as those of a plugin do. To add one, give it a `Method`
in the function at the end. Its options then appear in `gdbscan cluster --help` by themselves.

In a method's `needs` and `takes`, a string names one of the command's shared options, and an
`Option` declares a new one. The functions in between adapt the library where a method is more
than one call.

`needs` lists the required options and `takes` the optional ones. `if_none` and `if_one` are the
summary's advice if there is no cluster, or one of nearly all rows. `picture` is the default for
--plot. `counts_edges` marks a method that reads a graph's edges but no lengths, `overlaps` one that
can put a row in several clusters, and `reads_points` one that takes only numbers.
"""

import functools
import os
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

import gdbscan as gd
from gdbscan.arrays import Rows
from gdbscan.binding import at_least
from gdbscan.cli.calls import measuring, parts_of
from gdbscan.cli.options import number
from gdbscan.cli.terminal import flag_of
from gdbscan.data import is_frame
from gdbscan.errors import UsageError
from gdbscan.predicates.cores import Over
from gdbscan.protocols.command import Method, Option
from gdbscan.protocols.hooks import hookimpl
from gdbscan.results.base import Column
from gdbscan.variants.pca import FILTERS, WEIGHTINGS

_MIN_SAMPLES = 5  # The default where the library's function has none.
_TRY_WIDER = "a larger --eps or a smaller --min-samples"
_TRY_NARROWER = "a smaller --eps or a larger --min-samples"

# The command's own options, in the groups in which methods take them.
_ANY_OBJECTS = ("metric", "index", "key", "weights", "duplicates")
_POINTS = ("min_samples", "border", "index")

_MAX_EPS = Option("max_eps", "the largest radius. It saves time.", number)
_HIERARCHY = (_MAX_EPS, "min_samples", "core", "by", "where", "executor", *_ANY_OBJECTS)
_CONSTRAINTS = ("priority", "must_link", "cannot_link")
_XI_OPTIONS = (
    Option(
        "min_cluster_size", "the rows of the smallest valley (by default --min-samples).", number
    ),
    Option("xi", "how steep a valley's walls are (by default 0.05).", number),
)
_SELECTION = (
    Option("min_cluster_size", "the rows of the smallest cluster (by default 5).", number),
    Option("max_cluster_size", "the rows of the largest cluster (by default any number).", number),
    Option(
        "cluster_selection_method",
        "the most stable clusters (the default), or the smallest.",
        ("eom", "leaf"),
    ),
    Option(
        "cluster_selection_epsilon",
        "clusters that part only below this radius stay together.",
        number,
    ),
    Option("allow_single_cluster", "all rows may be one cluster.", bool),
)


def _similarity(text: str) -> float | str:
    try:
        return "auto" if text.lower() == "auto" else number(text)
    except ValueError:
        raise ValueError(f"{text!r} is neither a number from 0 to 1 nor auto.") from None


_SIMILARITY = Option("similarity", "from 0 to 1 (by default 0.5), or auto.", _similarity)
_HOPS = Option("hops", "the edges between neighbours (by default 1).", int)

_K = Option("k", "how many nearest rows to look at.", int)
_SHARED = Option("shared", "how many of the nearest rows two neighbours have in common.", int)
_MUTUAL = Option("mutual", "neighbours are among each other's nearest (the default).", bool)
_LSDBC_ALPHA = Option("alpha", "halvings of a peak's density.", number)
_DIM = Option("dim", "the dimension (by default the number of columns).", number)
_VARIANCE = Option("delta", "the most variance in a preferred column.", number)
_TOLERANCE = Option("delta", "the tolerance of a direction (by default 0.1).", number)
_KAPPA = Option("kappa", "a thin direction's weight (by default 20).", number)
_TAU = Option("tau", "how far a row may lie from a subspace (by default 0.1).", number)
_MAX_DIM = Option("max_dim", "the most dimensions.", int)
_MAX_SUBSPACES = Option("max_subspaces", "the most to search (by default 5000).", int)
_LOCAL_PCA = (
    Option("alpha", "the threshold of --filter (by default 0.85).", number),
    Option("weighting", "far rows count for less.", tuple(filter(None, WEIGHTINGS))),
    Option("filter", "which axes are strong (by default percentage).", tuple(FILTERS)),
)


def _dbscan(data: Any, **options: Any) -> gd.Clustering:
    """DBSCAN, in which a named predicate may take the place of either of its own."""
    neighborhood = _pop_neighborhood(options)
    where = options.pop("where", None)
    reads_other_columns = where is not None or parts_of(options.get("core"), Over)
    if reads_other_columns and isinstance(options.get("key"), list):
        # The key of the whole call would hide the other columns from these predicates.
        neighborhood = measuring(neighborhood, options.pop("key"))
    if where is not None:
        neighborhood &= where
    if "core" not in options:
        options["core"] = at_least(options.pop("min_samples", _MIN_SAMPLES), options.get("weights"))
    return gd.cluster(data, neighborhood, **options)


def _pop_neighborhood(options: dict[str, Any]) -> Any:
    """That of --neighborhood, or else the ball of --eps. Their options are removed."""
    ball = _pop(options, "eps", "metric", "index")
    if "neighborhood" not in options:
        if "eps" not in ball:
            raise UsageError("Give the radius with --eps, or else a --neighborhood.")
        return gd.Ball(**ball)
    if ball:
        raise UsageError(
            f"--neighborhood takes the place of {_first_flag(ball)}. "
            "Combine them there: --neighborhood 'ball(EPS, METRIC) & ...'."
        )
    if "where" in options:
        raise UsageError("--neighborhood takes the place of --where. Combine them there with &.")
    return options.pop("neighborhood")


def _adjacent(graph: Any, hops: int = 1, **options: Any) -> gd.Clustering:
    """DBSCAN among the nodes that are a few edges apart."""
    return _dbscan(graph, neighborhood=gd.Adjacent(hops), **options)


def _scan(graph: Any, edge_weight: bool | None = None, **options: Any) -> gd.Clustering:
    """SCAN, in which the values that were read with the edges may be their weights."""
    return gd.scan(graph, weight=edge_weight, **options)


def _optics(data: Any, **options: Any) -> gd.Clustering:
    """A cut at --eps or, without one, the valleys that --xi finds in the reachability plot."""
    cut = _pop(options, "eps", "border")
    valleys = _pop(options, "xi", "min_cluster_size")
    if cut and valleys:
        raise UsageError(
            f"{_first_flag(cut)} is for a cut at one radius, and {_first_flag(valleys)} for "
            "valleys at any. Pass only one; --max-eps limits the radius of valleys."
        )
    if not cut:
        return gd.optics(data, **options).xi(**valleys)
    if "eps" not in cut:
        raise UsageError("Valleys have no border rows. Leave out --border, or pass --eps.")
    options.setdefault("max_eps", cut["eps"])
    return _OpticsCut(gd.optics(data, **options), **cut)


class _OpticsCut(gd.Clustering):
    """A cut that keeps its `ordering` for --plot, as valleys do. It is saved as the cut alone."""

    def __init__(self, ordering: gd.Ordering, **options: Any) -> None:
        self._plain = ordering.cut(**options)
        self.adopt(self._plain)
        self.ordering = ordering

    def save(self, path: str | os.PathLike[str]) -> None:
        self._plain.stats = self.stats
        self._plain.save(path)


class _SubspaceClusters(gd.Clustering):
    """SUBCLU's many clusterings as one, numbered through all subspaces from the largest down.

    A row's label in `labels` is the lowest that it has in any subspace.
    """

    def __init__(self, data: Any, **options: Any) -> None:
        found = gd.subclu(np.asarray(data) if is_frame(data) else data, **options)
        self._labels_in: dict[tuple[int, ...], Rows] = {}  # By subspace.
        self._subspaces: list[tuple[int, ...]] = []  # By label.
        labels = np.full(len(data), -1)
        is_core = np.zeros(len(data), bool)
        for subspace in sorted(found, key=len, reverse=True):
            clustering = found[subspace]
            renumbered = np.where(
                clustering.labels >= 0, clustering.labels + len(self._subspaces), -1
            )
            self._labels_in[subspace] = renumbered
            self._subspaces += [subspace] * clustering.n_clusters
            is_free = labels < 0
            labels[is_free] = renumbered[is_free]
            is_core[is_free] = clustering.is_core[is_free]
        super().__init__(labels, is_core, gd.Data(data), None, None, {})  # type: ignore[arg-type]

    def columns(self, names: Sequence[str] | None = None) -> dict[str, Column]:
        """Also each cluster's `subspace`, and the labels in each subspace as `cluster[x,y]`."""

        def listed(subspace: tuple[int, ...]) -> str:
            return ",".join(str(axis + 1) if names is None else names[axis] for axis in subspace)

        columns = super().columns(names)
        columns["subspace"] = Column.by_label(map(listed, self._subspaces), self.labels)
        for subspace, labels in self._labels_in.items():
            columns[f"cluster[{listed(subspace)}]"] = Column(labels, int, -1)
        return columns


def _pop(options: dict[str, Any], *names: str) -> dict[str, Any]:
    """Move those of these options that were given into a dict of their own."""
    return {name: options.pop(name) for name in names if name in options}


def _first_flag(options: dict[str, Any]) -> str:
    return flag_of(next(iter(options)))


def _variant(
    run: Callable[..., gd.Clustering],
    needs: Sequence[Option | str],
    takes: Sequence[Option | str],
    if_none: str = _TRY_WIDER,
    if_one: str = _TRY_NARROWER,
    overlaps: bool = False,
) -> Method:
    """A method with DBSCAN's default and advice. One that takes no metric works on points."""
    return Method(
        functools.partial(run, min_samples=_MIN_SAMPLES),
        needs,
        takes,
        if_none=if_none,
        if_one=if_one,
        reads_points="metric" not in takes,
        overlaps=overlaps,
    )


@hookimpl
def gdbscan_methods() -> dict[str, Method]:
    return {
        "dbscan": Method(
            _dbscan,
            takes=(
                "eps",
                "min_samples",
                "neighborhood",
                "core",
                "by",
                "where",
                "directed",
                *_CONSTRAINTS,
                "border",
                "executor",
                *_ANY_OBJECTS,
            ),
            if_none=_TRY_WIDER,
            if_one=_TRY_NARROWER,
        ),
        "optics": Method(
            _optics,
            takes=("eps", "border", *_XI_OPTIONS, *_HIERARCHY),
            if_none="a smaller --min-samples, and a smaller --xi or a larger --eps",
            if_one="a smaller --xi or --eps",
            picture="reachability",
        ),
        "hdbscan": Method(
            gd.hdbscan,
            takes=(*_SELECTION, *_HIERARCHY),
            if_none="a smaller --min-cluster-size, or --allow-single-cluster",
            if_one="--cluster-selection-method leaf or a smaller --min-cluster-size",
            picture="tree",
        ),
        "scan": Method(
            _scan,
            takes=(_SIMILARITY, "edge_weight", "min_samples", "weights", "border", "executor"),
            if_none="a lower --similarity or a smaller --min-samples",
            if_one="a higher --similarity or a larger --min-samples",
            counts_edges=True,
            noise_roles=("hub", "outlier"),
        ),
        "adjacent": Method(
            _adjacent,
            takes=(_HOPS, "min_samples", "core", "by", "weights", "border", *_CONSTRAINTS),
            if_none="more --hops or a smaller --min-samples",
            if_one="fewer --hops or a larger --min-samples",
            counts_edges=True,
        ),
        "snn": _variant(
            gd.snn,
            needs=(_K, _SHARED),
            takes=(_MUTUAL, "min_samples", "border", *_ANY_OBJECTS),
            if_none="a smaller --shared or --min-samples",
            if_one="a larger --shared or --min-samples",
        ),
        "lsdbc": Method(
            gd.lsdbc,
            needs=(_K, _LSDBC_ALPHA),
            takes=(_DIM, *_ANY_OBJECTS),
            if_none="a smaller --k or --alpha",
            if_one="a smaller --k or --alpha",
        ),
        "predecon": _variant(
            gd.predecon, needs=("eps", _VARIANCE), takes=(_KAPPA, _MAX_DIM, *_POINTS)
        ),
        "subclu": _variant(
            _SubspaceClusters,
            needs=("eps",),
            takes=(_MAX_DIM, _MAX_SUBSPACES, *_POINTS),
            overlaps=True,
        ),
        "4c": _variant(gd.four_c, needs=("eps",), takes=(_TOLERANCE, _KAPPA, _MAX_DIM, *_POINTS)),
        "copac": _variant(gd.copac, needs=(_K, "eps"), takes=(*_LOCAL_PCA, *_POINTS)),
        "eric": _variant(
            gd.eric,
            needs=(_K,),
            takes=(_TOLERANCE, _TAU, *_LOCAL_PCA, *_POINTS),
            if_none="a larger --tau or --delta, or a smaller --min-samples",
            if_one="a smaller --tau or --delta, or a larger --min-samples",
        ),
    }
