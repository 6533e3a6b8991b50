"""Which studies run, on which data, and what a mistake gives."""

import pytest

from tabagent_cli.benchmarks.tau2 import by_agent
from tabagent_cli.evaluation.config import shipped_configs
from tabagent_cli.evaluation.results import read_results
from tabagent_cli.evaluation.studies.study import STUDIES, read_study
from tabagent_cli.traces.formats.tau2 import Tau2Run
from tabagent_cli.traces.run import ToolCall
from tests.appworld_files import SPLITS, write, write_experiment, write_root
from tests.studies.stored import TOOLS, plain_decisions

TRIAGE = {"benchmark": "example", "methods": ["chance"], "decisions": {"ticket-triage": {}}}
ON_TRIAGE = {"sets": [{"source": "desk", "decision": "ticket-triage"}], "methods": ["popularity"]}


def test_every_study_ships_a_valid_config_under_its_name():
    shipped = {name: read_study(path).study for name, path in shipped_configs("studies").items()}
    assert shipped == {name: name for name in STUDIES}


def test_all_adds_the_studies_and_a_failing_one_stops_no_other(reproduce, shipped_here, tmp_path):
    write(shipped_here / "desk.yaml", TRIAGE)
    write(shipped_here / "studies" / "a.yaml", {"study": "shap", **ON_TRIAGE})
    write(shipped_here / "studies" / "b.yaml", {"study": "task-complexity", **ON_TRIAGE})
    assert "shap: desk: methods: popularity has no card" in reproduce("all", status=2)
    results = read_results(tmp_path / "out")
    assert [(task.study, list(task.decisions[0].scores)) for task in results.tasks] == [
        ("", ["chance"]),
        ("task-complexity", ["popularity"]),
    ]
    assert len(results.tasks[0].decisions) == len(results.tasks[1].decisions)
    assert [row.reason[:7] for row in results.measurements] == ["failed:"]
    assert [task.study for task in reproduce("all", "--quick").tasks] == [""]


@pytest.mark.parametrize(
    ("name", "settings", "arguments", "message"),
    [
        ("transfr", {}, (), "did you mean 'transfer'"),
        ("overload", {"draw": 3}, (), "unknown key 'draw'; did you mean 'draws'"),
        ("overload", {}, ("--set", "draws=0"), "--set draws: draws"),
        ("overload", {}, ("--quick",), "is a study"),
        ("overload", {}, ("--protocol", "paper"), "is a study"),
        ("overload", {"methods": ["oracle"]}, (), "oracle is a bound"),
        ("overload", {"choice": {"decision": "rankin"}}, (), "did you mean 'ranking'"),
        ("overload", {"methods": ["dsr-ft"]}, (), "no result at all"),
        ("transfer", {}, (), "every decision needs a 'slice'"),
        ("head-ablation", {"heads": ["catbost"]}, (), "did you mean 'catboost'"),
    ],
)
def test_a_mistake_is_named(study, name, settings, arguments, message):
    assert message in study(name, TOOLS, plain_decisions(6), *arguments, status=2, **settings)


def test_a_policy_has_no_right_answers_to_count(study):
    assert "is a policy decision" in study("statistics", "ab", [{"rewards": {"a": 1, "b": 0}}] * 2, status=2)


def test_method_and_set_reach_the_study_and_its_source(study):
    arguments = "--method", "tabagent", "--set", "head.without=[prior]"
    results = study("errors", TOOLS, plain_decisions(), *arguments, choice={"methods": ["chance"]})
    (run,) = results.tasks[0].methods
    assert run.model.endswith("without prior")


def test_task_complexity_takes_ratings_from_evaluations_and_the_ground_truth(reproduce, tmp_path):
    root = write_root(tmp_path / "world")
    command = "task-complexity", "-m", "popularity", "--set", f"data.root={root}", "--set", "folds.count=2"
    reproduce(*command, status=2)
    assert "no task has a `difficulty`" in read_results(tmp_path / "out").measurements[0].reason
    write_experiment(
        root / "experiments" / "outputs" / "one", "test_normal", dict.fromkeys(SPLITS["test_normal"], False)
    )
    for task in SPLITS["train"]:
        write(root / "data" / "tasks" / task / "ground_truth" / "metadata.json", {"difficulty": 3})
    (task,) = reproduce(*command).tasks
    # One scenario is easy and the other hard, so what is popular in training is always wrong.
    assert (task.kind, [each.scores["popularity"]["accuracy"] for each in task.decisions]) == ("single-class", [0] * 4)


def test_an_agents_runs_of_a_task_are_merged_and_only_shared_domains_count():
    solved = [("x/claude-3-7-sonnet-20250219", "retail", tool) for tool in "ab"]
    solved += [("gpt-4.1-2025-04-14", "retail", "a"), ("_gpt-4.1__base__all_", "airline", "c")]
    runs = [
        Tau2Run(id=str(n), task="", request="hi", events=[ToolCall(tool)], domain=domain, task_id="1", agent=agent)
        for n, (agent, domain, tool) in enumerate(solved)
    ]
    catalogs = {"retail": {"a": "", "b": ""}, "airline": {"c": ""}}
    assert [(each.slice, each.group, each.chosen) for each in by_agent(runs, catalogs).decisions] == [
        ("claude-3.7-sonnet", "retail/1", ("a", "b")),
        ("gpt-4.1", "retail/1", ("a",)),
    ]
