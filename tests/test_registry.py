"""Plugins: found by name, loaded late, and unable to harm each other."""

import dataclasses
import subprocess
import sys
import types

import pytest

import gdbscan as gd
from gdbscan.indexes.brute import Brute
from gdbscan.registry import KINDS, Registry, registry


def gap(a, b):
    return abs(len(a) - len(b))


def plugin(**offers):
    """An object whose hook `gdbscan_<name>` returns each of these."""

    def hook(offer):
        return gd.hookimpl(lambda: offer)

    return types.SimpleNamespace(**{f"gdbscan_{name}": hook(it) for name, it in offers.items()})


def source(name):
    hook = f"def gdbscan_metrics():\n    return {{{name!r}: lambda a, b: 0}}"
    return f"import gdbscan as gd\n@gd.hookimpl\n{hook}\n"


@pytest.fixture
def install(tmp_path, monkeypatch):
    """Write a distribution whose entry point is a module with this source."""
    monkeypatch.syspath_prepend(tmp_path)
    modules = []

    def install(name, text):
        module = f"{tmp_path.name}_{len(modules)}"
        modules.append(module)
        (tmp_path / f"{module}.py").write_text(text)
        info = tmp_path / f"{module}-1.0.dist-info"
        info.mkdir()
        (info / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {module}\nVersion: 1.0\n")
        (info / "entry_points.txt").write_text(f"[gdbscan]\n{name} = {module}\n")
        return module

    yield install
    for module in modules:
        sys.modules.pop(module, None)


def test_all_four_hooks(register):
    class Free(Brute):
        def cost(self, space, need):
            return -1

    register(
        plugin(
            metrics={"length_gap": gap},
            indexes={"free": Free()},
            neighborhoods={"prefix": lambda size: gd.Same(lambda word: word[:size])},
            cores={"long": lambda least: lambda word, near: len(word) >= least},
        )
    )
    words = ["ab", "abc", "xy", "abcdef"]
    result = gd.dbscan(words, 0, 2, metric="length_gap")
    assert (result.labels.tolist(), result.stats["index"]) == ([0, -1, 0, -1], "free")
    result = gd.cluster(words, gd.neighborhood("prefix", 2), gd.core("long", least=4))
    assert result.labels.tolist() == [0, 0, -1, 0]


def test_built_ins_enter_by_the_hooks():
    assert {entry.kind for entry in registry.entries()} == set(KINDS)
    assert gd.neighborhood("ball", 2, "osa") == gd.Ball(2, "osa")
    assert gd.core("min_points", 3) == gd.MinPoints(3)


def test_the_options_of_a_registered_metric(register):
    register(plugin(metrics={"length_gap": gd.Metric(gap)}))
    assert gd.metric("length_gap", triangle=True) == dataclasses.replace(
        gd.metric("length_gap"), triangle=True
    )
    with pytest.raises(ValueError, match=r"'triangle'.*not 'triangel'"):
        gd.metric("length_gap", triangel=True)


@pytest.mark.parametrize(
    ("kind", "name", "advice"),
    [
        ("metric", "levenstein", "Did you mean 'levenshtein'"),
        ("metric", "Jaro-Winkler", "Did you mean 'jaro_winkler'"),
        ("metric", "zzz", "Choose from .*'hamming'"),
        ("index", "faiss", "Choose from .*'brute'"),
        ("index", "BRUTE", "Did you mean 'brute'"),
        ("neighborhood", "neighbours", "Did you mean 'neighbors'"),
        ("core", "minpoints", "Did you mean 'min_points'"),
    ],
)
def test_an_unknown_name_lists_the_close_ones(kind, name, advice):
    with pytest.raises(ValueError, match=f"Unknown {kind} '{name}'. {advice}"):
        registry.lookup(kind, name)


def test_a_name_claimed_twice_is_refused_and_changes_nothing():
    before = registry.entries()
    with pytest.raises(gd.PluginError, match=r"'osa'.*'gdbscan.domains.strings' and 'mine'"):
        gd.register(plugin(metrics={"new": gap, "osa": gap}), "mine")
    assert registry.entries() == before


def test_registering_again_replaces_and_unregistering_removes():
    fresh, first = Registry(), plugin(metrics={"mine": gap})
    name = fresh.register(first)
    assert fresh.register(first) == name
    second = plugin(metrics={"mine": max})
    fresh.register(second, name)
    assert fresh.lookup("metric", "mine") is max
    fresh.unregister(second)
    with pytest.raises(ValueError, match="Unknown metric"):
        fresh.lookup("metric", "mine")
    with pytest.raises(gd.PluginError, match="No plugin"):
        fresh.unregister(name)


@pytest.mark.parametrize(
    ("faulty", "message"),
    [
        (plugin(metric={"a": gap}), "gdbscan_metric'.*The hooks are gdbscan_metrics"),
        (plugin(metrics=[gap]), "must return a dict"),
        (plugin(), "hookimpl"),
        (plugin(indexes={"a": Brute}), "index 'a' of the plugin 'mine'.*instance"),
        (plugin(metrics={"a": 3}), "metric 'a' of the plugin 'mine'.*function"),
        (plugin(metrics={3: gap}), "named by a string"),
        (plugin(cores={"a": gd.MinPoints(3)}), "makes a predicate"),
    ],
)
def test_a_faulty_plugin_is_refused(faulty, message):
    with pytest.raises(gd.PluginError, match=message):
        Registry().register(faulty, "mine")


def test_an_installed_plugin_is_loaded_at_the_first_look_up(install, tmp_path):
    module = install("extra", source("always"))
    script = f"""if True:
        import sys
        sys.path.append({str(tmp_path)!r})
        import gdbscan as gd
        assert {module!r} not in sys.modules
        print(gd.dbscan(["a", "xyz"], 0, 2, metric="always").labels)
        print(gd.dbscan(["a", "xyz"], 1, 2).labels)
        print({{"numba", "scipy", "networkx", "pandas"}} & set(sys.modules))
    """
    output = subprocess.check_output([sys.executable, "-c", script], text=True)
    assert output.splitlines() == ["[0 0]", "[-1 -1]", "set()"]


def test_installed_plugins_that_clash_cost_only_that_name(install):
    install("one", source("shared"))
    install("two", source("shared"))
    install("one", source("own"))  # an entry point's name may be taken too
    fresh = Registry()
    assert fresh.lookup("metric", "own")(1, 2) == 0
    with pytest.raises(gd.PluginError, match=r"'shared' (?=.*'one)(?=.*'two')"):
        fresh.lookup("metric", "shared")
    fresh.unregister("two")
    assert fresh.lookup("metric", "shared")(1, 2) == 0


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("import a_module_that_is_not_there", "ModuleNotFoundError"),
        ("def (", "SyntaxError"),
        ("raise SystemExit(3)", "SystemExit"),
        (source("a").replace("return", "1 / 0;"), "ZeroDivisionError"),
        (source("a").replace("metrics", "indexes"), "gd.Index"),
    ],
)
def test_a_plugin_that_fails_is_named_and_spares_the_rest(install, text, cause):
    install("broken", text)
    install("sound", source("always"))
    fresh = Registry()
    with pytest.warns(RuntimeWarning, match=f"'broken' failed to load.*{cause}"):
        assert fresh.lookup("metric", "always")(1, 2) == 0
    assert list(fresh.failures()) == ["broken"]
    with pytest.raises(ValueError, match=r"Unknown metric.*'broken' failed"):
        fresh.lookup("metric", "its_own")


def test_ctrl_c_while_a_plugin_loads_does_not_lose_it(install, tmp_path):
    module = install("slow", "raise KeyboardInterrupt")
    fresh = Registry()
    with pytest.raises(KeyboardInterrupt):
        fresh.entries()
    (tmp_path / f"{module}.py").write_text(source("always"))
    assert fresh.lookup("metric", "always")(1, 2) == 0


def test_a_plugin_may_build_on_a_built_in_while_it_loads(install):
    install("alias", source("edits").replace("lambda a, b: 0", "gd.metric('osa')"))
    assert Registry().lookup("metric", "edits") is gd.metric("osa")
