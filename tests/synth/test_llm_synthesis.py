import json
from random import Random

import pytest

from tabagent_cli.base.errors import NotAvailable
from tabagent_cli.decisions import Candidate, Decision, DecisionSet, read_set, write_set
from tabagent_cli.synth import source_id
from tabagent_cli.synth.llm import LlmSynthesis
from tests.scripted_llm import INVALID_JSON, json_reply, last_message, serving, with_faults

pytest.importorskip("datasketch")
pytest.importorskip("openai")

CATALOG = [
    Candidate(id="login", description="Sign in. Ask ops@corp.example for access."),
    Candidate(id="pay", description="Pay a bill."),
    Candidate(id="refund", description="Give money back."),
]


def sentence(seed, length=7):
    return " ".join(f"word{number}" for number in Random(seed).sample(range(5000), length))


def real_decision(n):
    context = {"request": f"{sentence(n, 5 + n % 4)} ann{n}@mail.org", "app": ["web", "phone"][n % 2], "step": n}
    context["password"] = f"hunter{n % 2}x"
    step = {"history": ["login"], "chosen": ["pay"]} if n % 3 else {"chosen": ["login"]}
    return Decision(id=f"d{n}", group=f"g{n}", fold=n % 5, context=context, **step)


REAL = DecisionSet.build(CATALOG, [real_decision(n) for n in range(12)])


def row(target, number, context=None, **changes):
    fields = {"request": sentence(f"{target}{number}"), "app": "web", "step": 1, "password": "[SECRET]"}
    history = [] if target == "login" else ["login"]
    return {"context": fields | (context or {}), "history": history, "chosen": [target], **changes}


def question(request):
    return json.loads(last_message(request))


def good_rows(request):
    asked = question(request)
    return json_reply({"rows": [row(asked["target"]["id"], number) for number in range(asked["count"])]})


def added(decision_set, target=None):
    return [each for each in decision_set.decisions if each.synthetic and (not target or target in each.chosen)]


@pytest.fixture
def server(tmp_path, monkeypatch):
    monkeypatch.setenv("TABAGENT_CACHE", str(tmp_path / "cache"))
    with serving() as server:
        server.respond = good_rows
        yield server


def writer(server, **settings):
    return LlmSynthesis(REAL, 10, server.settings(**{"input_price": 0, "output_price": 0, **settings}))


def answer_for_pay(server, rows):
    """`rows` is given the budget, and writes the rows for `pay`."""

    def respond(request):
        asked = question(request)
        return json_reply({"rows": rows(asked["count"])}) if asked["target"]["id"] == "pay" else good_rows(request)

    server.respond = respond


def test_ten_rows_a_candidate_come_through_429s_cut_replies_and_invalid_json(server):
    server.respond = with_faults(good_rows)
    larger = writer(server).run()
    assert DecisionSet.build(CATALOG, larger.decisions) == larger
    assert [len(added(larger, name)) for name in REAL.ids] == [10, 10, 10]
    assert len(server.requests) == 3 * 4
    assert writer(server).run() == larger
    assert len(server.requests) == 3 * 4


def test_rows_join_the_one_decision_that_was_shown_or_else_a_group_of_their_own(server):
    larger = writer(server).run()
    prompts = {question(request)["target"]["id"]: last_message(request) for request in server.requests}
    for each in added(larger):
        shown = [
            real for real in REAL.decisions if real.context["request"].rpartition(" ")[0] in prompts[each.chosen[0]]
        ]
        places = [(real.id, real.group, real.fold) for real in shown] or [(None, "~described:refund", None)]
        assert [(source_id(each), each.group, each.fold)] == places


def test_only_masked_text_is_sent(server):
    writer(server).run()
    sent = json.dumps(server.requests)
    assert "[EMAIL]" in sent
    assert not [secret for secret in ("@mail.org", "@corp.example", "hunter") if secret in sent]


@pytest.mark.parametrize(
    ("bad", "check"),
    [
        (row("pay", 99, {"step": "one"}), "type"),
        (row("pay", 99, {"app": "fax"}), "type"),
        (row("pay", 99, {"request": " "}), "type"),
        (row("pay", 99, {"answer": "pay"}), "type"),
        (row("pay", 99, chosen=["refund"]), "type"),
        (row("pay", 99, chosen=["pay", "login"]), "type"),
        (row("pay", 99, history=["invented"]), "type"),
        (row("pay", 99, history=[]), "dependency"),
        (row("pay", 99, history=["pay", "login"]), "dependency"),
        (row("pay", 0), "duplicate"),
        (row("pay", 99, REAL.decisions[1].context), "duplicate"),
    ],
)
def test_a_row_that_fails_a_check_is_dropped(server, bad, check):
    answer_for_pay(server, lambda count: [*(row("pay", number) for number in range(9)), bad])
    synthesis = writer(server)
    assert len(added(synthesis.run())) == 29
    assert synthesis.faults == {check: 1}


def test_unlike_rows_shrink_the_budget_and_the_model_is_told_why(server):
    def rows(count):
        return [row("pay", n, {"request": sentence(f"new{n}", 60 if count > 2 else 7)}) for n in range(count)]

    answer_for_pay(server, rows)
    assert len(added(writer(server).run(), "pay")) == 2
    asked = [each for each in map(question, server.requests) if each["target"]["id"] == "pay"]
    assert [each["count"] for each in asked] == [10, 5, 2]
    assert "has 60 words in the request, and real ones have 6 to 9" in asked[1]["faults"][0]


def test_a_candidate_that_keeps_failing_is_named_and_the_others_are_kept(server):
    answer_for_pay(server, lambda count: [])
    synthesis = writer(server)
    assert (len(added(synthesis.run())), synthesis.failed) == (20, ["pay"])


def test_the_spend_cap_stops_it_before_a_request(server):
    with pytest.raises(NotAvailable, match="spend_cap"):
        writer(server, output_price=15, spend_cap=0.001).run()
    assert not server.requests


def test_the_command_from_dry_run_to_failure_to_a_set(tabagent, tmp_path, server):
    write_set(REAL, tmp_path / "set")
    command = "synth", "set", "--out", "more", "--using", "llm", "--set", f"llm.base_url={server.url}", "--set"
    quoted = json.loads(tabagent(*command, "llm.model=good", "--dry-run", "--json").stdout)
    assert quoted["dollars"] > 0
    assert not server.requests

    server.respond = lambda request: INVALID_JSON
    assert "wrote no rows that pass the checks" in tabagent(*command, "llm.model=bad", status=2).stderr
    assert not (tmp_path / "more").exists()

    server.requests.clear()
    server.respond = good_rows
    assert "0 of 3 candidates got no rows" in tabagent(*command, "llm.model=good").stdout
    assert sorted(server.requests, key=last_message) == sorted(quoted["requests"], key=last_message)
    assert len(added(read_set(tmp_path / "more"))) == 30
