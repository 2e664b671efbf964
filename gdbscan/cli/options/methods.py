"""The options that say how to cluster. Each has the name of the library's argument."""

import gdbscan as gd
from gdbscan.checks import BORDERS, DUPLICATES
from gdbscan.cli.methods.catalog import METHODS
from gdbscan.cli.options.base import choice, flag, number, value
from gdbscan.cli.options.calls import named
from gdbscan.variants.pca import FILTERS, WEIGHTINGS

METHOD = [
    choice("--method", METHODS, "The algorithm.", default="dbscan", show_default=True),
    value("--eps", "E", "The radius, in the metric's units. Exactly E is within it.", number),
    value(
        "--min-samples",
        "M",
        "Rows within the radius that make a core, itself included; with --weight, their total "
        "weight.  [default: 5; for scan 3; for hdbscan --min-cluster-size]",
        number,
    ),
    named(
        "--metric",
        gd.metric,
        "A name from `gdbscan plugins`, or 'name(option=value)'.  [default: levenshtein for "
        "text, euclidean for numbers, jaccard for sets]",
    ),
    named("--neighborhood", gd.neighborhood, "A predicate in place of --eps and --metric."),
    named("--core", gd.core, "A predicate in place of --min-samples."),
    choice(
        "--border",
        BORDERS,
        "The cluster of a row that is near cores but is none.  [default: nearest]",
    ),
    choice(
        "--duplicates",
        DUPLICATES,
        "Count every row, or each distinct value once.  [default: count]",
    ),
    value("--index", "NAME", "How neighbours are found. It changes only the time."),
]

HIERARCHY = [
    value(
        "--min-cluster-size",
        "N",
        "For hdbscan and optics: the rows of the smallest cluster.  [default: 5; for optics "
        "--min-samples]",
        number,
    ),
    value("--max-eps", "E", "For hdbscan and optics: the largest radius. It saves time.", number),
    value("--xi", "X", "For optics: how steep a valley's walls are.  [default: 0.05]", number),
    choice(
        "--cluster-selection-method",
        ("eom", "leaf"),
        "For hdbscan: the most stable clusters, or the smallest.  [default: eom]",
    ),
    value(
        "--cluster-selection-epsilon",
        "E",
        "For hdbscan: clusters that part only below this radius stay together.",
        number,
    ),
    flag("--allow-single-cluster", "For hdbscan: all rows may be one cluster.", default=None),
]

VARIANTS = [
    value("--k", "K", "For snn, lsdbc, copac and eric: how many nearest rows to look at.", int),
    value("--shared", "N", "For snn: how many of them two neighbours have in common.", int),
    flag(
        "--mutual/--no-mutual",
        "For snn: neighbours are among each other's nearest.  [default: mutual]",
        default=None,
    ),
    value(
        "--alpha",
        "A",
        "For lsdbc: halvings of a peak's density. For copac and eric: the threshold of --filter.  "
        "[default there: 0.85]",
        number,
    ),
    value("--dim", "D", "For lsdbc: the dimension.  [default: the number of columns]", number),
    value(
        "--delta",
        "D",
        "For predecon: the most variance in a preferred column. For 4c and eric: the tolerance of "
        "a direction.  [default there: 0.1]",
        number,
    ),
    value("--kappa", "K", "For predecon and 4c: a thin direction's weight.  [default: 20]", number),
    value("--tau", "T", "For eric: how far a row may lie from a subspace.  [default: 0.1]", number),
    value("--max-dim", "N", "For predecon, 4c and subclu: the most dimensions.", int),
    value("--max-subspaces", "N", "For subclu: the most to search.  [default: 5000]", int),
    choice("--weighting", WEIGHTINGS[1:], "For copac and eric: far rows count for less."),
    choice("--filter", FILTERS, "For copac and eric: the strong axes.  [default: percentage]"),
]

COMMUNITIES = [
    value("--similarity", "S", "For --method scan, from 0 to 1.  [default: 0.5]", number),
    value("--hops", "H", "For --method adjacent: edges between neighbours.  [default: 1]", int),
]

JOBS = value("-j --jobs", "N", "Threads.  [default: one for each core]", int, default=-1)
