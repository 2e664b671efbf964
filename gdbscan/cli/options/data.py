"""The options that say how files are read and written, and what in them is clustered."""

from pathlib import Path
from typing import Any

import click

from gdbscan.cli.objects.kinds import KINDS
from gdbscan.cli.options.base import NEW_FILE, character, choice, encoding, flag, separator, value
from gdbscan.cli.tables import formats
from gdbscan.plot.canvas import require_matplotlib


def _picture(context: Any, option: Any, path: str | None) -> str | None:
    if path:
        if Path(path).suffix.lower() not in (".png", ".svg", ".pdf"):
            raise click.BadParameter(f"{path} is no picture. End its name in .png, .svg or .pdf.")
        require_matplotlib()
    return path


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
    value("--split", "SEP", "Cut each cell at SEP into a set, or a series of numbers.", separator),
    value("--by", "NAMES", "Cluster only among rows that agree in these columns.", multiple=True),
    value("--weight", "NAME", "A column that says how many objects each row stands for."),
]

GRAPH = [
    flag("--graph", "FILE lists edges, whose ends --column names. Cluster and write the nodes."),
    value("--length", "NAME", "The edges' lengths.  [default: weight, length, distance; or 1]"),
    value(
        "--nodes",
        "FILE",
        "A row for each node, with columns for --weight, --by and predicates.",
        click.Path(exists=True, dir_okay=False),
    ),
    value("--node-column", "NAME", "What names a node there.  [default: node, id or name]"),
]

READING = [
    click.Argument(["file"], type=click.Path(exists=True, dir_okay=False, allow_dash=True)),
    choice("--format", formats.READ, "Of the input. By default, as its name ends."),
    value("--encoding", "NAME", "Of an input with no byte-order mark.  [default: utf-8]", encoding),
    value("--sheet", "NAME", "Of a workbook that has several."),
    value("--separator", "CHAR", "Between cells.  [default: the header's , ; | or tab]", character),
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
    choice("--to", formats.WRITTEN, "The output's format. By default its name's, or the input's."),
    flag("--overwrite-input", "Let the output replace the input."),
    flag("-q --quiet", "No summary and no progress bar."),
]

PLOT = value(
    "--plot",
    "FILE",
    "Draw a picture: .png, .svg or .pdf. Needs matplotlib.",
    NEW_FILE,
    callback=_picture,
)
