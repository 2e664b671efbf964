import contextlib
import gc
import os
import signal
from pathlib import Path

import pytest

import gdbscan as gd
from gdbscan.runtime import policy

# A shell starts a background job with SIGINT ignored, and the tests of Ctrl-C would then hang.
signal.signal(signal.SIGINT, signal.default_int_handler)


def pytest_collection_finish():
    gc.freeze()  # The modules live to the end, so the collector need not search them again.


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


@pytest.fixture(autouse=True)
def inject(_steady_routes):
    """Changes the policy until the test ends: `inject(small=0)`, `inject(overrides={LIMIT: 3})`."""
    with contextlib.ExitStack() as stack:
        yield lambda **changes: stack.enter_context(policy.using(**changes))


@pytest.fixture(params=[None, 600, 0], ids=["kept", "tight", "dropped"])
def budget(request, inject):
    """Each test runs with room for all of its pairs, for some, and for none."""
    if request.param is not None:
        inject(pair_budget=lambda n: request.param)
