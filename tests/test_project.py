"""Imports run one way, heavy ones are lazy, and the manual is whole."""

import ast
import re
import subprocess
import sys
from pathlib import Path

import gdbscan as gd

ROOT = Path(__file__).resolve().parents[1]

# A module may import from its own layer and from earlier ones. The longest prefix counts.
ORDER = """
    arrays checks collector compile_cache jit
    hookspecs emptied data text engine spaces indexes.forest indexes.base
    domains registry indexes
    domains.vectors domains.strings domains.sets domains.records domains.whole_graphs
    predicates domains.graphs results
    distributed.shelf distributed.clients distributed.pool distributed.spaces binding distributed
    lookup hierarchy choosing api variants incremental saving plot testing sklearn
    __init__ cli.terminal cli.remedies cli.tables cli.objects cli.methods cli.options cli.job
    cli.results cli.commands cli __main__
"""
LAYERS = ORDER.split()
# `save` is a method, and must know every kind of result.
UPWARD = {("results.clustering", "saving.files.save")}


def layer(module):
    fitting = [name for name in LAYERS if f"{module}.".startswith(f"{name}.")]
    return LAYERS.index(max(fitting, key=len, default="__init__"))


def imports(path):
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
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


def test_links_lead_somewhere_and_the_readme_has_every_page():
    readme, pages = ROOT / "README.md", set((ROOT / "docs").glob("*.md"))
    for page in {readme, *pages}:
        links = re.findall(r"\]\((?!http|#)([^)#]+)", page.read_text(encoding="utf-8"))
        targets = {(page.parent / link).resolve() for link in links}
        assert all(target.exists() for target in targets), page
        assert page != readme or pages <= targets


def test_no_module_imports_another_s_private_name():
    names = {name for path in (ROOT / "gdbscan").rglob("*.py") for name in imports(path)}
    assert not {name for name in names if re.fullmatch(r"gdbscan\..*\._[^_]\w*", name)}
