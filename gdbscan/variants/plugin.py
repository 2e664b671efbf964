"""The variants' predicates, by name."""

from collections.abc import Callable

from gdbscan.predicates.cores import CorePredicate
from gdbscan.predicates.neighborhood import Neighborhood
from gdbscan.protocols.hooks import hookimpl
from gdbscan.variants.copac import COPAC, MinCorrelated
from gdbscan.variants.eric import ERiC
from gdbscan.variants.four_c import FourC
from gdbscan.variants.local import MaxDim
from gdbscan.variants.predecon import PreDeCon
from gdbscan.variants.snn import SharedNearest


@hookimpl
def gdbscan_neighborhoods() -> dict[str, Callable[..., Neighborhood]]:
    return {
        "snn": SharedNearest,
        "predecon": PreDeCon,
        "four_c": FourC,
        "copac": COPAC,
        "eric": ERiC,
    }


@hookimpl
def gdbscan_cores() -> dict[str, Callable[..., CorePredicate]]:
    return {"max_dim": MaxDim, "min_correlated": MinCorrelated}
