"""Each loader on made-up files in the official format, from a local server."""

import io
import json
import sys
import tarfile
import tracemalloc

import pytest

from tabagent_cli.base.errors import TabAgentError
from tabagent_cli.benchmarks import oak as api
from tabagent_cli.evaluation.config import config_paths, read_experiment
from tabagent_cli.schema.table import TrainingTable
from tests.appworld_files import write
from tests.benchmark_files import publish_bpo, read_cells, suite


def by_id(decision_set):
    return {decision.id: decision for decision in decision_set.decisions}


def descriptions(decision_set):
    return {candidate.id: candidate.description for candidate in decision_set.candidates}


def lines(records):
    return "".join(json.dumps(record) + "\n" for record in records)


def test_bpo_offers_tools_that_no_task_expects_and_leaves_out_tasks_without_a_call(site):
    publish_bpo(site)
    benchmark = site.load("bpo")
    tools = benchmark.tasks[0].decisions
    assert descriptions(tools)["skills_unused"] == "skills unused. Never expected"
    assert len(tools.ids) == 4
    assert by_id(tools)["task_12"].group == by_id(tools)["task_11"].group
    assert "1 left out" in benchmark.notes[1]
    assert "LEAK" not in repr(tools)


OPENAPI = {
    "paths": {
        "/plans/{plan_id}": {"get": {"operationId": "get_plan_plans__plan_id__get", "summary": "Get Plan"}},
        "/pay": {
            "post": {
                "operationId": "pay_pay_post",
                "summary": "Pay",
                "description": "Pay a\nbill.",
                "parameters": [{"name": "amount"}],
                "requestBody": {"content": {"application/json": {"schema": {"$ref": "#/components/schemas/Who"}}}},
            }
        },
    },
    "components": {"schemas": {"Who": {"properties": {"member": {}}}}},
}


def test_oak_uses_names_only_until_its_package_can_be_had(site, stand_in_package, monkeypatch):
    site.publish("oak/oak/suite.json", suite({"bill": ["oak_health_insurance_pay_pay_post"] * 2}), "compact")
    monkeypatch.setattr(api, "PYTHONS", ("2.5", "2.6"))
    bare = site.load("oak")
    assert descriptions(bare.tasks[0].decisions) == {"pay": ""}
    assert "Tool names only: its makers' package needs Python 2.5 to 2.6" in bare.notes[-1]

    monkeypatch.setattr(api, "PYTHONS", ("{}.{}".format(*sys.version_info),))
    stand_in_package(api.REQUIREMENT, {"oak_health/main.py": f"class app:\n  openapi = lambda: {OPENAPI!r}"})
    described = site.load("oak").tasks[0].decisions
    assert descriptions(described) == {
        "get_plan": "Get Plan. Parameters: none",
        "pay": "Pay. Pay a bill. Parameters: amount, member",
    }
    assert described.decisions[0].chosen == ("pay",)

    monkeypatch.setattr(api, "PYTHONS", ("2.5", "2.6"))
    site.publish("oak/oak/suite.json", suite({"bill": ["oak_health_insurance_refund_refund_post"]}), "compact")
    with pytest.raises(TabAgentError, match=r"suite.json: bill: 'chosen' names the unknown candidate .*refund"):
        site.load("oak")


def publish_skillsbench(site):
    runs = []
    for number in range(6):
        folder = f"bench/skills/tasks/task{number}"
        site.publish(
            f"{folder}/task.md", f"---\nmetadata:\n  tags: [own{number}]\n---\n\n## prompt\n\nDo job {number}.\n"
        )
        site.publish(f"{folder}/environment/skills/own{number}/SKILL.md", f"Only  for\n{number} " + "x" * 900)
        site.publish(f"{folder}/environment/skills/pdf/SKILL.md", f"copy {number}")
        run = {"task": f"task{number}", "model": "gemini-3.5-flash", "mode": "with", "audit_verdict": "pass"}
        runs += [
            run | {"reward": 1},
            run | {"reward": None, "audit_verdict": "model_capability_failure"},
            run | {"reward": 1, "audit_verdict": "infrastructure_failure"},
            run | {"reward": 1, "model": "minimax-m3"},
            run | {"reward": number / 5, "mode": "without" if number else "self-made"},
        ]
    site.publish("bench/skills/tasks/task0/environment/skills/pdf/inner/SKILL.md", "not a skill")
    site.publish("bench/board/selected_runs.jsonl", lines(runs))


