import json
import re
import shlex
from ast import literal_eval
from pkgutil import resolve_name
from random import Random
from types import SimpleNamespace

import pytest
from typer.main import get_command
from typer.testing import CliRunner

import tabagent_cli
from tabagent_cli import TabAgentError
from tabagent_cli.cli import app
from tabagent_cli.decisions import Kind
from tabagent_cli.evaluation.statistics import Interval
from tabagent_cli.onboarding import measurement, pipeline
from tabagent_cli.onboarding.verdict import Bill, Saving, judge
from tabagent_cli.onboarding.wording import next_steps
from tests.base.test_encoders import site, tiny  # noqa: F401
from tests.log_files import write_lines

ASKS = {"t1": "refund the charge", "t2": "the app crashes", "t3": "my parcel is late", "t4": "reset my login"}
OUTPUTS = ("card.yaml", "report.html", "set/decisions.jsonl", "head/head.json")
TEXT = "{name: request, family: state, type: text, operator: text, source: context.request}"


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def run(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)


def onboard(*arguments):
    return json.loads(run("onboard", *arguments, "--out", "out", "--json").stdout)


def request(text, task):
    """Add a made-up name, since tasks with the same request would count as one."""
    letters = "".join(Random(task).choices("bcdfghklmnprstvz", k=15))
    return f"{text} for {letters[:5]} {letters[5:10]} {letters[10:]}"


def write_log(path, tasks, tool_for=lambda number, asked: asked, before=""):
    with path.open("w") as file:
        for number in range(tasks):
            asked = list(ASKS)[number % 4]
            call = {"id": "1", "type": "function", "function": {"name": tool_for(number, asked), "arguments": "{}"}}
            messages = [
                {"role": "user", "content": before + request(ASKS[asked], number)},
                {"role": "assistant", "tool_calls": [call]},
            ]
            print(json.dumps({"task_id": number, "messages": messages}), file=file)
    return path


