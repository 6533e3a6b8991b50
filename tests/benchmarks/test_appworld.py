import codecs
import shutil
from collections import Counter

import pytest

from tabagent_cli.base.errors import TabAgentError
from tabagent_cli.benchmarks import Source
from tabagent_cli.decisions import Kind, read_set
from tests.appworld_files import (
    SPLITS,
    call_steps,
    code_step,
    coder_step,
    shortlist_steps,
    step,
    write,
    write_experiment,
    write_root,
    write_trajectory,
)

SHOW_RING, DELETE_RING = "phone_show_ring_rings_ring_id_get", "phone_delete_ring_rings_ring_id_delete"
HUM = "spotify_hum_hums_post"


@pytest.fixture
def root(tmp_path):
    return write_root(tmp_path / "root")


@pytest.fixture
def outputs(root):
    return root / "experiments" / "outputs"


def load(root, **options):
    return Source("appworld", {"root": str(root), **options}, "config").load()


def decision_set(benchmark, name, protocol="strict"):
    [found] = [task.decisions for task in benchmark.tasks if (task.name, task.protocol) == (name, protocol)]
    return found


def labels(benchmark, name):
    return {decision.id: decision.rewards or decision.chosen for decision in decision_set(benchmark, name).decisions}


def test_official_solutions_without_utility_and_session_calls(root):
    benchmark = load(root)
    assert labels(benchmark, "tool-shortlisting") == {
        "1111111_1:phone": ("phone.show_ring",),
        "1111111_2:phone": ("phone.show_loudest_ring",),
        "1111111_2:spotify": ("spotify.hum",),
    }
    assert labels(benchmark, "app-selection") == {"1111111_1": ("phone", "venmo"), "1111111_2": ("phone", "spotify")}
    first = decision_set(benchmark, "tool-shortlisting").decisions[0]
    assert (first.group, first.slice, first.context) == (
        "1111111",
        "phone",
        {"request": "Do 1111111_1.", "app": "phone"},
    )
    assert first.candidates == ("phone.delete_ring", "phone.show_loudest_ring", "phone.show_ring")
    assert "CANARY" not in repr(benchmark)
    assert "appworld download experiment-outputs" in benchmark.missing["subagent-routing"]


def test_the_papers_protocol_groups_by_task_and_ours_by_scenario(root):
    benchmark = load(root)
    for name in ("tool-shortlisting", "app-selection"):
        strict, paper = (decision_set(benchmark, name, protocol).decisions for protocol in ("strict", "paper"))
        assert {each.group for each in strict} == {"1111111"}
        assert {each.group for each in paper} == {"1111111_1", "1111111_2"}
        assert [each.query for each in strict] == [each.query for each in paper]


def test_other_apps_can_be_shortlisted(root):
    assert labels(load(root, apps="venmo"), "tool-shortlisting") == {"1111111_1:venmo": ("venmo.toss_coin",)}


def test_labels_come_from_the_leanest_successful_run(root, outputs):
    logs = {"2222222_1": ["POST /spotify/hums", "GET /spotify/hums"], "2222222_2": ["POST /spotify/hums"]}
    write_experiment(outputs / "a_test_normal", "test_normal", {"2222222_1": True, "2222222_2": False}, logs)
    logs = {"2222222_1": ["GET /spotify/hums", "GET /nowhere", "GET /spotify/hums"]}
    write_experiment(outputs / "b_test_normal", "test_normal", {"2222222_1": True, "2222222_2": True}, logs)
    write_experiment(outputs / "c_train", "train", {"1111111_1": True}, {"1111111_1": ["GET /spotify/hums"]})
    benchmark = load(root)
    shortlists = labels(benchmark, "tool-shortlisting")
    assert shortlists["2222222_1:spotify"] == ("spotify.show_hums",)
    assert shortlists.keys().isdisjoint({"2222222_2:spotify", "1111111_1:spotify"})
    assert "Calls skipped because they match no documented API: 1." in benchmark.notes


def test_without_solutions_both_selection_tasks_are_missing(root):
    for task in SPLITS["train"]:
        shutil.rmtree(root / "data" / "tasks" / task / "ground_truth")
    benchmark = load(root)
    assert benchmark.tasks == []
    assert benchmark.missing.keys() == {"tool-shortlisting", "app-selection", "subagent-routing"}


