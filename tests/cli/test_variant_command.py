"""Each variant as a `--method`."""

import numpy as np
import pytest
from command import run  # noqa: F401
from test_variants import flats, nested, words

import gdbscan as gd


def table(points, names="xyzw"):
    lines = [names[: points.shape[1]], *(map(repr, row) for row in points.tolist())]
    return "".join(",".join(line) + "\n" for line in lines)


@pytest.mark.parametrize(
    ("options", "call"),
    [
        ("snn --k 9 --shared 7", lambda x: gd.snn(x, 9, 7, 5)),
        ("snn --k 9 --shared 7 --no-mutual", lambda x: gd.snn(x, 9, 7, 5, mutual=False)),
        ("lsdbc --k 9 --alpha 1 --dim 2", lambda x: gd.lsdbc(x, 9, 1, dim=2)),
        (
            "predecon --eps 0.3 --delta 0.01 --kappa 4 --max-dim 2 --min-samples 3",
            lambda x: gd.predecon(x, 0.3, 3, delta=0.01, kappa=4, max_dim=2),
        ),
        ("4c --eps 0.3 --max-dim 1", lambda x: gd.four_c(x, 0.3, 5, max_dim=1)),
        (
            "copac --k 12 --eps 0.05 --weighting erfc --filter relative --alpha 1.9",
            lambda x: gd.copac(x, 12, 0.05, 5, weighting="erfc", filter="relative", alpha=1.9),
        ),
        ("eric --k 12 --tau 0.05 --delta 0.2", lambda x: gd.eric(x, 12, 5, tau=0.05, delta=0.2)),
    ],
)
def test_a_method_gives_the_library_s_labels(run, options, call, tmp_path):  # noqa: F811
    points = flats(200)
    (tmp_path / "in.csv").write_text(table(points))
    assert run(f"cluster in.csv -c x..z --method {options} -o out.csv").status == 0
    labels = np.loadtxt("out.csv", int, delimiter=",", skiprows=1, usecols=3)
    assert labels.max() > 0 and labels.tolist() == call(points).labels.tolist()


def test_snn_takes_text(run):  # noqa: F811
    strings = words(60)
    labels = run.labels("\n".join(["name", *strings]), "--method snn --k 5 --shared 4")
    assert labels == gd.snn(strings, 5, 4, 2).labels.tolist()


def test_rows_say_what_their_cluster_is(run):  # noqa: F811
    rows = run.rows(table(nested()) + "1,,1,1\n", "-c x..w --method eric --k 20 --alpha 0.95")
    described = {(row["cluster"], row["dimensionality"], row["parents"]) for row in rows}
    wanted = [("0", "1", "1"), ("1", "2", "2"), ("2", "3", "-1"), ("3", "1", "-1"), ("-1", "", "")]
    assert described == set(wanted)
    options = "-c =a,b --method predecon --eps 1 --delta 0.01"
    rows = run.rows("=a,b\n0,0\n0,1\n9,9\n", options)
    assert [row["preferred"] for row in rows] == ["'=a", "'=a", ""]


def test_subclu_writes_every_subspace(run):  # noqa: F811
    rows = run.rows("x,y\n0,0\n0,1\n1,50\n70,51\n99,99\n", "-c x,y --method subclu --eps 1")
    assert {name: " ".join(row[name] for row in rows) for name in list(rows[0])[2:]} == {
        "cluster": "0 0 1 3 -1",
        "role": "core core core core noise",
        "subspace": "x,y x,y x y ",
        "cluster[x,y]": "0 0 -1 -1 -1",
        "cluster[x]": "1 1 1 -1 -1",
        "cluster[y]": "2 2 3 3 -1",
    }
    assert run.labels("x\n0\n9\n", "--method subclu --eps 1") == [-1, -1]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--method snn --k 3", "needs --shared"),
        ("--method copac --k 9 --eps 1", "k=9 needs 9 objects"),
        ("--method 4c --eps 1 --tau 1", "use --method eric"),
        ("--eps 1 --no-mutual", "use --method snn"),
    ],
)
def test_wrong_options_are_named(run, options, message):  # noqa: F811
    assert message in run.error("x,y\n0,0\n0,1\n", f"-c x,y {options}")
