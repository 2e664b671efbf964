"""The `gdbscan` command. Data flows through its modules in this order:

    options, calls                      the command line -> a `request`
    tables                              a file -> its cells, and back
    objects                             cells -> what is clustered, held by one of `jobs`
    methods                             objects -> a result
    columns, summary, pictures, models  a result -> what is written
    report, outputs                     the review page, and all of these in turn

Each of the `commands` walks that way. This module turns what goes wrong into one line and a status.
"""

import atexit
import errno
import gc
import signal
import sys
import warnings
from collections.abc import Sequence

import click

import gdbscan as gd
from gdbscan.cli.commands import COMMANDS
from gdbscan.cli.terminal import one_line, say
from gdbscan.errors import UsageError

_INTERRUPTED = 130  # The shell's status for a program that Ctrl-C has ended.


class _Commands(click.Group):
    """Hands every error of a sub-command to click, unless --traceback asks for it whole."""

    def invoke(self, context: click.Context) -> object:
        try:
            return super().invoke(context)
        except (click.ClickException, click.exceptions.Exit, BrokenPipeError):
            raise
        except UsageError as error:
            raise click.UsageError(str(error)) from error
        except Exception as error:
            if context.params["traceback"]:
                raise
            raise click.ClickException(_describe(error)) from error


@click.group(
    cls=_Commands,
    commands=COMMANDS,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
    epilog="""\b
Examples:
  gdbscan dedupe firms.csv --column name -o out.csv --report review.html
  gdbscan suggest firms.csv --column name --clean --min-samples 2
  gdbscan sweep firms.csv --column name --clean --min-samples 2 --eps 0..5
  gdbscan cluster firms.csv --column name --clean --eps 2 --min-samples 2 -o out.csv \\
      --save firms.gdbscan
  gdbscan predict firms.gdbscan new.csv -o out.csv
  gdbscan cluster --help
  gdbscan plugins""",
)
@click.version_option(gd.__version__, prog_name="gdbscan")
@click.option("--traceback", is_flag=True, help="On an error, show where in the code it arose.")
def _group(traceback: bool) -> None:
    """Exact density clustering of the rows of a file."""


def main(arguments: Sequence[str] | None = None) -> int:
    """Run the command and return its exit status. An error or a warning is one line."""
    if arguments is None:
        _own_the_process()
    with warnings.catch_warnings():
        warnings.showwarning = lambda message, *_, **__: say(f"Warning: {one_line(str(message))}")
        try:
            return _group.main(arguments, "gdbscan", standalone_mode=False) or 0
        except click.exceptions.NoArgsIsHelpError as error:
            error.show()
            return error.exit_code
        except click.ClickException as error:
            say(f"Error: {one_line(error.format_message())}")
            return error.exit_code
        except click.Abort:
            say("Interrupted.")
            return _INTERRUPTED


def _own_the_process() -> None:
    """Tune a process that runs only the command. A program that calls `main([...])` skips this."""
    if sys.platform != "win32":  # Polars' import has made a wait for input deaf to Ctrl-C.
        signal.siginterrupt(signal.SIGINT, True)
    # The rows live to the end, so the collector would search millions of objects in vain.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)


def _describe(error: Exception) -> str:
    """An error as a sentence for the user."""
    if isinstance(error, OSError) and error.filename:
        return f"{error.filename}: {error.strerror}."
    if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EFBIG):
        return f"The output is cut off: {error.strerror}. Make room or write elsewhere."
    if isinstance(error, MemoryError):
        return "Out of memory. Keep only the rows and columns that are needed, or free some."
    if isinstance(error, ValueError | TypeError | OSError | ImportError):
        return str(error)
    return f"{type(error).__name__}: {error} (`gdbscan --traceback ...` shows where)."
