"""The same values give the same result, whatever holds them.

A case is a seeded table of Python's own values. Its expected labels come from a matrix of
distances that the definition gives, so no container is the reference for the others.
"""

import csv
import functools
import json
from collections.abc import Callable
from datetime import UTC, date, datetime, timedelta
from typing import Any, NamedTuple
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from command import run  # noqa: F401
from rapidfuzz.distance import Levenshtein
from scipy import sparse

import gdbscan as gd

N, FITTED, MIN_SAMPLES = 60, 45, 3
BERLIN = ZoneInfo("Europe/Berlin")
AUTUMN = datetime(2026, 10, 25, tzinfo=UTC)  # an hour later, Berlin's clocks go back


class Case(NamedTuple):
    columns: dict[str, list[Any]]
    distance: Callable[[tuple, tuple], float]
    eps: float
    metric: str | None = None

    @property
    def rows(self):
        return list(zip(*self.columns.values(), strict=True))


def clumps(rng, spread=12):
    """Whole numbers around four centres, and some strays."""
    values = 100 * rng.integers(4, size=N) + rng.integers(spread, size=N)
    return np.where(rng.random(N) < 0.15, rng.integers(400, size=N), values).tolist()


def gap(a, b):
    return abs(a[0] - b[0])


def numbers(rng):
    columns = {"x": [x / 4 for x in clumps(rng)], "y": rng.integers(3, size=N).tolist()}
    return Case(columns, lambda a, b: float(np.hypot(a[0] - b[0], a[1] - b[1])), 1.1)


def big_integers(rng):
    return Case({"t": [1_700_000_000_000_000_001 + x for x in clumps(rng)]}, gap, 2)


def strings(rng):
    stems = rng.choice(["müller", "schmidt", "o'neil, jr", "lindqvist"], N)
    words = [stem + "".join(rng.choice(list("abc"), rng.integers(4))) for stem in stems]
    return Case({"name": list(map(str, words))}, lambda a, b: Levenshtein.distance(a[0], b[0]), 1)


def dates(rng):
    days = [date(2024, 2, 20) + timedelta(x) for x in clumps(rng)]
    return Case({"day": days}, lambda a, b: gap(a, b).days, 2)


def zoned_times(rng):
    times = [(AUTUMN + timedelta(seconds=18 * x + 1800)).astimezone(BERLIN) for x in clumps(rng)]
    seconds = lambda a, b: abs(a[0].timestamp() - b[0].timestamp())  # noqa: E731
    return Case({"at": times}, lambda a, b: seconds(a, b) / 86_400, 40 / 86_400)


def sets(rng):
    tags = [
        [f"t{x // 100}{i}" for i in range(6) if i == 0 or rng.random() < 0.7] for x in clumps(rng)
    ]

    def jaccard(a, b):
        return 1 - len({*a[0]} & {*b[0]}) / len({*a[0]} | {*b[0]})

    return Case({"tags": tags}, jaccard, 0.3, "jaccard")


def counts(rng):
    table = (
        rng.integers(3, size=(N, 6)) * np.eye(3, dtype=int).repeat(2, 1)[rng.integers(3, size=N)]
    )
    table[:, 0] += ~table.any(axis=1)
    columns = {f"c{i}": column.tolist() for i, column in enumerate(table.T)}
    return Case(columns, lambda a, b: float(np.abs(np.subtract(a, b)).sum()), 1, "manhattan")


def records(rng):
    ages, hours = clumps(rng), rng.integers(3, size=N).tolist()
    ages[:2], hours[:2] = [0, 400], [0, 2]  # so the fitted rows have the ranges of all
    times = [(AUTUMN + timedelta(minutes=30 + 30 * h)).astimezone(BERLIN) for h in hours]
    columns = {"age": ages, "town": rng.choice(["Ulm", "Jena"], N).tolist(), "at": times}

    def gower(a, b):
        hours = abs(a[2].timestamp() - b[2].timestamp()) / 3600
        return (abs(a[0] - b[0]) / 400 + (a[1] != b[1]) + hours) / 3

    return Case(columns, gower, 0.111, "gower")


KINDS = [numbers, big_integers, strings, dates, zoned_times, sets, counts, records]


@functools.cache
def case_of(kind):
    return kind(np.random.default_rng(KINDS.index(kind)))


def arrow(columns):
    return pa.table(columns)


def chunked(columns):
    table = arrow(columns)
    return pa.concat_tables([table[:7], table[7:]])


def labelled(columns):
    frame = pd.DataFrame(columns)
    return frame.set_axis([f"row {i}" for i in range(len(frame))])


