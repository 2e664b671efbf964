import os
from pathlib import Path

import pytest

import gdbscan as gd


@pytest.fixture(scope="session")
def shared():
    """The folder of real data and other programs' labels, which lies beside the checkout."""
    folder = Path(__file__).resolve().parents[2] / "shared"
    if not (folder / "data").is_dir():
        (pytest.fail if os.environ.get("CI") else pytest.skip)("no shared/data beside the checkout")
    return folder


@pytest.fixture
def register():
    """`gd.register`, undone after the test."""
    names = set()
    yield lambda *args, **options: names.add(gd.register(*args, **options))
    for name in names:
        gd.unregister(name)


@pytest.fixture(params=[None, 600, 0], ids=["kept", "tight", "dropped"])
def budget(request, monkeypatch):
    """Each test runs with room for all of its pairs, for some, and for none."""
    if request.param is not None:
        for module in ("one_pass", "stored"):
            monkeypatch.setattr(f"gdbscan.engine.{module}.budget", lambda n: request.param)
