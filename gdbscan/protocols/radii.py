"""What a search may offer to `Ball(radii)` and `Nearest`, where each row has its own radius."""

from abc import abstractmethod
from collections.abc import Iterator

from gdbscan.arrays import Floats, Rows
from gdbscan.pairs import Pairs
from gdbscan.protocols.indexes import Search
from gdbscan.protocols.predicates import Joined


class AnyRadiusSearch(Search):
    """A search that takes a radius for each row, whatever the `Need` that it was built for.

    Subclassing this is optional. An ordinary `Search` is built several times instead, once for each
    of a few ranges of radii.
    """

    @abstractmethod
    def within_radii(self, rows: Rows, radii: Floats) -> Iterator[Pairs]:
        """`within`, where `radii` has the radius of each row of the space."""

    @abstractmethod
    def pairs_within_radii(
        self, positions: Rows, radii: Floats, joined: Joined | None, once: bool
    ) -> Iterator[Pairs]:
        """One thread's share of the pairs of different rows in which `q` is within `radii[p]`.

        The search keeps the rows in an order of its own, and `p` is each row at these `positions`
        of that order. With `once`, `q` must come after `p` in it. `joined` maps rows to their
        clusters so far, and a pair within one cluster may be left out.
        """
