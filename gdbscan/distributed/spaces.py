"""Costly spaces other than a user's function, which finds the workers by itself.

For the length of a run, an attribute of the space hides the method that does its heavy work. The
space keeps its class, so the same indexes serve it.
"""

import copy
from typing import Any

import numpy as np

from gdbscan.arrays import Floats, Mask, Rows
from gdbscan.distributed.pool import Errand, Pool
from gdbscan.domains.graphs.nodes import NodeSpace
from gdbscan.domains.graphs.structural import StructuralSpace
from gdbscan.pairs import Pairs
from gdbscan.predicates.ball import Balls
from gdbscan.protocols.predicates import Neighborhoods
from gdbscan.protocols.spaces import Space
from gdbscan.spaces.calls import POOL, cost_away
from gdbscan.spaces.function import FunctionSpace

_COSTLY = 1e-6  # seconds a pair. Below this, threads beat the way to a worker and back


def spread(neighborhoods: Neighborhoods) -> None:
    """Have the workers measure for these neighbourhoods, if they are the balls of such a space."""
    if not ((pool := POOL.get()) and isinstance(neighborhoods, Balls)):
        return
    space = neighborhoods.space
    if isinstance(space, StructuralSpace):
        _compare_away(space, pool.errand(copy.copy(space), True), pool)
    elif _is_costly(space):
        _measure_away(space, np.arange(space.n), pool.errand(copy.copy(space), space.threads), pool)
        _hide(neighborhoods, pool, threads=True)


def _is_costly(space: Space) -> bool:
    if isinstance(space, FunctionSpace | NodeSpace) or type(space).within is not Space.within:
        return False
    return space.cost >= _COSTLY or not space.threads


def _measure_away(space: Space, rows: Rows, errand: Errand, pool: Pool) -> None:
    """`rows` are this space's in the one that the workers have."""

    def measure(p: Rows, q: Rows, cutoff: float) -> Floats:
        pieces = errand.map("measure", len(p), lambda at: (rows[p[at]], rows[q[at]], cutoff))
        return np.concatenate([np.empty(0), *pieces])

    def take(some: Rows) -> Space:
        subset = plain.take(some)
        _measure_away(subset, rows[some], errand, pool)
        return subset

    plain = copy.copy(space)
    _hide(space, pool, measure=measure, take=take, threads=True, cost=cost_away(space.cost))


def _compare_away(space: StructuralSpace, errand: Errand, pool: Pool) -> None:
    def are_close(pairs: Pairs, eps: float) -> Mask:
        pieces = errand.map("are_close", pairs.size, lambda at: (pairs.where(at), eps))
        return np.concatenate([np.empty(0, bool), *pieces])

    def take(some: Rows) -> Space:
        subset = plain.take(some)
        _compare_away(subset, errand, pool)
        return subset

    plain = copy.copy(space)
    _hide(space, pool, are_close=are_close, take=take)


def _hide(owner: Space | Balls, pool: Pool, **attributes: Any) -> None:
    own = vars(owner)
    hidden = {name: own[name] for name in attributes if name in own}

    def restore() -> None:
        if pool.succeeded:  # or threads may still be at work, and must find the pool closed
            for name in attributes:
                del own[name]
            own.update(hidden)

    own.update(attributes)
    pool.undo.callback(restore)
