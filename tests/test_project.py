"""Imports run one way, heavy ones are lazy, and the manual is whole."""

import ast
import functools
import inspect
import re
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest

import gdbscan as gd
from gdbscan import sklearn as estimators
from gdbscan import testing

ROOT = Path(__file__).resolve().parents[1]

# A module may import from its own layer and from earlier ones. The longest prefix counts.
ORDER = """
    version errors docstrings arrays checks growable pairs runtime emptied data
    protocols text engine domains registry spaces indexes
    domains.vectors domains.strings domains.sets domains.names domains.whole_graphs
    predicates domains.records domains.graphs results
    distributed.clients distributed.workers distributed.spaces distributed.pool binding distributed
    lookup hierarchy choosing api scan deduplication
    variants incremental saving plot testing sklearn __init__
    review cli.terminal cli.tables cli.calls cli.objects cli.options cli.methods cli.request
    cli.jobs cli.method_options cli.columns cli.summary cli.pictures cli.models cli.report
    cli.outputs cli.commands cli __main__
"""
LAYERS = ORDER.split()
# `save` is a method, and must know every kind of result.
UPWARD = {("results.base", "saving.files.save")}


def layer(module):
    fitting = [name for name in LAYERS if f"{module}.".startswith(f"{name}.")]
    return LAYERS.index(max(fitting, key=len, default="__init__"))


@functools.cache
def nodes(path):
    """The imports, classes and constants of a module."""
    kinds = ast.Import, ast.ImportFrom, ast.ClassDef, ast.Constant
    tree = ast.parse(path.read_text(encoding="utf-8"))
    return [node for node in ast.walk(tree) if isinstance(node, kinds)]


def imports(path):
    for node in nodes(path):
        if isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)
        elif isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)


def test_imports_run_one_way():
    upward = set()
    for path in (ROOT / "gdbscan").rglob("*.py"):
        own = ".".join(path.relative_to(ROOT / "gdbscan").with_suffix("").parts)
        for name in imports(path):
            if name.split(".")[0] == "gdbscan":
                other = name.removeprefix("gdbscan.")
                if layer(other) > layer(own):
                    upward.add((own, other))
    assert upward == UPWARD


def test_a_small_run_imports_nothing_heavy():
    code = "import sys, gdbscan; gdbscan.dbscan(['a', 'b'], 1); print(*sys.modules)"
    loaded = set(subprocess.check_output([sys.executable, "-c", code], text=True).split())
    heavy = {"dask", "matplotlib", "networkx", "numba", "pandas", "polars", "scipy", "sklearn"}
    assert "numpy" in loaded
    assert not heavy & loaded


def test_the_reference_has_every_public_name():
    named = re.findall(r"`(\w+)", (ROOT / "docs" / "api.md").read_text(encoding="utf-8"))
    assert not set(gd.__all__) - set(named)
    pages = [page.read_text(encoding="utf-8") for page in (ROOT / "docs" / "reference").iterdir()]
    assert not set(gd.__all__) - set(re.findall(r":: gdbscan\.(\w+)", "".join(pages)))


def test_links_lead_somewhere_and_the_readme_has_every_page():
    readme, pages = ROOT / "README.md", set((ROOT / "docs").rglob("*.md"))
    for page in {readme, *pages}:
        links = re.findall(r"\]\((?!http|#)([^)#]+)", page.read_text(encoding="utf-8"))
        targets = {(page.parent / link).resolve() for link in links}
        assert all(target.exists() for target in targets), page
        assert page != readme or pages <= targets


def test_no_module_imports_another_s_private_name():
    names = {name for path in (ROOT / "gdbscan").rglob("*.py") for name in imports(path)}
    assert not {name for name in names if re.fullmatch(r"gdbscan\..*\._[^_]\w*", name)}


def modules():
    """The dotted name below the package, and the path, of each module."""
    for path in sorted((ROOT / "gdbscan").rglob("*.py")):
        yield ".".join(path.relative_to(ROOT / "gdbscan").with_suffix("").parts), path


def test_nothing_outside_the_domains_knows_a_domain():
    may_know = {"__init__": "gdbscan.domains", "variants": "gdbscan.domains.vectors"}
    knowing = set()
    for own, path in modules():
        folder = own.partition(".")[0]
        texts = [n.value for n in nodes(path) if isinstance(getattr(n, "value", None), str)]
        for name in [*imports(path), *texts]:
            is_allowed = folder in may_know and name.startswith(may_know[folder])
            if name.startswith("gdbscan.domains") and folder != "domains" and not is_allowed:
                knowing.add(own)
    assert knowing == {"registry"}  # It lists the built-in plugins.


def test_no_two_classes_share_a_name():
    classes = (n for _, path in modules() for n in nodes(path) if isinstance(n, ast.ClassDef))
    counts = Counter(node.name.lstrip("_") for node in classes)
    assert [name for name, count in counts.items() if count > 1] == []


def test_tests_patch_no_private_name():
    # The rule is about our own names. Dask's client has no public way to lose a result on cue.
    private = re.compile(r"setattr\((?!client,)\s*[^,]*(\._[a-zA-Z]|,\s*\"_[a-zA-Z])")
    paths = (ROOT / "tests").rglob("*.py")
    assert [path.name for path in paths if private.search(path.read_text(encoding="utf-8"))] == []


PUBLIC = {
    f"{module.__name__}.{name}": value
    for module in (gd, gd.text, gd.plot, estimators, testing)
    for name in module.__all__
    if callable(value := getattr(module, name)) and value is not gd.hookimpl
}


@pytest.mark.parametrize("name", PUBLIC)
def test_a_public_name_documents_each_parameter_and_has_an_example(name):
    value = PUBLIC[name]
    text = inspect.cleandoc(value.__doc__)
    assert "Examples\n--------\n" in text
    if inspect.isclass(value) and (issubclass(value, Exception) or hasattr(value, "save")):
        return  # Users construct no errors and no results.
    headings = re.findall(r"^([\w*, ]+?)(?: : .*)?\n    \S", text, re.MULTILINE)
    described = set(re.findall(r"\w+", " ".join(headings)))
    assert set(inspect.signature(value).parameters) <= described


@pytest.mark.parametrize(
    "name",
    [
        "Measure",
        "Space",
        "Index",
        "Search",
        "Neighborhood",
        "Neighborhoods",
        "CorePredicate",
        "Cores",
        "Result",
    ],
)
def test_the_page_on_protocols_has_every_member(name):
    page = (ROOT / "docs" / "protocols.md").read_text(encoding="utf-8")
    members = {member for member in vars(getattr(gd, name)) if not member.startswith("_")}
    assert members <= set(re.findall(r"`(\w+)", page))
