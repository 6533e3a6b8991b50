import json
import os

import psutil
import pytest

from tabagent_cli.base.cache import FileCache
from tabagent_cli.base.errors import NotAvailable, TabAgentError
from tabagent_cli.evaluation.baselines.paper_recipe import threads
from tabagent_cli.evaluation.baselines.simple import Bm25
from tabagent_cli.evaluation.config import DecisionSettings
from tabagent_cli.evaluation.plan import Request, plan_evaluation
from tabagent_cli.evaluation.results import read_results
from tabagent_cli.evaluation.workers import local_workers
from tabagent_cli.schema import operators
from tests.batch.conftest import installation, wait_until
from tests.set_files import CITIES, TOOLS, travel_decisions, write_folder

EVAL = "eval", "set", "--out", "R", "-m", "bm25", "-m", "popularity"


@pytest.fixture
def counts(tmp_path):
    return lambda folder="R": tuple(read_results(tmp_path / folder).units.model_dump().values())


@pytest.fixture
def entries(tmp_path):
    """Those with measures. Each has a second one, with the scores."""
    return lambda: sorted(
        path for path in (tmp_path / "cache" / "units").glob("[!.]*") if b"NUMPY" not in path.read_bytes()
    )


def test_a_rerun_fits_nothing_and_keeps_the_measured_times(run, tmp_path, monkeypatch, counts):
    run(*EVAL)
    first, cells = read_results(tmp_path / "R"), (tmp_path / "R" / "cells.csv").read_bytes()
    monkeypatch.delattr(Bm25, "fit")
    assert "10 of 10 units came from the cache" in run(*EVAL)
    assert (tmp_path / "R" / "cells.csv").read_bytes() == cells
    assert read_results(tmp_path / "R").tasks == first.tasks
    assert (first.units.cached, counts()) == (0, (10, 10))


def test_no_cache_neither_reads_nor_writes(run, counts, entries):
    run(*EVAL, "--no-cache")
    assert entries() == []
    run(*EVAL)
    run(*EVAL, "--no-cache")
    assert counts() == (10, 0)


def units(folder, overrides, methods, card=None):
    return plan_evaluation(folder, DecisionSettings(), Request(overrides, methods), card).units


def keys(folder, *overrides):
    return {unit.key for unit in units(folder, overrides, ["tabagent"])}


@pytest.mark.parametrize(
    "change",
    ["head.learner=lightgbm", "seeds=[1]", "folds.seed=1", "kind=multi-label", "metrics=[p_at_r]", "views.tabagent={}"],
)
def test_a_setting_that_can_change_a_score_changes_the_key(tmp_path, change):
    folder = write_folder(tmp_path / "set", travel_decisions(10))
    assert not keys(folder) & keys(folder, change)


def test_the_key_follows_the_data_and_not_its_place_or_order(tmp_path):
    decisions = travel_decisions(10)
    before = keys(folder := write_folder(tmp_path / "set", decisions))
    assert before == keys(write_folder(tmp_path / "moved", decisions[::-1]), "bootstrap.seed=1")
    assert before < keys(folder, "seeds=[0, 1]")
    (folder / "manifest.json").write_text('{"masked": true}')
    assert not before & keys(folder)
    decisions[0]["chosen"] = ["sign_in"]
    assert not before & keys(write_folder(tmp_path / "changed", decisions))


