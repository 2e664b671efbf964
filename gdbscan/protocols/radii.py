"""What a search may offer to `Ball(radii)` and `Nearest`, where each row has its own radius."""

from abc import abstractmethod
from collections.abc import Iterator

from gdbscan.arrays import Floats, Rows
from gdbscan.pairs import Pairs
from gdbscan.protocols.indexes import Search
from gdbscan.protocols.predicates import Joined


class AnyRadiusSearch(Search):
    """A search that takes a radius for each row, whatever the `Need` that it was built for.

    Any other search serves too. It is built once for each of a few ranges of radii.
    """

    @abstractmethod
    def within_radii(self, rows: Rows, radii: Floats) -> Iterator[Pairs]:
        """`within`, where `radii` has the radius of each row of the space."""

    @abstractmethod
    def pairs_within_radii(
        self, positions: Rows, radii: Floats, joined: Joined | None, once: bool
    ) -> Iterator[Pairs]:
        """The other rows in the balls of the rows at these `positions`, in an order of its own.

        With `once`, a row finds only the rows that follow it in that order. A pair that is
        `joined` may be left out.
        """
