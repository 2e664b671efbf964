"""A plugin's result classes and keys are saved by name, and loading changes no process setting."""

import dataclasses
import gc
import sys
import zipfile

import pytest

import gdbscan as gd


class Scored(gd.Clustering, saved_as="tests.Scored"):
    saved_fields = gd.Clustering.saved_fields | {"score": lambda value, n, k: float(value)}

    def __init__(self, clustering, score):
        self.adopt(clustering)
        self.score = score


@dataclasses.dataclass(frozen=True)
class Prefix:
    length: int

    def __call__(self, text):
        return text[: self.length]


def backwards(text):
    return text[::-1]


@pytest.fixture
def path(tmp_path):
    return tmp_path / "result.gdbscan"


def test_a_plugins_result_class(path):
    Scored(gd.dbscan([1, 2, 9], 1, 2), 0.75).save(path)
    loaded = gd.load(path)
    assert type(loaded) is Scored and loaded.score == 0.75
    assert loaded.labels.tolist() == [0, 0, -1] and loaded.predict([3]).tolist() == [0]


def test_an_unknown_class_is_named_and_not_imported(path):
    gd.dbscan([1, 2, 9], 1, 2).save(path)
    with zipfile.ZipFile(path) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    members["result.json"] = members["result.json"].replace(b'"Clustering"', b'"this.Scored"')
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    with pytest.raises(ValueError, match=r"class 'this\.Scored', which no plugin here offers"):
        gd.load(path)
    assert "this" not in sys.modules


@pytest.mark.parametrize("key", [backwards, Prefix(3)])
def test_a_plugins_key(path, register, key):
    class Plugin:
        @gd.hookimpl
        def gdbscan_keys(self):
            return {"backwards": backwards, "prefix": Prefix}

    register(Plugin())
    result = gd.dbscan(["abc", "abd", "xyz"], 1, 2, key=key)
    result.save(path)
    new = ["abe", "abcdefg"]
    assert gd.load(path).predict(new).tolist() == result.predict(new).tolist()


def test_the_collector_stays_on(path):
    class Watched(gd.Clustering, saved_as="tests.Watched"):
        def saved_state(self):
            seen.append(gc.isenabled())
            return super().saved_state()

        def restore(self, *arguments):
            seen.append(gc.isenabled())
            super().restore(*arguments)

    seen = []
    result = gd.dbscan([1, 2, 9], 1, 2)
    result.__class__ = Watched
    result.save(path)
    gd.load(path)
    assert seen == [True, True]
