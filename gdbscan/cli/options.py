"""The click options that several sub-commands share, in groups such as READING and WRITING.

Each module in `commands` lists the groups that it takes. The options of single methods are in
`methods`. An option that goes to the library has the name of the library's argument, and is None
unless it is given, so that the library's default applies.
"""

import codecs
import dataclasses
from collections.abc import Sequence
from pathlib import Path
from typing import Any, TypeVar

import click

import gdbscan as gd
from gdbscan import registry
from gdbscan.checks import BORDERS, DUPLICATES
from gdbscan.cli.calls import Maker, ParsedCall, parse_call
from gdbscan.cli.objects import KINDS
from gdbscan.cli.tables import formats
from gdbscan.plot.canvas import require_matplotlib

T = TypeVar("T")

DEFAULT_METHOD = "dbscan"
NEW_FILE = click.Path(dir_okay=False, readable=False)
OLD_FILE = click.Path(exists=True, dir_okay=False)


# Short ways to declare and pick options. `flags` are separated by spaces, and one without dashes
# is the name under which the sub-command gets the value.


def value(flags: str, metavar: str, help: str, type: Any = str, **more: Any) -> click.Option:
    """An option that takes a value."""
    return click.Option(flags.split(), metavar=metavar, help=help, type=type, **more)


def flag(flags: str, help: str, **more: Any) -> click.Option:
    """An option that takes no value."""
    return click.Option(flags.split(), is_flag=True, help=help, **more)


def choice(flags: str, choices: Any, help: str, **more: Any) -> click.Option:
    """An option that takes one of some words, in any case."""
    kind = click.Choice(choices, case_sensitive=False)
    return click.Option(flags.split(), type=kind, help=help, **more)


def only(group: list[Any], *names: str) -> list[Any]:
    """The options of a group that have these names."""
    return [option for option in group if option.name in names]


def without(group: list[Any], *names: str) -> list[Any]:
    """The options of a group that have other names."""
    return [option for option in group if option.name not in names]


def take(group: type[T], options: dict[str, Any]) -> T:
    """Move the given options that are fields of a dataclass into one."""
    names = [field.name for field in dataclasses.fields(group)]  # type: ignore[arg-type]
    return group(**{name: options.pop(name) for name in names if name in options})


# The types of values.


def number(text: str) -> float:
    """An int where it is written as one, so that a large total stays exact, and else a float."""
    try:
        return int(text) if text.isdecimal() else float(text)
    except ValueError:
        raise ValueError(f"{text!r} is not a number such as 2 or 0.15.") from None


def number_or_auto(text: str) -> float | str:
    try:
        return "auto" if text.lower() == "auto" else number(text)
    except ValueError:
        raise ValueError(f"{text!r} is not a number such as 2 or 0.15, nor auto.") from None


def _separator(text: str) -> str:
    return {"tab": "\t", "\\t": "\t", "space": " "}.get(text, text)


def _character(text: str) -> str:
    text = _separator(text)
    if len(text.encode()) != 1 or text in '"\r\n':
        raise ValueError(f"{text!r} is not one ASCII character, 'tab' or 'space'.")
    return text


def _encoding(name: str) -> str:
    try:
        "".encode(name)  # This refuses codecs that are not for text, such as zlib.
        return codecs.lookup(name).name
    except LookupError:
        raise ValueError(f"{name!r} is unknown. Common ones are cp1252 and utf-16.") from None


def _picture(context: Any, option: Any, path: str | None) -> str | None:
    if path:
        if Path(path).suffix.lower() not in (".png", ".svg", ".pdf"):
            raise click.BadParameter(f"{path} is no picture. End its name in .png, .svg or .pdf.")
        require_matplotlib()
    return path


class _CallOf(click.ParamType):
    """The name of a registered thing, or a call of one."""

    name = "name"

    def __init__(self, make: Maker) -> None:
        self._make = make

    def convert(self, value: str, param: Any, context: Any) -> ParsedCall:
        try:
            return parse_call(value, self._make)
        except (TypeError, ValueError) as error:
            self.fail(str(error), param, context)


class _Registered(click.Choice[str]):
    """A choice among the names of one kind that are registered when the command runs."""

    def __init__(self, kind: str) -> None:
        self._kind = kind
        self.case_sensitive = False

    @property
    def choices(self) -> Sequence[str]:  # type: ignore[override]
        return list(dict.fromkeys(entry.name for entry in registry.registry.entries(self._kind)))


# The groups.

OBJECTS = [
    value(
        "-c --column --columns",
        "NAMES",
        "What to compare: a column, a list a,b or a range a..z. May be repeated.",
        multiple=True,
    ),
    choice(
        "--as kind", KINDS, "How to read those cells. By default, as the metric or they suggest."
    ),
    flag("--clean", "Ignore case, accents, punctuation and repeated spaces."),
    flag("--mask-numbers", "Treat all numbers, addresses and ids as equal, as for log lines."),
    flag("--words", "Compare sets of cleaned words."),
    value("--qgrams", "Q", "Compare sets of substrings of length Q.", click.IntRange(1)),
    value(
        "--key named_key",
        "NAME",
        "Compare what a key from `gdbscan plugins` makes of each text.",
        _CallOf(registry.key),
        callback=lambda context, option, call: None if call is None else call.text,
    ),
    value("--split", "SEP", "Cut each cell at SEP into a set, or a series of numbers.", _separator),
    value("--by", "NAMES", "Cluster only among rows that agree in these columns.", multiple=True),
    value("--weight", "NAME", "A column that says how many objects each row stands for."),
]

