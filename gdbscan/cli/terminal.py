"""Text for a terminal, in which nothing from a file can act as a control code."""

import sys
import unicodedata

import click

# Controls, surrogates and line breaks; and the marks that reverse the direction of writing.
_UNSAFE = {"Cc", "Cs", "Zl", "Zp"}
_REORDERING = {"LRE", "RLE", "LRO", "RLO", "PDF", "LRI", "RLI", "FSI", "PDI"}


def say(*lines: str, err: bool = True, kept: str = "") -> None:
    """Print lines, with escapes for what the terminal cannot show and control codes not `kept`."""
    encoding = (sys.stderr if err else sys.stdout).encoding or "utf-8"
    for line in lines:
        text = "".join(char if char in kept else _visible(char) for char in line)
        click.echo(text.encode(encoding, "backslashreplace").decode(encoding), err=err)


def one_line(text: str) -> str:
    return " ".join(filter(None, map(str.strip, text.split("\n"))))


def short(text: str, limit: int = 60) -> str:
    return text if len(text) <= limit else text[: limit - 3] + "..."


def count(n: int, thing: str) -> str:
    return f"{n:,} {thing}{'s' * (n != 1)}"


def _visible(char: str) -> str:
    unsafe = unicodedata.category(char) in _UNSAFE or unicodedata.bidirectional(char) in _REORDERING
    return ascii(char)[1:-1] if unsafe else char
