"""Any bytes give a result, or one line that names the cause and the remedy.

For a long run: GDBSCAN_MUTATIONS=3000 pytest tests/cli/test_command_damage.py
"""

import gzip
import io
import json
import os
import random
import re
import sys
from pathlib import Path

import polars as pl
import pytest
from command import run  # noqa: F401
from test_saving_damage import ODD, contents, places, write

MUTATIONS = int(os.environ.get("GDBSCAN_MUTATIONS", 12))
FRAME = pl.DataFrame(
    {
        "name": ["Acmé", "Acme, A", 'Z "Z"', None, "Acmé"],
        "x": [1.5, 2.25, -7.5, 1200, 1.5],
        "n": [1, 2, 3, 4, 5],
        "day": ["2024-01-31", "2024-02-01", "2024-02-01T12:00", None, "2024-03-01"],
    }
)
NESTED = FRAME.with_columns(v=pl.concat_list("x", "n"), s=pl.concat_list("name", "day"))
NESTED.write_parquet(PARQUET := io.BytesIO(), compression="uncompressed")
FRAME.to_pandas().to_excel(WORKBOOK := io.BytesIO(), index=False, engine="openpyxl")
CSV, EDGES = FRAME.write_csv(), "u,v,length\na,b,1\nb,c,0.5\nc,a,2\nc,7,1\n"
COLUMNS = [
    *("-c name", "-c x,n", "-c day", "-c name --words", "-c name --by day --weight n"),
    *("-c x..n --as series", "-c name,x --metric gower", "-c name --split ,"),
]
LISTS = [*COLUMNS, "-c v", "-c s"]
# By the file's name: its content, and the options that it is read with.
FILES = {
    "in.csv": (CSV, [*COLUMNS, "-c 1 --no-header", "-c name --no-quotes"]),
    "semicolons.csv": ("Title\r\n" + FRAME.write_csv(separator=";", decimal_comma=True), COLUMNS),
    "in.tsv": (FRAME.write_csv(separator="\t"), COLUMNS),
    "in.jsonl": (NESTED.write_ndjson(), LISTS),
    "in.parquet": (PARQUET.getvalue(), LISTS),
    "in.txt": ("1 2\n1 3\n\n[4, 5]\n", ["", "--mask-numbers", "--split space", "--as series"]),
    "in.csv.gz": (gzip.compress(CSV.encode(), mtime=0), COLUMNS),
    "utf-16.csv": (CSV.encode("utf-16"), ["-c name"]),
    "in.xlsx": (WORKBOOK.getvalue(), COLUMNS),
    "-": (CSV, ["", *COLUMNS]),
    "edges.csv": (EDGES, ["--graph", "--graph --metric shortest_path"]),
    "pairs.txt": ("1 2 1\n2 3 1\n3 1 2\n", ["--graph --no-header --separator space"]),
    "nodes.csv": ("id,n\na,1\nb,2\nc,3\n7,4\n", ["", "--weight n", "--by n"]),
}
PIECES = [
    *(bytes([byte]) for byte in b"\0\t\n\r\x1b\x1f \"',;|.-\\[]{}:0\x80\xff"),
    *(b"null", b"NaN", b"true", b"1e999", b"9" * 40, b"[]", b"{}", b"[[1]]", b'{"a":1}', b'""'),
    *(b"\\ud800", b"\\u0000", b"\xef\xbb\xbf", b"^.*$", b"*", b"[" * 2000, "\u2028".encode()),
]


def mutated(content, rng):
    for _ in range(rng.choice([1, 1, 2, 5])):
        at, other = (rng.randrange(len(content) + 1) for _ in range(2))
        end = at + rng.choice([0, 1, 1, 4, 30])
        new = rng.choice([b"", rng.randbytes(1), content[other:][:20], *rng.sample(PIECES, 3)])
        match rng.randrange(8):
            case 0:
                content = content[:at] if rng.random() < 0.3 else content
            case 1 | 2 | 3:  # a whole cell, name or value
                words = list(re.finditer(rb'"[^"\n]*"|[\w.-]+', content)) or [re.match(b"", b"")]
                word, new = rng.choice(words), rng.choice([new, b'"%s"' % new])
                content = content[: word.start()] + new + content[word.end() :]
            case 4 | 5:  # in place, which keeps the offsets of a binary file
                content = content[:at] + new[:4] + content[at + len(new[:4]) :]
            case _:
                content = content[:at] + new + content[end:]
    return content


def check(done, case):
    if done.status:
        assert re.fullmatch(r"Error: .*([.?)] .*\w.*|must be .*|Expected .*)\n", done.err), case
        assert "--traceback" not in done.err and len(done.err) < 1200, (case, done.err)
    else:
        assert not done.err, (case, done.err)
    assert not re.search("[\0-\t\v-\x1f]", done.out + done.err), case


@pytest.mark.parametrize("name", FILES)
def test_changed_files(run, monkeypatch, name):
    rng, (valid, options), statuses = random.Random(name), FILES[name], set()
    Path("graph.csv").write_text(EDGES)
    source = f"graph.csv --graph --nodes {name}" if name == "nodes.csv" else name
    for _ in range(MUTATIONS):
        content = mutated(valid.encode() if isinstance(valid, str) else valid, rng)
        Path(name).write_bytes(content)
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(content)))
        output = "out." + rng.choice(["csv", "jsonl", "parquet", "xlsx"])
        line = f"cluster {source} {rng.choice(options)} --eps 1 --min-samples 2 -o {output}"
        check(done := run(line), (line, content))
        assert Path(output).exists() == (done.status == 0)
        Path(output).unlink(missing_ok=True)
        statuses.add(done.status)
    assert 1 in statuses and statuses <= {0, 1}


@pytest.mark.parametrize("options", ["-c name --mask-numbers --clean --by n", "-c x,n"])
def test_changed_models(run, options):
    rng, model = random.Random(options), Path("model")
    run.written(CSV, f"{options} --eps 1 --save model")
    whole, (header, stored, arrays) = model.read_bytes(), contents(model)
    for _ in range(MUTATIONS):
        changed = json.loads(json.dumps(stored))
        node, key = rng.choice(list(places(rng.choice([changed, changed["result"]["stats"]]))))
        node[key] = rng.choice(ODD)
        write(model, header, changed, arrays)
        if rng.random() < 0.2:
            model.write_bytes(mutated(whole, rng))
        check(run("predict model in.csv -o out.csv"), (key, node[key]))
