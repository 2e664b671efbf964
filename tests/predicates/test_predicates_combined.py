"""Predicates beside the call's own options: `where`, `over` and `duplicates="once"`."""

import itertools

import numpy as np
import pandas as pd
import pytest

import gdbscan as gd


def test_where_restricts_the_links_but_not_another_neighbourhood_s_cores():
    x = [0, 1, 5]
    core = gd.MinPoints(2).over(gd.Ball(1))
    where = gd.Different([0, 0, 1])
    assert gd.cluster(x, gd.Ball(5) & where, core).labels.tolist() == [0, 1, 1]
    assert gd.optics(x, core=core, where=where).cut(5).labels.tolist() == [0, 1, 1]


@pytest.mark.parametrize("order", list(itertools.permutations(range(3))))
def test_rows_that_differ_in_listed_values_all_count(order):
    x, groups, radii = np.array([[0, 0, 1], [0, 1, 0], [0, 1, 1]])[:, order]
    across = gd.Ball(1) & gd.Different(groups.tolist())
    assert gd.cluster(x, across, gd.MinPoints(2), duplicates="once").is_core.all()
    mutual = gd.Ball(radii).symmetrized("both")
    assert gd.cluster(x, mutual, gd.MinPoints(2), duplicates="once").is_core.all()


def test_over_counts_duplicates_by_its_own_neighbourhood():
    table = pd.DataFrame({"x": [0, 0, 0, 1], "owner": list("abcd")})
    core = gd.MinPoints(1).over(gd.Same("owner"))
    assert gd.cluster(table, gd.Ball(1, key="x"), core, duplicates="once").is_core.all()


def test_a_registered_predicate_without_its_parameters_shows_them():
    with pytest.raises(TypeError, match=r"written min_distinct\(n, key\)"):
        gd.core("min_distinct")
