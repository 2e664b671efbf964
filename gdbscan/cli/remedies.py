"""The library's errors speak of Python's arguments, and count rows from 0. The command's do not."""

import contextlib
import re
from collections.abc import Iterator
from typing import Any

from gdbscan.arrays import Array

_QUOTED = r"""(?<!\w)(?:'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*")"""  # the user's text stays as it is
_PHRASES = {
    r"key=gd\.text\.words, .* characters": "--words, --qgrams 3 or --split",
    r"key= to make one of it": "--words, --qgrams 3 or --split to make one",
    r"key=' '\.join": "--as text",
    r"Convert it, for example with key=str": "Pass --as text",
    r"metric= with a function of two objects, or key=": "--metric, or --column",
    r"key=\['([^']*)', '([^']*)'\]": r"--column \1,\2",
    r"(?<=Pass )key=|(?<=with )key=": "--column",
    r"(?<=with )by=": "--by",
    r"name the column in categorical=": "pass --metric 'gower(categorical=[NAME])'",
    r"Pass a list of graphs, or key= .*": "The command reads none: choose another --metric.",
    r"Pass networkx\.Graph\(edges\) .*": "Pass --graph if the file lists edges.",
    r"Core\(fn, monotone=True\)": "a monotone --core",
    r"that save\(\) wrote": "that --save wrote",
    r"with save\(\)": "with `gdbscan cluster --save`",
    r"Pass those of the new objects as by=": "Predict in Python, or save with the command",
    r"gd\.sweep": "`gdbscan sweep`",
    r"\bn_jobs=(\d+)": r"--jobs \1",
    r"\b(metric|index)='([\w-]+)'": r"--\1 \2",
    r"\b(?:max_)?eps=": lambda found: f"--{found[0][:-1].replace('_', '-')} ",
    r"\b(?:min_samples|min_cluster_size|max_eps|cluster_selection_\w+)\b|^(?:eps|xi)\b": (
        lambda found: "--" + found[0].replace("_", "-")
    ),
}


@contextlib.contextmanager
def in_the_commands_terms(places: Array) -> Iterator[None]:
    """`places` is the file's number of each object's row."""

    def place(found: re.Match[str]) -> str:
        return str(places[int(found[0])]) if int(found[0]) < len(places) else found[0]

    try:
        yield
    except (TypeError, ValueError) as error:
        raise ValueError(reworded(str(error), {r"(?<=\b[Rr]ow )\d+": place})) from error


def reworded(message: str, more: dict[str, Any] | None = None) -> str:
    phrases: dict[str, Any] = {_QUOTED: r"\g<0>", **_PHRASES, **(more or {})}

    def replace(found: re.Match[str]) -> str:
        for pattern, new in phrases.items():
            if own := re.compile(pattern).match(message, found.start()):
                return str(new(own) if callable(new) else own.expand(new))
        raise AssertionError(found)

    return re.sub("|".join(phrases), replace, message)
