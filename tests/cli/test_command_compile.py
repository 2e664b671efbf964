"""`gdbscan compile`. All its jobs take minutes, so only the quick group is really run."""

import pytest
from command import run  # noqa: F401

from gdbscan.cli.commands import compile as compiling
from gdbscan.runtime import cache_folders, policy

pytestmark = pytest.mark.slow


def test_jobs_run_under_a_policy_that_compiles(run, monkeypatch):
    waits = []

    def group():
        yield "a probe", lambda: waits.append(policy.wait("code that is in no cache", 1))

    for name in compiling.GROUPS:
        monkeypatch.setitem(compiling.GROUPS, name, group)
    done = run("compile sets sets")
    assert (done.status, done.err, waits) == (0, "[1/1] a probe\n", [0])
    assert str(cache_folders.writable_folder()) in done.out
    assert run("compile -q").err == "" and len(waits) == 1 + len(compiling.GROUPS)


def test_a_group_puts_its_kernels_in_the_cache(run):
    assert run("compile records").status == 0
    assert list(cache_folders.writable_folder().glob("*gdbscan.domains.records.*.nbc"))


@pytest.mark.parametrize("name", compiling.GROUPS)
def test_each_group_can_make_its_inputs(name):
    names = [name for name, _ in compiling.GROUPS[name]()]
    assert 0 < len(names) == len(set(names))


def test_a_cache_that_cannot_be_written_is_an_error(run, monkeypatch):
    monkeypatch.setattr(cache_folders, "writable_folder", lambda: None)
    done = run("compile")
    assert done.status == 1 and "Set NUMBA_CACHE_DIR" in done.err
