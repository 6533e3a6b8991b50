"""What `reproduce` runs, what it leaves out, and how it ends."""

import json
import re
import sys
from dataclasses import replace

import pytest

from tabagent_cli import benchmarks, cli
from tabagent_cli.base.errors import NotAvailable
from tabagent_cli.evaluation import config
from tabagent_cli.evaluation.baselines.simple import Chance, Popularity
from tabagent_cli.evaluation.registry import METHODS, Entry
from tests.appworld_files import write
from tests.benchmark_files import publish_bpo, read_cells
from tests.doc_files import blocks


@pytest.fixture
def reproduce(tmp_path, monkeypatch, capsys):
    """Run the command in this process, with these configs as the shipped ones. Gives the cells and the output."""
    monkeypatch.setattr(config, "shipped", tmp_path.joinpath)

    def run(*arguments, status=0, **configs):
        for name, content in configs.items():
            write(tmp_path / "configs" / f"{name}.yaml", content if isinstance(content, str) else json.dumps(content))
        out = tmp_path / "out"
        monkeypatch.setattr(sys, "argv", ["tabagent", "reproduce", *arguments, "--out", str(out)])
        with pytest.raises(SystemExit) as ending:
            cli.main()
        printed = capsys.readouterr()
        assert ending.value.code == status, printed.err
        return read_cells(out) if out.exists() else [], printed

    return run


@pytest.fixture
def bpo(site):
    publish_bpo(site)
    return {"benchmark": "bpo", "data": {"pins": str(site.pins)}, "metrics": ["p_at_r"], "methods": ["chance"]}


@pytest.fixture
def made(monkeypatch):
    """Stand in for the costly methods, and record the settings and the seed that each one is made with."""
    calls = set()
    name_of, make = {METHODS[name]: name for name in ("tabagent", "tabagent-paper", "dsr-ft")}, Entry.make

    def stand_in(entry, settings, seed):
        if entry not in name_of:
            return make(entry, settings, seed)
        calls.add((name_of[entry], seed, settings.head.learner, settings.head.risk))
        return Chance()

    monkeypatch.setattr(Entry, "make", stand_in)
    return calls


def raising(error):
    def fail(*arguments):
        raise error

    return fail


@pytest.mark.parametrize("stage", ["__init__", "fit"])
def test_a_method_that_is_not_available_is_not_run_and_the_rest_go_on(reproduce, bpo, monkeypatch, stage):
    monkeypatch.setattr(Popularity, stage, raising(NotAvailable("install the extra")))
    (absent, present), printed = reproduce("bpo", "-m", "popularity", "-m", "chance", bpo=bpo)
    assert (absent["value"], absent["verdict"], absent["reason"]) == ("", "not run", "install the extra")
    assert present["value"] == "25"
    assert "Not run (popularity): install the extra" in printed.out
    assert "bpo: no result at all" in reproduce("bpo", "-m", "popularity", status=2)[1].err


def test_neural_methods_run_only_when_asked_for(reproduce, bpo, made):
    cells, _ = reproduce("bpo", bpo=bpo | {"methods": ["chance", "dsr-ft"]})
    assert not made
    assert "--neural" in cells[1]["reason"]
    assert reproduce("bpo", "--neural")[0][1]["value"] == "25"
    assert reproduce("bpo", "-m", "dsr-ft")[0][0]["value"] == "25"


def test_quick_runs_the_cheap_methods_with_one_seed(reproduce, bpo, made):
    methods = ["tabagent", "tabagent-paper", "dsr-ft", "bm25"]
    cells, _ = reproduce("bpo", "--quick", bpo=bpo | {"methods": methods, "seeds": [4, 5]})
    assert [cell["method"] for cell in cells] == ["tabagent", "bm25"]
    assert [call[:2] for call in made] == [("tabagent", 4)]
    assert [cell["method"] for cell in reproduce("bpo", "--quick", "-m", "dsr-ft")[0]] == ["dsr-ft"]


def test_the_most_specific_setting_wins_and_changes_only_what_it_names(reproduce, bpo, made):
    decision = {
        "methods": ["tabagent"],
        "seeds": [1],
        "editions": {"compact": {"seeds": [2, 3]}, "paper": {"seeds": [9]}},
        "protocols": {"strict": {"head": {"learner": "xgboost"}}, "paper": {"methods": ["bm25"]}},
    }
    reproduce("bpo", "--set", "head.risk=0.3", bpo=bpo | {"decisions": {"tool-shortlisting": decision}})
    assert made == {("tabagent", seed, "xgboost", 0.3) for seed in (2, 3)}
    made.clear()
    reproduce("bpo", "--set", "seeds=[7]")
    assert [call[1] for call in made] == [7]


def test_a_view_hides_the_rest_from_its_method_alone(reproduce, bpo):
    settings = bpo | {"methods": ["bm25", "popularity"]}
    full, _ = reproduce("bpo", bpo=settings)
    limited, _ = reproduce("bpo", bpo=settings | {"views": {"bm*": {"request_chars": 4}}})
    assert (full[0]["value"], limited[0]["value"]) == ("100", "25")
    assert full[1] == limited[1]


@pytest.mark.parametrize(
    ("decision", "message"),
    [
        ({"apart": {"seeds": [1]}}, "a slice cannot have its own 'seeds'"),
        ({"protocol": {}}, "unknown key 'protocol'; did you mean 'protocols'"),
        ({"protocols": {"paper": {"head": {"lerner": 1}}}}, "protocols.paper.head: unknown key 'lerner'"),
        ({"views": {"bm52": {}}}, "no method is like 'bm52'"),
        ({"seeds": []}, "tool-shortlisting.seeds"),
    ],
)
def test_a_mistake_in_a_decision_is_named(reproduce, bpo, decision, message):
    assert message in reproduce("bpo", status=2, bpo=bpo | {"decisions": {"tool-shortlisting": decision}})[1].err


