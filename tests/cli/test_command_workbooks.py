"""Excel's workbooks as the command's input and output."""

import datetime
import io
import zipfile
from pathlib import Path

import openpyxl
import polars as pl
import pytest
from command import run  # noqa: F401

from gdbscan.cli.jobs import FileJob
from gdbscan.cli.tables import workbook_reading

ROWS = [["name", "x"], ["Acmé", 1], ["Acme", 1.5], ["Zed", 9]]
XLSX = {"name": "in.xlsx"}


def book_of(**sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
    return book


def saved(book):
    book.save(content := io.BytesIO())
    return content.getvalue()


def written_cells(run, content, options, name):
    written = run.written(content, options, name=name, output="out.xlsx")
    return list(openpyxl.load_workbook(io.BytesIO(written)).active.rows)


LAYOUTS = {
    "plain": {"a": ROWS},
    "title": {"a": [["Firms"], [], *ROWS]},
    "title that is a column's name": {"a": [["Name"], *ROWS]},
    "empty rows": {"a": [[], *ROWS[:2], [], [" "], *ROWS[2:]]},
    "margin": {"a": [[None, *row] for row in ROWS]},
    "numbers as text": {"a": [*ROWS[:3], ["Zed", "9"]]},
    "notes": {"a": [["Read me"]], "b": ROWS},
    "empty sheets": {"a": [], "b": ROWS, "c": []},
}


@pytest.mark.parametrize("sheets", LAYOUTS.values(), ids=LAYOUTS)
def test_sheets_as_people_lay_them_out(run, sheets):
    content = saved(book_of(**sheets))
    rows = run.rows(content, "-c name --eps 1", **XLSX)
    assert list(rows[0]) == ["name", "x", "cluster", "role", "canonical"]
    assert [(row["name"], row["cluster"]) for row in rows] == [
        ("Acmé", "0"),
        ("Acme", "0"),
        ("Zed", "-1"),
    ]
    assert run.labels(content, "-c x --eps 0.5", name="unnamed") == [0, 0, -1]


def test_several_sheets(run):
    book = book_of(Old=ROWS[:2], New=ROWS)
    content = saved(book)
    assert "one of 'Old', 'New' with --sheet" in run.error(content, "-c x --eps 1", **XLSX)
    assert "No sheet 'Nw'" in run.error(content, "-c x --eps 1 --sheet Nw", **XLSX)
    assert run.labels(content, "-c x --eps 1 --sheet new", **XLSX) == [0, 0, -1]
    book["New"].sheet_state = "hidden"
    assert run.labels(saved(book), "-c x --eps 1", **XLSX) == [-1]
    assert "Read the sheet 'Old'" in run.summary


def test_cells_keep_their_types_and_formats(run):
    day = datetime.datetime(2024, 1, 31)
    mixed = ["007", 7, 0.5, True, day, datetime.time(9), datetime.timedelta(2), "#N/A", None, "=A1"]
    book = book_of(a=[["x", "any", "zip"], *([1, value, 1067] for value in mixed)])
    book["a"]["B11"].data_type = "s"
    book["a"]["B4"].number_format = "0%"
    book["a"]["C2"].number_format = "00000"
    rows = written_cells(run, saved(book), "-c x --eps 0", "in.xlsx")
    for old, new in zip(book["a"].rows, rows, strict=True):
        for a, b in zip(old, new, strict=False):
            assert (a.value, a.data_type, a.number_format) == (
                b.value,
                b.data_type,
                b.number_format,
            )
    rows = run.rows(saved(book), "-c x --eps 0", **XLSX)
    assert [rows[0]["zip"], rows[4]["any"], rows[-1]["any"]] == ["01067", "2024-01-31", "'=A1"]


def test_a_number_beside_a_decimal_comma_is_not_misread(run):
    content = saved(book_of(a=[["x"], [1.234], ["1,5"]]))
    assert "decimal mark" in run.error(content, "--eps 1", **XLSX)


def test_cells_of_a_csv_survive(run):
    texts = ["007", "12345678901234567", "1.50", "=1+1", "#N/A", "1e3"]
    numbers = [12, 123456789012345, -0.5, 0.1 + 0.2]
    header = ["x", "=h", *"abcdefghi"]
    content = "\n".join(",".join(map(str, row)) for row in [header, ["=2", *texts, *numbers]])
    rows = written_cells(run, content, "-c x --eps 0", "in.csv")
    assert [cell.value for cell in rows[1]] == ["=2", *texts, *numbers, -1, "noise", "=2"]
    assert {cell.data_type for row in rows for cell in row} == {"s", "n"}


def test_a_point_between_thousands_makes_no_fraction(run):
    row = written_cells(run, "x;n\n1;1.234\n", "-c x --eps 0", "in.csv")[1]
    assert [cell.value for cell in row[:2]] == [1, "1.234"]


def test_typed_cells_survive(run):
    cells = {
        "x": (1, 1),
        "long": (2**60 + 1, str(2**60 + 1)),
        "infinite": (float("inf"), "inf"),
        "day": (datetime.date(2024, 1, 31), datetime.datetime(2024, 1, 31)),
        "early": (datetime.date(1850, 1, 1), "1850-01-01"),
        "fine": (datetime.datetime(2024, 1, 1, microsecond=1), "2024-01-01 00:00:00.000001"),
    }
    pl.DataFrame({name: [pair[0]] for name, pair in cells.items()}).write_parquet(b := io.BytesIO())
    row = written_cells(run, b.getvalue(), "-c x --eps 0", "in.pq")[1]
    assert [cell.value for cell in row[:-2]] == [pair[1] for pair in cells.values()]


def test_control_codes_survive(run):
    text = " a\x1b[0m _x0041_ _x000D_"
    content = run.written(text, "--eps 0", name="in.txt", output="out.xlsx")
    assert run.rows(content, "-c text --eps 0", **XLSX)[0]["text"] == text


def test_a_formula_with_no_result(run):
    content = saved(book_of(a=[["x"], [1], ["=A2"]]))
    assert "formula in A3 has no stored result" in run.error(content, "--eps 0", **XLSX)


@pytest.mark.parametrize(
    ("content", "message"),
    [("a\nb\nc\n", "3 rows are past"), ("é" * 32_768, "Row 1 of the column 'text'")],
    ids=["rows", "characters"],
)
def test_excels_limits_stop_the_run_before_it_starts(run, monkeypatch, inject, content, message):
    inject(overrides={workbook_reading.MAX_ROWS: 3})
    monkeypatch.delattr(FileJob, "call")
    assert message in run.error(content, "--eps 0", name="in.txt", output="out.xlsx")
    assert not Path("out.xlsx").exists()


def test_small_files_that_mean_too_much(run):
    with zipfile.ZipFile(bomb := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("xl/sharedStrings.xml", bytes(2**24 + 1))
    assert "100 times its size" in run.error(bomb.getvalue(), "--eps 0", **XLSX)
    book = book_of(a=[[1]] * 1300)
    book["a"]["XFD1"] = 1
    assert "20,000,000 cells" in run.error(saved(book), "--eps 0", **XLSX)


def test_a_workbook_is_never_replaced_by_one_sheet(run):
    content = saved(book_of(a=ROWS))
    error = run.error(content, "-c x --eps 1 --overwrite-input", output="in.xlsx", **XLSX)
    assert "would lose its other sheets" in error
    assert Path("in.xlsx").read_bytes() == content
