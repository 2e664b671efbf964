"""The DBSCAN family in the command: what their results add to each row."""

from typing import Any

import numpy as np
import polars as pl

import gdbscan as gd
from gdbscan.data import Data, is_frame
from gdbscan.variants.correlations import Correlations
from gdbscan.variants.eric import CorrelationHierarchy
from gdbscan.variants.predecon import Preferences


class Overlapping(gd.Clustering):
    """SUBCLU's clusters, numbered through all subspaces. A row's own is in the largest it has."""

    def __init__(self, data: Any, **options: Any) -> None:
        found, n = gd.subclu(np.asarray(data) if is_frame(data) else data, **options), len(data)
        self.by_subspace: dict[tuple[int, ...], Any] = {}
        self.subspaces: list[tuple[int, ...]] = []
        labels, is_core = np.full(n, -1), np.zeros(n, bool)
        for subspace in sorted(found, key=len, reverse=True):
            own = found[subspace]
            numbered = np.where(own.labels >= 0, own.labels + len(self.subspaces), -1)
            self.by_subspace[subspace] = numbered
            self.subspaces += [subspace] * own.n_clusters
            free = labels < 0
            labels[free], is_core[free] = numbered[free], own.is_core[free]
        super().__init__(labels, is_core, Data(data), None, None, {})  # type: ignore[arg-type]


def columns(
    result: gd.Clustering, names: list[str], rows: Any, height: int
) -> dict[str, pl.Series]:
    """More columns for a table of this height, whose `rows` were clustered by these `names`."""

    def spread(labels: Any) -> Any:
        every = np.full(height, -1)
        every[rows] = labels
        return every

    def by_label(values: Any, kind: Any = pl.String) -> pl.Series:
        return pl.Series([None, *values], dtype=kind).gather(spread(result.labels) + 1)

    def listed(positions: tuple[int, ...]) -> str:
        is_series = (
            len(names) == 1 and np.ndim(result._data.values) > 1
        )  # its numbers have no names
        return ",".join(str(i + 1) if is_series else names[i] for i in positions)

    added = {}
    if isinstance(result, Correlations):
        added["dimensionality"] = by_label(result.dimensionality.tolist(), pl.Int64)
    if isinstance(result, CorrelationHierarchy):
        added["parents"] = by_label(" ".join(map(str, parents)) for parents in result.parents)
    if isinstance(result, Preferences):
        added["preferred"] = by_label(map(listed, result.preferred))
    if isinstance(result, Overlapping):
        added["subspace"] = by_label(map(listed, result.subspaces))
        for subspace, labels in result.by_subspace.items():
            added[f"cluster[{listed(subspace)}]"] = pl.Series(spread(labels))
    return added
