"""The method `directional`: count molecules from their unique molecular identifiers (UMIs).

A UMI is a random tag that all reads of one molecule share, apart from errors of sequencing. The
rule is that of UMI-tools: a UMI absorbs a near one if it has at least twice as many reads, less
one. This file counts the reads of each distinct UMI, lets `gd.cluster` grow the molecules from the
most frequent down, and gives each read the molecule of its UMI.
"""

import re
from typing import Any

import numpy as np

import gdbscan as gd
from gdbscan_bio.sequences import Floats, Rows, strings_of


def directional(
    reads: Any,
    eps: float = 1,
    *,
    metric: Any = "hamming",
    by: Any = None,
    weights: Any = None,
    barcode_pattern: str | None = None,
    n_jobs: int | None = -1,
    progress: Any = None,
) -> gd.Clustering:
    """Group reads into molecules by their UMIs, under UMI-tools' directional rule.

    UMI a absorbs b if they are within `eps` and `count[a] >= 2 * count[b] - 1`. From the most
    frequent down, each UMI that is still free starts a molecule, and takes the free UMIs that it
    absorbs, those that they absorb, and so on. Equal counts go in alphabetical order.

    Parameters
    ----------
    reads : sequence of str
        The UMI of each read, or with `barcode_pattern` the whole read.
    eps : float, default 1
        The largest distance at which a UMI absorbs another.
    metric : str or Measure, default "hamming"
        Like UMI-tools, the default takes an unread base N for a letter. Under "bases" it matches
        any, and "levenshtein" allows for insertions and deletions.
    by : sequence, optional
        Each read's group, such as its cell, gene or position. A molecule lies within one group.
    weights : sequence of numbers, optional
        How many reads each row stands for.
    barcode_pattern : str, optional
        What the first bases of a read are: N for the UMI, C for the barcode of the cell, which
        becomes a part of the group, and X for neither. An example is "CCCCCCNNNNNNNNNN".
    n_jobs, progress
        As for `gd.cluster`.

    Returns
    -------
    Clustering
        The molecule of each read. Its objects are the UMIs. It cannot `predict`, since new reads
        would change the counts.

    References
    ----------
    Smith, Heger and Sudbery (2017), "UMI-tools: modeling sequencing errors in Unique Molecular
    Identifiers to improve quantification accuracy".

    Examples
    --------
    >>> directional(["ACGT", "ACGA", "ACCA", "TCGT"], weights=[100, 9, 2, 90]).labels
    array([0, 0, 0, 1])
    """
    import polars as pl

    data = gd.Data(reads)
    table = pl.DataFrame({"umi": strings_of(data, "directional")}, {"umi": pl.String})
    table = table.with_columns(
        group=np.zeros(data.n, np.intp) if by is None else _group_numbers(by, data.n),
        count=np.ones(data.n) if weights is None else _read_counts(weights, data.n),
    )
    if barcode_pattern is not None:
        table = _with_barcodes(table, barcode_pattern, data)

    # A tag is a distinct UMI within one group. Tags are in the order of their first reads, so the
    # molecules are numbered by their first reads too.
    first_read = pl.col("read").min().over("group", "umi")
    table = table.with_row_index("read").with_columns(tag=first_read.rank("dense") - 1)
    tags = table.group_by("tag").agg(pl.first("umi", "group"), pl.sum("count")).sort("tag")
    molecules = _grow(tags, eps, metric, n_jobs=n_jobs, progress=progress)

    labels = molecules.labels[table["tag"].to_numpy()]
    umis = gd.Data(table["umi"])
    near = gd.Ball(eps, metric).bind(umis, gd.Run(n_jobs))  # For `result.representatives()`.
    counts = None if weights is None else table["count"].to_numpy()
    return gd.Clustering(labels, np.ones(data.n, bool), umis, near, counts, molecules.stats)


def _grow(tags: Any, eps: float, metric: Any, **running: Any) -> gd.Clustering:
    """The molecules of a frame of tags. The clustered objects are its row numbers."""
    umis = tags["umi"].to_list()
    counts = tags["count"].to_numpy()
    absorbs = gd.Where(lambda a, b: counts[a] >= 2 * counts[b] - 1, batch=True, threads=True)
    # The most frequent tag goes first, and ties by alphabet. `argsort(order)` is each tag's place
    # in that order, and is negated because the highest priority starts the first molecule.
    order = np.lexsort((tags["umi"].rank("dense").to_numpy(), -counts))
    return gd.cluster(
        np.arange(len(umis)),
        gd.Ball(eps, metric, key=umis.__getitem__) & absorbs,
        gd.MinPoints(1),
        by=tags["group"].to_numpy(),
        priority=-np.argsort(order),
        **running,
    )


def _check_length(name: str, values: Any, n: int) -> None:
    if isinstance(values, str) or len(values) != n:
        raise ValueError(f"{name} needs a value for each of the {n:,} reads. Pass a column itself.")


def _group_numbers(by: Any, n: int) -> Rows:
    """A number for each read's group. gdbscan's own rules say which values are equal."""
    _check_length("by", by, n)
    return gd.cluster(by, gd.Same(), gd.MinPoints(1), progress=False).labels


def _read_counts(weights: Any, n: int) -> Floats:
    _check_length("weights", weights, n)
    counts = np.array(weights, float)
    if not (np.isfinite(counts) & (counts >= 0)).all():
        raise ValueError("The weights count reads, so each must be a finite number of 0 or more.")
    return counts


def _with_barcodes(table: Any, pattern: str, data: gd.Data) -> Any:
    """The table of reads, with each cut down to its UMI, and with its cell as part of its group."""
    import polars as pl

    if not re.fullmatch("[CX]*N[CNX]*", pattern):
        raise ValueError(
            f"The barcode pattern {pattern!r} must have an N for each base of the UMI, and "
            "otherwise only C for the cell and X for neither, as in CCCCCCNNNNNNNNNN."
        )
    short = (table["umi"].str.len_chars() < len(pattern)).arg_true()
    if len(short):
        raise ValueError(
            f"The barcode pattern has {len(pattern)} bases, but "
            + data.show(short[0])
            + " has fewer. Leave out such reads."
        )

    def bases(kind: str) -> pl.Expr:
        runs = re.finditer(f"{kind}+", pattern)
        pieces = [pl.col("umi").str.slice(run.start(), len(run[0])) for run in runs]
        return pl.concat_str(pl.lit(""), *pieces)

    group = pl.struct("group", cell=bases("C")).rank("dense")
    return table.with_columns(umi=bases("N"), group=group)


# This offers `directional` to the command. `takes` lists its options, and `if_one` is what the
# command advises if one cluster holds nearly every row.
METHOD = gd.Method(
    directional,
    takes=[
        "eps",
        "metric",
        "by",
        "weights",
        gd.Option(
            "barcode_pattern",
            "the first bases of each read: N for the UMI, C for the cell, X for neither.",
            str,
        ),
    ],
    if_one="a smaller --eps, or --by for the cell, gene or position",
)
