import csv
import doctest
import gzip
import re
import shlex
import subprocess
import sys
from pathlib import Path

import gdbscan_bio
import pytest

import gdbscan as gd
from gdbscan.cli import main

PLUGIN = Path(__file__).resolve().parents[1]
FILES = {
    "fasta": ">r1 x\nACGT\nACGT\n\n>r2\nacgtACGA\n>r3\n>r4\nTTTTTTTT\n",
    "fastq": "@r1 x\nACGTACGT\n+\n@IIIIIII\n@r2\nacgtACGA\n+r2\n+IIIIIII\n"
    "@r3\n\n+\n\n@r4\nTTTTTTTT\n+\nIIIIIIII\n",
}


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    """Clusters a file, and gives the rows or the error."""
    monkeypatch.chdir(tmp_path)

    def cluster(name, text, options="--eps 1 --min-samples 2"):
        content = text.encode()
        Path(name).write_bytes(gzip.compress(content) if name.endswith(".gz") else content)
        status = main(["cluster", name, "-o", "-", "-q", *shlex.split(options)])
        out, err = capsys.readouterr()
        return err if status else list(csv.DictReader(out.lstrip("\ufeff").splitlines()))

    return cluster


@pytest.mark.parametrize("format", FILES)
@pytest.mark.parametrize(
    ("suffix", "change"),
    [
        ("", str),
        (".gz", str),
        ("", str.rstrip),
        ("", lambda text: text.replace("\n", "  \n")),
        ("", lambda text: text.replace("\n", "\r\n")),
        ("", lambda text: text.replace("\n", "\r")),
        ("", lambda text: f"\ufeff\n{text}\n\n"),
    ],
)
def test_a_row_for_each_record(run, format, suffix, change):
    rows = run(f"in.{format}{suffix}", change(FILES[format]))
    assert [(row["name"], row["sequence"], row["cluster"]) for row in rows] == [
        ("r1 x", "ACGTACGT", "0"),
        ("r2", "ACGTACGA", "0"),
        ("r3", "", "-1"),
        ("r4", "TTTTTTTT", "-1"),
    ]


def test_the_last_read_may_be_empty(run):
    assert [row["sequence"] for row in run("in.fq", "@a\nAC\n+\nII\n@b\n\n+\n\n")] == ["AC", ""]


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("in.txt", FILES["fastq"], "Pass --format fastq"),
        ("in.fa", "ACGT\n>a\nACGT\n", "does not start with >"),
        ("in.fa", ">a\nACGT\n>b\nAC1T\n", "record 2 ('b') has '1'"),
        ("in.fq", "@a\nACGT\n+\nIII\n", "line 4"),
        ("in.fq", "@a\nAC\nGT\n+\nII\nII\n", "line 3"),
        ("in.fq", "@a\nAC\n+\nII\n@b\nAC\n+\n", "A record has four lines"),
        ("in.fq", "@é\nAC\n+\nII\n", "A record has four lines"),
    ],
)
def test_damage_is_named(run, name, text, message):
    assert message in run(name, text)


@pytest.mark.parametrize(
    ("names", "wanted"),
    [
        (["SRR1.1_AACC_GGTT 1/1", "SRR1.2_AACN_GGTA"], {"cell": "AACC", "umi": "GGTT"}),
        (["M1:7:FC:1:2:3:4:ACGT+TTAA 1:N:0:CCGG"] * 2, {"umi": "ACGTTTAA"}),
        (["M1:7:FC:1:2:3:4 1:N:0:CCGG"] * 2, {}),
        (["a_ACGT", "b"], {}),
    ],
)
def test_barcodes_in_names_become_columns(run, names, wanted):
    first, _ = run("in.fa", "".join(f">{name}\nAC\n" for name in names))
    assert {key: first[key] for key in ("cell", "umi") if key in first} == wanted


def test_sequences_are_new_rows_for_a_model_of_lines(run, capsys):
    run("in.txt", "ACGT\nACGA\n", "--metric bases --eps 1 --min-samples 2 --save model")
    Path("new.fasta").write_text(">one\nACNG\n>two\nTTTT\n")
    assert main(["predict", "model", "new.fasta", "-q", "-o", "-"]) == 0
    rows = csv.DictReader(capsys.readouterr().out.splitlines())
    assert [row["cluster"] for row in rows] == ["0", "-1"]


def test_molecules_can_be_saved_and_reviewed(run):
    text = "umi,gene,n\nACGT,a,9\nACGA,a,2\n,a,1\nACGA,b,1\n"
    options = "-c umi --by gene --weight n --method directional --save m --report r.html"
    assert [row["cluster"] for row in run("in.csv", text, options)] == ["0", "0", "-1", "1"]
    assert gd.load("m").labels.tolist() == [0, 0, 1]
    assert "ACGA | b" in Path("r.html").read_text(encoding="utf-8")


def test_the_commands_of_the_readme(monkeypatch, capsys):
    monkeypatch.chdir(PLUGIN)
    text = (PLUGIN / "README.md").read_text(encoding="utf-8").replace("\\\n", "")
    examples = re.findall(r"^\$ gdbscan (.*)\n([^$`]*)", text, re.MULTILINE)
    assert examples
    for line, output in examples:
        assert main(shlex.split(line)) == 0
        assert capsys.readouterr().out == output


def test_the_examples_in_python():
    results = [doctest.testfile(str(PLUGIN / "README.md"), module_relative=False)]
    for module in gdbscan_bio.columnwise, gdbscan_bio.substitution, gdbscan_bio.umis:
        results.append(doctest.testmod(module, extraglobs={"gd": gd}))
    assert all(result.attempted and not result.failed for result in results)


def test_an_unrelated_run_imports_nothing_heavy():
    code = "import sys, gdbscan; gdbscan.dbscan(['a', 'b'], 1); print(*sys.modules)"
    loaded = set(subprocess.check_output([sys.executable, "-c", code], text=True).split())
    assert "gdbscan_bio" in loaded and not loaded & {"Bio", "dnaio", "numba", "polars", "scipy"}
