"""Names come from logs, so they may be anything."""

import shutil
import subprocess
from html.parser import HTMLParser

import pytest
from markdown_it import MarkdownIt

from tabagent_cli.evaluation.results import ComparisonChoice
from tabagent_cli.report.report import Report
from tests.report.stored import around, compiled, compiled_file, measurement, results, rows, task

MARKUP = r"<script>document.title='run'</script>|![x](http://a.test/x) *b* `c` [bold]"
TEX = r"\input{gone} $\nosuch{$ 100% #1 a_b ^~& 日本 😀 é"
FORMULA = "=cmd|' /C calc'!A0"
CONTROL = "\x1b]0;title\x07\x1b[2J\rz\n# heading"
NAMES = MARKUP, TEX, FORMULA, CONTROL


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("hostile")
    own = task(dict.fromkeys(NAMES, around(50)), slices=NAMES, benchmark=MARKUP, name=TEX, reason=CONTROL)
    shares = [measurement("shap", "shap_share_pct", 25, slice=f"feature:{name}", benchmark="#" + TEX) for name in NAMES]
    stored = results(own, task({"bm25": around(50)}, edition=MARKUP), *shares, notes=NAMES)
    stored.comparison = ComparisonChoice(baseline=TEX)
    Report(stored).save(folder, every_figure=True)
    return folder


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.texts, self.links = set(), [], []
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.links += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        self.texts.append(data)


def test_a_spreadsheet_finds_no_formula(folder):
    for path in folder.rglob("*.csv"):
        assert not [text for row in rows(path) for text in (*row, *row.values()) if text.startswith(("=", "@", "+"))]
    assert {MARKUP, TEX, "'" + FORMULA} < {row["method"] for row in rows(folder / "cells.csv")}


def test_markdown_renders_names_as_they_are(folder):
    page = Page(MarkdownIt("commonmark").enable("table").render((folder / "report.md").read_text()))
    assert page.tags == {"h1", "h2", "h3", "p", "strong", "ul", "li", "table", "thead", "tbody", "tr", "th", "td"}
    assert {MARKUP, TEX, FORMULA} < set(page.texts)
    assert "heading" not in page.texts
    assert any(text.startswith("#" + TEX) for text in page.texts)


def test_the_page_escapes_names_and_needs_no_other_file(folder):
    page = Page((folder / "report.html").read_text())
    assert "script" not in page.tags
    assert "img" in page.tags
    assert {MARKUP, TEX} < set(page.texts)
    assert all(link.startswith(("data:", "#")) for link in page.links)


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs chromium")
def test_a_browser_runs_nothing(folder, tmp_path):
    options = "--headless", "--no-sandbox", "--host-resolver-rules=MAP * ~NOTFOUND", f"--user-data-dir={tmp_path}"
    command = ["chromium", *options, "--dump-dom", (folder / "report.html").as_uri()]
    dom = subprocess.run(command, capture_output=True, text=True, check=True, timeout=60).stdout
    assert "<title>TabAgent results</title>" in dom
    assert MARKUP in Page(dom).texts


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")
def test_latex_compiles(folder, saved, tmp_path):
    benchmark = saved(task({"tabagent": around(60), "bm25": around(50)}))
    inputs = "".join(rf"\input{{{path}}}" for each in (folder, benchmark) for path in each.glob("tables/*.tex"))
    compiled(tmp_path, inputs)
    compiled_file(folder / "report.tex", tmp_path)
    assert "Overfull" not in compiled_file(benchmark / "report.tex", tmp_path)


def test_latex_has_no_command_from_a_name(folder):
    text = (folder / "report.tex").read_text()
    assert r"\textbackslash{}input\{gone\} \$\textbackslash{}nosuch\{\$ 100\% \#1 a\_b" in text
    assert "U+65E5U+672C U+1F600 é" in text
    assert r"\input" not in text


def test_plots_draw_what_would_be_broken_maths(folder):
    for name in ("benchmarks-overview", "v1-figure-8"):
        assert (folder / f"figures/{name}.png").read_bytes().startswith(b"\x89PNG")
        assert (folder / f"figures/{name}.pdf").read_bytes().startswith(b"%PDF")


def test_no_control_character_reaches_a_terminal_or_a_file(folder, tabagent):
    shown = tabagent("compare", folder, folder).stdout + tabagent("report", folder, "--out", "again").stdout
    assert MARKUP in shown
    assert r"\x1b[2J" in shown
    for text in (shown, *((folder / name).read_text() for name in ("cells.csv", "report.md", "report.html"))):
        assert not {"\x1b", "\x07"} & set(text)
