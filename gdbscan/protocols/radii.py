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

    @property
    @abstractmethod
    def order(self) -> Rows:
        """All rows, in the order in which they are quickest to search from."""

    @abstractmethod
    def within_radii(self, rows: Rows, radii: Floats) -> Iterator[Pairs]:
        """`within`, where `radii` has the radius of each row of the space."""

    @abstractmethod
    def pairs_within_radii(
        self, positions: Rows, radii: Floats, joined: Joined, once: bool
    ) -> Iterator[Pairs]:
        """The other rows within the radius of each of `order[positions]`, less some `joined` ones.

        With `once`, a row finds only the rows that follow it in `order`.
        """
