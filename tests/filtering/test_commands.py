import json
import re
import shlex
from pathlib import Path
from random import Random

import pytest
from typer.testing import CliRunner

import tabagent_cli
from tabagent_cli import TabAgentError
from tabagent_cli.cli import app
from tabagent_cli.head.storage import HEAD_FORMAT
from tabagent_cli.serving.live_head import LiveHead
from tests.concierge import DEFINITIONS, NAMES, WORDS, call, chat, runs, trained, user, write_log
from tests.running_service import until


@pytest.fixture(scope="module")
def heads(tmp_path_factory):
    folder = tmp_path_factory.mktemp("replay")
    muddled = runs(1)
    for number, record in enumerate(muddled):
        record["messages"][5:7] = call(NAMES[number * number % len(NAMES)])
    good = write_log(folder / "good", runs(0))
    return {"good": trained(good), "tasks": trained(good, "task-tools"), "bad": trained(write_log(good, muddled))}


@pytest.fixture(autouse=True)
def _in_a_folder_of_heads(heads, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, head in heads.items():
        head.save(name)
    write_log(tmp_path / "recent.jsonl", runs(2, rounds=1))


def run(*arguments, status=0):
    done = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    assert done.exit_code == status, done.output
    return done.stdout


def found(*arguments, status=0):
    return json.loads(run(*arguments, "--json", status=status))


def files(folder):
    return {path.name: path.read_bytes() for path in Path(folder).glob("[!.]*")}


def with_spare_tools(count=300):
    spare = [{"name": f"spare_{number}", "description": "Kept for another day. " * 30} for number in range(count)]
    Path("tools.json").write_text(json.dumps([*DEFINITIONS, *spare]))
    return "--catalog", "tools.json"


@pytest.mark.parametrize("head", ["good", "tasks"])
def test_replay_reaches_every_tool_and_saves(head):
    replayed = found("replay", head, "recent.jsonl", *with_spare_tools())
    figures = replayed["policies"]["grow"]["figures"]
    assert [replayed[key] for key in ("conversations", "llm_calls", "tool_calls", "trained_on")] == [27, 108, 54, 0]
    least = pytest.approx(100 * 0.025 ** (1 / replayed["groups"]), abs=0.01)
    assert figures["conversations_whole"] == {"value": 100, "low": least, "high": 100}
    assert (figures["cost_cold"]["high"] < 25, figures["cost_shared"]["value"] < 80) == (True, True)


@pytest.mark.parametrize("search", ["resend", "append", "none"])
@pytest.mark.parametrize("spare", [0, 20, 60])
def test_a_small_catalog_never_costs_more_than_no_filter(spare, search):
    outcome = found("replay", "good", "recent.jsonl", "--search", search, *with_spare_tools(spare))["policies"]["grow"]
    assert max(outcome["figures"][name]["value"] for name in ("cost_cold", "cost_shared")) <= 100


@pytest.mark.parametrize("search", ["resend", "append"])
def test_a_head_that_knows_nothing_costs_no_more_than_no_filter(search):
    random, names = Random(0), [f"tool_{number}" for number in range(150)]
    tools = [{"name": name, "description": "It does so. " * 120} for name in names]
    records = [{"messages": [user(" ".join(random.sample(WORDS, 8))), *call(random.choice(names))]} for _ in range(330)]
    for name, some in (("old.jsonl", records[:300]), ("new.jsonl", records[300:])):
        Path(name).write_text("\n".join(map(json.dumps, some)))
    Path("tools.json").write_text(json.dumps(tools))
    run("extract", "old.jsonl", "--catalog", "tools.json", "--out", "set")
    run("train", "set", "--out", "random")
    outcome = found("replay", "random", "new.jsonl", "--catalog", "tools.json", "--search", search)["policies"]["grow"]
    assert max(outcome["figures"][name]["value"] for name in ("cost_cold", "cost_shared")) <= 102


@pytest.mark.parametrize("search", ["resend", "append"])
@pytest.mark.parametrize(("conversations", "most_cold"), [(20, 112), (200, 102)])
def test_requests_that_fit_the_wrong_descriptions_pause_the_hiding(search, conversations, most_cold):
    random = Random(0)
    cues = {f"tool_{number}": " ".join(random.sample(WORDS, 4)) for number in range(100)}
    tools = [{"name": name, "description": cue, "parameters": {"title": "x" * 1500}} for name, cue in cues.items()]
    Path("tools.json").write_text(json.dumps(tools))
    tabagent_cli.train([], candidates=[{"id": name, "description": cue} for name, cue in cues.items()]).save("catalog")
    records = (
        {"messages": [user(cue), *(each for name in random.sample(list(cues), 4) for each in call(name))]}
        for cue in random.choices(list(cues.values()), k=conversations)
    )
    write_log(Path("new.jsonl"), [{"task_id": str(number)} | each for number, each in enumerate(records)])
    outcome = found("replay", "catalog", "new.jsonl", "--catalog", "tools.json", "--search", search)["policies"]["grow"]
    assert outcome["figures"]["cost_cold"]["value"] <= most_cold
    assert outcome["figures"]["cost_shared"]["value"] <= 102
    assert "paused" in outcome["reasons"] | outcome["reasons_shared"], outcome


def test_a_changing_list_is_dearer_than_a_stable_one():
    policies = found("replay", "good", "recent.jsonl", "--compare", "--set", "filter.shared_cache=1")["policies"]
    assert policies["rerank"]["usd"]["shared"] > policies["grow"]["usd"]["shared"]
    assert policies["rerank"]["figures"]["conversations_changed"]["value"] > 50


@pytest.mark.parametrize("search", ["resend", "none"])
def test_a_search_and_a_miss_are_counted_and_billed_by_hand(search):
    messages = [{"role": "system", "content": "x" * 400}, chat("flight")[0], call("track_parcel")[0]]
    write_log(Path("one.jsonl"), [{"messages": messages}])
    options = "--input-price 1000 --cached-price 0 --output-price 0 --max-tools 1 --set weigh_cost=false"
    outcome = found("replay", "good", "one.jsonl", "--search", search, *options.split())["policies"]["grow"]
    size = {each["function"]["name"]: len(json.dumps(each, separators=",:")) / 4 for each in DEFINITIONS}
    rest = 100 + len(messages[1]["content"]) / 4
    # The search finds the other eleven tools. It adds its definition, its call and its result.
    result = json.dumps(
        {"tools": sorted(set(NAMES) - {"find_flight"}), "note": "You can call these tools now. That is all."}
    )
    extra = 100 + 50 + len(result) / 4 if search == "resend" else 0
    assert outcome["usd"]["cold_all_tools"] == pytest.approx((rest + sum(size.values())) / 1000)
    assert outcome["usd"]["cold"] == pytest.approx(
        (2 * rest + size["find_flight"] + sum(size.values()) + extra) / 1000, abs=1e-3
    )
    assert outcome["searched_tools" if search == "resend" else "missed_tools"] == {"track_parcel": 1}
    assert outcome["figures"]["conversations_whole"]["value"] == 100 * (search == "resend")


def test_a_query_holds_what_was_said_and_never_the_needed_tools_name(monkeypatch):
    asking = call("spare_299")[0] | {"content": "I will use spare_299 for the rest."}
    write_log(Path("one.jsonl"), [{"messages": [chat("flight")[0], asking]}])
    queries, find_tools = [], tabagent_cli.ToolFilter.find_tools
    monkeypatch.setattr(
        tabagent_cli.ToolFilter, "find_tools", lambda *given: queries.append(given[1]) or find_tools(*given)
    )
    found("replay", "good", "one.jsonl", *with_spare_tools())
    assert queries[0] == "I will use  for the rest."
    assert set(queries) <= {queries[0], chat("flight")[0]["content"]}


@pytest.mark.parametrize("marker", [{}, {"cache_control": {"type": "ephemeral"}}])
def test_claude_is_billed_without_caching_unless_the_log_shows_its_marker(marker):
    write_log(Path("claude.jsonl"), [record | {"model": "claude-sonnet-4-5"} | marker for record in runs(2)[:3]])
    replayed = found("replay", "good", "claude.jsonl")
    usd = replayed["policies"]["grow"]["usd"]
    assert (usd["shared_all_tools"] < usd["cold_all_tools"]) == bool(marker)
    assert any("no cache_control" in note for note in replayed["notes"]) != bool(marker)


@pytest.mark.parametrize("head", ["good", "tasks"])
def test_replay_says_when_the_logs_are_training_data(head):
    write_log(Path("mixed.jsonl"), runs(0)[:5] + runs(2)[:7])
    assert "5 of 12 conversations are the head's training data" in run("replay", head, "mixed.jsonl")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("replay good recent.jsonl --policy best", "policy"),
        ("replay good recent.jsonl --alias x", "OFFERED=TRAINED"),
        ("replay good recent.jsonl --cached-price 9", "above the input price"),
        ("replay good recent.jsonl --set max_tool=3", "did you mean 'max_tools'"),
        ("promote good good recent.jsonl", "the live head itself"),
        ("promote good nowhere recent.jsonl", "no such folder"),
    ],
)
def test_a_mistake_is_named(arguments, message):
    with pytest.raises(TabAgentError, match=message):
        run(*arguments.split())


