"""The columns that are added to the user's table. A row with no object is noise."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import polars as pl

import gdbscan as gd
from gdbscan.arrays import Rows
from gdbscan.cli.methods.subspaces import Overlapping
from gdbscan.cli.objects.base import Objects
from gdbscan.cli.tables.table import Table, unique
from gdbscan.variants.correlations import Correlations
from gdbscan.variants.eric import CorrelationHierarchy
from gdbscan.variants.predecon import Preferences

_SCORES = {"probability": "probabilities", "outlier_score": "outlier_scores"}


def of_result(table: Table, objects: Objects, result: gd.Clustering) -> pl.DataFrame:
    """`cluster`, `role`, for text `canonical`, and then those of the method."""

    def by_row(values: Any, missing: Any) -> Any:
        return _by_row(table, objects, values, missing)

    def listed(positions: tuple[int, ...]) -> str:
        is_series = objects.kind == "series"  # whose numbers have no names
        return ",".join(str(i + 1) if is_series else objects.columns[i] for i in positions)

    labels, roles = by_row(result.labels, -1), by_row(result.roles, "noise").tolist()
    added = {"cluster": labels, "role": pl.Series(roles, dtype=pl.String)}
    if objects.texts is not None:
        added["canonical"] = _by_label(spellings(objects, result), labels).fill_null(objects.texts)
    for name, attribute in _SCORES.items():
        if hasattr(result, attribute):
            added[name] = by_row(getattr(result, attribute), np.nan)
    if isinstance(result, Correlations):
        added["dimensionality"] = _by_label(result.dimensionality, labels, pl.Int64)
    if isinstance(result, CorrelationHierarchy):
        added["parents"] = _by_label([" ".join(map(str, some)) for some in result.parents], labels)
    if isinstance(result, Preferences):
        added["preferred"] = _by_label(map(listed, result.preferred), labels)
    if isinstance(result, Overlapping):
        added["subspace"] = _by_label(map(listed, result.subspaces), labels)
        for subspace, own in result.by_subspace.items():
            added[f"cluster[{listed(subspace)}]"] = by_row(own, -1)
    return _beside(table, added)


def of_prediction(
    table: Table, objects: Objects, labels: Rows, spellings: list[str] | None
) -> pl.DataFrame:
    """`cluster`, and for text `canonical`."""
    added = {"cluster": _by_row(table, objects, labels, -1)}
    if spellings is not None and objects.texts is not None:
        added["canonical"] = _by_label(spellings, added["cluster"]).fill_null(objects.texts)
    return _beside(table, added)


def spellings(objects: Objects, result: gd.Clustering) -> pl.Series:
    """The canonical text of each cluster."""
    assert objects.texts is not None
    return objects.texts.gather(objects.rows[result.representatives()])


def _by_row(table: Table, objects: Objects, values: Any, missing: Any) -> Any:
    every = np.full(table.cells.height, missing, values.dtype)
    every[objects.rows] = values
    return every


def _by_label(values: Iterable[Any], labels: Rows, kind: Any = pl.String) -> pl.Series:
    """Null for noise, whose label picks the last."""
    return pl.Series(values, dtype=kind).extend_constant(None, 1).gather(labels)


def _beside(table: Table, added: dict[str, Any]) -> pl.DataFrame:
    """These columns, under names that the table does not have."""
    names = unique(added, table.cells.columns)
    return pl.DataFrame(dict(zip(names, added.values(), strict=True)), nan_to_null=True)
