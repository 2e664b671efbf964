"""The options that sub-commands share, in groups."""

import codecs
import dataclasses
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import click
from click import Option

import gdbscan as gd
from gdbscan.choosing.api import MAX_RADII
from gdbscan.cli import formats
from gdbscan.cli.calls import Named
from gdbscan.cli.kinds import KINDS
from gdbscan.cli.methods import METHODS
from gdbscan.variants.pca import FILTERS, WEIGHTINGS

T = TypeVar("T")


def take(group: type[T], options: dict[str, Any]) -> T:
    """Move the options that are fields of a dataclass into one."""
    names = [field.name for field in dataclasses.fields(group)]  # type: ignore[arg-type]
    return group(**{name: options.pop(name) for name in names if name in options})


def only(group: Sequence[Any], *names: str) -> list[Any]:
    return [option for option in group if option.name in names]


def without(group: Sequence[Any], *names: str) -> list[Any]:
    return [option for option in group if option.name not in names]


def number(text: str) -> float:
    """An int where it is written as one, so that a large total stays exact."""
    try:
        return int(text) if text.isdecimal() else float(text)
    except ValueError:
        raise ValueError(f"{text!r} is not a number such as 2 or 0.15.") from None


def _radii(text: str) -> tuple[list[float], bool]:
    """The numbers, and whether they are the ends of a range."""
    is_range = ".." in text
    parts = text.split("..", 1) if is_range else text.split(",")
    return [number(part.strip()) for part in parts], is_range


def separator(text: str) -> str:
    return {"tab": "\t", "\\t": "\t", "space": " "}.get(text, text)


def _character(text: str) -> str:
    if len((text := separator(text)).encode()) != 1 or text in '"\r\n':
        raise ValueError(f"{text!r} is not one ASCII character, 'tab' or 'space'.")
    return text


def _encoding(name: str) -> str:
    try:
        return codecs.lookup(name).name
    except LookupError:
        raise ValueError(f"{name!r} is unknown. Common ones are cp1252 and utf-16.") from None


def _value(flags: str, metavar: str, help: str, type: Any = str, **more: Any) -> Option:
    return Option(flags.split(), metavar=metavar, help=help, type=type, **more)


def _flag(flags: str, help: str, **more: Any) -> Option:
    return Option(flags.split(), is_flag=True, help=help, **more)


def _choice(flags: str, choices: Any, help: str, **more: Any) -> Option:
    return Option(flags.split(), type=click.Choice(choices, False), help=help, **more)


def _named(flag: str, make: Callable[..., Any], help: str) -> Option:
    return _value(flag, "NAME", help, Named(make, gd.metric))


OBJECTS = [
    _value(
        "-c --column --columns",
        "NAMES",
        "What to compare: a column, a list a,b or a range a..z. May be repeated.",
        multiple=True,
    ),
    _choice(
        "--as kind", KINDS, "How to read those cells. By default, as the metric or they suggest."
    ),
    _flag("--clean", "Ignore case, accents, punctuation and repeated spaces."),
    _flag("--mask-numbers", "Treat all numbers, addresses and ids as equal, as for log lines."),
    _flag("--words", "Compare sets of cleaned words."),
    _value("--qgrams", "Q", "Compare sets of substrings of length Q.", click.IntRange(1)),
    _value("--split", "SEP", "Cut each cell at SEP into a set, or a series of numbers.", separator),
    _value("--by", "NAMES", "Cluster only among rows that agree in these columns.", multiple=True),
    _value("--weight", "NAME", "A column that says how many objects each row stands for."),
]

METHOD = [
    _choice("--method", METHODS, "The algorithm.", default="dbscan", show_default=True),
    _value("--eps", "E", "The radius, in the metric's units. Exactly E is within it.", number),
    _value(
        "--min-samples",
        "M",
        "Rows within the radius that make a core, itself included; with --weight, their total "
        "weight.  [default: 5; for scan 3; for hdbscan --min-cluster-size]",
        number,
    ),
    _named(
        "--metric",
        gd.metric,
        "A name from `gdbscan plugins`, or 'name(option=value)'.  [default: levenshtein for "
        "text, euclidean for numbers, jaccard for sets]",
    ),
    _named("--neighborhood", gd.neighborhood, "A predicate in place of --eps and --metric."),
    _named("--core", gd.core, "A predicate in place of --min-samples."),
    _choice(
        "--border",
        ("nearest", "first", "noise"),
        "The cluster of a row that is near cores but is none.  [default: nearest]",
    ),
    _choice(
        "--duplicates",
        ("count", "once"),
        "Count every row, or each distinct value once.  [default: count]",
    ),
    _value("--index", "NAME", "How neighbours are found. It changes only the time."),
]

HIERARCHY = [
    _value(
        "--min-cluster-size",
        "N",
        "For hdbscan and optics: the rows of the smallest cluster.  [default: 5; for optics "
        "--min-samples]",
        number,
    ),
    _value("--max-eps", "E", "For hdbscan and optics: the largest radius. It saves time.", number),
    _value("--xi", "X", "For optics: how steep a valley's walls are.  [default: 0.05]", number),
    _choice(
        "--cluster-selection-method",
        ("eom", "leaf"),
        "For hdbscan: the most stable clusters, or the smallest.  [default: eom]",
    ),
    _value(
        "--cluster-selection-epsilon",
        "E",
        "For hdbscan: clusters that part only below this radius stay together.",
        number,
    ),
    _flag("--allow-single-cluster", "For hdbscan: all rows may be one cluster.", default=None),
]