def test_a_better_head_is_swapped_in_and_the_old_one_can_come_back(request):
    old, following = files("bad"), LiveHead(Path("bad"))
    request.addfinalizer(following.close)
    assert not found("promote", "good", "bad", "recent.jsonl", "--dry-run")["promoted"]
    assert files("bad") == old
    served = following.current.version
    promoted = found("promote", "good", "bad", "recent.jsonl")
    assert Path(promoted["previous"]).name == served
    assert promoted["measures"]["first_choice"]["difference"]["low"] > 0
    assert (files("bad"), files(promoted["previous"])) == (files("good"), old)
    quality = tabagent_cli.load("good").parts.quality
    until(lambda: following.head.parts.quality == quality)
    run("promote", promoted["previous"], "bad", "--force")
    assert (files("bad"), len(list(Path("bad.previous").iterdir()))) == (old, 2)


def test_edited_model_cards_go_along_with_their_heads():
    for name in ("good", "bad"):
        Path(name, "model-card.md").write_text(f"Notes on {name}.")
    previous = found("promote", "good", "bad", "recent.jsonl")["previous"]
    cards = [Path(name, "model-card.md").read_text() for name in ("bad", previous)]
    assert cards == ["Notes on good.", "Notes on bad."]


def test_only_force_replaces_a_damaged_head():
    Path("bad", "head.json").write_text("cut short")
    with pytest.raises(TabAgentError, match="is damaged"):
        run("promote", "good", "bad", "recent.jsonl")
    assert found("promote", "good", "bad", "--force")["previous"] is None
    assert files("bad") == files("good")