GRAPH = [
    flag("--graph", "FILE lists edges, whose ends --column names. Cluster and write the nodes."),
    value("--length", "NAME", "The edges' lengths.  [default: weight, length, distance; or 1]"),
    value("--edge-weight", "NAME", "For SCAN, the edges' weights.  [default: all count alike]"),
    value(
        "--nodes",
        "FILE",
        "A row for each node, with columns for --weight, --by and predicates.",
        OLD_FILE,
    ),
    value("--node-column", "NAME", "What names a node there.  [default: node, id or name]"),
]

READING = [
    click.Argument(["file"], type=click.Path(exists=True, dir_okay=False, allow_dash=True)),
    click.Option(
        ["--format"], type=_Registered("reader"), help="Of the input. By default, as its name ends."
    ),
    value(
        "--encoding", "NAME", "Of an input with no byte-order mark.  [default: utf-8]", _encoding
    ),
    value("--sheet", "NAME", "Of a workbook that has several."),
    value(
        "--separator", "CHAR", "Between cells.  [default: the header's , ; | or tab]", _character
    ),
    choice("--decimal", ".,", "The decimal mark, where the cells leave it unclear."),
    flag("--no-header", "The first row is data, and the columns are named 1, 2, ..."),
    flag("--no-quotes", "Quotes in the input are ordinary characters."),
]

WRITING = [
    value(
        "-o --output",
        "FILE",
        "Where the rows go; .gz compresses.  [default: standard output, unless a terminal]",
        click.Path(dir_okay=False, allow_dash=True, readable=False),
    ),
    choice("--to", formats.WRITERS, "The output's format. By default its name's, or the input's."),
    flag("--overwrite-input", "Let the output replace the input."),
    flag("-q --quiet", "No summary and no progress bar."),
]

KEEPING = [
    value("--report", "FILE", "Write a web page on which to review and correct.", NEW_FILE),
    value("--save", "MODEL", "Keep the clusters for `predict`, --previous or gd.load.", NEW_FILE),
]

PLOT = value(
    "--plot",
    "FILE",
    "Draw a picture: .png, .svg or .pdf. Needs matplotlib.",
    NEW_FILE,
    callback=_picture,
)

METHOD = [
    click.Option(
        ["--method"],
        type=_Registered("method"),
        default=DEFAULT_METHOD,
        show_default=True,
        help="The algorithm.",
    ),
    value(
        "--eps",
        "E",
        "The radius, in the metric's units. Exactly E is within it. auto is that of `suggest`.",
        number_or_auto,
    ),
    value(
        "--min-samples",
        "M",
        "Rows within the radius that make a core, itself included; with --weight, their total "
        "weight.  [default: 5; for scan 3; for hdbscan --min-cluster-size]",
        number,
    ),
    value(
        "--metric",
        "NAME",
        "A name from `gdbscan plugins`, or 'name(option=value)'.  [default: levenshtein for "
        "text, euclidean for numbers, jaccard for sets]",
        _CallOf(gd.metric),
    ),
    value(
        "--neighborhood",
        "NAME",
        "A predicate in place of --eps and --metric.",
        _CallOf(gd.neighborhood),
    ),
    value(
        "--where",
        "NAME",
        "A predicate that two rows must also pass to be near, such as 'ball(30, key=day)'.",
        _CallOf(gd.neighborhood),
    ),
    value("--core", "NAME", "A predicate in place of --min-samples.", _CallOf(gd.core)),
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

LINKING = [
    flag("--directed", "The --neighborhood may be one-way, as 'nearest(5)' is.", default=None),
    value("--priority", "NAME", "A column of numbers. Clusters grow one way, the highest first."),
    value(
        "--source",
        "NAME",
        "A column that names each row's list. A cluster has at most one row of each list.",
    ),
    value(
        "--corrections",
        "FILE",
        "The marks from a page of --report. May be repeated.",
        OLD_FILE,
        multiple=True,
    ),
    value("--must-link", "FILE", "Pairs of rows that belong in one cluster.", OLD_FILE),
    value("--cannot-link", "FILE", "Pairs of rows that must not share a cluster.", OLD_FILE),
    value(
        "--id-column",
        "NAME",
        "What names a row in those pairs.  [default: its number in a spreadsheet; a node's name]",
    ),
]

SCORING = [
    value("--truth", "NAME", "A column of known clusters, against which to score."),
    choice(
        "--noise",
        ("singletons", "class"),
        "For those scores: each noise row stands alone, or all are one.  [default: singletons]",
    ),
]

JOBS = value("-j --jobs", "N", "Threads.  [default: one for each core]", int, default=-1)

WITHOUT_RADIUS = [
    *OBJECTS,
    *only(METHOD, "min_samples", "metric", "where", "core", "index"),
    *GRAPH,
]
"""What is compared and how, for the sub-commands that help to choose a radius."""
