"""`--corrections` stays right or is refused, and `--report` serves every kind of row."""

import json
import re
from pathlib import Path

import openpyxl
import pytest
from command import COMPANIES, run  # noqa: F401

NAMES = ["Łodz Mill", "Lodz Mill", "Lodz Mill", "007", "7", "Bond", "Bond", "Acme"]
OPTIONS = "-c name --as text --eps 1"
HEADER = "verdict,a,b,key_a,key_b"


def table(names):
    return "name,n\n" + "".join(f"{name},{at}\n" for at, name in enumerate(names))


def page_data():
    text = Path("review.html").read_text(encoding="utf-8")
    return json.loads(re.search(r'id="data">(.*?)</script>', text)[1])


@pytest.fixture
def marks(run):
    """Makes the rows of a file of corrections, with the keys of the page."""
    run.rows(table(NAMES), f"{OPTIONS} --report review.html")
    Path("out.csv").unlink()
    keys = dict(zip(page_data()["texts"], page_data()["keys"], strict=True))

    def marks(*triples, name="marks.csv"):
        rows = [HEADER.split(","), *([v, a, b, keys[a], keys[b]] for a, v, b in triples)]
        Path(name).write_text("".join(",".join(row) + "\n" for row in rows), encoding="utf-8-sig")
        return rows

    return marks


TWO_MARKS = ("Łodz Mill", "different", "Lodz Mill"), ("007", "same", "Bond")


def partition(run, names, options="--corrections marks.csv"):
    rows = run.rows(table(names), f"{OPTIONS} {options}")
    labels = {row["cluster"] for row in rows} - {"-1"}
    return sorted(sorted(row["name"] for row in rows if row["cluster"] == c) for c in labels)


CORRECTED = [["007", "Bond", "Bond"], ["Lodz Mill", "Lodz Mill"], ["Łodz Mill"]]


def test_marks_follow_their_spellings_into_another_order_and_new_rows(run, marks):
    marks(*TWO_MARKS)
    assert partition(run, NAMES) == CORRECTED
    assert partition(run, ["Zeta", *reversed(NAMES)]) == CORRECTED


def test_copies_stay_with_their_spelling_though_cleaning_makes_all_equal(run):
    Path("marks.csv").write_text("verdict,a,b\nDifferent,ACME,Acme\n")
    found = partition(run, ["Acme", "ACME", "ACME", "Acme"], "--clean --corrections marks.csv")
    assert found == [["ACME", "ACME"], ["Acme", "Acme"]]


def test_a_trip_through_excel(run, marks):
    rows = marks(*TWO_MARKS, ("Łodz Mill", "different", "Acme"))
    workbook = openpyxl.Workbook()
    for row in rows:
        workbook.active.append(row)
    workbook.save("marks.xlsx")
    assert partition(run, NAMES, "--corrections marks.xlsx") == CORRECTED
    # A code page has a look-alike for a letter, or a question mark, and a user adds notes.
    text = "".join(";".join([*row, "geprüft"]) + "\r\n" for row in rows)
    Path("marks.csv").write_bytes(text.replace("Ł", "L", 1).encode("cp1252", "replace"))
    assert partition(run, NAMES) == CORRECTED
    # Where it expects semicolons, it opens and saves each row as one cell.
    lines = [f'"{v},""{a}"",""{b}"",{key_a},{key_b}"' for v, a, b, key_a, key_b in rows[1:]]
    Path("marks.csv").write_text("\n".join([HEADER, *lines]), encoding="utf-8-sig")
    assert partition(run, NAMES) == CORRECTED


def test_rounds_add_up_and_the_page_starts_with_them(run, marks):
    marks(TWO_MARKS[0], name="one.csv")
    marks(*TWO_MARKS, name="two.csv")
    options = "--corrections one.csv --corrections two.csv --report review.html"
    assert partition(run, NAMES, options) == CORRECTED
    assert len({tuple(mark) for mark in page_data()["marks"]}) == 2


def test_they_add_to_other_constraints(run, marks):
    marks(*TWO_MARKS)
    Path("pairs.csv").write_text("8,9\n")
    found = partition(run, NAMES, "--corrections marks.csv --must-link pairs.csv")
    assert found[0] == ["007", "Acme", "Bond", "Bond"]


def test_a_contradiction_shows_its_chain(run, marks):
    marks(("007", "same", "Bond"), ("Acme", "same", "Bond"), name="one.csv")
    marks(("007", "different", "Acme"), name="two.csv")
    error = run.error(table(NAMES), f"{OPTIONS} --corrections one.csv --corrections two.csv")
    chain = "'007' = 'Bond' (row 2 of one.csv) = 'Acme' (row 3 of one.csv), but row 2 of two.csv"
    assert chain in error


def test_an_edited_spelling_is_refused(run, marks):
    marks(*TWO_MARKS)
    edited = table(NAMES).replace("007", "008")
    error = run.error(edited, f"{OPTIONS} --corrections marks.csv")
    assert "Row 3 marks '007', which the input does not have." in error


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("Bond", "Acme", "In row 3, 'Acme' stands beside the key of 'Bond'."),
        ("same", "maybe", "Row 3 has the verdict 'maybe'."),
        ("verdict", "x", "needs the columns verdict, a and b"),
    ],
)
def test_an_edited_file_is_refused(run, marks, old, new, message):
    marks(*TWO_MARKS)
    Path("marks.csv").write_bytes(
        Path("marks.csv").read_bytes().replace(old.encode(), new.encode())
    )
    assert message in run.error(table(NAMES), f"{OPTIONS} --corrections marks.csv")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--corrections marks.csv --report marks.csv", "is the input file"),
        ("--report in.csv", "is the input file"),
        ("--report out.csv", "Two outputs"),
        ("--report -", "only to a file"),
        ("--corrections marks.csv --method optics", "takes no --corrections"),
    ],
)
def test_bad_options(run, marks, options, message):
    marks()
    assert message in run.error(table(NAMES), f"{OPTIONS} {options}")


@pytest.mark.parametrize(
    ("options", "has_links"),
    [
        ("-c name --eps 2 --by city", False),
        ("-c name --words --eps 0.5 --fill", True),
        ("-c name --method hdbscan --min-cluster-size 2", True),
        ("-c name --method snn --k 4 --shared 2", False),
        ("-c orders --eps 1", True),
        ("-c name,orders --metric gower --eps 0.1", True),
        ("-c name --eps 3 --where 'ball(9, key=orders)'", True),
        ("--neighborhood 'same(city)'", False),
    ],
)
def test_a_page_for_any_rows(run, options, has_links):
    labels = run.labels(COMPANIES.read_bytes(), f"{options} --report review.html")
    data = page_data()
    assert sum(data["counts"]) == len(labels)
    assert set(data["labels"]) == set(labels)
    assert data["weakest"] or not has_links
