"""When a search for pairs should look up which rows are joined already."""

from collections.abc import Callable, Iterator
from typing import TypeVar

from gdbscan.arrays import Rows
from gdbscan.pairs import Pairs

T = TypeVar("T")


class Crowds:
    """The look-up takes a pass over all n rows, so it waits until it can save as many pairs."""

    def __init__(self, n: int) -> None:
        self._worth, self._crowd = n / 2, 0.0  # the most pairs to a turn so far

    def pairs(
        self,
        turns: Rows,
        look_up: Callable[[], T],
        search: Callable[[Rows, T | None], Iterator[tuple[int, Pairs]]],
    ) -> Iterator[Pairs]:
        """`search(turns, labels)` yields pairs, and how many more turns are done with them."""
        while len(turns):
            labels = look_up() if self._crowd * len(turns) > self._worth else None
            found = taken = 0
            for done, pairs in search(turns, labels):
                yield pairs
                turns, found, taken = turns[done:], found + pairs.size, taken + done
                if done:
                    self._crowd = max(self._crowd, found / taken)
                    if found > self._worth:
                        break