def test_routing_among_the_official_baselines(root, outputs):
    llms = ("gpt4o", "gpt4turbo", "llama3", "deepseekcoder")
    systems = [f"{agent}_{llm}" for agent in ("react", "plan_exec", "full_code_refl") for llm in llms]
    systems += ["ipfuncall_gpt4o", "ipfuncall_gpt4turbo"]
    for system in systems:
        for split in ("test_normal", "test_challenge"):
            write_experiment(outputs / f"{system}_{split}", split, dict.fromkeys(SPLITS[split], "llama" in system))
    benchmark = load(root)
    strict, paper = (decision_set(benchmark, "subagent-routing", protocol) for protocol in ("strict", "paper"))
    assert strict.kind is Kind.POLICY
    assert [decision.group for decision in strict.decisions] == ["2222222", "2222222", "3333333"]
    assert [decision.group for decision in paper.decisions] == ["2222222_1", "2222222_2", "3333333_1"]
    assert strict.decisions[2].rewards == {system: float("llama" in system) for system in systems}
    assert strict.candidates[0].model_dump() == {
        "id": "full_code_refl_deepseekcoder",
        "description": "full code refl agent on deepseekcoder",
        "architecture": "full_code_refl",
        "llm": "deepseekcoder",
        "vendor": "deepseek",
    }
    assert all(task.differs_from_paper for task in benchmark.tasks)


def test_routing_averages_repeats_and_offers_only_systems_that_tried(root, outputs):
    both = dict.fromkeys(SPLITS["test_normal"], True)
    write_experiment(outputs / "a_run1_test_normal", "test_normal", both)
    write_experiment(outputs / "a_run2_test_normal", "test_normal", {"2222222_1": False})
    write_experiment(outputs / "b" / "gpt-9" / "test_normal", "test_normal", both)
    write_experiment(outputs / "partial", "test_normal", {"2222222_1": False, "unknown_1": True})
    write_experiment(outputs / "alone_test_challenge", "test_challenge", {"3333333_1": True})
    write_experiment(outputs / "broken_test_normal", "test_normal", both)
    for name in ("x_train", "y_train"):
        write_experiment(outputs / name, "train", {"1111111_1": True})
    benchmark = load(root, invalid_outcomes="broken_test_normal")
    assert labels(benchmark, "subagent-routing") == {
        "2222222_1": {"a": 0.5, "b_gpt-9": 1, "partial": 0},
        "2222222_2": {"a": 1, "b_gpt-9": 1},
    }
    assert decision_set(benchmark, "subagent-routing").ids == ("a", "b_gpt-9", "partial")


@pytest.mark.parametrize("named", ["clone", "clone/experiments/outputs", "clone/experiments/outputs/mine_test_normal"])
def test_further_outputs_at_any_level(root, outputs, tmp_path, named):
    write_experiment(outputs / "base_test_normal", "test_normal", {"2222222_1": False})
    write_experiment(tmp_path / "clone/experiments/outputs/mine_test_normal", "test_normal", {"2222222_1": True})
    benchmark = load(root, outputs=[str(tmp_path / named), str(outputs)])
    assert labels(benchmark, "subagent-routing") == {"2222222_1": {"base": 0, "mine": 1}}


def test_two_different_experiments_cannot_share_a_name(root, outputs, tmp_path):
    write_experiment(outputs / "a", "test_normal", {"2222222_1": False})
    write_experiment(tmp_path / "more" / "a", "test_normal", {"2222222_1": True})
    with pytest.raises(TabAgentError, match="other outcomes; rename one"):
        load(root, outputs=str(tmp_path / "more"))


def test_packed_bundles_are_an_error_alone_and_a_note_beside_others(root, tmp_path):
    clone = tmp_path / "clone"
    write(clone / "packed_test_normal" / "leaderboard.bundle", "encrypted")
    with pytest.raises(TabAgentError, match="packed_test_normal: is still packed; run `appworld unpack"):
        load(root, outputs=str(clone))
    write(clone / "open_test_normal" / "leaderboard.bundle", "encrypted")
    write_experiment(
        clone / "open_test_normal", "test_normal", {"2222222_1": True}, {"2222222_1": ["GET /spotify/hums"]}
    )
    (clone / "fresh" / "tasks").mkdir(parents=True)
    benchmark = load(root, outputs=str(clone))
    packed, unevaluated, *_ = benchmark.notes
    assert packed.endswith("leaderboard's clone): packed_test_normal.")
    assert unevaluated.endswith("`appworld evaluate EXPERIMENT SPLIT`): fresh.")
    assert "2222222_1:spotify" in labels(benchmark, "tool-shortlisting")
    assert str(tmp_path) not in " ".join(benchmark.notes)