def test_skillsbench_strips_the_front_matter_only_under_the_strict_protocol(site):
    publish_skillsbench(site)
    tasks = site.tasks("skillsbench")
    strict, paper = (tasks["skill-selection", protocol].decisions for protocol in ("strict", "paper"))
    assert by_id(strict)["task3"].context == {"request": "Do job 3."}
    assert "tags: [own3]" in by_id(paper)["task3"].context["request"]
    assert by_id(strict)["task3"].chosen == ("own3", "pdf")
    assert len(strict.ids) == 7
    assert descriptions(paper)["pdf"] == "copy 0"
    assert descriptions(paper)["own3"] == ("Only for 3 " + "x" * 900)[:800]
    gates = by_id(tasks["skill-gating", "strict"].decisions)
    assert sorted(gates) == ["task1", "task2", "task3", "task4", "task5"]
    assert gates["task1"].rewards == {"with": 0.5, "without": 0.2}
    assert gates["task1"].context["skill_count"] == 2
    assert "ran no task" in site.load("skillsbench", model="minimax-m3").missing["skill-gating"]


def node(tag, **attributes):
    return {"tag": tag, "backend_node_id": "7", "attributes": json.dumps(attributes)}


def web_task(number, html=""):
    mark = {"data_pw_testid_buckeye_candidate": "LEAK"}
    target = node("input", type="text", aria_label="City", bounding_box_rect="1,2,3.5,4", **mark)
    others = [node("div", bounding_box_rect="-1,-1,-1,-1", title=f"box {place}") for place in range(70)]
    actions = [
        {"raw_html": html, "operation": {"op": op, "value": "LEAK"}, "pos_candidates": found, "neg_candidates": others}
        for op, found in [("CLICK", []), ("TYPE", [target]), ("CLICK", [node("a", title="Go")] * 30)]
    ]
    return {
        **{"annotation_id": f"t{number}", "confirmed_task": f"Book trip {number}", "actions": actions},
        **{"website": "trips", "domain": "Travel", "subdomain": "Air"},
        "action_reprs": ["[a]  Menu -> HOVER", "[textbox]  City -> TYPE: Oslo -> CLICK", "[link]  Go -> CLICK"],
    }


def test_mind2web_shows_only_what_came_before_a_step(site):
    site.publish("osu/web/train_0.json", [web_task(number) for number in range(4)])
    site.publish("osu/web/train_1.json", [web_task(4)])
    tasks = site.tasks("mind2web", element_tasks=3)
    told, blind = (by_id(tasks["operation-selection", protocol].decisions) for protocol in ("paper", "strict"))
    assert len(told) == 10
    assert (told["t4:1"].chosen, told["t4:1"].context["target"]) == (("TYPE",), "[input text]")
    assert not [key for key in blind["t4:1"].context if "target" in key]
    assert blind["t4:2"].context["previous"] == "[a] Menu -> HOVER\n[textbox] City -> TYPE: Oslo -> CLICK"
    assert "Oslo" not in repr(told["t4:1"])
    elements = tasks["element-selection", "strict"].decisions
    assert [(len(each.chosen), len(each.candidates)) for each in elements.decisions] == [(1, 50), (25, 50)] * 3
    target = elements.candidates[elements.column_of[elements.decisions[0].chosen[0]]]
    assert (target.description, target.area) == ("input City text", 14)
    assert len({each.candidates.index(each.chosen[0]) for each in elements.decisions[::2]}) > 1
    assert "LEAK" not in repr(tasks)