def test_in_all_a_benchmark_that_fails_stops_no_other(reproduce, bpo, tmp_path, monkeypatch):
    lost = {"benchmark": "appworld", "data": {"root": str(tmp_path / "nowhere")}, "methods": ["chance"]}
    crashing = {"benchmark": "example", "methods": ["popularity"], "decisions": {"ticket-triage": {}}}
    monkeypatch.setattr(Popularity, "fit", raising(MemoryError("too large")))
    cells, printed = reproduce("all", status=2, a=lost, b=crashing, c=bpo)
    by_benchmark = {cell["benchmark"]: cell for cell in cells}
    assert by_benchmark["bpo"]["value"] == "25"
    assert re.fullmatch("failed: .*nowhere: no such folder.*", by_benchmark["appworld"]["reason"])
    assert by_benchmark["example"]["reason"] == "failed: MemoryError: too large"
    assert re.search("(?s)appworld: .*example: MemoryError", printed.err)


def test_decision_leaves_out_the_others_and_the_benchmarks_that_lack_it(reproduce, bpo, site):
    example = {"benchmark": "example", "methods": ["chance"], "decisions": {"ticket-triage": {}, "app-selection": {}}}
    bpo |= {"decisions": {"tool-shortlisting": {}}}
    cells, _ = reproduce("all", "--decision", "ticket-triage", desk=example, bpo=bpo)
    assert {cell["decision"] for cell in cells} == {"ticket-triage"}
    assert site.requests == []
    assert "did you mean 'ticket-triage'" in reproduce("all", "--decision", "ticket", status=2)[1].err


def test_the_guide_adds_a_benchmark_with_one_loader_and_one_config(reproduce, site, tmp_path, monkeypatch):
    (_, loader), (_, experiment) = blocks("extending.md", "Adding a benchmark")
    write(tmp_path / "loaders" / "helpdesk.py", loader)
    monkeypatch.setattr(benchmarks, "__path__", [*benchmarks.__path__, str(tmp_path / "loaders")])
    tickets = [{"id": number, "customer": number % 6, "text": "My card", "queue": "card"} for number in range(12)]
    site.publish("acme/helpdesk/tickets.json", [*tickets, tickets[0] | {"id": 12, "queue": "loan"}], "compact")
    cells, _ = reproduce("helpdesk", "-m", "bm25", *site.option, helpdesk=experiment)
    assert {(cell["decision"], cell["n_decisions"], cell["n_groups"]) for cell in cells} == {("triage", "13", "6")}


@pytest.fixture
def both_protocols(monkeypatch):
    load = benchmarks.Source.load

    def both_ways(*arguments):
        benchmark = load(*arguments)
        benchmark.tasks.append(benchmarks.Task("tool-shortlisting", benchmark.tasks[0].decisions, "paper"))
        return benchmark

    monkeypatch.setattr(benchmarks.Source, "load", both_ways)


@pytest.mark.usefixtures("both_protocols")
@pytest.mark.parametrize("protocol", ["paper", "strict"])
def test_one_protocol_runs_alone_and_gives_the_cells_of_a_full_run(reproduce, bpo, protocol):
    paper = {"protocols": {"paper": {"views": {"bm25": {"request_chars": 4}}}}}
    full, _ = reproduce("bpo", "-m", "bm25", bpo=bpo | {"decisions": {"tool-shortlisting": paper}})
    alone, _ = reproduce("bpo", "-m", "bm25", "--protocol", protocol)
    assert alone == [cell for cell in full if cell["protocol"] == protocol]
    assert len(full) == 2 * len(alone) > 0


def test_a_slice_that_is_cross_validated_apart_has_its_own_settings(reproduce, bpo, monkeypatch):
    load = benchmarks.Source.load

    def with_a_slice(*arguments):
        benchmark = load(*arguments)
        benchmark.tasks[0].apart["copy"] = benchmark.tasks[0].decisions
        return benchmark

    monkeypatch.setattr(benchmarks.Source, "load", with_a_slice)
    epochs = []
    monkeypatch.setitem(METHODS, "chance", replace(METHODS["chance"], reads=("dsr",)))
    monkeypatch.setattr(Entry, "make", lambda self, settings, seed: epochs.append(settings.dsr.epochs) or Chance())
    reproduce("bpo", bpo=bpo | {"decisions": {"tool-shortlisting": {"apart": {"dsr": {"epochs": 1}}}}})
    assert epochs == [3] * 5 + [1] * 5
    reproduce("bpo", "--set", "dsr.epochs=7")
    assert set(epochs[10:]) == {7}


def test_a_decision_with_one_protocol_runs_whichever_is_asked_for(reproduce, bpo):
    cells, _ = reproduce("bpo", "--protocol", "paper", bpo=bpo)
    assert {(cell["protocol"], cell["method"]) for cell in cells if cell["value"]} == {("strict", "chance")}


@pytest.mark.usefixtures("both_protocols")
def test_a_method_that_two_protocols_treat_alike_is_fitted_once(reproduce, bpo, monkeypatch):
    fits = []
    monkeypatch.setattr(Chance, "fit", lambda self, train, fit=Chance.fit: fits.append(1) or fit(self, train))
    paper = {"protocols": {"paper": {"views": {"bm25": {"request_chars": 4}}}}}
    _, printed = reproduce("bpo", "-m", "bm25", "-m", "chance", bpo=bpo | {"decisions": {"tool-shortlisting": paper}})
    assert len(fits) == 5
    assert re.search(r"bm25 +\| +25.0 \| +100.0 \| +-75.0 \[", printed.out)
