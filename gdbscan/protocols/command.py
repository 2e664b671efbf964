"""What a plugin can add to the command line: an algorithm with its options, and a file format.

These are plain descriptions, so a plugin imports neither click nor Polars.
"""

from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any


@dataclass(frozen=True)
class Option:
    """An option of one `Method`, such as `--max-dim`.

    Several methods may each have an option of one name, unless only some of them are flags.

    Parameters
    ----------
    name : str
        The keyword that the method receives, such as "max_dim".
    help : str
        A phrase that `gdbscan cluster --help` shows after the method's name.
    type : callable or tuple of str, default float
        A function that reads the typed text or raises `ValueError`, or else the words to choose
        from. `bool` makes the two flags `--name` and `--no-name`.

    Examples
    --------
    >>> gd.Option("max_dim", "the most dimensions.", int).flag
    '--max-dim'
    """

    name: str
    help: str
    type: Callable[[str], Any] | tuple[str, ...] = float

    @property
    def flag(self) -> str:
        """How the user types it."""
        return "--" + self.name.replace("_", "-")


@dataclass(frozen=True)
class Method:
    """An algorithm that `gdbscan cluster --method` can name.

    Parameters
    ----------
    run : callable
        Called as `run(objects, n_jobs=..., progress=..., **options)`, with only the options that
        the user gave. It returns a `Clustering`, whose `columns()` are added to the output.
    needs : sequence of Option or str, optional
        The options that must be given. A string names one of the command's own: "eps",
        "min_samples", "metric", "neighborhood", "core", "border", "duplicates", "index", "by",
        "where", "weights", "directed", "priority", "must_link", "cannot_link", "key" (from `--key`,
        `--clean` and the like), "executor" (from `--scheduler`) or "edge_weight" (True if the
        graph's values are weights).
    takes : sequence of Option or str, optional
        The options that may be given. The command refuses any other.
    if_none : str, optional
        What the summary tells the user to try if there is no cluster.
    if_one : str, optional
        What it tells them to try if one cluster holds nearly every row.
    reads_points : bool, default False
        Whether it clusters only numbers, so that digits such as 007 are not read as text.
    counts_edges : bool, default False
        Whether it clusters a graph by its edges alone. It needs `--graph`, and gets no lengths.
    overlaps : bool, default False
        Whether a row can be in several clusters. These are not saved, and have no representatives.
    noise_roles : sequence of str, default ("noise",)
        The `roles` of its rows that are in no cluster, which the summary counts.
    picture : {"tree", "reachability"}, optional
        What `--plot` draws by default: a `Hierarchy`'s condensed tree, or the result's `ordering`.

    Examples
    --------
    >>> def linked(objects, gap, **running):
    ...     return gd.dbscan(objects, gap, min_samples=2, **running)
    >>> gap = gd.Option("gap", "the longest step within a cluster.")
    >>> gd.Method(linked, needs=[gap], takes=["metric"]).accepted
    ['gap', 'metric']
    """

    run: Callable[..., Any]
    needs: Sequence[Option | str] = ()
    takes: Sequence[Option | str] = ()
    _: KW_ONLY
    if_none: str = "other values for its options"
    if_one: str = "other values for its options"
    reads_points: bool = False
    counts_edges: bool = False
    overlaps: bool = False
    noise_roles: Sequence[str] = ("noise",)
    picture: str | None = None

    @property
    def options(self) -> list[Option]:
        """The options that it adds to the command."""
        return [option for option in (*self.needs, *self.takes) if isinstance(option, Option)]

    @property
    def required(self) -> list[str]:
        """The names of the options that it needs."""
        return _names(self.needs)

    @property
    def accepted(self) -> list[str]:
        """The names of the options that it needs or takes."""
        return _names([*self.needs, *self.takes])


@dataclass(frozen=True)
class Reading:
    """What the user has said of an input file. A `Reader` heeds what applies to its format.

    Attributes
    ----------
    format, encoding, sheet, separator, decimal : str or None
        The values of the options of these names.
    no_header, no_quotes : bool
        Whether the flags of these names were given.
    wanted : sequence of str
        Names that the user expects among the columns. They show which row is the header.

    Examples
    --------
    >>> gd.Reading(separator=";").no_header
    False
    """

    format: str | None = None
    encoding: str | None = None
    sheet: str | None = None
    separator: str | None = None
    decimal: str | None = None
    no_header: bool = False
    no_quotes: bool = False
    wanted: Sequence[str] = ()


@dataclass(frozen=True)
class Reader:
    """A file format that the command can read. It unpacks gzip and decodes text beforehand.

    Parameters
    ----------
    read : callable
        Called as `read(content, reading)`, with the file's text and a `Reading`. It returns a dict
        from each column's name to a list of its cells, with None for an empty one. For a damaged
        file it raises a `ValueError` that says what to mend.
    suffixes : sequence of str, optional
        The endings of its files' names, such as ".vcf". Built-in formats keep theirs.
    binary : bool, default False
        Whether `read` gets bytes in place of text.
    recognizes : callable, optional
        Whether some bytes are certainly of this format. It is asked if the name does not tell.
    default_column : str, optional
        What is compared unless the user names a column.

    Examples
    --------
    >>> words = gd.Reader(lambda text, reading: {"word": text.split()}, [".words"])
    >>> words.read("to be", gd.Reading())
    {'word': ['to', 'be']}
    """

    read: Callable[[Any, Reading], Any]
    suffixes: Sequence[str] = ()
    _: KW_ONLY
    binary: bool = False
    recognizes: Callable[[bytes], bool] | None = None
    default_column: str | None = None


def _names(options: Sequence[Option | str]) -> list[str]:
    return [option if isinstance(option, str) else option.name for option in options]
