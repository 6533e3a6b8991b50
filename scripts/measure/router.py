"""Put a head in a router's place through `tabagent proxy`, and count the calls that it answers and gets wrong.

BANKING77's training slice becomes a log of a router's calls. Its test slice is then sent through the proxy, to a
stand-in for the LLM on loopback that gives each request's own label.
"""

import random
import tempfile
import threading
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import orjson
from bench import Bench, Rows, percent, write_lines
from server_process import Server

import tabagent_cli
from tabagent_cli.extraction import Options
from tabagent_cli.extraction.survey import survey

SYSTEM = {"role": "system", "content": "Name the intent of the customer's message."}


def answer(label: str) -> dict:
    return {"role": "assistant", "content": orjson.dumps({"intent": label}).decode()}


class StandIn(BaseHTTPRequestHandler):
    def do_POST(self) -> None:
        self.rfile.read(int(self.headers["Content-Length"]))
        body = orjson.dumps({"model": "llm", "choices": [{"message": answer(self.headers["Label"])}]})
        self.wfile.write(b"HTTP/1.0 200 OK\r\nContent-Length: %d\r\n\r\n%b" % (len(body), body))


def measure(bench: Bench) -> Rows:
    rows = [(each["slice"], each["context"]["request"], each["chosen"][0]) for each in bench.read("banking77")[1]]
    random.Random(0).shuffle(rows)
    log = [
        {"messages": [SYSTEM, {"role": "user", "content": text}, answer(label)]}
        for part, text, label in rows
        if part == "train"
    ]
    schema = {"type": "object", "properties": {"intent": {"enum": sorted({label for *_, label in rows})}}}
    wanted = {"type": "json_schema", "json_schema": {"name": "intent", "schema": schema}}

    with tempfile.TemporaryDirectory() as folder, ThreadingHTTPServer(("127.0.0.1", 0), StandIn) as llm:
        threading.Thread(target=llm.serve_forever, daemon=True).start()
        write_lines(log_file := Path(folder, "runs.jsonl"), log)
        *_, decision = survey([log_file], Options())[1]  # The step's name, as `tabagent scan` lists it.
        tabagent_cli.train(tabagent_cli.extract(log_file, decision)).save(head := Path(folder, "head"))
        proxy = Server(Path(folder), "proxy", head, "--upstream", f"http://127.0.0.1:{llm.server_port}")
        try:
            client, right = HTTPConnection("127.0.0.1", proxy.port), []
            test = [(text, label) for part, text, label in rows if part == "test"]
            for text, label in test:
                messages = [SYSTEM, {"role": "user", "content": text}]
                body = orjson.dumps({"model": "llm", "messages": messages, "response_format": wanted})
                client.request("POST", "/v1/chat/completions", body, {"Label": label})
                if (reply := orjson.loads(client.getresponse().read()))["model"] != "llm":
                    right.append(reply["choices"][0]["message"] == answer(label))
        finally:
            proxy.stop()
    answered, wrong = round(100 * len(right) / len(test), 1), percent(not each for each in right)
    yield {"set": "banking77", "calls": len(test), "answered": answered, "wrong": wrong}