def test_other_source_or_another_library_version_is_not_reused(run, tabagent, tmp_path, counts):
    env, command = installation(site := tmp_path / "site"), ("eval", "set", "--out", "R", "-m", "chance")
    write_folder(tmp_path / "set", [each | {"fold": n // 2 % 2} for n, each in enumerate(travel_decisions(4))])
    tabagent(*command)
    tabagent(*command, env=env, own_process=True)
    assert counts() == (2, 2)
    with (site / "tabagent_cli" / "evaluation" / "baselines" / "simple.py").open("a") as source:
        source.write("\n")
    tabagent(*command, env=env, own_process=True)
    assert counts() == (2, 0)
    (site / "scipy-99.dist-info").mkdir()
    (site / "scipy-99.dist-info" / "METADATA").write_text("Name: scipy\nVersion: 99\n")
    tabagent(*command, env=env, own_process=True)
    assert counts() == (2, 0)


def test_damaged_entries_are_computed_again(run, tmp_path, counts, entries):
    run(*EVAL)
    cells, (cut, empty, altered, swapped, other, *_) = (tmp_path / "R" / "cells.csv").read_bytes(), entries()
    for scores in set((tmp_path / "cache" / "units").iterdir()) - set(entries()):
        scores.write_bytes(scores.read_bytes()[:-1])
    cut.write_bytes(cut.read_bytes()[:-9])
    empty.write_bytes(b"")
    altered.write_bytes(altered.read_bytes().replace(b'"seconds":', b'"seconds":9'))
    swapped.write_bytes(other.read_bytes())
    run(*EVAL)
    assert ((tmp_path / "R" / "cells.csv").read_bytes(), counts()) == (cells, (10, 6))
    run(*EVAL)
    assert counts() == (10, 10)


def test_entries_are_private_and_hold_no_text_or_label(run, entries):
    run(*EVAL)
    kept = "".join(path.read_text("latin-1") for path in entries()[0].parent.iterdir())
    assert "p_at_r" in kept
    assert [word for word in (*CITIES, *TOOLS, "t0-0") if word in kept] == []
    assert {path.stat().st_mode & 0o077 for path in (*entries(), entries()[0].parent)} == {0}


def test_what_was_not_run_is_tried_once_and_not_cached(run, tmp_path, monkeypatch, counts):
    def unavailable(*_):
        attempts.append(1)
        raise NotAvailable("the model cannot be downloaded")

    attempts = []
    with monkeypatch.context() as patch:
        patch.setattr(Bm25, "fit", unavailable)
        assert "cannot be downloaded" in run(*EVAL)
    run(*EVAL)
    assert (len(attempts), counts()) == (1, (10, 5))
    assert len(read_results(tmp_path / "R").tasks[0].methods_run) == 2


@pytest.mark.parametrize(("study", "cached"), [("errors", 1), ("cost", 0)])
def test_a_study_is_cached_unless_it_measures_time(run, tmp_path, monkeypatch, counts, study, cached):
    def unavailable(*_):
        raise NotAvailable("the model cannot be downloaded")

    config = {"study": study, "sets": [{"source": "set"}], "methods": ["bm25", "popularity", "dsr-ft"]}
    (tmp_path / "study.yaml").write_text(json.dumps(config))
    command = "reproduce", "study.yaml", "--out", "R", "--set", "bootstrap.resamples=100"
    with monkeypatch.context() as patch:
        patch.setattr(Bm25, "fit", unavailable)
        run(*command)
    run(*command)
    cells = (tmp_path / "R" / "cells.csv").read_bytes()
    assert counts() == (1, 0)
    run(*command)
    assert counts() == (1, cached)
    assert ((tmp_path / "R" / "cells.csv").read_bytes() == cells) == bool(cached)


def test_the_cache_drops_what_was_used_longest_ago(tmp_path):
    cache = FileCache(tmp_path, "letters")
    for age, key in enumerate("abc"):
        cache.put(key, b"12345")
        os.utime(tmp_path / key, (age, age))
    cache.get("a")
    cache.trim(max_bytes=12)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["a", "c"]


def test_a_cache_that_cannot_be_written_stops_nothing(run, tmp_path, counts):
    (tmp_path / "cache").write_text("a file")
    assert "cannot cache the units" in run(*EVAL)
    assert counts() == (10, 0)


def test_a_killed_parallel_run_leaves_no_worker_and_resumes_to_the_serial_cells(
    run, start, tabagent, tmp_path, entries
):
    env = installation(tmp_path / "site")
    command = "eval", "set", "-m", "tabagent", "-m", "bm25", "--set", "seeds=[0, 1]"
    process = start("tabagent_cli", *command, "--jobs", 2, "--out", "R", cwd=tmp_path, env=env)
    wait_until(entries, process)
    workers = psutil.Process(process.pid).children()
    process.kill()
    assert len(workers) >= 2
    assert all(each.status() == psutil.STATUS_ZOMBIE for each in _left_of(workers))
    kept = len(entries())
    assert tabagent(*command, "--jobs", 2, "--out", "R").stderr == ""
    run(*command, "--no-cache", "--out", "serial")
    assert 0 < kept <= read_results(tmp_path / "R").units.cached < 15
    assert (tmp_path / "R" / "scores.jsonl").read_bytes() == (tmp_path / "serial" / "scores.jsonl").read_bytes()


def _left_of(processes):
    """Where nothing adopts orphans, those that ended stay as zombies."""
    for _ in range(600):
        processes = psutil.wait_procs(processes, timeout=0.1)[1]
        if all(each.status() == psutil.STATUS_ZOMBIE for each in processes):
            break
    return processes


def test_workers_share_the_cores_and_a_killed_one_is_named():
    def limits():
        from threadpoolctl import threadpool_info

        return {threads(), *(pool["num_threads"] for pool in threadpool_info())}

    with local_workers(0) as workers:
        assert list(workers.in_order([("threads", limits)])) == [("threads", {1})]
    with pytest.raises(TabAgentError, match="a worker was killed"), local_workers(1) as workers:
        list(workers.in_order([("", lambda: os._exit(1))]))


def test_a_worker_stays_with_its_queue_and_then_helps_with_another():
    with local_workers(2) as workers:
        process_of = dict(workers.work_off([["a1"], [f"b{n}" for n in range(40)]], lambda name: os.getpid))
    assert len(process_of) == 41
    assert process_of["a1"] != process_of["b0"]
    # Each takes over half of what the other has left, so the queue changes hands only a few times.
    assert sum(process_of[f"b{n}"] != process_of[f"b{n + 1}"] for n in range(39)) <= 7


@pytest.mark.parametrize("options", [("--no-cache",), ()])
def test_a_study_takes_the_scores_of_its_benchmarks_fits(run, tmp_path, monkeypatch, options):
    def counted(self, train):
        fits.append(1)
        return fit(self, train)

    fits, fit, common = [], Bm25.fit, {"methods": ["bm25"], "seeds": [0, 1]}
    benchmark = {"benchmark": "mine", "sets": {"tools": "set"}, "bootstrap": {"resamples": 100}}
    (tmp_path / "mine.yaml").write_text(json.dumps(benchmark | common))
    (tmp_path / "study.yaml").write_text(json.dumps({"study": "overload", "sets": [{"source": "mine.yaml"}]} | common))
    run("reproduce", "study.yaml", "--out", "alone", "--no-cache")
    monkeypatch.setattr(Bm25, "fit", counted)
    if not options:
        run("reproduce", "mine.yaml", "--out", "R")
    run("reproduce", "mine.yaml", "study.yaml", "--out", "R", *options)
    alone, together = read_results(tmp_path / "alone"), read_results(tmp_path / "R")
    assert len(fits) == 5
    assert (together.tasks[1].decisions, together.measurements) == (alone.tasks[0].decisions, alone.measurements)


def test_a_run_that_asks_an_llm_keeps_one_spend_cap(tmp_path):
    folder = write_folder(tmp_path / "set", travel_decisions(10))
    planned = units(folder, ["llm.base_url=http://localhost/v1"], ["few-shot", "bm25"])
    assert {(unit.label, unit.stays_here) for unit in planned} == {
        ("set: ranking: few-shot", True),
        ("set: ranking: bm25", False),
    }


def test_a_card_with_a_users_operator_is_never_cached(run, tmp_path, monkeypatch):
    def cells(operator):
        monkeypatch.setattr(operators, "OPERATORS", dict(built_in))
        operators.register_operator("mine", operator)
        run("eval", "set", "-m", "tabagent", "--card", "card.yaml", "--out", "R", "--set", "folds.count=2")
        return (tmp_path / "R" / "scores.jsonl").read_bytes()

    built_in, request = operators.OPERATORS, {"family": "state", "source": "context.request"}
    gives = {"text": "text", "mine": "number"}
    features = [{"name": name, "type": kind, "operator": name} | request for name, kind in gives.items()]
    (tmp_path / "card.yaml").write_text(json.dumps({"features": features}))
    answers = {each["context"]["request"]: each["chosen"] for each in travel_decisions(15, noise=0.3)}
    assert cells(lambda text, tool: 0) != cells(lambda text, tool: tool["id"] in answers.get(text, ()))
    planned = units(tmp_path / "set", [], ["tabagent", "bm25"], tmp_path / "card.yaml")
    assert {unit.label for unit in planned if unit.stays_here} == {"set: ranking: tabagent"}


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("kind", ["multi-label", "single-class"])
def test_measures_come_back_from_the_cache_as_they_were_computed(run, tmp_path, kind):
    write_folder(tmp_path / "set", [each | {"chosen": each["chosen"][0]} for each in travel_decisions(10)])
    run(*EVAL, "--kind", kind)
    first = (tmp_path / "R" / "scores.jsonl").read_bytes()
    assert "10 of 10 units" in run(*EVAL, "--kind", kind)
    assert (tmp_path / "R" / "scores.jsonl").read_bytes() == first
