"""Invented files in the layouts of AppWorld and CUGA. Nothing here comes from their data."""

import json

APIS = {
    "phone": {
        "login": "POST /phone/auth/token",
        "show_ring": "GET /phone/rings/{ring_id}",
        "show_loudest_ring": "GET /phone/rings/loudest",
        "delete_ring": "DELETE /phone/rings/{ring_id}",
    },
    "spotify": {"hum": "POST /spotify/hums", "show_hums": "GET /spotify/hums"},
    "venmo": {"toss_coin": "POST /venmo/coins"},
    "supervisor": {"wave": "GET /supervisor/wave"},
}
SPLITS = {
    "train": ["1111111_1", "1111111_2"],
    "test_normal": ["2222222_1", "2222222_2"],
    "test_challenge": ["3333333_1"],
}


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(content if isinstance(content, str) else json.dumps(content, indent=1))
    return path


def calls(*requests):
    return [{"method": method.lower(), "url": url, "data": {}} for method, url in map(str.split, requests)]


def write_root(root):
    data = root / "data"
    for app, apis in APIS.items():
        docs = {
            name: {
                "app_name": app,
                "api_name": name,
                "method": route.split()[0],
                "path": route.split()[1],
                "description": f"Does {name}.",
                "parameters": [{"name": "volume"}],
                "canary_string": "CANARY",
            }
            for name, route in apis.items()
        }
        write(data / "api_docs" / "standard" / f"{app}.json", docs)
    for split, tasks in SPLITS.items():
        write(data / "datasets" / f"{split}.txt", "\n".join(tasks))
        for task in tasks:
            write(data / "tasks" / task / "specs.json", {"instruction": f"Do {task}.", "canary_string": "CANARY"})
    solutions = {
        "1111111_1": calls("GET /supervisor/wave", "POST /phone/auth/token", "GET /phone/rings/7", "POST /venmo/coins"),
        "1111111_2": calls("GET /phone/rings/loudest", "POST /spotify/hums", "POST /spotify/hums"),
    }
    for task, solution in solutions.items():
        write(data / "tasks" / task / "ground_truth" / "api_calls.json", solution)
    return root


def write_experiment(folder, split, outcomes, logs=None):
    individual = {task: {"success": success, "difficulty": 1} for task, success in outcomes.items()}
    write(folder / "evaluations" / f"{split}.json", {"individual": individual})
    for task, requests in (logs or {}).items():
        write(folder / "tasks" / task / "logs" / "api_calls.jsonl", "\n".join(map(json.dumps, calls(*requests))))


def step(name, data):
    return {"name": name, "data": json.dumps(data), "prompts": []}


def shortlist_steps(app, subtask):
    asked = {"app_name": app, "task_description": subtask}
    return [
        step("APIPlannerAgent", {"thoughts": ["First", subtask], "action_input_shortlisting_agent": asked}),
        step("ShortlisterAgent", {"thoughts": ["ANSWER"], "result": [{"name": "ANSWER"}]}),
    ]


def coder_step(*tools):
    handed = {"task_description": "ANSWER", "relevant_apis": [{"api_name": tool} for tool in tools]}
    return step("APIPlannerAgent", {"action_input_shortlisting_agent": None, "action_input_coder_agent": handed})


def code_step(code):
    return {"name": "Assistant_code", "data": f"```python\n{code}\n```"}


def call_steps(tool):
    return [step("api_call", {"function_name": tool, "args": {"volume": 3}}), step("api_response", {"ok": "ANSWER"})]


def write_trajectory(path, steps, score=1.0, task=None):
    return write(path, {"intent": "Ring me.", "task_id": task or path.stem, "steps": steps, "score": score})
