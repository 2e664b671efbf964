"""Stability, and the choice of clusters from a condensed tree. A lambda is one over a distance."""

import math
from typing import NamedTuple

import numpy as np

from gdbscan import checks
from gdbscan.arrays import Floats, Rows
from gdbscan.hierarchy.condensed import Condensed

_ROUNDING = 1e-10  # stabilities this close are equal, in whatever order they were summed


class Options(NamedTuple):
    min_cluster_size: float
    cluster_selection_method: str
    cluster_selection_epsilon: float
    allow_single_cluster: bool

    def checked(self, weighted: bool) -> "Options":
        if weighted:
            checks.number("min_cluster_size", self.min_cluster_size, least=math.ulp(0))
        else:
            checks.whole("min_cluster_size", self.min_cluster_size, least=2)
        checks.one_of("cluster_selection_method", self.cluster_selection_method, ("eom", "leaf"))
        checks.number("cluster_selection_epsilon", self.cluster_selection_epsilon, least=0)
        return self


class Levels:
    """By cluster: `birth`, `death`, `size` and `stability`. By row: `exit`."""

    def __init__(self, tree: Condensed, weights: Floats, least: float) -> None:
        self.tree, count = tree, len(tree.parent)
        # Where lambdas would leave the range of floats, all are scaled by one power of two.
        exponent = math.frexp(least)[1]
        unit = math.ldexp(1, exponent - min(max(exponent, -1000), 500))
        # Distance 0 takes twice the largest finite lambda.
        top = 2 * unit / least if least < math.inf else 1.0
        with np.errstate(divide="ignore", over="ignore"):
            self.birth = np.minimum(unit / tree.birth, top)
            self.exit = np.minimum(unit / tree.exit, top)
        self.death = self.birth.copy()
        np.maximum.at(self.death, tree.home, self.exit)
        np.maximum.at(self.death, tree.parent[1:], self.birth[1:])

        size, deepest = np.bincount(tree.home, weights, count).tolist(), self.death.tolist()
        for cluster, parent in self._upwards():
            size[parent] += size[cluster]
            deepest[parent] = max(deepest[parent], deepest[cluster])
        self.size, self._deepest = np.array(size), np.array(deepest)
        # Where stabilities would leave the range of floats, all are scaled by one power of two.
        exponent = math.frexp(size[0])[1] + math.frexp(deepest[0])[1]
        shift = min(max(exponent, -500), 1000) - exponent
        weights, sizes = (np.ldexp(part, shift) if shift else part for part in (weights, self.size))
        own = np.bincount(tree.home, weights * (self.exit - self.birth[tree.home]), count)
        self.stability = own + np.bincount(
            tree.parent, sizes * (self.birth - self.birth[tree.parent]), count
        )

    def members(self, options: Options, slack: float) -> Rows:
        """By row: its selected cluster, or -1. A level within `slack` of the epsilon equals it."""
        tree, epsilon = self.tree, options.cluster_selection_epsilon
        if options.cluster_selection_method == "eom":
            wanted = self._excess_of_mass()
        else:
            wanted = (np.bincount(tree.parent[1:], minlength=len(tree.parent)) == 0).tolist()
        wanted[0] = wanted[0] and options.allow_single_cluster
        owner = self._topmost(wanted)
        if epsilon:
            wanted = (owner == np.arange(len(owner))).tolist()
            narrow = (tree.birth < epsilon - slack).tolist()
            for cluster, parent in self._upwards():
                if wanted[cluster] and narrow[cluster] and (parent or options.allow_single_cluster):
                    wanted[parent] = True
            owner = self._topmost(wanted)
        clusters = owner[tree.home]
        if wanted[0]:  # the root is born at infinity, and holds what nothing connects as well
            last = tree.birth[1] if len(tree.birth) > 1 else tree.exit.min(initial=math.inf)
            reach = max(epsilon + slack, last) if epsilon else math.inf
            clusters[(tree.exit > reach) | (self.exit == 0)] = -1
        return clusters

    def probabilities(self, clusters: Rows) -> Floats:
        last = self.death[clusters]
        found = np.zeros(len(clusters))
        return np.divide(
            np.minimum(self.exit, last), last, found, where=(clusters >= 0) & (last > 0)
        )

    def glosh(self) -> Floats:
        deepest = self._deepest[self.tree.home]
        return 1 - np.divide(self.exit, deepest, np.zeros(len(deepest)), where=deepest > 0)

    def _excess_of_mass(self) -> list[bool]:
        """Whether each cluster is at least as stable as the best selection below it."""
        stability = (self.stability * (1 + _ROUNDING)).tolist()
        own, below = self.stability.tolist(), [0.0] * len(stability)
        for cluster, parent in self._upwards():
            below[parent] += max(own[cluster], below[cluster])
        return [a >= b for a, b in zip(stability, below, strict=True)]

    def _topmost(self, wanted: list[bool]) -> Rows:
        """By cluster: its highest ancestor that is wanted, itself included, or -1."""
        owner = [-1] * len(wanted)
        for cluster, parent in enumerate(self.tree.parent.tolist()):
            owner[cluster] = (
                owner[parent] if owner[parent] >= 0 else cluster if wanted[cluster] else -1
            )
        return np.array(owner)

    def _upwards(self) -> "zip[tuple[int, int]]":
        """Each cluster but the root with its parent, children first."""
        parent = self.tree.parent
        return zip(range(len(parent) - 1, 0, -1), parent[:0:-1].tolist(), strict=True)