@pytest.mark.parametrize(
    ("new", "live", "records", "objection"),
    [
        ("bad", "good", runs(2), "its first choice is worse"),
        ("good", "bad", runs(2)[:3], "there are 3"),
        ("good", "bad", runs(0), "there are 0"),
        ("good", "bad", runs(1), "neither head was trained on"),
    ],
)
def test_a_refusal_changes_nothing(new, live, records, objection):
    before = files(live)
    assert objection in run("promote", new, live, write_log(Path("log.jsonl"), records), status=1)
    assert (files(live), Path(f"{live}.previous").exists()) == (before, False)


def test_a_head_whose_answers_are_too_short_is_refused():
    trained(write_log(Path("log.jsonl"), runs(0)), "task-tools", coverage=0.3).save("short")
    (objection,) = found("promote", "short", "tasks", "recent.jsonl", status=1)["objections"]
    assert "every needed id less often" in objection


def test_routers_are_compared_by_reward():
    def write_set(name, best, count):
        rows = [
            {
                "id": f"{n}",
                "group": f"{name} {n}",
                "context": f"{name} job {n}",
                "rewards": {"a": best == "a", "b": best == "b"},
            }
            for n in range(count)
        ]
        Path(name).mkdir()
        Path(name, "candidates.jsonl").write_text('{"id": "a"}\n{"id": "b"}')
        Path(name, "decisions.jsonl").write_text("\n".join(map(json.dumps, rows)))
        return name

    for name, best in (("winter", "a"), ("summer", "b")):
        tabagent_cli.train(write_set(name, best, 12)).save(best)
    gain = found("promote", "b", "a", write_set("autumn", "b", 20))["measures"]["first_choice"]["difference"]
    assert gain["value"] == 100
    for arguments, message in (("promote b good autumn", "is a policy head"), ("replay b recent.jsonl", "rewards")):
        with pytest.raises(TabAgentError, match=message):
            run(*arguments.split())