def files(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_a_filter_that_saves_money_is_deployed_and_its_code_runs(tmp_path, capsys):
    records = list(map(json.loads, write_log(tmp_path / "log", 120).read_text().splitlines()))
    tools = [{"type": "function", "function": {"name": name, "description": "word " * 1600}} for name in ASKS]
    write_lines(tmp_path / "log", [record | {"tools": tools} for record in records])
    found = onboard("log", "--decision", "task-tools", "--cached-price", 2.5, "--output-price", 0)
    head, saving = found["held_out"]["methods"]["tabagent"], found["saving"]
    assert (found["verdict"], head["score"]["value"], head["size_for_99"]) == ("deploy", 100, 1)
    assert found["held_out"]["methods"]["chance"]["size_for_95"] == 4
    # A prompt of 2,000 tokens with four tools of 2,000, or with one, at 2.5 USD a million.
    assert saving["today"]["cost"] == pytest.approx(25, abs=0.5)
    assert saving["money_saved"]["value"] == pytest.approx(60, abs=5)
    assert (saving["errors"]["value"], saving["errors"]["high"]) == pytest.approx((0, 3), abs=0.1)
    assert found["grounds"][0].startswith("The filter saves")
    exec(found["code"], {})
    assert "t1" in capsys.readouterr().out


def test_a_good_head_is_not_deployed_where_hiding_tools_saves_nothing(tmp_path):
    records = list(map(json.loads, write_log(tmp_path / "log", 40).read_text().splitlines()))
    tools = [{"type": "function", "function": {"name": name}} for name in ASKS]
    found = onboard(write_lines(tmp_path / "log", [record | {"tools": tools} for record in records]))
    assert (found["held_out"]["methods"]["tabagent"]["score"]["value"], found["verdict"]) == (100, "do not deploy")
    assert "saves less than 5% of the bill" in found["grounds"][2]
    exec(found["code"], {})


def test_the_assumed_sizes_and_the_cache_set_the_bill_for_tools(tmp_path):
    log = write_log(tmp_path / "log", 24)
    sizes = "--prompt-tokens", 3000, "--tool-tokens", 500, "--output-price", 0, "--decision", "task-tools"
    shared, cold = (onboard(log, *sizes, "--cache", cache)["saving"] for cache in ("shared", "cold"))
    # Four tools and the prompt come to 5,000 tokens, cached or not. The request adds about 10.
    assert shared["today"]["cost"] == pytest.approx(5000 * 0.25 / 1000, abs=0.1)
    assert cold["today"]["cost"] == pytest.approx(5000 * 2.5 / 1000, abs=0.1)
    assert cold["money_saved"] == shared["saved_by_cache"]["cold"]


def write_labels(path, tasks, noise, repeats=1):
    """A share `noise` of the tasks has a label at random."""
    rng, rows = Random(0), []
    for task in range(tasks):
        name = list(ASKS)[task % 4]
        rows += [
            f"{request(ASKS[name], task)},{task},{rng.choice(list(ASKS)) if rng.random() < noise else name}"
        ] * repeats
    path.write_text("\n".join(["request,group,label", *rows]))
    return path


def test_a_head_that_beats_popularity_but_is_never_sure_is_not_deployed(tmp_path):
    found = onboard(write_labels(tmp_path / "table", 100, noise=0.5))
    assert found["held_out"]["methods"]["chance"]["head_lead"]["low"] > 0
    assert found["held_out"]["deferred"] > 0.9
    assert found["verdict"] == "collect more runs"
    assert "too seldom sure" in found["grounds"][1]


def test_answering_saves_the_calls_that_are_not_deferred_and_counts_its_wrong_answers(tmp_path):
    found = onboard(write_labels(tmp_path / "table", 200, noise=0.05))
    held_out, saving = found["held_out"], found["saving"]
    assert found["verdict"] == "deploy"
    assert saving["calls_saved"]["value"] == pytest.approx(100 * (1 - held_out["deferred"]))
    assert 0 < saving["errors"]["value"] == pytest.approx(100 * (1 - held_out["right_when_answering"]))
    # 300 new tokens, 1,700 cached ones and a reply of 50.
    assert saving["today"]["cost"] == pytest.approx((300 * 2.5 + 1700 * 0.25 + 50 * 10) / 1000)
    assert found["grounds"][0].startswith("The head saves")


def test_the_embedding_baseline_is_shown_or_said_not_to_have_run(tmp_path, tiny, monkeypatch):  # noqa: F811
    table = write_labels(tmp_path / "table", 24, noise=0)
    assert "minilm-lr: not run: it needs a transformer" in run("onboard", table, "--set", "encoder=static").stdout
    without_weights = onboard(table, "--set", "encoder=tiny")["held_out"]
    assert (list(without_weights["not_run"]), "minilm-lr" in without_weights["methods"]) == (["minilm-lr"], False)
    monkeypatch.setattr("tabagent_cli.onboarding.measurement.MINILM", "tiny")
    found = onboard(table, "--set", "encoder=tiny")
    lead = found["held_out"]["methods"]["minilm-lr"]["head_lead"]["value"]
    assert (found["held_out"]["not_run"], f"(minilm-lr) is {lead:+.1f}" in found["grounds"][2]) == ({}, True)
    monkeypatch.setattr("tabagent_cli.onboarding.measurement.LARGE_CATALOG", 2)
    found = onboard(table, "--set", "encoder=tiny")
    baseline, half = found["held_out"]["methods"]["minilm-lr"], found["held_out"]["learning_curve"][-2]
    assert baseline["score"]["value"] + baseline["head_lead"]["value"] == pytest.approx(half["score"]["value"])
    assert found["grounds"][2].endswith("when both train on half of the tasks.")


def test_without_weights_onboard_says_that_its_head_is_static_and_scan_needs_none(tabagent, tmp_path, monkeypatch):
    for name, value in {"TABAGENT_ENCODER": "auto", "HF_HUB_OFFLINE": "1", "HF_HUB_CACHE": str(tmp_path)}.items():
        monkeypatch.setenv(name, value)
    log = write_log(tmp_path / "log", 24)
    done = tabagent("onboard", log, "--out", "out", "--json", own_process=True)
    found = json.loads(done.stdout)
    assert found["remarks"][0].startswith("This head has the static encoder")
    assert found["held_out"]["methods"]["tabagent"]["score"]["value"] > 90
    assert "learnable" in tabagent("scan", log, own_process=True).stdout


def test_a_choice_inside_an_argument_is_scanned_and_answered_in_the_llms_place(tmp_path, capsys):
    records = list(map(json.loads, write_log(tmp_path / "log", 60).read_text().splitlines()))
    for record in records:
        function = record["messages"][1]["tool_calls"][0]["function"]
        function |= {"name": "route", "arguments": json.dumps({"team": function["name"]})}
    write_lines(tmp_path / "log", records)
    scanned = {each["decision"]: each for each in json.loads(run("scan", "log", "--json").stdout)["decisions"]}
    assert scanned["argument:route.team"]["learnability"]["verdict"] == "learnable"
    found = onboard("log")
    assert found["decision"] == "argument:route.team"
    assert (found["verdict"], found["saving"]["calls_saved"]["value"] > 75) == ("deploy", True)
    exec(found["code"], {})
    assert capsys.readouterr().out == "t1\n"


def routed(prompt, tasks):
    return [
        {
            "messages": [
                {"role": "system", "content": prompt},
                {"role": "user", "content": request(ASKS[name], task)},
                {"role": "assistant", "content": json.dumps({"team": name})},
            ]
        }
        for task, name in enumerate([*ASKS] * (tasks // 4))
    ]


def test_logs_with_one_step_and_no_tool_need_no_decision_and_lead_to_the_proxy(tmp_path):
    write_lines(tmp_path / "log", routed("Pick the team.", 12))
    found = onboard("log")
    (step,) = (each["decision"] for each in json.loads(run("scan", "log", "--json").stdout)["decisions"])
    assert (found["decision"], tabagent_cli.load("out/head").decision) == (step, step)
    assert any(step in note for note in found["notes"])
    assert "tabagent proxy out/head --upstream" in found["next_steps"]


def test_no_step_is_guessed_among_several_or_in_place_of_a_named_decision(tmp_path):
    write_lines(tmp_path / "one", routed("Pick the team.", 12))
    write_lines(tmp_path / "two", routed("Who should check this?", 12))
    assert "2 other decisions, such as step:" in onboard("one", "two")["problem"]
    assert "no run calls a tool" in onboard("one", "--decision", "next-tool")["problem"]
    assert not (tmp_path / "out").exists()


def test_a_row_of_several_labels_is_right_only_with_all_of_them(tmp_path, capsys):
    def table(second_label):
        rows = [
            f'{request(ASKS[name], task)},{task},"[""{name}"", ""x{second_label(task, name)}""]"'
            for task, name in enumerate([*ASKS] * 25)
        ]
        (tmp_path / "table").write_text("\n".join(["request,group,label", *rows]))
        return "table"

    unpredictable = onboard(table(lambda task, _: Random(-task).randrange(5)))
    assert unpredictable["held_out"]["right_when_answering"] > 0.95
    assert (unpredictable["verdict"], unpredictable["saving"]["errors"]["value"] > 70) == ("collect more runs", True)
    found = onboard(table(lambda _, name: name))
    assert found["verdict"] == "deploy"
    exec(found["code"], {})
    assert sorted(literal_eval(capsys.readouterr().out)) == ["t1", "xt1"]


@pytest.mark.parametrize(
    ("calls", "errors", "groups", "verdict"),
    [
        ((60, 50, 70), (8, 4, 14), 100, "deploy"),
        ((5, 2, 9), (0, 0, 15), 100, "collect more runs"),
        ((5, 2, 9), (0, 0, 15), 300, "do not deploy"),
        ((12, 0, 30), (0, 0, 15), 100, "collect more runs"),
        ((60, 50, 70), (15, 11, 19), 300, "do not deploy"),
        ((60, 50, 70), (10, 0, 30), 100, "collect more runs"),
    ],
)
def test_deploy_takes_a_clear_gain_and_errors_near_the_aim(calls, errors, groups, verdict):
    result = measurement.MethodResult(Interval(30), head_lead=Interval(40, 30, 50))
    measured = SimpleNamespace(methods={"popularity": result, "chance": result})
    saving = Saving(Bill("", 1), [], "", Interval(*calls), Interval(*calls), Interval(*errors), errors_allowed=10)
    assert judge(measured, saving, groups)[0] == verdict


@pytest.mark.parametrize(
    "tool_for",
    [lambda number, _: "t1" if number else "t2", lambda number, _: Random(number).choice(["t1", "t1", "t2"])],
)
def test_a_head_that_does_not_beat_popularity_is_not_ready(tmp_path, tool_for):
    printed = run("onboard", write_log(tmp_path / "log", 40, tool_for), "--out", "out").stdout
    assert "Verdict: deploy" not in printed
    assert "not shown to beat" in printed


@pytest.mark.parametrize("tasks", [1, 12])
def test_few_tasks_ask_for_more(tmp_path, tasks):
    found = onboard(write_log(tmp_path / "log", tasks))
    assert (found["verdict"], found["held_out"] is None) == ("collect more runs", tasks < 5)
    assert all((tmp_path / "out" / name).is_file() for name in OUTPUTS)


def test_tables_of_rewards_and_of_labels(tmp_path, capsys):
    rows = [
        f"{request(ask, number)},{number},{number % 2},{1 - number % 2},1,9,{name}"
        for number, (name, ask) in enumerate([*ASKS.items()] * 15)
    ]
    (tmp_path / "arms").write_text("\n".join(["request,group,reward_a,reward_b,cost_a,cost_b,x", *rows]))
    (tmp_path / "labels").write_text("\n".join(["request,group,p,q,r,s,label", *rows]))
    routed, labelled = onboard("arms"), onboard("labels")
    assert (routed["verdict"], routed["saving"]["with_head"][0]["cost"]) == ("deploy", 5000)
    saving, deferred = labelled["saving"], labelled["held_out"]["deferred"]
    assert saving["with_head"][0]["cost"] == pytest.approx(saving["today"]["cost"] * deferred)
    exec(labelled["code"], {})
    assert capsys.readouterr().out == "t1\n"


def test_a_router_that_gains_a_trifle_for_much_money_is_not_deployed(tmp_path):
    rows = [
        f"{request(ask, number)},{number},0.9,{0.89 if number % 4 else 0.91},1,101"
        for number, ask in enumerate([*ASKS.values()] * 15)
    ]
    (tmp_path / "arms").write_text("\n".join(["request,group,reward_a,reward_b,cost_a,cost_b", *rows]))
    found = onboard("arms")
    assert found["held_out"]["methods"]["popularity"]["head_lead"]["low"] > 0
    assert found["verdict"] == "do not deploy"
    assert "the cost rises to 2600.0%" in found["grounds"][0]


def test_no_output_holds_a_secret_and_text_stays_text(tmp_path):
    secrets = ["jo.doe@example.com", "sk-proj-" + "Ab3dEf6hIj" * 3, "4111 1111 1111 1111"]
    before = f'<script>"\x1b[2J {{{{ 7 }}}} [bold] {" and ".join(secrets)} '
    log = write_log(tmp_path / "log", 12, lambda number, _: f"<b>{number % 3}", before)
    printed = run("onboard", log, "--out", "out").stdout
    written = b"".join(files(tmp_path / "out").values()).lower() + printed.encode().lower()
    assert not [secret for secret in (*secrets, "jo.doe", "ab3def6hij") if secret.lower().encode() in written]
    page = (tmp_path / "out" / "report.html").read_text()
    assert "&lt;script&gt;" in page
    assert not [markup for markup in ("<script", "<b>0", "\x1b") if markup in page]
    assert "\x1b" not in printed
    exec(printed[printed.index("import tabagent_cli") : printed.index("Verdict:")], {})


def test_a_rerun_replaces_only_its_own_files(tmp_path):
    out = tmp_path / "out"
    onboard(write_log(tmp_path / "log", 2))
    (out / "notes.txt").write_text("mine")
    assert onboard(write_log(tmp_path / "log", 3))["decisions"] == 3
    edited = (out / "card.yaml").read_text().replace("name: request", "name: opening")
    (out / "card.yaml").write_text(edited)
    for _ in range(2):
        assert "Your own card.yaml" in onboard("log")["remarks"][0]
    assert ((out / "card.yaml").read_text(), (out / "notes.txt").read_text()) == (edited, "mine")
    assert tabagent_cli.load(out / "head").parts.card.features[0].name == "opening"

    (out / "report.html").write_text("mine")
    with pytest.raises(TabAgentError, match=r"report\.html: was edited"):
        onboard("log")


@pytest.mark.parametrize("logs", [".", "**/*"])
def test_results_among_the_logs_are_not_read_as_logs(tmp_path, logs):
    write_log(tmp_path / "log", 2)
    onboard(logs)
    again = onboard(logs)
    assert (again["files"], again["decisions"], again["skipped"], again["skipped_files"]) == (1, 2, {}, [])


def test_a_large_set_is_measured_on_a_sample_of_whole_tasks(tmp_path, monkeypatch):
    monkeypatch.setattr(measurement, "MAX_DECISIONS", 205)
    log = write_log(tmp_path / "log", 120)
    log.write_text(log.read_text() * 2)
    found = onboard(log)
    assert (found["decisions"], found["held_out"]["decisions"], found["held_out"]["groups"]) == (240, 206, 103)
    assert "a sample of 206 decisions" in " ".join(found["remarks"])


def test_an_interrupted_or_failed_rerun_leaves_the_folder_whole(tmp_path, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    onboard(write_log(tmp_path / "log", 2))
    before = files(tmp_path / "out")
    assert "holds for none" in onboard("log", "--success", "task_id == 99")["problem"]
    monkeypatch.setattr(pipeline, "page", interrupt)
    assert run("onboard", write_log(tmp_path / "log", 3), "--out", "out").exit_code == 130
    assert files(tmp_path / "out") == before


@pytest.mark.parametrize("prices", [("--input-price", "nan"), ("--tool-tokens", "-1"), ("--cached-price", "9")])
def test_an_impossible_price_is_refused(prices):
    with pytest.raises(TabAgentError, match=prices[0][2:].replace("-", ".")):
        onboard("log", *prices)


@pytest.mark.parametrize(
    ("features", "message"),
    [
        (TEXT.replace("context.request", "context..request"), "features.0.source: .* is not a JMESPath"),
        (TEXT.replace("context.request", "abs(context.request)"), "'request': .* a type that it cannot take"),
        (TEXT.replace("context.request", "size(history)"), "'request': .*Unknown function"),
        (TEXT.replace("context.request", "context.reqest"), "finds nothing .* did you mean 'context.request'"),
        (TEXT.replace("operator: text", "operator: txt"), "did you mean 'text'"),
        (f"{TEXT}, {TEXT}", "used twice"),
        ("", "needs a text feature"),
    ],
)
def test_a_bad_card_gives_one_message(tmp_path, features, message):
    run("extract", write_log(tmp_path / "log", 2), "--out", "set")
    (tmp_path / "mine.yaml").write_text(f"features: [{features}]")
    with pytest.raises(TabAgentError, match=rf"mine\.yaml: .*{message}"):
        run("train", "set", "--card", "mine.yaml", "--out", "head")


def write_table_with_a_leak(path):
    rows = [
        f"{request('help me', number)},{number},page {number % 4},{name},{name}"
        for number, name in enumerate([*ASKS] * 10)
    ]
    path.write_text("\n".join(["request,group,page,closed_by,label", *rows]))


def test_on_request_a_card_is_discovered_in_each_fold_and_stored_with_its_verdicts(tmp_path, monkeypatch):
    def watched(train, **settings):
        seen.append(len(train.decisions))
        return discover(train, **settings)

    seen, discover = [], pipeline.discover_card
    monkeypatch.setattr(pipeline, "discover_card", watched)
    write_table_with_a_leak(tmp_path / "table")
    table = "table", "--context", "page", "--context", "closed_by"
    found = onboard(*table, "--set", "discovery.sample=50", "--set", "risk=0.2")
    assert seen[:6] == [40, *[32] * 5]
    sources = {feature["source"] for feature in found["card"]["features"]}
    assert sources == {"context.request", "context.page"}
    assert "closed_by" in found["remarks"][1]
    for shown in (run("schema", "show", "out").stdout, (tmp_path / "out" / "report.html").read_text()):
        assert "guard: reads context.closed_by" in shown

    (tmp_path / "out" / "card.yaml").write_text(f"features: [{TEXT.replace('context.request', 'context.closed_by')}]")
    assert "may be too high" in onboard(*table)["remarks"][1]
    assert not (tmp_path / "out" / "verdicts.json").exists()


def test_by_default_the_head_reads_every_field_but_a_leak(tmp_path):
    write_table_with_a_leak(tmp_path / "table")
    found = onboard("table", "--context", "page", "--context", "closed_by")
    assert [feature["name"] for feature in found["card"]["features"]] == ["request", "page"]
    assert "guard: reads context.closed_by" in run("schema", "show", "out").stdout


def test_the_next_steps_name_real_commands_and_hooks(tmp_path):
    steps = json.loads(run("onboard", write_log(tmp_path / "log", 3), "--out", "my $out", "--json").stdout)[
        "next_steps"
    ]
    replay, *servers = (shlex.split(line)[1:] for line in steps.splitlines() if not line.startswith("#"))
    assert run(*(word.replace("NEW_LOGS", "log") for word in replay)).exit_code == 0
    for name, *arguments in servers:
        assert str(get_command(app).commands[name].make_context(name, arguments).params["head"]) == "my $out/head"
    hooks = re.findall(r"tabagent_cli\.hooks\.\w+\.\w+", steps + next_steps(tmp_path, "table", Kind.RANKING))
    assert [callable(resolve_name(hook)) for hook in hooks] == [True] * 3


def test_the_wrong_folder_is_named_for_what_it_is(tmp_path):
    (tmp_path / "logs").mkdir()
    onboard(write_log(tmp_path / "logs" / "log", 4))
    for command, message in {
        "serve out": "out: is a folder of onboarding results, not a head; did you mean",
        "replay out logs": "did you mean out/head?",
        "train out": "did you mean out/set?",
        "eval out": "did you mean out/set?",
        "train out/head": "is a head, not a decision set",
        "train logs": "`tabagent extract` makes one from logs",
        "report nowhere": "nowhere: no such folder",
    }.items():
        with pytest.raises(TabAgentError, match=re.escape(message)):
            run(*command.split())
    with pytest.raises(TabAgentError, match="did you mean out/head"):
        tabagent_cli.load("out")


@pytest.mark.parametrize(
    ("choosing", "verdict"), [(0, "collect more runs"), (8, "collect more runs"), (24, "do not deploy")]
)
def test_decisions_with_one_candidate_do_not_count(tmp_path, choosing, verdict):
    records = list(map(json.loads, write_log(tmp_path / "log", 40).read_text().splitlines()))
    for number, record in enumerate(records):
        names = ASKS if number < choosing else [list(ASKS)[number % 4]]
        record["tools"] = [{"type": "function", "function": {"name": name}} for name in names]
    found = onboard(write_lines(tmp_path / "log", records))
    assert found["verdict"] == verdict
    assert found["grounds"][-1].startswith(f"{40 - choosing} of 40 decisions")
    if choosing:
        held_out = found["held_out"]
        assert (held_out["decisions"], held_out["groups"], held_out["mean_offered"]) == (choosing, choosing, 4)
        assert held_out["methods"]["chance"]["score"]["value"] == pytest.approx(25)
        rival = min(["popularity", "chance"], key=lambda name: held_out["methods"][name]["head_lead"]["low"])
        assert f"lead over {rival}" in found["grounds"][2]


def test_the_verdict_says_when_tasks_were_guessed(tmp_path):
    log = write_log(tmp_path / "log", 4)
    assert "guessed" not in str(onboard(log)["grounds"])
    log.write_text(log.read_text().replace("task_id", "other"))
    assert "guessed" in onboard(log)["grounds"][-1]


def test_the_verdict_on_tools_is_for_a_head_that_learned_the_corrections(tmp_path):
    (tmp_path / "fixes.csv").write_text(f"request,label\n{request(ASKS['t1'], 0)},t2\nWill it rain?,t3\n")
    assert onboard(write_log(tmp_path / "log", 24), "fixes.csv")["held_out"]["decisions"] == 25


def test_the_filter_plays_a_sample_of_many_tasks(tmp_path, monkeypatch):
    monkeypatch.setattr("tabagent_cli.onboarding.pipeline.MAX_PLAYED_GROUPS", 10)
    found = onboard(write_log(tmp_path / "log", 24))
    # With no error in 10 tasks, the interval reaches to 1 - 0.025 ** (1 / 10).
    assert (found["held_out"]["groups"], found["saving"]["errors"]["high"]) == (24, pytest.approx(30.8, abs=0.1))
