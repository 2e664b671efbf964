"""The compiler's disk cache, forks while it compiles, and runs without it."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import gdbscan as gd

pytestmark = pytest.mark.slow

HELPER = """
from gdbscan.runtime.jit import jitable

@jitable
def value():
    return {}
"""
CALLER = """
from gdbscan.helper import value
from gdbscan.runtime.jit import kernel

@kernel
def call():
    return value()
"""
CALL = """
from gdbscan.runtime import jit
from gdbscan.caller import call
{}
jit.watchers.append(lambda: print("compiled"))
print(call())
"""


class Installation:
    """A copy of the package's runtime with one kernel, whose helper is in another file."""

    def __init__(self, folder):
        self.folder = folder
        package = Path(gd.__file__).parent
        shutil.copytree(package / "runtime", folder / "gdbscan" / "runtime")
        for module in package.glob("[a-z]*.py"):
            shutil.copy(module, folder / "gdbscan")
        (folder / "gdbscan" / "__init__.py").touch()
        (folder / "gdbscan" / "caller.py").write_text(CALLER)
        self.helper = folder / "gdbscan" / "helper.py"
        self.helper.write_text(HELPER.format(1))

    def call(self, first=""):
        """What the kernel returns in a new process, and whether it was compiled for that."""
        places = {"PYTHONPATH": str(self.folder), "NUMBA_CACHE_DIR": str(self.folder / "cache")}
        command = [sys.executable, "-c", CALL.format(first)]
        words = subprocess.check_output(command, cwd=self.folder, env=os.environ | places).split()
        return int(words[-1]), b"compiled" in words

    def cached(self, suffix):
        (path,) = (self.folder / "cache").rglob(f"*{suffix}")
        return path


@pytest.fixture(scope="module")
def first_use(tmp_path_factory):
    installation = Installation(tmp_path_factory.mktemp("first") / "installation")
    assert installation.call() == (1, True)
    saved = shutil.copytree(installation.folder, installation.folder.with_name("saved"))
    return installation, saved


@pytest.fixture
def installed(first_use):
    """An installation as it was after its first call. Its cache is tied to its path."""
    installation, saved = first_use
    shutil.rmtree(installation.folder)
    shutil.copytree(saved, installation.folder)
    return installation


def test_an_upgrade_of_a_helper_alone_reaches_the_kernel(installed):
    old_code = installed.cached(".nbc").read_bytes()
    installed.helper.write_text(HELPER.format(22))
    assert installed.call() == (22, True)
    # A full disk can leave the new index beside the old code.
    installed.cached(".nbc").write_bytes(old_code)
    assert installed.call() == (22, True)


def test_a_process_that_outlives_an_upgrade_does_not_cache_its_old_code(installed):
    upgrade = f"open({str(installed.helper)!r}, 'w').write({HELPER.format(22)!r})"
    assert installed.call(upgrade) == (1, True)
    assert installed.call() == (22, True)


SLOW_EXTENSION = """
import threading, time
from gdbscan.caller import call

has_ended = []

def init():
    time.sleep(1.5)
    has_ended.append(True)

def check():
    call()
    seen.append(bool(has_ended))

seen = []
threads = [threading.Thread(target=check) for _ in range(2)]
"""


def test_no_thread_runs_a_kernel_while_another_loads_numbas_extensions(installed):
    (installed.folder / "slow.py").write_text(SLOW_EXTENSION)
    (metadata := installed.folder / "slow-1.dist-info").mkdir()
    (metadata / "METADATA").write_text("Name: slow\nVersion: 1\n")
    (metadata / "entry_points.txt").write_text("[numba_extensions]\ninit = slow:init\n")
    race = (
        "import slow\n"
        "for thread in slow.threads: thread.start()\n"
        "for thread in slow.threads: thread.join()\n"
        "assert slow.seen == [True, True]"
    )
    assert installed.call(race) == (1, False)


def test_a_damaged_cache_is_filled_again(installed):
    for suffix, size in [(".nbi", 0), (".nbc", 100)]:
        os.truncate(installed.cached(suffix), size)
        assert installed.call() == (1, True)
    assert installed.call() == (1, False)


KERNEL = """
import numpy as np
from gdbscan.runtime.jit import kernel

@kernel
def count(tally):
    tally[0] += 1

count(tally := np.zeros(1, int))
print(tally[0])
"""
FULL = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (10, 10))"


@pytest.mark.parametrize("trouble", ["no folder", "full"])
def test_a_kernel_runs_once_though_it_cannot_be_cached(trouble, tmp_path):
    script = tmp_path / "script.py"
    script.write_text(FULL + KERNEL if trouble == "full" else KERNEL)
    cache = tmp_path / "__pycache__"
    if trouble == "no folder":
        cache.touch()  # even root can make no folder there
    places = dict.fromkeys(["NUMBA_CACHE_DIR", "XDG_CACHE_HOME", "HOME"], str(cache))
    assert subprocess.check_output([sys.executable, script], env=os.environ | places) == b"1\n"
    assert not list(tmp_path.rglob("*.nbc"))


FORK = """
import os, signal, sys, threading, time
from gdbscan.runtime import jit

signal.alarm(90)

def fresh():
    scope = {"__name__": "gdbscan.fresh"}
    exec("def one(): return 1", scope)
    return jit.kernel(scope["one"])

compiling = threading.Event()
jit.watchers.append(lambda: (compiling.set(), time.sleep(0.2)))
threading.Thread(target=fresh()).start()
while not (compiling.is_set() if sys.argv[1] == "compiles" else "numba.core" in sys.modules):
    time.sleep(0.001)
child = os.fork()
if child == 0:
    signal.alarm(60)
    os._exit(fresh()() + 6)
# The other thread's imports can start children too.
print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
"""


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.parametrize("activity", ["imports numba", "compiles"])
def test_a_child_runs_though_another_thread_was_busy_at_the_fork(activity):
    assert subprocess.check_output([sys.executable, "-c", FORK, activity]) == b"7\n"


LARGE = """
import numpy as np
import gdbscan as gd

rng = np.random.default_rng(0)
points = rng.random((50_000, 2))
words = ["".join(row) for row in rng.choice(list("abcdef"), (3100, 7))]
baskets = [set(row) for row in rng.integers(40, size=(3100, 4)).tolist()]
results = [
    gd.dbscan(points, 0.005),
    gd.hdbscan(points[:3100]),
    gd.dbscan(words, 1, 2),
    gd.dbscan(baskets, 0.3, 2),
]
"""


def test_large_inputs_need_no_compiler_if_it_is_turned_off():
    scope = {}
    exec(LARGE, scope)
    expected = [result.labels.tolist() for result in scope["results"]]
    script = LARGE + "print([result.labels.tolist() for result in results])"
    environment = os.environ | {"NUMBA_DISABLE_JIT": "1"}
    printed = subprocess.check_output([sys.executable, "-c", script], env=environment, text=True)
    assert printed.strip() == str(expected)


def test_a_cache_that_was_filled_for_an_image_is_read_though_it_is_read_only(installed):
    folders = "from gdbscan.runtime import cache_folders as f; "
    (filled,) = (installed.folder / "cache").iterdir()
    own = installed.folder / "own"
    as_user = (
        f"from pathlib import Path; {folders}"
        f"f.readable_folders = lambda: (Path({str(filled)!r}), Path({str(own)!r})); "
        f"f.writable_folder = lambda: Path({str(own)!r})"
    )
    assert installed.call(as_user) == (1, False)