@pytest.mark.parametrize("calls_apart", [False, True])
def test_cuga_gives_a_decision_per_shortlister_call(root, tmp_path, calls_apart):
    rounds = [("phone", "find it", SHOW_RING), ("spotify", "hum it", HUM), ("phone", "drop it", DELETE_RING)]
    steps = [
        step
        for app, subtask, tool in rounds
        for step in (*shortlist_steps(app, subtask), coder_step(tool), *call_steps(tool))
    ]
    folder = tmp_path / "cuga"
    write_trajectory(folder / "2222222_2.json", steps, score=0)
    write_trajectory(folder / "not_a_task.json", steps)
    if calls_apart:
        calls = [step for step in steps if step["name"].startswith("api_")]
        write_trajectory(folder / "registry" / "2222222_1.json", calls, score=0, task="default")
        steps = [step for step in steps if step not in calls]
    write_trajectory(folder / "2222222_1.json", steps)

    benchmark = load(root, cuga=str(folder))
    decisions = decision_set(benchmark, "tool-shortlisting").decisions
    assert [(decision.slice, decision.history, decision.chosen) for decision in decisions] == [
        ("phone", (), ("phone.show_ring",)),
        ("spotify", ("phone.show_ring",), ("spotify.hum",)),
        ("phone", ("phone.show_ring", "spotify.hum"), ("phone.delete_ring",)),
    ]
    known_before = {"app": "spotify", "subtask": "hum it", "thoughts": "First hum it", "step": 4}
    assert decisions[1].context == {"request": "Do 2222222_1.", **known_before}
    assert "ANSWER" not in repr(decisions)
    assert {decision.group for decision in decisions} == {"2222222"}
    assert labels(benchmark, "app-selection")["2222222_1"] == ("phone", "spotify")


@pytest.mark.parametrize("native", [False, True])
def test_current_cuga_gives_a_decision_per_call_of_find_tools(root, tmp_path, native):
    def turn(name, **arguments):
        if native:
            return step("Assistant_tool_calls", [{"name": name, "args": arguments, "id": "call"}])
        return code_step(f"print(await {name}({', '.join(f'{key}={value!r}' for key, value in arguments.items())}))")

    steps = [
        {"name": "Assistant_reasoning", "data": "Rings first."},
        turn("find_tools", query="find it", app_name="phone"),
        {"name": "User_output", "data": "ANSWER"},
        turn(SHOW_RING, ring_id=7),
        turn("find_tools", query="hum it", app_name="spotify"),
        turn(HUM),
    ]
    write_trajectory(tmp_path / "cuga" / "2222222_1.json", steps)
    decisions = decision_set(load(root, cuga=str(tmp_path / "cuga")), "tool-shortlisting").decisions
    assert [(each.context["subtask"], each.history, each.chosen) for each in decisions] == [
        ("find it", (), ("phone.show_ring",)),
        ("hum it", ("phone.show_ring",), ("spotify.hum",)),
    ]
    assert decisions[0].context["thoughts"] == "Rings first."
    assert "ANSWER" not in repr(decisions)


@pytest.mark.parametrize(
    ("steps", "score", "cause"),
    [
        (shortlist_steps("phone", "find it"), 1, "tool registry"),
        (shortlist_steps("phone", "find it"), 0, "has the score 1"),
        ([code_step(f"await {HUM}()")], 1, "shortlisting_tool_threshold"),
    ],
)
def test_cuga_without_the_decision_says_what_is_missing(root, tmp_path, steps, score, cause):
    write_trajectory(tmp_path / "cuga" / "2222222_1.json", steps, score)
    assert cause in load(root, cuga=str(tmp_path / "cuga")).missing["tool-shortlisting"]


def test_labels_can_come_from_one_system_of_a_clone(root, outputs, tmp_path):
    write_experiment(
        outputs / "brief_test_normal", "test_normal", {"2222222_1": True}, {"2222222_1": ["POST /venmo/coins"]}
    )
    logs = {"2222222_1": ["POST /spotify/hums", "GET /phone/rings/7"]}
    write_experiment(tmp_path / "clone/experiments/outputs/cuga_test_normal", "test_normal", {"2222222_1": True}, logs)
    benchmark = load(root, outputs=str(tmp_path / "clone"), labels="cuga")
    assert labels(benchmark, "app-selection") == {"2222222_1": ("phone", "spotify")}
    with pytest.raises(TabAgentError, match="unknown system 'breif'; did you mean 'brief'"):
        load(root, labels="breif")


def test_bom_crlf_blank_lines_and_tags_change_nothing(root, outputs):
    logs = {"2222222_1": ["POST /spotify/hums", "GET /spotify/hums"]}
    write_experiment(outputs / "a", "test_normal", {"2222222_1": True}, logs)
    write_experiment(outputs / "b", "test_normal", {"2222222_1": False})
    plain = load(root)
    write(root / "data/datasets/train.txt", "1111111_2:easy\n1111111_1")
    for path in root.rglob("*.*"):
        path.write_bytes(codecs.BOM_UTF8 + path.read_bytes().replace(b"\n", b"\r\n\r\n") + b"\r\n")
    assert load(root) == plain


