"""A scripted model that plays every stage of LLM discovery."""

import json

from tests.scripted_llm import form_name, json_reply


def entry(name, source="@", operator="text", family="state", **more):
    return {"name": name, "family": family, "operator": operator, "source": source, "reason": "It helps.", **more}


def data_of(request):
    return json.loads(request["messages"][1]["content"])


def asked_for(server, form):
    return [data_of(request) for request in server.requests if form_name(request) == form]


class Designer:
    """It proposes `entries`, mends them as in `repairs`, and approves all that the other arguments do not name."""

    def __init__(self, entries, repairs=None, checks=None, remove=(), scores=None, rulings=None):
        self.entries, self.repairs, self.checks = entries, repairs or {}, checks or {}
        self.remove, self.scores, self.rulings = remove, scores or {}, rulings or {}

    def proposed(self, data):
        return self.entries

    def __call__(self, request):
        data, form = data_of(request), form_name(request)
        if form == "Aggregation":
            return json_reply({"remove": [{"name": name, "reason": "A repeat."} for name in self.remove]})
        if form == "Analysis":
            features = [each | {"type": "text", "computation": "Read it."} for each in self.proposed(data)]
        elif form == "Extraction" and "failed" in data:
            features = [self.repairs.get((each["name"], data["repair"]), each) for each in data["failed"]]
        elif form == "Extraction":
            features = self.proposed(data)
        else:
            verdicts, default = (self.checks, "valid") if form == "Validation" else (self.rulings, "accept")
            features = [
                {"name": name, "reason": "So it is.", "score": self.scores.get(name, 4), "confidence": 5}
                | {"verdict": verdicts.get(name, default)}
                for name in (each["name"] for each in data.get("entries") or data["features"])
                if verdicts.get(name, default)
            ]
        return json_reply({"features": features})
