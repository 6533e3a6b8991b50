"""A user's own method, named as FILE.py:Class or module:Class."""

import json
import os
import pickle
import shutil
import sys
from functools import reduce

import pytest

from tabagent_cli.evaluation.config import DecisionSettings
from tabagent_cli.evaluation.plan import Request, plan_evaluation
from tabagent_cli.evaluation.results import read_results
from tests.set_files import travel_decisions, write_folder

MINE = """\
class Mine:
    model = "one tool first"

    def __init__(self, first="sign_in", token=""):
        self.first = first

    def fit(self, train):
        self.ids = [candidate.id for candidate in train.candidates]
        return self

    def score(self, queries):
        return [[name == self.first for name in self.ids] for query in queries]
"""
SCORE = "[[name == self.first for name in self.ids] for query in queries]"
SIGN_IN, WEATHER = 40, 20
"""The share of the decisions that need each of these tools."""


@pytest.fixture(autouse=True)
def my_files(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    write_folder(tmp_path / "set", travel_decisions(10))
    (tmp_path / "mine.py").write_text(MINE)


@pytest.fixture
def evaluate(tabagent, tmp_path):
    """Give the first method's share of right first choices, and how many units came from the cache."""

    def run(*options, method="mine.py:Mine", **how):
        command = "eval", "set", "-m", method, "--metric", "ndcg_at_1", "--out", "R", "--json", *options
        cells = json.loads(tabagent(*command, **how).stdout)["cells"]
        return round(cells[0]["value"]), read_results(tmp_path / "R").units.cached

    return run


@pytest.mark.parametrize("method", ["mine.py:Mine", "mine:Mine", "lab.ideas.first:Mine", "lab/ideas/first.py:Mine"])
def test_its_rows_carry_the_name_of_its_class(evaluate, tmp_path, method):
    (tmp_path / "lab" / "ideas").mkdir(parents=True)
    (tmp_path / "lab" / "ideas" / "first.py").write_text(MINE)
    assert evaluate("-m", "bm25", method=method) == (SIGN_IN, 0)
    mine, bm25 = read_results(tmp_path / "R").tasks[0].methods
    assert (mine.name, mine.model, len(mine.checksums), bm25.name) == ("Mine", "one tool first", 1, "bm25")


@pytest.mark.parametrize(
    "changes",
    [
        {SCORE: f"__import__('pandas').DataFrame({SCORE})"},
        {"return self": "return __import__('sklearn.dummy').dummy.DummyClassifier().fit([[0]], [0])"},
        {"class Mine:": "class Mine(dict):", "def __init__": "first = 'sign_in'\n    def unused"},
    ],
    ids=["scores in a data frame", "fit returns its inner model", "a constructor with no signature"],
)
def test_common_ways_to_write_it_give_the_same_score(evaluate, tmp_path, changes):
    (tmp_path / "mine.py").write_text(reduce(lambda text, change: text.replace(*change), changes.items(), MINE))
    assert evaluate() == (SIGN_IN, 0)


def test_parameters_reach_it_and_are_recorded_without_secrets(evaluate, tmp_path):
    evaluate()
    secret = "sk-proj-" + "Xy7Qm2" * 8
    assert evaluate("--set", "Mine.first=get_weather", "--set", f"Mine.token={secret}") == (WEATHER, 0)
    assert read_results(tmp_path / "R").tasks[0].methods[0].parameters["first"] == "get_weather"
    assert secret not in (tmp_path / "R" / "manifest.json").read_text()


def test_a_class_that_takes_a_seed_is_fitted_once_for_each(evaluate, tmp_path):
    seeded = MINE.replace('token=""', "seed=0").replace("= first", '= ["sign_in", "get_weather"][seed]')
    (tmp_path / "mine.py").write_text(seeded)
    assert evaluate("--set", "seeds=[0, 1]") == ((SIGN_IN + WEATHER) / 2, 0)


def test_an_edit_of_its_file_of_what_it_imports_or_of_what_it_reads_is_never_served_from_the_cache(evaluate, tmp_path):
    late_import = "from its_helper import first\n        self.first = first()"
    (tmp_path / "mine.py").write_text(MINE.replace("self.first = first", late_import))
    (tmp_path / "its_helper.py").write_text("def first():\n    with open('first.txt') as file: return file.read()")
    (tmp_path / "first.txt").write_text("sign_in")
    assert [evaluate(), evaluate(), evaluate("--metric", "mrr")] == [(SIGN_IN, 0), (SIGN_IN, 5), (SIGN_IN, 5)]
    (tmp_path / "first.txt").write_text("get_weather")
    assert evaluate() == (WEATHER, 0)
    (tmp_path / "its_helper.py").write_text("def first():\n    return 'sign_in'")
    assert evaluate() == (SIGN_IN, 0)
    (tmp_path / "mine.py").write_text(MINE.replace("sign_in", "get_weather"))
    assert evaluate() == (WEATHER, 0)


def test_an_edit_that_keeps_the_size_and_time_of_a_module_on_the_path_counts(evaluate, tmp_path, monkeypatch):
    (module := tmp_path / "elsewhere" / "far_away.py").parent.mkdir()
    monkeypatch.setattr(sys, "dont_write_bytecode", False)
    sys.path.append(str(module.parent))
    for first, expected in (("'sign_in'    ", SIGN_IN), ("'get_weather'", WEATHER)):
        module.write_text(MINE.replace('"sign_in"', first))
        os.utime(module, (0, 0))
        assert evaluate(method="far_away:Mine") == (expected, 0)


def test_it_runs_on_several_cores_and_in_shards(evaluate, tabagent, tmp_path):
    assert evaluate("--jobs", 2, "--no-cache") == (SIGN_IN, 0)
    shard = "eval", "set", "-m", "mine.py:Mine", "--metric", "ndcg_at_1", "--shard"
    tabagent(*shard, "1/2", "--out", "one")
    tabagent(*shard, "2/2", "--out", "two")
    (tmp_path / "mine.py").write_text(MINE + "# edited\n")
    tabagent(*shard, "2/2", "--out", "edited")
    (tmp_path / "mine.py").write_text("raise SystemExit('a report imports no code')")
    tabagent("report", "one", "two", "--out", "merged")
    assert (tmp_path / "merged" / "scores.jsonl").read_bytes() == (tmp_path / "R" / "scores.jsonl").read_bytes()
    assert "not from the same run" in tabagent("report", "one", "edited", "--out", "mixed", status=2).stderr


def test_its_sources_travel_to_a_worker_that_lacks_them(tmp_path, monkeypatch):
    (tmp_path / "lab").mkdir()
    (tmp_path / "lab" / "mine.py").write_text(MINE.replace("= first", "= FIRST") + "from its_constants import FIRST")
    (tmp_path / "lab" / "its_constants.py").write_text("FIRST = 'get_weather'")
    request = Request(methods=[f"{tmp_path}/lab/mine.py:Mine"])
    unit = plan_evaluation(tmp_path / "set", DecisionSettings(), request).units[0]
    shutil.rmtree(tmp_path / "lab")
    monkeypatch.delitem(sys.modules, "its_constants")
    monkeypatch.setattr("tabagent_cli.evaluation.own_methods._classes", {})
    assert pickle.loads(pickle.dumps(unit.for_a_worker()))().scores[:6].tolist() == [0, 0, 0, 0, 1, 0]


def test_what_it_prints_or_changes_in_the_data_reaches_no_other_method(tabagent, tmp_path):
    wipe = "print('hello'); [each.context.clear() for each in train.decisions]"
    (tmp_path / "mine.py").write_text(MINE.replace("return self", wipe))
    command = "eval", "set", "--json", "--no-cache", "--metric", "map"
    beside = json.loads(tabagent(*command, "-m", "mine.py:Mine", "-m", "bm25").stdout)["cells"][1]
    assert beside == json.loads(tabagent(*command, "-m", "bm25").stdout)["cells"][0]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("return self", "return 1 / 0", "mine.py, line 9: ZeroDivisionError: division by zero\n    return 1 / 0"),
        ("return self", "__import__('json').loads('{')", "mine.py, line 9: JSONDecodeError"),
        ("return self", "raise SystemExit(0)", "mine.py, line 9: SystemExit"),
        ("return self", "return self)", "mine.py, line 9: SyntaxError: unmatched ')'"),
        ("class Mine:", "import no_such_thing\nclass Mine:", "mine.py, line 1: ModuleNotFoundError"),
        (SCORE, "[[1, 2] for query in queries]", "mine.py, line 11: score returned the shape (2,) for a query that"),
        (SCORE, "[[1] * 6]", "mine.py, line 11: score returned 1 rows for 4 queries"),
        (SCORE, "[[float('nan')] * 6 for query in queries]", "mine.py, line 11: score returned NaN"),
        (SCORE, "[self.ids for query in queries]", "mine.py, line 11: score returned something other than numbers"),
        (SCORE, "None", "mine.py, line 11: score returned a NoneType"),
        (SCORE, "(query.label for query in queries)", "mine.py, line 12: AttributeError"),
        ("def score", "def predict", "has no method 'score'"),
        ("class Mine", "class Mime", "mine.py: has no class 'Mine'; did you mean 'Mime'?"),
        ('first="sign_in"', "first", "missing a required argument: 'first'; give it with --set Mine.PARAMETER"),
    ],
)
def test_a_fault_in_it_gives_one_message_with_its_line(tabagent, tmp_path, old, new, message):
    (tmp_path / "mine.py").write_text(MINE.replace(old, new))
    assert message in tabagent("eval", "set", "-m", "mine.py:Mine", "--out", "R", status=2).stderr
    assert not (tmp_path / "R").exists()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("-m mine.py", "name the class too"),
        ("-m mine.py:", "as in mine.py:MyMethod"),
        ("-m bm25 --out set", "is the set being read"),
        ("-m gpt-4.1", "unknown method 'gpt-4.1'"),
        ("-m gone.run", "gone.run: cannot read it"),
        ("-m gone.py:Mine", "gone.py: no such file"),
        ("-m gone:Mine", "gone: no such module"),
        ("-m mine.py:Mine --set Mine.frist=1", "did you mean 'first'?"),
        ("-m mine.py:Mine --set Mine=1", "expected Mine.PARAMETER=VALUE"),
        ("-m mine.py:Mine -m mine:Mine", "another method named 'Mine'"),
        ("-m bm25 --set Mine.first=1", "unknown key 'Mine'"),
    ],
)
def test_a_wrong_option_is_named(tabagent, options, message):
    assert message in tabagent("eval", "set", *options.split(), status=2).stderr