@pytest.mark.parametrize(
    ("file", "content", "message"),
    [
        ("data/datasets/train.txt", b"\xff\xfe1", "train.txt: not UTF-8 text"),
        ("data/datasets/train.txt", b"1111111_1\n../x", "train.txt, line 2: '../x' is not a task id"),
        ("data/datasets/train.txt", b"9999999_1", "9999999_1/specs.json: No such file"),
        ("data/tasks/1111111_1/specs.json", b"{}", "specs.json: instruction: Field required"),
        ("data/tasks/1111111_1/ground_truth/api_calls.json", b"{}", "api_calls.json: Input should be a valid list"),
        ("data/api_docs/standard/phone.json", b'{"x": 1}', "phone.json: x: expected an object"),
        ("experiments/outputs/a/evaluations/test_normal.json", b"[]", "test_normal.json: expected an object"),
        ("experiments/outputs/a/tasks/2222222_1/logs/api_calls.jsonl", b'\n{"url"', "api_calls.jsonl, line 2, column"),
        ("experiments/outputs/a/tasks/2222222_1/logs/api_calls.jsonl", b'{"url": "/"}', "line 1: method: Field"),
    ],
)
def test_a_broken_file_is_named(root, outputs, file, content, message):
    write_experiment(outputs / "a", "test_normal", {"2222222_1": True}, {"2222222_1": []})
    (root / file).write_bytes(content)
    with pytest.raises(TabAgentError) as error:
        load(root)
    assert message in str(error.value)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"root": "empty"}, r"empty: there is no data/datasets folder in it \(named by data.root\)"),
        ({"root": 5}, "config: data: root: expected the path of a folder"),
        ({"outputs": "absent"}, r"absent: no such folder \(named by data.outputs\)"),
        ({"outputs": "empty"}, "empty: there is no experiment here"),
        ({"cuga": "absent"}, r"absent: no such folder \(named by data.cuga\)"),
        ({"cuga": "empty"}, "empty: there is no CUGA trajectory here"),
        ({"cuga": "root/data/api_docs"}, "no JSON file here has the 'intent' and 'steps'"),
        ({"apps": ["fone"]}, "unknown app 'fone'; did you mean 'phone'"),
        ({"invalid_outcomes": "nope"}, "unknown experiment 'nope'"),
        ({"output": "x"}, "did you mean 'outputs'"),
    ],
)
def test_an_option_that_points_at_nothing(root, tmp_path, monkeypatch, options, message):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "empty").mkdir()
    with pytest.raises(TabAgentError, match=message):
        Source("appworld", {"root": "root", **options}, "config").load()
    assert not any((tmp_path / "empty").iterdir())


@pytest.fixture(scope="module")
def real(appworld_root):
    return load(appworld_root)


def test_real_counts(real):
    tools, apps, routing = (
        decision_set(real, name) for name in ("tool-shortlisting", "app-selection", "subagent-routing")
    )
    slices = Counter(decision.slice for decision in tools.decisions)
    assert slices == {"amazon": 80, "gmail": 95, "phone": 110, "simple_note": 45, "spotify": 98}
    sizes = [
        (len(found.decisions), len({decision.group for decision in found.decisions}), len(found.candidates))
        for found in (tools, apps, routing)
    ]
    assert sizes == [(428, 129, 231), (351, 134, 9), (168, 56, 7)]
    assert "Solved tasks: 351 of 732 (147 by official solutions, 204 by agents' successful runs)." in real.notes
    assert not any("Calls skipped" in note for note in real.notes)


@pytest.mark.parametrize(
    ("name", "reference", "set_aside"),
    [
        ("tool-shortlisting", "appworld-tools", {"fold", "difficulty"}),
        ("app-selection", "appworld-apps", {"fold", "slice"}),
        ("subagent-routing", "appworld-routing", {"fold"}),
    ],
)
def test_real_decisions_equal_the_reference_sets(real, reference_sets, name, reference, set_aside):
    ours, theirs = decision_set(real, name), read_set(reference_sets / reference)
    assert [decision.model_dump(exclude=set_aside) for decision in ours.decisions] == [
        decision.model_dump(exclude=set_aside) for decision in theirs.decisions
    ]
    assert all(decision.fold is None for decision in ours.decisions)
    # The reference describes systems in prose, and we describe them from their names.
    assert ours.ids == theirs.ids if ours.kind is Kind.POLICY else ours.candidates == theirs.candidates