VARIANTS = [
    _value("--k", "K", "For snn, lsdbc, copac and eric: how many nearest rows to look at.", int),
    _value("--shared", "N", "For snn: how many of them two neighbours have in common.", int),
    _flag(
        "--mutual/--no-mutual",
        "For snn: neighbours are among each other's nearest.  [default: mutual]",
        default=None,
    ),
    _value(
        "--alpha",
        "A",
        "For lsdbc: halvings of a peak's density. For copac and eric: the threshold of --filter.  "
        "[default there: 0.85]",
        number,
    ),
    _value("--dim", "D", "For lsdbc: the dimension.  [default: the number of columns]", number),
    _value(
        "--delta",
        "D",
        "For predecon: the most variance in a preferred column. For 4c and eric: the tolerance of "
        "a direction.  [default there: 0.1]",
        number,
    ),
    _value(
        "--kappa", "K", "For predecon and 4c: a thin direction's weight.  [default: 20]", number
    ),
    _value(
        "--tau", "T", "For eric: how far a row may lie from a subspace.  [default: 0.1]", number
    ),
    _value("--max-dim", "N", "For predecon, 4c and subclu: the most dimensions.", int),
    _value("--max-subspaces", "N", "For subclu: the most to search.  [default: 5000]", int),
    _choice("--weighting", WEIGHTINGS[1:], "For copac and eric: far rows count for less."),
    _choice("--filter", FILTERS, "For copac and eric: the strong axes.  [default: percentage]"),
]

GRAPH = [
    _flag("--graph", "FILE lists edges, whose ends --column names. Cluster and write the nodes."),
    _value("--length", "NAME", "The edges' lengths.  [default: weight, length, distance; or 1]"),
    _value(
        "--nodes",
        "FILE",
        "A row for each node, with columns for --weight, --by and predicates.",
        click.Path(exists=True, dir_okay=False),
    ),
    _value("--node-column", "NAME", "What names a node there.  [default: node, id or name]"),
    _value("--similarity", "S", "For --method scan, from 0 to 1.  [default: 0.5]", number),
    _value("--hops", "H", "For --method adjacent: edges between neighbours.  [default: 1]", int),
]

SUGGESTING = [
    _choice(
        "--duplicates",
        ("once", "count"),
        "Count each distinct value once, or every row.  [default: once; with --weight, count]",
    ),
    _value("--max-eps", "E", "Where the curve stops. It saves time.", number),
]

SWEEPING = [
    _value(
        "--eps --radii radii",
        "LIST",
        "Radii such as 1,2,4 or 0.05..0.5.  [default: around what `gdbscan suggest` gives]",
        _radii,
    ),
    _value(
        "--steps",
        "N",
        "The most radii in a range.  [default: 20]",
        click.IntRange(2, MAX_RADII),
        default=20,
    ),
    _value("--truth", "NAME", "A column of known clusters. Adds the scores ari and pair_f."),
    _choice(
        "--noise",
        ("singletons", "class"),
        "For those scores: each noise row stands alone, or all are one.  [default: singletons]",
    ),
    _flag("--dbcv", "Add a score that needs no truth. Its time is quadratic."),
]

_OUTPUT = click.Path(dir_okay=False, readable=False)
PLOT = _value("--plot", "FILE", "Draw a picture: .png, .svg or .pdf. Needs matplotlib.", _OUTPUT)

KEEPING = [
    PLOT,
    _choice(
        "--plot-kind",
        ("tree", "reachability", "graph", "points", "sizes"),
        "The picture. By default the first of these that suits the method and the rows.",
    ),
    _value("--save", "MODEL", "Keep the clusters for `gdbscan predict` or gd.load.", _OUTPUT),
]

PREDICTING = [
    _value(
        "-c --column --columns",
        "NAMES",
        "The columns to compare, in the old ones' order.  [default: those of the same names]",
        multiple=True,
    ),
    *only(OBJECTS, "split"),
]

JOBS = _value("-j --jobs", "N", "Threads.  [default: one for each core]", int, default=-1)
SCHEDULER = _value(
    "--scheduler",
    "ADDRESS",
    "A running Dask scheduler, whose workers make the calls of a costly metric or predicate.",
)

READING = [
    click.Argument(["file"], type=click.Path(exists=True, dir_okay=False, allow_dash=True)),
    _choice("--format", formats.READ, "Of the input. By default, as its name ends."),
    _value("--encoding", "NAME", "Of the input.  [default: utf-8]", _encoding, default="utf-8"),
    _value(
        "--separator", "CHAR", "Between cells.  [default: the header's , ; | or tab]", _character
    ),
    _choice("--decimal", ".,", "The decimal mark, where the cells leave it unclear."),
    _flag("--no-header", "The first row is data, and the columns are named 1, 2, ..."),
    _flag("--no-quotes", "Quotes in the input are ordinary characters."),
]

WRITING = [
    _value(
        "-o --output",
        "FILE",
        "Where the rows go; .gz compresses.  [default: standard output, unless a terminal]",
        click.Path(dir_okay=False, allow_dash=True, readable=False),
    ),
    _choice("--to", formats.WRITTEN, "The output's format. By default its name's, or the input's."),
    _flag("--overwrite-input", "Let the output replace the input."),
    _flag("-q --quiet", "No summary and no progress bar."),
]