def test_mind2web_is_read_as_a_stream(site):
    site.publish("osu/web/train_0.json", [web_task(number, "<p>" * 100_000) for number in range(40)])
    site.load("mind2web", element_tasks=1)
    tracemalloc.start()
    site.load("mind2web", element_tasks=1)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < len(site.files["osu/web/train_0.json"]) / 3


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (json.dumps([web_task(0), web_task(1)])[:-50], "task 2: not valid JSON"),
        ([web_task(0) | {"actions": None}], "task 1: actions"),
        ({}, "expected a list of tasks"),
    ],
    ids=["cut", "wrong field", "no list"],
)
def test_mind2web_names_a_broken_task(site, content, message):
    site.publish("osu/web/train_0.json", content)
    with pytest.raises(TabAgentError, match=rf"train_0.json.*{message}"):
        site.load("mind2web")


def router_file(model, indices=range(10)):
    records = [
        {"index": index, "origin_query": None, "prompt": f"Change flight {index % 9}", "cost": len(model) / 100}
        | {"score": 1.0 if (index % 2 == 0) == (model == "glm-4.6") else None}
        for index in indices
    ]
    return {"model_name": model, "dataset_name": "tau2", "split": "test", "records": records}


def publish_router_archive(site, second=range(9, -1, -1)):
    members = {
        "release/tau2/test/glm-4.6/a-20251030_003124.json": router_file("glm-4.6"),
        "release/tau2/test/deepseek-r1-0528/a-20251030_003124.json": router_file("deepseek-r1-0528", second),
    }
    archive = io.BytesIO()
    with tarfile.open(fileobj=archive, mode="w:gz") as tar:
        for name, content in {"release/other/unpinned.json": {}, **members}.items():
            entry, body = tarfile.TarInfo(name), json.dumps(content).encode()
            entry.size = len(body)
            tar.addfile(entry, io.BytesIO(body))
    site.publish("npu/bench/release.tar.gz", archive.getvalue())
    for name, content in members.items():
        site.publish(name, content, archive="npu/bench/release.tar.gz")


def test_llmrouterbench_keeps_only_its_members_of_the_archive_and_joins_them_by_index(site, tmp_path):
    publish_router_archive(site)
    tasks = site.tasks("llmrouterbench")
    strict, paper = (by_id(tasks["model-routing", protocol].decisions) for protocol in ("strict", "paper"))
    assert strict["3"].rewards == {"deepseek-r1-0528": 1, "glm-4.6": 0}
    assert strict["3"].costs == {"deepseek-r1-0528": 0.16, "glm-4.6": 0.07}
    assert strict["0"].group == strict["9"].group
    assert paper["0"].group != paper["9"].group
    assert len([path for path in (tmp_path / "cache").rglob("*") if path.is_file()]) == 2
    site.load("llmrouterbench")
    assert site.requests == ["npu/bench/release.tar.gz"]


@pytest.mark.parametrize(("indices", "message"), [(range(9), "9 is missing"), ([*range(10), 4], "4 is there twice")])
def test_llmrouterbench_refuses_a_table_that_is_not_dense(site, indices, message):
    publish_router_archive(site, indices)
    with pytest.raises(TabAgentError, match=f"003124.json: query {message}"):
        site.load("llmrouterbench")


def test_llmrouterbench_takes_the_text_that_most_models_logged_and_refuses_another_numbering(site, tmp_path):
    def load_with(text_of):
        files = {model: router_file(model) for model in "abc"}
        for record in files["a"]["records"]:
            record |= {"origin_query": text_of(record["index"]), "prompt": None}
        for model, content in files.items():
            write(tmp_path / "test" / model / "x.json", content)
        return by_id(site.load("llmrouterbench", results=str(tmp_path / "test")).tasks[0].decisions)

    publish_router_archive(site)
    texts = {record["index"]: record["origin_query"] or record["prompt"] for record in router_file("b")["records"]}
    assert load_with(lambda index: f"Reworded {index}" if index % 2 else None) == load_with(texts.get)
    with pytest.raises(TabAgentError, match=r"a/x\.json: query \d has the text of the other models' query"):
        load_with(lambda index: texts[(index + 1) % 10])


def test_llmrouterbench_reads_the_latest_files_of_an_unpacked_folder(site, tmp_path):
    publish_router_archive(site)
    for name, content in {
        "a/x-20250101_000000.json": router_file("a", range(2)),
        "a/x-20250202_000000.json": router_file("a"),
        "a/x-20250303_000000.json": router_file("a", range(1)) | {"demo": True},
        "b/x-20250101_000000.json": router_file("b") | {"model_name": None},
    }.items():
        write(tmp_path / "test" / name, json.dumps(content))
    table = site.load("llmrouterbench", results=str(tmp_path / "test")).tasks[0].decisions
    assert (table.ids, len(table.decisions), site.requests) == (("a", "b"), 10, [])


