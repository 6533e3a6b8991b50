"""Put a head in a router's place through `tabagent proxy`, and count the calls that it answers and gets wrong.

SET is a decision set of requests with one label each, and the slices `train` and `test`, as banking77 is. The training
slice becomes a log of a router's calls. The test slice is then sent through the proxy, to a stand-in for the LLM on
loopback that gives each request's own label.
"""

import argparse
import random
import tempfile
import threading
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import orjson
from server_process import Server

import tabagent_cli
from tabagent_cli.decisions import read_set
from tabagent_cli.extraction.choices import step_decision
from tabagent_cli.traces.messages import Transcript

SYSTEM = {"role": "system", "content": "Name the intent of the customer's message."}


def answer(label: str) -> dict:
    return {"role": "assistant", "content": orjson.dumps({"intent": label}).decode()}


class StandIn(BaseHTTPRequestHandler):
    def do_POST(self) -> None:
        self.rfile.read(int(self.headers["Content-Length"]))
        body = orjson.dumps({"model": "llm", "choices": [{"message": answer(self.headers["Label"])}]})
        self.wfile.write(b"HTTP/1.0 200 OK\r\nContent-Length: %d\r\n\r\n%b" % (len(body), body))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("set", type=Path)
    parser.add_argument("--encoder", default="auto")
    options = parser.parse_args()
    rows = [(each.slice, each.context["request"], each.chosen[0]) for each in read_set(options.set).decisions]
    random.Random(0).shuffle(rows)
    log = [
        {"messages": [SYSTEM, {"role": "user", "content": text}, answer(label)]}
        for part, text, label in rows
        if part == "train"
    ]
    decisions = tabagent_cli.extract(log, f"{step_decision(Transcript([SYSTEM]).step)}.intent")
    schema = {"type": "object", "properties": {"intent": {"enum": sorted({label for *_, label in rows})}}}
    wanted = {"type": "json_schema", "json_schema": {"name": "intent", "schema": schema}}

    with tempfile.TemporaryDirectory() as folder, ThreadingHTTPServer(("127.0.0.1", 0), StandIn) as llm:
        threading.Thread(target=llm.serve_forever, daemon=True).start()
        tabagent_cli.train(decisions, encoder=options.encoder).save(head := Path(folder, "head"))
        proxy = Server(Path(folder), "proxy", head, "--upstream", f"http://127.0.0.1:{llm.server_port}")
        try:
            client, right, cpu = HTTPConnection("127.0.0.1", proxy.port), [], proxy.cpu_seconds()
            for text, label in ((text, label) for part, text, label in rows if part == "test"):
                messages = [SYSTEM, {"role": "user", "content": text}]
                body = orjson.dumps({"model": "llm", "messages": messages, "response_format": wanted})
                client.request("POST", "/v1/chat/completions", body, {"Label": label})
                if (reply := orjson.loads(client.getresponse().read()))["model"] != "llm":
                    right.append(reply["choices"][0]["message"] == answer(label))
            spent = proxy.cpu_since(cpu)
            client.request("GET", "/report")
            report = orjson.loads(client.getresponse().read())
        finally:
            proxy.stop()
    calls, wrong = report["calls"], right.count(False)
    print(f"Answered {len(right) / calls:.1%} of {calls:,} calls, {wrong / max(1, len(right)):.1%} of those wrongly.")
    print(f"The proxy took {1000 * spent / calls:.1f} ms of CPU time a call, with the head's. Its report: {report}")


if __name__ == "__main__":
    main()
