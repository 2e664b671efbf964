"""The index "prefix", for sets under the Jaccard distance, and the estimate of its cost.

It is the prefix filter of Chaudhuri, Ganti and Kaushik (2006). A *token* is the number of an
element, and the *overlap* of two sets is the size of their intersection.

Take a set's tokens from the rarest on. The *suffix* at a token is that token and all commoner ones.
Two sets have nothing in common before their first shared token, so the suffix of each, from there
on, must hold all the overlap that the radius asks for. Only the first few tokens, a set's *prefix*,
have so large a suffix. So only sets whose prefixes share a token are *candidates*. A bit signature
of each set rules out most of those, and the overlap of the rest is measured.

The search itself is in `prefix_search.py`, which is imported only when it is built, since that
imports numba.
"""

import numpy as np

from gdbscan.arrays import (
    sample,
    sample_pairs,
)
from gdbscan.domains.sets.multisets import SetSpace
from gdbscan.protocols.indexes import Index, Need, Search
from gdbscan.protocols.spaces import Space
from gdbscan.runtime import rates
from gdbscan.runtime.run import Run

# These are for the estimate of cost, which decides only which index is used.
_COST_SAMPLE = 500  # The estimate samples this many rows, and as many pairs.
_NEAREST_RADIUS = 0.5  # This is a guess at how far away the k nearest are.
# A radius this wide is taken to come from a hierarchy. Unlike DBSCAN, a hierarchy cannot skip the
# pairs that are in one cluster already.
_WIDE_RADIUS = 0.9
_SIGNATURE_POWER = 5  # The share of candidates whose signatures pass is about eps to this power.
# These are the seconds of each step. An entry is one token of one set. A posting is an entry of a
# prefix, as listed under its token.
_INDEX_AN_ENTRY = rates.RANDOM_ACCESS
_SCREEN_A_POSTING = 40 * rates.SIMD_LANE
_MEASURE_A_PAIR = 5 * rates.OPERATION
_MEASURE_AN_ENTRY = rates.OPERATION / 2


class Prefix(Index):
    """Looks up the sets that share one of the query's rarest elements."""

    compiled = True  # The search needs numba.
    suits_trial = True  # index="auto" may time a few queries to predict the whole run.

    def refusal(self, space: Space, need: Need) -> str | None:
        return None if space.view(SetSpace) else "it needs sets under the Jaccard distance"

    def cost(self, space: Space, need: Need) -> float:
        """The expected seconds to build and search. `space.cost` is those of one pair in a scan."""
        space = _sets_in(space)
        pairs = space.n**2 / 2
        if space.n < 2 or pairs * space.cost < rates.SETUP:
            return rates.SETUP  # All pairs take less, so even the estimate would be a waste.
        eps = min(need.eps, _NEAREST_RADIUS if need.k else 1)
        if eps == 1:
            return 2 * pairs * space.cost  # At this radius all pairs are neighbours.

        some = space.sets.take(sample(space.n, _COST_SAMPLE))
        length = len(some.tokens) / len(some.sizes)
        in_prefix, _ = some.prefix_entries(1 - eps)
        list_sizes = np.unique_counts(some.tokens[in_prefix]).counts
        # A token in m prefixes is shared by m * (m - 1) ordered pairs. For an average pair, these
        # are the shared prefix tokens, the chance of being a candidate, and that of being measured.
        shared_tokens = float(list_sizes @ (list_sizes - 1)) / len(some.sizes) ** 2
        candidates = min(shared_tokens, 1)
        measured = candidates * eps**_SIGNATURE_POWER
        if candidates > 0 and eps < _WIDE_RADIUS:
            # Where the candidates are neighbours, they are soon in one cluster and then skipped.
            p, q = sample_pairs(space.n, _COST_SAMPLE)
            near = float(np.mean(space.measure(p, q, eps) <= eps))
            pairs *= max(0, 1 - near / candidates)
        screening = _SCREEN_A_POSTING * shared_tokens
        measuring = measured * (_MEASURE_A_PAIR + _MEASURE_AN_ENTRY * length)
        return _INDEX_AN_ENTRY * space.n * length + pairs * (screening + measuring)

    def build(self, space: Space, need: Need, run: Run) -> Search:
        from gdbscan.domains.sets.prefix_search import PrefixSearch

        return PrefixSearch(_sets_in(space), need, run)


def _sets_in(space: Space) -> SetSpace:
    sets = space.view(SetSpace)
    assert sets is not None
    return sets
