"""A plugin's class of result, with public names only."""

import pytest

import gdbscan as gd


def by_label(value, n, n_clusters):
    if len(value) != n_clusters:
        raise ValueError("There must be a name for each cluster.")
    return value


class Named(gd.Clustering, saved_as="tests.Named"):
    saved_fields = gd.Clustering.saved_fields | {"names": by_label}

    def __init__(self, clustering):
        self.adopt(clustering)
        self.names = [min(cluster) for cluster in self.clusters()]

    def columns(self, names=None):
        return super().columns(names) | {"name": gd.Column.by_label(self.names, self.labels)}


@pytest.fixture
def named():
    return Named(gd.dbscan(["cot", "cat", "zebra"], 1, 2))


def test_it_saves_and_loads_with_its_own_fields_and_columns(named, tmp_path):
    named.save(tmp_path / "named")
    loaded = gd.load(tmp_path / "named")
    assert type(loaded) is Named
    assert loaded.predict(["cut"]).tolist() == [0]
    assert {name: column.values.tolist() for name, column in loaded.columns().items()} == {
        "cluster": [0, 0, -1],
        "role": ["core", "core", "noise"],
        "name": ["cat", "cat", None],
    }


def test_its_checks_guard_loading(named, tmp_path):
    named.names.append("one too many")
    named.save(tmp_path / "named")
    with pytest.raises(ValueError, match="a name for each cluster"):
        gd.load(tmp_path / "named")


def test_a_name_in_files_is_neither_inherited_nor_shared(named, tmp_path):
    class Child(Named):
        pass

    with pytest.raises(TypeError, match="Child cannot be saved"):
        Child(named).save(tmp_path / "child")
    with pytest.raises(TypeError, match="'Clustering' is taken"):
        type("Other", (gd.Clustering,), {}, saved_as="Clustering")


def test_an_approximate_result_says_so_and_passes_that_on():
    line = [0, 1, 2, 10, 11, 12]
    ordering = gd.optics(line, 2)
    hierarchy = gd.hdbscan(line, 2).hierarchy
    table = gd.sweep(line, [1, 2], 2)
    for result in ordering, hierarchy, table:
        assert "approximate" not in repr(result)
        result.stats |= {"approximate": True, "recall": 0.9}
    derived = [
        ordering.xi(),
        ordering.cut(1).filled(),
        hierarchy.cut(1).split(),
        hierarchy.select(),
    ]
    for result in ordering, hierarchy, table, *derived:
        assert "approximate (recall 0.900)" in repr(result)
