"""Does this core predicate depend on the neighbours alone, and is it monotone if it says so?"""

from collections.abc import Callable
from typing import Any

import numpy as np

from gdbscan.arrays import Rows, offsets
from gdbscan.data import Data
from gdbscan.pairs import Block
from gdbscan.predicates.cores import as_core
from gdbscan.predicates.monotone import check_monotone
from gdbscan.predicates.weights import read_weights
from gdbscan.protocols.predicates import Cores
from gdbscan.testing.faults import as_failure, few_enough

_ROUNDS = 8


def check_core(
    core: Any,
    objects: Any,
    definition: Callable[[Any, list[Any]], Any] | None = None,
    weights: Any = None,
) -> None:
    """Test it on random neighbourhoods. `definition(obj, neighbours)` says what is right."""
    data, rng = Data(objects), np.random.default_rng(0)
    few_enough(data)
    bound = as_core(core).bind(data, None if weights is None else read_weights(weights, data))
    rows = np.arange(data.n)
    # Small neighbourhoods come first, so that a counter-example is small.
    for size in np.unique(np.geomspace(1, data.n, 2 * _ROUNDS).astype(int)).tolist():
        lists = [np.union1d(rng.choice(data.n, size - 1, replace=False), [row]) for row in rows]
        block = Block(rows, offsets(np.array(list(map(len, lists)))), np.concatenate(lists))
        with as_failure():
            together = bound.test(block)
            if bound.monotone:
                check_monotone(bound.test, block, data, most=data.n)
            for row, near in enumerate(lists):
                answers = {"alone in its block": _alone(bound, row, near)}
                if definition:
                    near_objects = data.boxed[near].tolist()
                    answers["by the definition"] = bool(definition(data.objects[row], near_objects))
                for how, answer in answers.items():
                    if answer != together[row]:
                        raise AssertionError(
                            f"With the neighbours {near.tolist()}, the test of {data.show(row)} "
                            f"gives {together[row]}, but {answer} {how}."
                        )


def _alone(bound: Cores, row: int, near: Rows) -> bool:
    return bool(bound.test(Block(np.array([row]), np.array([0, len(near)]), near))[0])
