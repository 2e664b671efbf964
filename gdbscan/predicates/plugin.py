"""The predicates that belong to no domain."""

from collections.abc import Callable

from gdbscan.predicates.aggregates import MinDensity, MinDistinct
from gdbscan.predicates.ball import Ball
from gdbscan.predicates.cores import Core, CorePredicate, KnownCores, MinPoints, MinWeight, Over
from gdbscan.predicates.directions import Reversed, Symmetrized
from gdbscan.predicates.listed import Neighbors
from gdbscan.predicates.nearest import MutualNearest, Nearest
from gdbscan.predicates.neighborhood import Neighborhood
from gdbscan.predicates.same import Different, Same
from gdbscan.predicates.where import Where
from gdbscan.protocols.hooks import hookimpl


@hookimpl
def gdbscan_neighborhoods() -> dict[str, Callable[..., Neighborhood]]:
    return {
        "ball": Ball,
        "same": Same,
        "where": Where,
        "neighbors": Neighbors,
        "mutual_nearest": MutualNearest,
        "nearest": Nearest,
        "different": Different,
        "reversed": Reversed,
        "symmetrized": Symmetrized,
    }


@hookimpl
def gdbscan_cores() -> dict[str, Callable[..., CorePredicate]]:
    return {
        "min_points": MinPoints,
        "min_weight": MinWeight,
        "min_distinct": MinDistinct,
        "min_density": MinDensity,
        "core": Core,
        "known_cores": KnownCores,
        "over": Over,
    }
