"""A plugin adds a method, a key or a file format to the command with public names alone."""

import gzip
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import pytest
from command import run  # noqa: F401

import gdbscan as gd

NUMBERS = "x\n1\n2\n4\n9\n"
NAMES = "name\nAnn Lee\nAl Lim\nBo Day\n"


class Lettered(gd.Clustering):
    def __init__(self, clustering, letters):
        self.adopt(clustering)
        self.letters = letters

    def columns(self, names=None):
        return super().columns(names) | {"letter": gd.Column.by_label(self.letters, self.labels)}


def linked(objects, gap, k=2, case="lower", strict=False, **options):
    result = gd.dbscan(objects, gap - 0.5 if strict else gap, k, **options)
    return Lettered(result, "ABC" if case == "upper" else "abc")


def roughly(objects, **options):
    result = gd.dbscan(objects, 1, 2, **options)
    result.stats |= {"approximate": True, "recall": 0.997}
    return result


def initials(name):
    return "".join(word[0] for word in name.split())


@dataclass(frozen=True)
class Prefix:
    length: int = 1

    def __call__(self, text):
        return text[: self.length]


def read_pairs(text, reading):
    pairs = [line.split(reading.separator or "=") for line in text.splitlines()]
    if any(len(pair) != 2 for pair in pairs):
        raise ValueError("A line has no = sign. Mend it.")
    return {"id": [pair[0] for pair in pairs], "value": [pair[1] or None for pair in pairs]}


class Trial:
    @gd.hookimpl
    def gdbscan_methods(self):
        gap = gd.Option("gap", "the longest step.")
        k = gd.Option("k", "the rows of a core.", float)  # The built-in --k is an int.
        case = gd.Option("case", "of the letters.", ("lower", "upper"))
        strict = gd.Option("strict", "leave out the longest step.", bool)
        return {
            "linked": gd.Method(linked, [gap], [k, case, strict, "metric"], if_none="more --gap"),
            "roughly": gd.Method(roughly),
            "shadowing": gd.Method(linked, [gd.Option("output", "a flag of the command.")]),
            "flagged": gd.Method(linked, [gd.Option("k", "a flag, unlike the others.", bool)]),
        }

    @gd.hookimpl
    def gdbscan_keys(self):
        return {"initials": initials, "prefix": Prefix, "spaces": lambda text: text.count(" ")}

    @gd.hookimpl
    def gdbscan_readers(self):
        return {
            "pairs": gd.Reader(read_pairs, [".pairs"], default_column="value"),
            "bytes": gd.Reader(
                lambda content, reading: {"byte": list(content[2:])},
                binary=True,
                recognizes=lambda content: content.startswith(b"\xff\x00"),
            ),
            "faulty": gd.Reader(lambda text, reading: text.split()),
        }


@pytest.fixture(autouse=True)
def plugin(register):
    register(Trial, "trial")


def test_a_method_gets_its_options_and_adds_its_columns(run):
    rows = run.rows(NUMBERS, "--method linked --gap 2 --case UPPER --k 2.0", default="")
    assert [(row["cluster"], row["letter"]) for row in rows] == [("0", "A")] * 3 + [("-1", "")]
    assert run.labels(NUMBERS, "--method linked --gap 2 --strict", default="") == [0, 0, -1, -1]
    run.rows(NUMBERS, "--method linked --gap 0.5", default="")
    assert "Try more --gap." in run.summary


def test_an_approximate_result_says_so(run):
    run.rows(NUMBERS, "--method roughly --report page.html", default="")
    for text in run.summary, Path("page.html").read_text(encoding="utf-8"):
        assert "approximate: the index found 99.7%" in text


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--method linked", "needs --gap"),
        ("--method linked --gap wide", "'--gap': 'wide' is not a valid float"),
        ("--method linked --gap 1 --case title", "'lower', 'upper'"),
        ("--method linked --gap 1 --eps 1", "takes no --eps"),
        ("--method linked --gap 1 --clean", "takes no --key, --clean"),
        ("--eps 1 --gap 1", "use --method linked"),
        ("--method snn --k 2.5 --shared 1", "not a valid integer"),
        ("--method shadowing", "--output of the method 'shadowing' clashes"),
        ("--method flagged", "--k of the method 'flagged' clashes"),
        ("--eps 1 --key initial", "Did you mean 'initials'"),
        ("--eps 1 --key 'initials(2)'", "has no parameters"),
        ("--eps 1 --key initials --clean", "--key takes the place of"),
        ("--eps 1 --format pairs", "A line has no = sign"),
        ("--eps 1 --format faulty", "must return a dict"),
    ],
)
def test_errors(run, options, message):
    assert message in run.error(NUMBERS, options, default="")


