"""Text for the terminal: printing that is safe, and errors in the command's own terms.

A file's cells may hold control codes, so all printing goes through `say`, which escapes them. The
library's errors name Python arguments and rows from 0. `in_the_commands_terms` rewords them with
flags and with the rows' numbers in the file.
"""

import contextlib
import os
import shlex
import sys
import unicodedata
from collections.abc import Iterable, Iterator

import click

from gdbscan import errors
from gdbscan.arrays import Array

# Unicode's categories of controls, surrogates and line breaks.
_UNSAFE = {"Cc", "Cs", "Zl", "Zp"}
# Its classes of marks that reverse the direction of writing.
_REORDERING = {"LRE", "RLE", "LRO", "RLO", "PDF", "LRI", "RLI", "FSI", "PDI"}
# The library's arguments whose flags have other names.
_FLAGS = {"weights": "--weight", "n_jobs": "--jobs", "executor": "--scheduler"}


def say(*lines: str, err: bool = True, kept: str = "") -> None:
    """Print lines, with escapes for what the terminal cannot show and control codes not `kept`."""
    encoding = (sys.stderr if err else sys.stdout).encoding or "utf-8"
    for line in lines:
        text = "".join(char if char in kept else _visible(char) for char in line)
        click.echo(text.encode(encoding, "backslashreplace").decode(encoding), err=err)


def one_line(text: str) -> str:
    """A text with spaces for its line breaks."""
    return " ".join(filter(None, map(str.strip, text.split("\n"))))


def short(text: str, limit: int = 60) -> str:
    """A text of at most `limit` characters, which ends in dots if it was cut."""
    return text if len(text) <= limit else text[: limit - 3] + "..."


def count(n: int, thing: str) -> str:
    """A number with its noun, such as "1 row" or "1,200 rows"."""
    return f"1 {thing}" if n == 1 else f"{n:,} {thing}s"


def shell_line(words: Iterable[str]) -> str:
    """A command for a POSIX shell, in which each of these words stays as it is."""
    return " ".join(map(_quoted, words))


def _quoted(word: str) -> str:
    if all(_visible(char) == char for char in word):
        return shlex.quote(word)
    # `say` would print a line break in a column's name as an escape. In plain quotes the shell
    # would keep that as it is, but in $'...' it turns \x0a back into the character.
    codes = (chr(b) if bytes([b]).isalnum() else f"\\x{b:02x}" for b in os.fsencode(word))
    return f"$'{''.join(codes)}'"


def _visible(char: str) -> str:
    unsafe = unicodedata.category(char) in _UNSAFE or unicodedata.bidirectional(char) in _REORDERING
    return ascii(char)[1:-1] if unsafe else char


def flag_of(argument: str) -> str:
    """The flag that stands for an argument of the library."""
    return _FLAGS.get(argument, "--" + argument.replace("_", "-"))


@contextlib.contextmanager
def in_the_commands_terms(row_numbers: Array) -> Iterator[None]:
    """Let the library's errors name flags, and rows by their `row_numbers` in the file."""
    try:
        yield
    except errors.UsageError:
        raise
    except (TypeError, ValueError) as error:
        context = click.get_current_context()
        flags = {flag for option in context.command.get_params(context) for flag in option.opts}
        parts = errors.details_of(error).parts
        raise ValueError("".join(_worded(part, flags, row_numbers) for part in parts)) from error


def _worded(part: errors.Part, flags: set[str], row_numbers: Array) -> str:
    """One part of a message, for a sub-command that has these flags."""
    match part:
        case errors.Row(number):
            return str(row_numbers[number] if 0 <= number < len(row_numbers) else number)
        case errors.Argument(name, value):
            if flag_of(name) not in flags:
                return errors.argument(name, value)
            return flag_of(name) if value is None or value is True else f"{flag_of(name)} {value}"
        case errors.Wording(command):
            return command
    return str(part)
