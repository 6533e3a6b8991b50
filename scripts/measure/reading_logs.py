"""The speed and the memory of `tabagent extract` on large made-up logs of three shapes."""

import json
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from random import Random
from string import ascii_lowercase
from typing import Any

import orjson
from bench import TABAGENT, Bench, Rows, run

TOOLS = 14


class Writer:
    """Support conversations in which no request repeats, and a third of the results hold contact details."""

    def __init__(self) -> None:
        self.random = Random(0)
        self.words = ["".join(self.random.choices(ascii_lowercase, k=self.random.randint(2, 9))) for _ in range(5000)]
        self.tools = [self._tool(number) for number in range(TOOLS)]
        self.system = self.text(250)

    def text(self, words: int) -> str:
        return " ".join(self.random.choices(self.words, k=words))

    def messages(self, number: int) -> list[dict[str, Any]]:
        messages: list[dict[str, Any]] = [{"role": "system", "content": self.system}]
        for turn in range(self.random.randint(1, 3)):
            messages.append({"role": "user", "content": f"{self.text(25)}, order #W{self.random.randrange(10**7):07}"})
            for step in range(self.random.randint(1, 3)):
                call_id, name = f"call_{number}_{turn}_{step}", self.random.choice(self.tools)["function"]["name"]
                call = {"id": call_id, "type": "function", "function": {"name": name, "arguments": '{"id": "W1"}'}}
                messages.append({"role": "assistant", "content": None, "tool_calls": [call]})
                messages.append({"role": "tool", "tool_call_id": call_id, "content": self._result()})
            messages.append({"role": "assistant", "content": self.text(40)})
        return messages

    def _tool(self, number: int) -> dict[str, Any]:
        schema = {"type": "object", "properties": {"id": {"type": "string", "description": self.text(12)}}}
        function = {"name": f"{self.text(1)}_{number}", "description": self.text(25), "parameters": schema}
        return {"type": "function", "function": function}

    def _result(self) -> str:
        contact = {"email": f"{self.text(1)}@example.com", "phone": f"555-010-{self.random.randrange(10**4):04}"}
        items = [{"id": self.random.randrange(10**10), "name": self.text(6), "price": 19.5} for _ in range(8)]
        return json.dumps({**(contact if self.random.random() < 1 / 3 else {}), "status": "open", "items": items})


def chat(writer: Writer, number: int) -> Iterator[Any]:
    yield {"messages": writer.messages(number), "tools": writer.tools}


def exchanges(writer: Writer, number: int) -> Iterator[Any]:
    messages = writer.messages(number)
    for at, message in enumerate(messages):
        if message["role"] == "assistant":
            yield {
                "request": {"messages": messages[:at], "tools": writer.tools},
                "response": {"choices": [{"message": message}]},
            }


def spans(writer: Writer, number: int) -> Iterator[Any]:
    for at, exchange in enumerate(exchanges(writer, number)):
        attributes = {
            "gen_ai.operation.name": "chat",
            "gen_ai.input.messages": json.dumps(exchange["request"]["messages"]),
            "gen_ai.output.messages": json.dumps([exchange["response"]["choices"][0]["message"]]),
            "gen_ai.tool.definitions": json.dumps(writer.tools),
        }
        yield {
            "trace_id": f"{number:032x}",
            "span_id": f"{at:016x}",
            "name": "chat",
            "start_time": at + 1,
            "attributes": attributes,
        }


SHAPES = {"A run": (chat, 300), "A request with its response": (exchanges, 100), "A span": (spans, 100)}
"""What a line holds, how to write such lines, and the size of the log in megabytes."""


def write_logs(path: Path, shape: Callable[[Writer, int], Iterator[Any]], size: float) -> int:
    writer, runs = Writer(), 0
    with path.open("wb") as file:
        while file.tell() < size:
            file.writelines(orjson.dumps(record) + b"\n" for record in shape(writer, runs))
            runs += 1
    return runs


def measure(bench: Bench) -> Rows:
    for line, (shape, megabytes) in SHAPES.items():
        with tempfile.TemporaryDirectory() as scratch:
            runs = write_logs(Path(scratch, "log"), shape, bench.size(megabytes, 1) * 1e6)
            done = run(*TABAGENT, "extract", "log", "--out", "set", "--json", folder=Path(scratch))
        if (read := json.loads(done.output)["runs"]) != runs:
            raise RuntimeError(f"{runs} runs were written, and {read} read")
        speed = round(bench.size(megabytes, 1) / done.cpu_seconds, 1)
        yield {"line": line, "mb": megabytes, "runs": runs, "mb_a_cpu_second": speed, "peak_mb": done.peak_mb}