@pytest.mark.parametrize(
    "config",
    [
        {"benchmark": "b", "sets": {"d": "set"}, "methods": ["mine.py:Mine"]},
        {"benchmark": "b", "sets": {"d": "set"}, "decisions": {"d": {"methods": ["mine:Mine"]}}},
        {"study": "errors", "sets": [{"source": "set", "methods": ["mine.py:Mine"]}]},
    ],
)
def test_a_config_cannot_make_us_import_code(tabagent, tmp_path, config):
    (tmp_path / "mine.py").write_text("open('imported', 'w').close()\n" + MINE)
    (tmp_path / "config.yaml").write_text(json.dumps(config))
    assert "only --method can name it" in tabagent("reproduce", "config.yaml", status=2).stderr
    assert not (tmp_path / "imported").exists()


def test_a_study_takes_it_and_notices_an_edit(tabagent, tmp_path):
    def first_decision():
        tabagent("reproduce", "study.yaml", "-m", "mine.py:Mine", "--out", "R")
        return read_results(tmp_path / "R").tasks[0].decisions[0].scores["Mine"]["p_at_r"]

    (tmp_path / "study.yaml").write_text(json.dumps({"study": "task-complexity", "sets": [{"source": "set"}]}))
    assert first_decision() == 0
    (tmp_path / "mine.py").write_text(MINE.replace("sign_in", "get_weather"))
    assert first_decision() == 1
