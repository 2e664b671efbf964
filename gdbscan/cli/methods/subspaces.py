"""SUBCLU makes many clusterings, and the command writes one."""

from typing import Any

import numpy as np

import gdbscan as gd
from gdbscan.data import Data, is_frame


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
