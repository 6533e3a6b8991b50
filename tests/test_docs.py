"""The manual: its links, its commands and its code. The tutorial, the hooks and the servers test their own pages."""

import gzip
import re
import runpy
import shlex
import shutil
import subprocess
import sys

import pytest
from typer.main import get_command

from tabagent_cli.cli import app
from tabagent_cli.evaluation.registry import METHOD_NAMES
from tests.doc_files import ROOT, blocks
from tests.log_files import calling, chat_run, write_json, write_lines
from tests.set_files import CANDIDATES, travel_decisions, write_folder

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")), ROOT / "results" / "README.md"]
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.relative_to(ROOT).as_posix())


def anchors(page):
    headings = re.findall(r"^#+ (.+)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@each_page
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#\s]*)#?([^)\s]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), f"{path}#{anchor}"


def test_every_command_in_the_manual_has_options_that_exist():
    lines = [line for page in PAGES for line in re.findall(r"^ *tabagent ([a-z].*)", page.read_text(), re.MULTILINE)]
    assert len(lines) > 50
    for line in lines:
        command, words = get_command(app), shlex.split(line.rstrip("\\"), comments=True)
        while hasattr(command, "commands"):
            command = command.commands[words.pop(0)]
        known = {name for parameter in command.params for name in (*parameter.opts, *parameter.secondary_opts)}
        assert {word.partition("=")[0] for word in words if word.startswith("-")} <= known, line


def test_the_command_reference_is_current_and_names_every_method():
    reference = runpy.run_path(str(ROOT / "scripts" / "command_reference.py"))["reference"]()
    assert (ROOT / "docs" / "commands.md").read_text() == reference
    assert set(METHOD_NAMES) <= set(re.findall(r"[\w-]+", reference))


def test_the_pages_show_the_stored_measurements():
    script = runpy.run_path(str(ROOT / "scripts" / "measure" / "pages.py"))
    for page in script["PAGES"]:
        assert page.read_text() == script["current"](page), "run: python scripts/measure pages"
    shown = {name for page in script["PAGES"] for _, name in script["MARKED"].findall(page.read_text())}
    assert shown == {"headline", *script["TABLES"]} >= {path.stem for path in script["RESULTS"].glob("*")}


def test_the_headline_gives_the_mean_and_the_worst_case_and_says_what_was_not_run(tmp_path):
    (tmp_path / "rival.csv").write_text("set,p_at_r,their_p_at_r,error_cut\na,90,80,50\nb,78,80,-10\n")
    (tmp_path / "rival-time.csv").write_text("set,ms,their_ms\na,1,8\nb,4,8\n")
    (tmp_path / "peer.csv").write_text("not_run\nno time was left\n")
    headline = runpy.run_path(str(ROOT / "scripts" / "measure" / "pages.py"))["block"]("headline", tmp_path)
    assert "| 2 | 20.0% fewer errors | 2.0 points behind, on b |" in headline
    assert "| 2 | 4.0 times as fast | 2.0 times, on b |" in headline
    assert "| not run | no time was left |" in headline


def test_the_readme_leads_to_every_page():
    readme = (ROOT / "README.md").read_text()
    assert [page.name for page in ROOT.glob("docs/*.md") if f"docs/{page.name}" not in readme] == []


EXAMPLES = (
    *("../README.md", "formats.md", "head.md", "logs.md", "python.md", "results.md"),
    *(
        "cards.md#Discovery",
        "cards.md#Operators",
        "cards.md#Synthesis",
        "tutorial.md#Onboarding",
        "extending.md#Rankings",
    ),
)
"""Pages, or the start of a section's heading after a `#`."""
NEEDS_MORE = re.compile(r"reproduce (appworld|all)|llm|report mine|-m MyMethod")
"""Real data, an LLM, or the results of a method of your own. Other tests run these."""


@pytest.fixture
def users_files(tmp_path):
    """Made-up files under the names that the examples use."""
    decisions = travel_decisions(15)
    write_folder(tmp_path / "my-set", decisions)
    runs = [chat_run(each["context"]["request"], *each["chosen"], reward=1) for each in decisions]
    log = write_lines(tmp_path / "logs" / "monday.jsonl", runs[:20])
    log.with_name("tuesday.jsonl.gz").write_bytes(gzip.compress(write_lines(tmp_path / "rest", runs[20:]).read_bytes()))
    write_json(
        tmp_path / "tools.json", [{"name": each["id"], "description": each["description"]} for each in CANDIDATES]
    )
    rows = [f"question {number},{model},{number % 2}\n" for number in range(30) for model in ("big", "small")]
    (tmp_path / "routing.csv").write_text("prompt,model,score\n" + "".join(rows))
    (tmp_path / "corrections.csv").write_text(f"request,label\nWill it rain?,{CANDIDATES[0]['id']}\n")
    write_lines(tmp_path / "router.jsonl", [calling("Charged twice", "route", {"team": "billing"})])
    call = {"server_name": "wiki", "tool_name": "search"}
    write_lines(tmp_path / "gateway.jsonl", [calling("Holiday rules", "execute-tool", call)])
    for name in ("results/appworld", "runs/before", "runs/after"):
        shutil.copytree(ROOT / "tests" / "stored" / "v1" / "results", tmp_path / name)


@pytest.mark.parametrize("page", EXAMPLES)
def test_the_examples_run(page, users_files, tabagent, tmp_path):
    examples = blocks(*page.split("#"))
    if any("--out my-set" in block for _, block in examples):
        shutil.rmtree(tmp_path / "my-set")
    ran = 0
    for language, block in examples:
        if language == "python":
            ran += 1
            subprocess.run([sys.executable, "-c", block], cwd=tmp_path, check=True)
        for line in block.replace("\\\n", "").splitlines() if language == "sh" else ():
            if line.startswith("tabagent ") and not NEEDS_MORE.search(line):
                ran += 1
                tabagent(*shlex.split(line, comments=True)[1:])
    assert ran