TOOLS_PY = '''
class Tools(ToolKitBase):
    def _helper(self): ...

    @is_tool(ToolType.READ)
    def find_{domain}(self, key: str) -> str:
        """
        Find a record.

        Args:
            key: Its key.
        """

    @is_tool(ToolType.WRITE)
    def hand_over(self): ...

    @is_tool(ToolType.READ)
    def get_item_details(self, item_id): ...
'''


def transcript(domain, task, *replies):
    messages = [{"role": "system", "content": '"name": "hand_over"'}, {"role": "user", "content": f"Help {domain}"}]
    messages += [{"role": role, "content": text} for role, text in replies]
    return {"task_id": "x", "tau2_task_id": task, "domain": domain, "messages": messages, "metadata": {"reward": 0}}


def publish_tau2(site):
    for domain in ("retail", "telecom"):
        site.publish(f"sierra/tau2/src/tau2/domains/{domain}/tools.py", TOOLS_PY.format(domain=domain))
    in_json = ("assistant", '{"name": "find_retail", "arguments": {"name": "Ann"}}')
    in_marks = ("assistant", "[ACTION]\nhand_over()\n[/ACTION]"), ("user", "[TOOL_RESULT]\nhand_over()\nDone")
    runs = [transcript("retail", number, in_json) for number in range(5)]
    runs += [
        transcript("telecom", f"[issue{number // 2}]wifi{number}[PERSONA:Easy]", *in_marks) for number in range(10)
    ]
    site.publish("barnes/sft/final.jsonl", lines([*runs, transcript("retail", 9, ("assistant", "No call."))]))
    messages = [
        {"role": "user", "content": "No signal"},
        {"role": "user", "tool_calls": [{"id": "u", "name": "reboot", "requestor": "user"}]},
        {"role": "tool", "id": "u", "content": "LEAK", "requestor": "user"},
        {"role": "assistant", "tool_calls": [{"id": "a", "name": "find_telecom"}, {"id": "b", "name": "find_telecom"}]},
        {"role": "tool", "id": "b", "content": "y" * 400, "requestor": "assistant"},
        {"role": "assistant", "tool_calls": [{"id": "c", "name": "hand_over"}]},
    ]
    results = {
        "info": {"agent_info": {"llm": "o4-mini"}, "environment_info": {"domain_name": "telecom-workflow"}},
        "simulations": [
            {
                "id": f"s{reward}",
                "task_id": "[mms]lock_sim|wifi",
                "reward_info": {"reward": reward},
                "messages": messages,
            }
            for reward in (0, 1)
        ],
    }
    site.publish("sierra/tau2/data/tau2/results/final/o4-mini.json", results)


def test_tau2_reads_both_styles_of_transcript_and_the_official_results(site):
    publish_tau2(site)
    tasks = site.tasks("tau2")
    strict, paper = tasks["tool-shortlisting", "strict"], tasks["tool-shortlisting", "paper"]
    assert descriptions(strict.apart["retail"]) == {
        "find_retail": "Find a record. Parameters: key.",
        "hand_over": "Parameters: none.",
    }
    assert [each.chosen for each in strict.decisions.decisions] == [("find_retail",)] * 5 + [("hand_over",)] * 10
    assert [len({each.group for each in task.apart["telecom"].decisions}) for task in (strict, paper)] == [5, 10]
    assert strict.decisions.decisions[0].context == {"request": "Help retail"}
    assert paper.decisions.decisions[0].context["domain"] == "retail"
    calls = tasks["next-tool-call", "strict"].decisions.decisions
    assert [(len(call.history), call.context["last_result"]) for call in calls] == [(0, ""), (1, ""), (2, "y" * 300)]
    assert {call.group for call in calls} == {"telecom/mms/lock_sim"}


