"""Each stated limit is refused by name, within a cap on memory and on CPU time. The service's are tested with it."""

import os
import resource
import subprocess
import sys

import pytest

from tests.log_files import CHAT, write_lines
from tests.set_files import travel_decisions, write_folder

MB = 2**20
ALIASES = "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}, *a{n}]\n" for n in range(40))
EXTRACT, TRAIN = ("extract", "big", "--out", "out"), ("train", "set", "--out", "out")
YAML_READERS = {
    "card": (*TRAIN, "--card", "big"),
    "config": ("reproduce", "big", "--out", "out"),
    "catalog": ("extract", "log", "--catalog", "big", "--out", "out"),
    "mapping": ("extract", "log", "--mapping", "big", "--out", "out"),
}
DECISIONS = "set/decisions.jsonl"


def nested(levels):
    return "[" * levels + "]" * levels


def decision(context):
    return f'{{"id": "x", "group": "x", "chosen": ["sign_in"], "context": {{"deep": {context}}}}}\n'


# The file, how it starts, its size if the rest is a hole, the command, and what the message says.
CASES = {
    "a set's line": (DECISIONS, lambda: '{"id": "', 4000 * MB, TRAIN, "line 1: longer than the limit of 64 MB"),
    "a set's nesting": (DECISIONS, lambda: decision(nested(70)), None, TRAIN, "64"),
    "a set's endless nesting": (DECISIONS, lambda: decision(nested(10**6)), None, TRAIN, "line 1"),
    "a log's line": ("big", lambda: '{"messages": []}\n' * 2 + '{"a": "', 4000 * MB, EXTRACT, "limit of 64 MB"),
    "a JSON log": ("big", lambda: "[\n" + ' {"messages": []},\n' * 10**4, 4000 * MB, EXTRACT, "512 MB"),
    "a log's nesting": ("big", lambda: f'{{"messages": {nested(10**6)}}}', None, EXTRACT, "big"),
    "a table": ("big", lambda: "request,label\n" + "where is it,track\n" * 10**4, 4000 * MB, EXTRACT, "256 MB"),
    "a table's rows": ("big", lambda: "request,label\n" + "a,b\n" * 2_000_001, None, EXTRACT, "2,000,000"),
}
for name, arguments in YAML_READERS.items():
    CASES[f"a {name}'s size"] = "big", lambda: "a: b\n" * 10**4, 4000 * MB, arguments, "limit of 1 MB"
    CASES[f"a {name}'s aliases"] = "big", lambda: ALIASES, None, arguments, "5,000,000 values"
    CASES[f"a {name}'s nesting"] = "big", lambda: "a: " + nested(10**5), None, arguments, "big"


def cap():
    resource.setrlimit(resource.RLIMIT_DATA, (1500 * MB, 1500 * MB))
    resource.setrlimit(resource.RLIMIT_CPU, (60, 60))


def refusal(folder, arguments):
    done = subprocess.run(
        [sys.executable, "-m", "tabagent_cli", *arguments], cwd=folder, preexec_fn=cap, capture_output=True, text=True
    )
    assert (done.returncode, len(done.stderr.splitlines())) == (2, 1), done.stderr[-2000:]
    assert not (folder / "out").exists()
    return done.stderr


@pytest.mark.parametrize("case", CASES)
def test_past_a_limit(tmp_path, case):
    name, start, size, arguments, message = CASES[case]
    write_folder(tmp_path / "set", travel_decisions(5))
    write_lines(tmp_path / "log", [CHAT])
    (tmp_path / name).write_text(start())
    if size:
        os.truncate(tmp_path / name, size)
    assert message in refusal(tmp_path, arguments)
    (tmp_path / name).unlink()


def test_past_the_largest_catalog(tmp_path):
    with (write_folder(tmp_path / "set", travel_decisions(5)) / "candidates.jsonl").open("a") as file:
        file.writelines(f'{{"id": "tool{number}"}}\n' for number in range(100_000))
    assert "100,000" in refusal(tmp_path, TRAIN)