def test_a_head_that_has_seen_the_recent_tasks_under_other_names_or_words_gets_no_credit():
    renamed = [record | {"task_id": f"new-{number}"} for number, record in enumerate(runs(0))]
    for record in renamed:
        record["messages"][0]["content"] += " Thank you!"
        record["messages"][4]["content"] = "Just get on with it."
    reworded = [record | {"task_id": old["task_id"]} for record, old in zip(runs(3), runs(0), strict=True)]
    for records in (renamed, reworded):
        compared = found("promote", "good", "bad", write_log(Path("log.jsonl"), records), status=1)
        assert (compared["groups"], compared["trained_groups"] > 40) == (0, True)


def write_table(name, seed, flipped=0):
    rows = [
        (chat_[0]["content"], chat_[1]["tool_calls"][0]["function"]["name"])
        for chat_ in (each["messages"] for each in runs(seed, 4))
    ]
    rows[:flipped] = [("zebra " + text, "find_parcel") for text, _ in rows[:flipped]]
    Path(name).write_text("text;team\n" + "".join(f"{text};{team}\n" for text, team in rows))
    return name


def test_tables_are_read_as_extract_reads_them_and_the_margin_decides():
    columns = "--request", "text", "--choice", "team"
    for name, flipped in (("knows", 3), ("lacks", 0)):
        run("extract", write_table(f"{name}.csv", 4, flipped), *columns, "--out", f"{name}-set")
        run("train", f"{name}-set", "--out", name)
    Path("now.csv").write_text(Path(write_table("now.csv", 5)).read_text() + "zebra zebra zebra flight;find_parcel\n")
    given = "promote", "lacks", "knows", "now.csv", *columns, "--dry-run", "--margin"
    assert -5 < found(*given, 10)["measures"]["first_choice"]["difference"]["value"] < 0
    assert "may be over 0.5 points worse" in run(*given, 0.5, status=1)


def test_a_head_that_is_as_right_but_always_defers_is_refused():
    columns = "--request", "text", "--choice", "team"
    run("extract", write_table("old.csv", 4), *columns, "--out", "set")
    run("train", "set", "--out", "sure")
    run("train", "set", "--out", "shy", "--set", "unfamiliar=0.95")
    (objection,) = found("promote", "shy", "sure", write_table("now.csv", 5), *columns, status=1)["objections"]
    assert "answers less than half as often" in objection


def test_a_heads_own_copy_of_its_encoder_goes_along():
    manifest, contents = HEAD_FORMAT.read(Path("good"))
    HEAD_FORMAT.write(Path("good"), contents | {"encoder/weights": b"numbers"}, manifest)
    run("promote", "good", "bad", "--force")
    assert Path("bad/encoder/weights").read_bytes() == b"numbers"


def test_a_set_serves_as_well_as_its_logs():
    run("extract", "recent.jsonl", "--decision", "next-tool", "--out", "set")
    by_set, by_log = (found("promote", "good", "bad", source, "--dry-run") for source in ("set", "recent.jsonl"))
    assert by_set == by_log


def test_the_commands_in_the_manual_run():
    Path("bad").rename("head")
    Path("good").rename("new-head")
    manual = (Path(__file__).parents[2] / "docs" / "filtering.md").read_text()
    commands = re.findall(r"^tabagent (.*)", manual, re.MULTILINE)
    assert [bool(run(*shlex.split(command))) for command in commands] == [True, True]
    exec(re.search(r"```python\n(.*?)```", manual, re.DOTALL)[1], {})
