"""Run the CUGA hook inside a real `CugaAgent`, whose LLM is played by a local script.

CUGA pins another LangChain and brings torch, so it needs an environment of its own. From the checkout:

    python -m venv /tmp/cuga && /tmp/cuga/bin/pip install cuga==0.4.3 .
    /tmp/cuga/bin/python scripts/check_cuga.py
"""

import asyncio
import json
import os
import sys
import tempfile
from importlib.metadata import version
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from tests.hooks.shop import FOREIGN, NAMES, PARCEL, trained_head
from tests.scripted_upstream import ScriptedUpstream, calls

# Tracing, and the parts of CUGA that would download a model or call a service.
SWITCHED_OFF = (
    *("ADVANCED_FEATURES__LANGFUSE_TRACING", "ADVANCED_FEATURES__TRACKER_ENABLED", "OBSERVABILITY__OPENLIT"),
    *("EVOLVE__ENABLED", "POLICY__ENABLED", "CONTEXT_SUMMARIZATION__ENABLED"),
)
LLM_CHOICE = "check_warranty"


def isolate(folder: str, upstream: ScriptedUpstream) -> None:
    os.chdir(folder)
    os.environ |= {f"DYNACONF_{key}": "false" for key in SWITCHED_OFF} | {
        "DYNACONF_ADVANCED_FEATURES__SHORTLISTING_TOOL_THRESHOLD": "1",
        "DYNACONF_SHORTLISTER__STRATEGY": "tabagent_cli.hooks.cuga.HeadShortlister",
        "DYNACONF_SHORTLISTER__THRESHOLD": "0",
        "TABAGENT_HEAD": f"{folder}/head",
        "CUGA_LOGGING_DIR": folder,
        "CUGA_DBS_DIR": folder,
        "OPENAI_BASE_URL": upstream.url + "/v1",
        "OPENAI_API_KEY": "test",
        "LANGSMITH_TRACING_V2": "false",
        "OTEL_SDK_DISABLED": "true",
        "HF_HUB_OFFLINE": "1",
        "LITELLM_LOCAL_MODEL_COST_MAP": "True",
        "LOGURU_LEVEL": "ERROR",
    }

    def stay_local(event: str, arguments: tuple) -> None:
        address = (
            arguments[1] if event == "socket.connect" else arguments[:2] if event == "socket.getaddrinfo" else None
        )
        if address and address != upstream.server_address:
            print(f"refused a connection to {address}", file=sys.stderr)
            raise ConnectionRefusedError(address)

    sys.addaudithook(stay_local)


def is_shortlisting(request) -> bool:
    return b"Sure, now give me the intent" in request.raw


def playing(query: str):
    """The agent searches for tools once, and stops."""
    turns = iter([f"```python\nprint(await find_tools({query!r}, 'runtime_tools'))\n```"])

    def reply(request):
        if not is_shortlisting(request):
            return next(turns, "Done.")
        choice = {"thoughts": [], "result": [{"name": LLM_CHOICE, "relevance_score": 1, "reasoning": "Scripted."}]}
        return calls(request.tools[0], **choice) if request.tools else json.dumps(choice)

    return reply


async def check(upstream: ScriptedUpstream) -> None:
    from cuga import CugaAgent
    from cuga.backend.cuga_graph.nodes.cuga_lite.prompt_utils import PromptUtils
    from langchain_core.tools import StructuredTool
    from langchain_openai import ChatOpenAI

    from tabagent_cli.hooks.cuga import HeadShortlister

    def run(order: int) -> str:
        return "ok"

    tools = [StructuredTool.from_function(run, name=name, description=f"Does {name}.") for name in NAMES]
    model = ChatOpenAI(model="scripted", max_retries=0)
    for label, config, query, expected, llm_calls in (
        ("from settings", None, PARCEL, "track_parcel", 0),
        ("from settings, deferring", None, FOREIGN, LLM_CHOICE, 1),
        ("as an object", HeadShortlister("head").config(), PARCEL, "track_parcel", 0),
        ("as an object, deferring", HeadShortlister("head").config(), FOREIGN, LLM_CHOICE, 1),
    ):
        upstream.play(playing(query))
        agent = CugaAgent(
            tools=tools, model=model, shortlister=config, enable_knowledge=False, auto_load_policies=False
        )
        await agent.invoke(PARCEL)
        found = [request for request in upstream.requests if not is_shortlisting(request)][1].body["messages"][-1]
        shown = [name for name in NAMES if name in str(found["content"])]
        asked = sum(map(is_shortlisting, upstream.requests))
        print(f"{label}: find_tools showed {shown}, after {asked} LLM calls to shortlist")
        assert (shown, asked) == ([expected], llm_calls), found
        assert config is None or config.instance.last is not None

    upstream.play()
    bound = await PromptUtils.shortlist_tool_names(PARCEL, tools, [], model, top_k=4)
    print(f"the cap on bound tools: {bound}, after {len(upstream.requests)} LLM calls")
    assert (bound, upstream.requests) == (["track_parcel"], [])
    print(f"Passed with cuga {version('cuga')}.")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder, ScriptedUpstream() as upstream:
        isolate(folder, upstream)
        trained_head().save("head")
        asyncio.run(check(upstream))
