"""The documentation's own commands and code."""

import shlex

from tests.doc_files import blocks


def test_the_tutorial_runs_as_written(tabagent, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names, printed = {}, ""
    for language, block in blocks("tutorial.md", "1.", "2.", "3.", "4."):
        if language == "sh":
            printed = tabagent(*shlex.split(block)[1:]).stdout
        elif language == "python":
            exec(block, names)
        else:
            assert block in printed
    assert names["shortlist"]
    assert "Made-up data" in (tmp_path / "help-desk" / "report.html").read_text()
    assert (tmp_path / "careful-head" / "manifest.json").is_file()


def test_the_cards_page_runs(tabagent, tmp_path):
    (_, commands), (_, card) = blocks("cards.md", "Cards", "The file")
    for command in commands.splitlines():
        tabagent(*shlex.split(command)[1:])
    (tmp_path / "shown.yaml").write_text(card)
    assert (
        "jaccard of context.request against description" in tabagent("schema", "check", "shown.yaml", "my-set").stdout
    )


def test_the_example_log_replaces_no_other_file(tabagent, tmp_path):
    (tmp_path / "mine").write_text("mine")
    assert "is there already" in tabagent("example-logs", "--out", "mine", status=2).stderr
    assert (tmp_path / "mine").read_text() == "mine"


def test_the_estimators_page_runs(capsys):
    exec(blocks("head.md", "scikit-learn")[0][1], {})
    assert "bugs" in capsys.readouterr().out
