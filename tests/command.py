"""Runs the command in this process, in a test's own folder."""

import csv
import shlex
from pathlib import Path
from typing import NamedTuple

import pytest

from gdbscan.cli import main

COMPANIES = Path(__file__).resolve().parents[1] / "examples" / "companies.csv"


class Done(NamedTuple):
    status: int
    out: str
    err: str


class Command:
    def __init__(self, capture):
        self._capture = capture

    def __call__(self, line):
        return Done(main(shlex.split(line)), *self._capture.readouterr())

    def cluster(self, content, options, name="in.csv", output="out.csv", default="--min-samples 2"):
        """Each test says its radius; two rows make a core unless it says otherwise."""
        Path(name).write_bytes(content.encode() if isinstance(content, str) else content)
        default = "" if "--core" in options else default
        done = self(f"cluster {name} -o {output} {default} {options}")
        self.summary = done.out
        return done

    def written(self, *args, output="out.csv", **options):
        done = self.cluster(*args, output=output, **options)
        assert (done.status, done.err) == (0, "")
        return Path(output).read_bytes()

    def rows(self, *args, **options):
        text = self.written(*args, **options).decode("utf-8-sig")
        separator = text[text.rindex("cluster", 0, text.index("\n")) - 1]
        return list(csv.DictReader(text.splitlines(keepends=True), delimiter=separator))

    def labels(self, *args, **options):
        return [int(row["cluster"]) for row in self.rows(*args, **options)]

    def error(self, *args, **options):
        done = self.cluster(*args, **options)
        assert done.status != 0
        assert done.err.startswith("Error: ") and done.err.count("\n") == 1
        assert not done.out and not Path("out.csv").exists()
        return done.err


@pytest.fixture
def run(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return Command(capsys)
