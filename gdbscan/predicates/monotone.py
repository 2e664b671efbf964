"""A test of the claim that more neighbours never unmake a core."""

from collections.abc import Callable

import numpy as np

from gdbscan.arrays import Mask, offsets, sample
from gdbscan.checks import brief
from gdbscan.data import Data
from gdbscan.pairs import Block

_STEPS = 8


def check_monotone(test: Callable[[Block], Mask], block: Block, data: Data, most: int = 16) -> None:
    """Grow some of the block's neighbourhoods from the object alone, in a random order."""
    rng, sizes = np.random.default_rng(0), np.diff(block.indptr)
    crowded = np.flatnonzero(sizes > 1)
    for i in crowded[sample(len(crowded), most)].tolist():
        row, near = block.rows[i], block.neighbors[block.indptr[i] : block.indptr[i + 1]]
        others = rng.permutation(near[near != row])
        counts = np.unique(np.geomspace(1, len(others) + 1, _STEPS).round().astype(int)) - 1
        lists = [np.sort(np.append(others[:count], near[near == row])) for count in counts]
        lists = [some for some in lists if len(some)]
        lengths = np.array(list(map(len, lists)))
        passed = test(Block(np.full(len(lists), row), offsets(lengths), np.concatenate(lists)))
        for step in np.flatnonzero(passed[:-1] & ~passed[1:])[:1]:
            raise ValueError(
                f"The core predicate is not monotone: {data.show(row)} is a core with the "
                f"neighbours {brief(data.boxed[lists[step]].tolist())}, but not with "
                f"{brief(data.boxed[lists[step + 1]].tolist())}. Drop monotone=True."
            )
