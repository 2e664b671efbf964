"""The review page, in a real browser."""

import csv
import os
import shutil
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from command import COMPANIES, run  # noqa: F401
from playwright.sync_api import sync_playwright

from gdbscan.pairs import Pairs
from gdbscan.review import links
from gdbscan.review import page as pages

pytestmark = pytest.mark.slow

FIRMS = COMPANIES.read_text(encoding="utf-8")
OPTIONS = "-c name --clean --eps 3 --report review.html"
DAIRY, DIARY = "Brambleworth Dairy Co", "Brambleworth Diary Co"


class Tab:
    """A browser's tab, which notes each error and each request."""

    def __init__(self, page):
        self.page = page
        self.trouble = []
        page.on("pageerror", self.trouble.append)
        page.on("console", lambda message: self.trouble.append(message.text))
        page.on("request", lambda sent: sent.url.endswith(".html") or self.trouble.append(sent.url))

    def open(self):
        self.page.goto(Path("review.html").resolve().as_uri())

    def type(self, keys):
        self.page.keyboard.type(keys)

    def texts(self, selector):
        return self.page.locator(selector).all_text_contents()

    def download(self, name):
        with self.page.expect_download() as download:
            self.type("e")
        download.value.save_as(name)
        with open(name, encoding="utf-8-sig", newline="") as file:
            return [row[:3] for row in csv.reader(file)][1:]


@pytest.fixture(scope="module")
def shared_tab():
    path = shutil.which("chromium")
    if path is None:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("There is no chromium on the PATH.")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=path, args=["--disable-gpu"])
        yield Tab(browser.new_page(offline=True, viewport={"width": 900, "height": 400}))


@pytest.fixture
def tab(shared_tab):
    shared_tab.trouble.clear()
    yield shared_tab
    shared_tab.page.evaluate("localStorage.clear()")
    assert not shared_tab.trouble


def clusters_by_name(run, options):
    return {row["name"]: int(row["cluster"]) for row in run.rows(FIRMS, options)}


def test_two_rounds_by_keyboard(run, tab):
    before = clusters_by_name(run, OPTIONS)
    assert before[DAIRY] == before[DIARY] and before["zorvath logistics"] == -1
    tab.open()
    assert tab.texts("h2")[0] == DAIRY
    assert tab.texts(".card:first-child .kind") == ["2 rows", "1 row", "1 row", "Weakest link"]
    tab.type("jjjdd")  # The second key meets the same pair as the weakest link.
    assert tab.download("first.csv") == [["different", DAIRY, DIARY]]

    clusters_by_name(run, f"{OPTIONS} --corrections first.csv")
    tab.open()
    tab.type("/LOGISTICS zor\nps")
    assert "nothing to be compared with" in tab.texts("#status")[0]
    tab.type("3s")
    assert len(tab.download("second.csv")) == 2

    after = clusters_by_name(run, f"{OPTIONS} --corrections second.csv")
    assert after[DIARY] != after[DAIRY] == after[f"{DAIRY}."]
    assert after["zorvath logistics"] == after["Zorvath Logistik GmbH"] >= 0


def test_marks_outlive_a_reload_can_be_undone_and_never_contradict(run, tab):
    run.rows(FIRMS, OPTIONS)
    tab.open()
    tab.type("ja")
    tab.page.reload()
    assert tab.texts(".line [aria-pressed=true]") == ["Same"] * 3
    tab.type("jjpjd")
    assert f"{DIARY}\u2069” would be both" in tab.texts("#status")[0]
    assert tab.texts("#status")[0].count("=") == 2
    tab.type("u")
    assert tab.texts("[data-view=marks] .count") == ["0"]
    line = tab.page.get_by_role("group", name=f"{DIARY}, 1 row")
    line.get_by_role("button", name="Different").click()
    tab.type("4")
    assert tab.texts(".texts bdi") == [f"{DAIRY}.", DIARY]
    tab.type("x")
    assert tab.download("none.csv") == []
    run.rows(FIRMS, f"{OPTIONS} --corrections none.csv")
    assert "--corrections: 0 marks." in run.summary


def test_text_stays_text(run, tab):
    texts = [
        "</script><script>alert(1)</script><!--",
        '<img src="picture.png"> $data &amp;',
        "=1+1",
        "@SUM(A1);=A1",
        "007",
        'two\nlines, "quoted" \u202e\x1b',
    ]
    content = pl.DataFrame({"<b>name</b>": texts}).write_csv()
    run.rows(content, "--as text --eps 99 --report review.html")
    tab.open()
    escaped = [*texts[:-1], 'two\nlines, "quoted" \\u202e\\u001b']
    assert sorted(tab.texts(".line:not(.pair) bdi")) == sorted(escaped)
    assert tab.texts("img, b") == []
    tab.type("ja")
    assert {cell for row in tab.download("marks.csv") for cell in row[1:]} == {
        *("'" + text.replace(";", ",") for text in texts[:-1]),
        'two lines, "quoted" \u202e ',
    }
    assert run.labels(content, "--as text --eps 0 --corrections marks.csv") == [0] * 6
    policy = tab.page.locator("meta[http-equiv=Content-Security-Policy]").get_attribute("content")
    assert policy.startswith("default-src 'none';") and "unsafe" not in policy


def test_a_large_page_draws_only_what_is_seen(run, tab):
    n = 2_000
    rows = np.arange(n)
    labels = np.maximum(rows // 2 - n // 4, 0)  # One cluster has half of the rows.
    texts = [f"firm {row}" for row in range(n)]
    entries = pages.PageEntries(texts, texts, np.ones(n, int), rows + 2, labels, rows < 0)
    nothing = Pairs.concatenate([])
    text = pages.render("firms.csv", [], entries, links.Links(nothing, nothing, 1), [])
    Path("review.html").write_text(text, encoding="utf-8")
    tab.open()
    assert len(tab.texts(".line")) < 100
    tab.type("j" * 9 + "\n")
    assert len(tab.texts(".card:first-child .line")) == 208
    tab.page.locator(".line").last.focus()
    tab.type("n")
    assert tab.texts("#place") == ["Page 2 of 13"]
    tab.type("/ 999")
    assert tab.texts(".texts bdi")[:2] == ["firm 0", "firm 999"]