FRAMES = {
    "pandas": pd.DataFrame,
    "pandas labelled": labelled,
    "pandas nullable": lambda columns: pd.DataFrame(columns).convert_dtypes(),
    "pandas arrow": lambda columns: arrow(columns).to_pandas(types_mapper=pd.ArrowDtype),
    "polars": lambda columns: pl.from_arrow(arrow(columns)),
    "polars lazy": lambda columns: pl.from_arrow(arrow(columns)).lazy(),
    "arrow": chunked,
    "arrow batch": lambda columns: arrow(columns).to_batches()[0],
}
SERIES = {
    "list": list,
    "tuple": tuple,
    "iterator": iter,
    "object array": lambda values: np.fromiter(values, object),
    "pandas series": pd.Series,
    "pandas index": lambda values: pd.Index(pd.Series(values)),
    "pandas nullable series": lambda values: pd.Series(values).convert_dtypes(),
    "pandas arrow series": lambda values: FRAMES["pandas arrow"]({"v": values})["v"],
    "polars series": lambda values: pl.from_arrow(pa.array(values)),
    "arrow array": pa.array,
    "arrow chunks": lambda values: chunked({"v": values})["v"],
}
ROWS = {
    "lists": lambda rows: list(map(list, rows)),
    "tuples": list,
    "arrays": lambda rows: list(np.array(rows)),
    "array": np.array,
    "fortran array": lambda rows: np.asfortranarray(rows),
    "polars lists": lambda rows: pl.Series(np.array(rows).tolist()),
    "arrow lists": lambda rows: pa.array(np.array(rows).tolist()),
} | {
    f"{layout}_{family}": lambda rows, name=f"{layout}_{family}": getattr(sparse, name)(
        np.array(rows)
    )
    for layout in ["bsr", "coo", "csc", "csr", "dia", "dok", "lil"]
    for family in ["array", "matrix"]
}


def holders(kind):
    """By name, the functions that put a table of this kind into a container."""

    def of_column(hold):
        return lambda columns: hold(*columns.values())

    def of_rows(hold):
        return lambda columns: hold(list(zip(*columns.values(), strict=True)))

    found = dict(FRAMES)
    if kind is numbers:
        found |= {name: of_rows(hold) for name, hold in ROWS.items()}
    elif kind is counts:
        found |= {name: of_rows(hold) for name, hold in ROWS.items() if "_matrix" not in name}
    elif kind is records:
        found["dicts"] = lambda columns: arrow(columns).to_pylist()
        found["polars structs"] = lambda columns: FRAMES["polars"](columns).to_struct()
        found["pandas categories"] = lambda c: pd.DataFrame(c).astype({"town": "category"})
    else:
        found |= {name: of_column(hold) for name, hold in SERIES.items()}
    if kind in (big_integers, strings):
        found["array"] = of_column(np.array)
    if kind is strings:
        found["pandas categorical"] = of_column(pd.Categorical)
        found["arrow dictionary"] = of_column(lambda values: pa.array(values).dictionary_encode())
    if kind is dates:
        for unit in "D", "ns":
            found[f"array of {unit}"] = of_column(functools.partial(np.array, dtype=f"M8[{unit}]"))
    if kind is sets:
        found["sets"] = of_column(lambda values: list(map(set, values)))
    return found


def distances(case):
    return np.array([[case.distance(a, b) for b in case.rows] for a in case.rows], float)


def part(columns, rows):
    return {name: values[rows] for name, values in columns.items()}


GROUPS = [2**60 + int(i) for i in np.random.default_rng(0).integers(2, size=N)]
WEIGHTS = np.random.default_rng(1).integers(1, 4, size=N).tolist()
DBSCAN = {"min_samples": MIN_SAMPLES, "border": "first"}


@functools.cache
def expected(kind):
    case = case_of(kind)
    matrix = distances(case)
    options = DBSCAN | {"eps": case.eps, "metric": "precomputed"}
    fitted = gd.dbscan(matrix[:FITTED, :FITTED], **options)
    apart = np.where(np.equal.outer(GROUPS, GROUPS), matrix, np.inf)
    labels = {
        "dbscan": gd.dbscan(matrix, **options).labels,
        "by": gd.dbscan(apart, **options, weights=WEIGHTS).labels,
        "predict": fitted.predict(matrix[FITTED:, :FITTED]),
    }
    assert all(len(set(each)) > 2 for each in labels.values())
    return {name: each.tolist() for name, each in labels.items()}


@functools.cache
def expected_hierarchy(kind):
    """Rounding decides between equal distances here, so the first container is the reference."""
    case = case_of(kind)
    labels = gd.hdbscan(pd.DataFrame(case.columns), 5, metric=case.metric).labels
    assert labels.max() > 0
    return labels.tolist()


