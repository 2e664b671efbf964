"""Damaged and hostile files give an error that says so: no crash, hang or flood of memory."""

import contextlib
import io
import json
import pickle
import random
import tracemalloc
import warnings
import zipfile

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from test_saving import CALLS, WORDS
from test_saving_types import ARROW, PANDAS, POLARS

import gdbscan as gd

pytestmark = pytest.mark.slow

DEEP = json.loads("[" * 200 + "]" * 200)
ODD = [None, True, -1, 0, 1, 3, 2**31, 2**70, 0.5, "", "x", "<f8", "|O", [], [0], [[]], {}]

TYPED = {
    "arrow types": lambda: gd.dbscan(pa.table(ARROW | {"x": [0, 1, 5]}), 1, 2, key="x"),
    "pandas types": lambda: gd.dbscan(pd.DataFrame(PANDAS | {"x": [0, 1, 5]}), 1, 2, key="x"),
    "polars types": lambda: gd.dbscan(pl.DataFrame(POLARS | {"x": [0, 1, 5]}), 1, 2, key="x"),
}
WIDE = bytes(pa.schema([("", pa.list_(pa.float64(), 10**9))]).serialize()).hex()


@pytest.fixture
def path(tmp_path):
    return tmp_path / "result.gdbscan"


def members(result, path):
    result.save(path)
    return contents(path)


def contents(path):
    with zipfile.ZipFile(path) as archive:
        header, stored, arrays = map(archive.read, archive.namelist())
    return json.loads(header), json.loads(stored), bytearray(arrays)


def write(path, header, stored, arrays, compression=zipfile.ZIP_STORED):
    with zipfile.ZipFile(path, "w", compression) as archive:
        archive.writestr("header.json", json.dumps(header))
        archive.writestr("result.json", stored if isinstance(stored, str) else json.dumps(stored))
        archive.writestr("arrays.bin", bytes(arrays))


def places(node):
    """Each container in this JSON, with each of its keys."""
    keys = list(node) if isinstance(node, dict) else range(len(node))[:4]
    for key in keys:
        yield node, key
        if isinstance(node[key], dict | list):
            yield from places(node[key])


def fuzz(name, path, rounds, seed=0):
    """How many changed files were refused, and how many were read."""
    rng, original, refused = random.Random(seed), (CALLS | TYPED)[name](), 0
    saved = pickle.dumps(members(original, path))
    for _ in range(rounds):
        header, stored, arrays = pickle.loads(saved)
        every = list(places(stored))
        (node, key), (other, its) = rng.choice(every), rng.choice(every)
        if arrays and rng.random() < 0.4:
            for _ in range(rng.choice([1, 9])):
                arrays[rng.randrange(len(arrays))] = rng.choice([0, 1, 2, 127, 255])
        else:
            node[key] = json.loads(json.dumps(rng.choice([other[its], rng.choice(ODD)])))
        write(path, header, stored, arrays)
        try:
            result = gd.load(path)
        except ValueError as error:
            assert path.name in str(error) or "plugin" in str(error)
            refused += 1
            continue
        for use in (
            lambda r: (r._repr_html_(), r.to_frame(), r.canonical()),
            lambda r: [r.memberships(row) for row in range(3)],
            lambda r: r.explain(*np.flatnonzero(r.labels == 0)[[0, -1]]),
            lambda r: r.predict(original._data.values),
            lambda r: (r.hierarchy.select(3), r.hierarchy.to_linkage(), r.hierarchy.cut(0.5)),
            lambda r: (r.ordering.xi(0.1), r.ordering.cut(0.5)),
        ):
            with contextlib.suppress(Exception), warnings.catch_warnings(action="ignore"):
                use(result)  # may refuse, but must come back
    return refused, rounds - refused


@pytest.mark.parametrize(
    "name",
    ["strings", "sparse rows", "gower", "polars", "whole graphs", "scan", "hdbscan", "xi", *TYPED],
)
def test_changed_contents(name, path):
    refused, read = fuzz(name, path, 32)
    assert refused > 5 and read > 0


def test_cuts_and_changed_bytes(path):
    gd.dbscan(WORDS, 1, 2).save(path)
    whole = path.read_bytes()
    for at in range(0, len(whole), 3):
        path.write_bytes(whole[:at])
        with pytest.raises(ValueError, match="cut off"):
            gd.load(path)
        path.write_bytes(whole[:at] + bytes([whole[at] ^ 0x55]) + whole[at + 1 :])
        try:
            result = gd.load(path)
        except ValueError as error:
            assert path.name in str(error)
        else:  # a date or the like in the container
            assert result.to_dict() == {"cat": 0, "cot": 0, "cut": 0, "zebra": -1}


def test_foreign_files_and_newer_versions(path):
    header, stored, arrays = members(gd.dbscan(WORDS, 1, 2), path)
    write(path, header | {"version": 3}, stored, arrays)
    with pytest.raises(ValueError, match=r"version 3, newer .* Upgrade"):
        gd.load(path)
    np.savez(other := io.BytesIO(), labels=[0])
    for content in (other.getvalue(), pickle.dumps(gd.dbscan(WORDS, 1, 2)), b"name\ncat\n"):
        path.write_bytes(content)
        with pytest.raises(ValueError, match="no result of gdbscan"):
            gd.load(path)


def array(dtype, *shape):
    return {"$": "array", "dtype": dtype, "shape": shape, "start": 0}


@pytest.mark.parametrize(
    ("value", "cause"),
    [
        (array("<f8", 10**10), "array's size"),
        (array("<f8", 10**10, 0), "array's size"),
        ([array("|u1", 8)] * 1000, "array's size"),
        (array("|O", 1), "array's type"),
        ({"$": "function", "name": "os.system"}, "os.system"),
        ({"$": "fraction", "text": "1e999999999"}, "invalid literal"),
        ({"$": "decimal", "text": "1e999999999"}, "a decimal"),
        ({"$": "polars_series", "name": "", "values": DEEP, "dtype": ["Int8"]}, "a cell"),
        ({"$": "set", "items": [i * (2**61 - 1) for i in range(5000)]}, "a set"),
        (
            {
                "$": "polars_series",
                "name": "",
                "values": [None],
                "dtype": ["Array", ["Int8"], 10**9],
            },
            "type",
        ),
        (
            {"$": "arrow_array", "schema": {"$": "bytes", "text": WIDE}, "column": [None]},
            "FixedSize",
        ),
    ],
)
def test_bombs(value, cause, path):
    header, stored, arrays = members(gd.dbscan(WORDS, 1, 2), path)
    write(path, header, stored | {"data": [value] * 4}, arrays)
    tracemalloc.start()
    with pytest.raises(ValueError, match=cause):
        gd.load(path)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2e7


def test_compression_and_deep_nesting(path):
    header, stored, arrays = members(gd.dbscan(WORDS, 1, 2), path)
    write(path, header, stored, arrays + bytes(10**6), zipfile.ZIP_DEFLATED)
    with pytest.raises(ValueError, match="compressed"):
        gd.load(path)
    write(path, header, "[" * 10**6, arrays)
    with pytest.raises(ValueError, match="damaged"):
        gd.load(path)


def test_a_forest_with_a_cycle_never_reaches_compiled_code(path):
    result = gd.hdbscan([0, 1, 2, 50, 51, 52], 3)
    p, q, _ = result.hierarchy._forest
    p[1], q[1] = p[0], q[0]
    result.save(path)
    with pytest.raises(ValueError, match="spanning forest"):
        gd.load(path)