def test_tau2_groups_a_misnumbered_run_by_the_task_it_was_graded_on(site):
    criteria = {
        "0": {"actions": [{"action_id": "0_0"}], "nl_assertions": ["Is polite."]},
        "1": {"actions": [{"action_id": "1_0"}]},
        "2": {"nl_assertions": ["Refuses."]},
        "3": {"communicate_info": ["blue"]},
        "4": {},
        "5": {},
    }
    graded = {
        "0": {"action_checks": [{"action": {"action_id": "1_0"}}]},
        "1": {"action_checks": [{"action": {"action_id": "0_0"}}]},
        "2": {"communicate_checks": [{"info": "blue"}]},
        "3": {"nl_assertions": [{"nl_assertion": "Refuses."}]},
        "4": {},
    }
    messages = [{"role": "user", "content": "Hi"}, {"role": "assistant", "tool_calls": [{"name": "hand_over"}]}]
    publish_tau2(site)
    for name, runs in {"shuffled": graded, "sound": {"0": graded["1"], "1": {}, "4": {}}}.items():
        results = {
            "info": {"environment_info": {"domain_name": "retail"}},
            "tasks": [{"id": task, "evaluation_criteria": wanted} for task, wanted in criteria.items()],
            "simulations": [
                {"id": name + task, "task_id": task, "reward_info": {"reward": 1, **checks}, "messages": messages}
                for task, checks in runs.items()
            ],
        }
        site.publish(f"sierra/tau2/data/tau2/results/final/{name}.json", results)
    calls = site.tasks("tau2")["next-tool-call", "strict"].decisions.decisions
    assert {call.id: call.group for call in calls if call.slice == "retail"} == {
        "shuffled0/0": "retail/1",
        "shuffled1/0": "retail/0",
        "shuffled2/0": "retail/3",
        "shuffled3/0": "retail/2",
        "sound0/0": "retail/0",
        "sound1/0": "retail/1",
        "sound4/0": "retail/4",
    }


def test_tau2_scores_each_domain_over_its_own_tools_and_all_over_the_merged_ones(site, tabagent, tmp_path):
    publish_tau2(site)
    methods = "-m", "chance", "-m", "bm25"
    done = tabagent("reproduce", "tau2", *methods, *site.option, "--set", "data.results=false", "--out", "out")
    assert not [name for name in site.requests if "results" in name]
    cells = read_cells(tmp_path / "out")
    chance = {
        cell["slice"]: (cell["value"], cell["n_decisions"])
        for cell in cells
        if (cell["protocol"], cell["method"], cell["metric"], cell["decision"])
        == ("paper", "chance", "p_at_r", "tool-shortlisting")
    }
    assert chance == {"all": ("33.333", "15"), "retail": ("50", "5"), "telecom": ("50", "10")}
    assert {(cell["protocol"], cell["model"]) for cell in cells if cell["method"] == "bm25" and cell["value"]} == {
        ("strict", "BM25"),
        ("paper", "BM25 (sees request cut at 400, names only)"),
    }
    assert {cell["comparable"] for cell in cells} == {"false"}
    assert "paper protocol minus strict" in done.stdout
    before = (tmp_path / "out" / "cells.csv").read_bytes()
    tabagent("report", "out")
    assert (tmp_path / "out" / "cells.csv").read_bytes() == before


def publish_mind2web(site):
    site.publish("osu/web/train_0.json", [web_task(number) for number in range(5)])


@pytest.mark.parametrize(
    ("name", "publish"),
    [
        ("tau2", publish_tau2),
        ("skillsbench", publish_skillsbench),
        ("mind2web", publish_mind2web),
        ("llmrouterbench", publish_router_archive),
    ],
)
def test_the_papers_cards_read_fields_that_the_paper_edition_has(site, name, publish):
    publish(site)
    experiment = read_experiment(*config_paths(name))
    for task in site.load(name).tasks:
        if task.protocol == "paper":
            table = TrainingTable.of(task.decisions)
            for feature in experiment.choices(task.name, "paper", "paper").paper_card.features:
                records = table.catalog.records if feature.family == "schema" else table.records
                found = any(feature.read(record) is not None for record in records)
                assert found or feature.name.endswith("_price"), (task.name, feature.name)