@pytest.mark.filterwarnings("ignore::scipy.sparse.SparseEfficiencyWarning")
@pytest.mark.parametrize(
    ("kind", "holder"),
    [(kind, holder) for kind in KINDS for holder in holders(kind)],
    ids=lambda value: getattr(value, "__name__", value),
)
def test_every_container_gives_the_same_labels(kind, holder):
    case, hold = case_of(kind), holders(kind)[holder]
    options = DBSCAN | {"eps": case.eps, "metric": case.metric}
    column = SERIES.get(holder, list)
    grouped = gd.dbscan(hold(case.columns), **options, by=column(GROUPS), weights=column(WEIGHTS))
    fitted = gd.dbscan(hold(part(case.columns, slice(FITTED))), **options)
    new = part(case.columns, slice(FITTED, N))
    assert {
        "dbscan": gd.dbscan(hold(case.columns), **options).labels.tolist(),
        "by": grouped.labels.tolist(),
        "predict": fitted.predict(hold(new)).tolist(),
    } == expected(kind)
    assert fitted.predict(pd.DataFrame(new)).tolist() == expected(kind)["predict"]
    if holder in ("pandas labelled", "polars", "arrow", "list", "array", "csr_array", "dicts"):
        hierarchy = gd.hdbscan(hold(case.columns), 5, metric=case.metric)
        assert hierarchy.labels.tolist() == expected_hierarchy(kind)


@pytest.mark.parametrize("holder", [*FRAMES, "dicts"])
@pytest.mark.parametrize("kind", KINDS)
def test_named_columns_give_the_same_labels_and_representatives(kind, holder):
    case = case_of(kind)
    hold = FRAMES.get(holder, lambda columns: arrow(columns).to_pylist())
    table = hold({"id": list(range(N)), **case.columns, "group": GROUPS, "weight": WEIGHTS})
    options = DBSCAN | {"eps": case.eps, "metric": case.metric}
    result = gd.dbscan(table, **options, key=list(case.columns), by="group", weights="weight")
    assert result.labels.tolist() == expected(kind)["by"]
    assert result.predict(table).tolist() == expected(kind)["by"]
    bare = gd.dbscan(pd.DataFrame(case.columns), **options, by=GROUPS, weights=WEIGHTS)
    chosen = [[case.rows[row] for row in each.representatives()] for each in (result, bare)]
    assert chosen[0] == chosen[1]


def write(path, columns):
    def text(value):
        return value.isoformat() if isinstance(value, date) else value

    rows = [
        dict(zip(columns, map(text, row), strict=True))
        for row in zip(*columns.values(), strict=True)
    ]
    if path.endswith("parquet"):
        pq.write_table(arrow(columns), path)
        return
    with open(path, "w", encoding="utf-8", newline="") as file:
        if path.endswith("jsonl"):
            file.writelines(json.dumps(row) + "\n" for row in rows)
            return
        writer = csv.DictWriter(file, list(columns))
        writer.writeheader()
        for row in rows:
            writer.writerow(row | ({"tags": "|".join(row["tags"])} if "tags" in row else {}))


@pytest.mark.parametrize("suffix", ["csv", "jsonl", "parquet"])
@pytest.mark.parametrize("kind", KINDS)
def test_every_file_gives_the_same_labels(run, kind, suffix):  # noqa: F811
    def labels(line):
        done = run(f"{line} -o out.csv -q")
        assert (done.status, done.err) == (0, "")
        return pd.read_csv("out.csv")["cluster"].tolist()

    case = case_of(kind)
    columns = case.columns | {"group": GROUPS, "weight": WEIGHTS}
    for name, rows in {"all": slice(N), "old": slice(FITTED), "new": slice(FITTED, N)}.items():
        write(f"{name}.{suffix}", part(columns, rows))
    compared = f"-c {','.join(case.columns)}"
    compared += f" --metric {case.metric}" if case.metric else ""
    compared += " --split '|'" if kind is sets and suffix == "csv" else ""
    options = f"{compared} --eps {case.eps} --min-samples {MIN_SAMPLES} --border first"
    labels(f"cluster old.{suffix} {options} --save model.gdbscan")
    assert {
        "dbscan": labels(f"cluster all.{suffix} {options}"),
        "by": labels(f"cluster all.{suffix} {options} --by group --weight weight"),
        "predict": labels(f"predict model.gdbscan new.{suffix}"),
    } == expected(kind)
    hierarchy = labels(f"cluster all.{suffix} {compared} --method hdbscan --min-cluster-size 5")
    assert hierarchy == expected_hierarchy(kind)