def test_options_that_do_not_go_together_have_the_status_2(run):
    assert run.cluster(NUMBERS, "--method optics --eps 1 --xi 0.1").status == 2


def test_help_and_the_list_of_plugins_show_them(run):
    help = " ".join(run("cluster --help").out.split())
    assert "--gap G For linked: the longest step." in help and "|pairs|" in help
    lines = [line.split() for line in run("plugins").out.splitlines()]
    assert ["method", "linked", "trial", "--gap", "--k", "--case", "--strict", "--metric"] in lines
    assert ["key", "prefix", "trial", "length=1"] in lines
    assert ["reader", "pairs", "trial", ".pairs"] in lines
    assert ["reader", "csv", "gdbscan.cli", ".csv"] in lines
    assert {"dbscan", "clean"} < {line[1] for line in lines if line[2].startswith("gdbscan.")}


@pytest.mark.parametrize("key", ["initials", "prefix", "'prefix(length=1)'"])
def test_a_key_is_named_in_the_command_and_in_the_saved_file(run, key):
    assert run.labels(NAMES, f"--key {key} --eps 0 --save m.gdbscan") == [0, 0, -1]
    assert gd.load("m.gdbscan").predict(["Amy Lo", "Cy Po"]).tolist() == [0, -1]
    Path("new.txt").write_text("Amy Lo\n")
    assert run("predict m.gdbscan new.txt -q").out.splitlines()[1].startswith("Amy Lo,0,")


def test_a_key_may_give_the_number_0(run):
    options = "--key spaces --neighborhood 'same(name)'"
    assert run.labels("name\nAnn\nAl\nBo Day\n", options) == [0, 0, -1]


def test_a_key_from_python_is_saved_by_name(tmp_path):
    gd.dbscan(["ab1", "ab2", "ac"], 0, 2, key=gd.key("prefix", 2)).save(tmp_path / "m")
    assert gd.load(tmp_path / "m").predict(["ab3", "ad"]).tolist() == [0, -1]


@pytest.mark.parametrize(
    ("name", "pack", "options"),
    [("in.PAIRS", bytes, ""), ("in.pairs.gz", gzip.compress, ""), ("in", bytes, "--format pairs")],
)
def test_a_reader_of_text(run, name, pack, options):
    content = pack("=1\né=2\nc=\n".encode("utf-16"))
    rows = run.rows(content, f"--eps 1 {options}", name=name)
    assert [(row["id"], row["cluster"]) for row in rows] == [("", "0"), ("é", "0"), ("c", "-1")]


def test_a_reader_of_bytes_recognizes_its_files(run):
    assert run.labels(b"\xff\x00\x01\x02\xfe", "--eps 1", name="in.bin") == [0, 0, -1]


def test_such_a_plugin_makes_python_import_nothing_of_the_command():
    code = """
import sys, gdbscan as gd
class Plugin:
    @gd.hookimpl
    def gdbscan_methods(self):
        return {"mine": gd.Method(gd.dbscan, [gd.Option("gap", "a step.")])}
    @gd.hookimpl
    def gdbscan_readers(self):
        return {"mine": gd.Reader(dict)}
gd.register(Plugin)
gd.dbscan(["a", "b"], 1, key=gd.key("clean"))
print(*sys.modules)
"""
    loaded = set(subprocess.check_output([sys.executable, "-c", code], text=True).split())
    assert "gdbscan.registry" in loaded and not loaded & {"click", "polars", "gdbscan.cli"}
