"""The commands to run next, and the code to paste. That runs as it is, on a request from the logs."""

import shlex
from pathlib import Path

from tabagent_cli.base.masking import mask_value
from tabagent_cli.decisions import DecisionSet, Kind
from tabagent_cli.extraction import NEXT_TOOL, TASK_TOOLS
from tabagent_cli.extraction.extract import TABLE
from tabagent_cli.onboarding.measurement import quoted

_IMPORT_CONTEXT = """\
from tabagent_cli.traces.context import next_tool_query
from tabagent_cli.traces.messages import events_of
"""
_SHORTLIST = """\
# Within a conversation, only ever add to the tools that you send: each change voids the prompt cache.
shortlist = None if answer.unfamiliar else set(answer.ids)  # None: send every tool.
print(answer.ids[0], "(unsure)" if answer.defer else "(sure)", shortlist)
"""
_CHOICE = 'print("ask the LLM" if answer.defer else answer.ids[0])\n'
_ARM = 'print(answer.ids[0], "(unsure)" if answer.defer else "(sure)")\n'
_TOOL_STEPS = """\
# See what the filter would hide and cost, on runs that the head has not seen:
tabagent replay {head} NEW_LOGS --compare
# Watch live traffic, with the agent's base URL set to this proxy. Without --shadow it filters:
tabagent proxy {head} --upstream https://api.openai.com/v1 --shadow
# Or filter in the agent's process, with tabagent_cli.hooks.langchain.ToolFilterMiddleware
# or tabagent_cli.hooks.agents.ToolFilterProvider.
"""
_CHOICE_STEPS = "# To ask the LLM only where the head defers, use tabagent_cli.hooks.fallback.decide_or_ask.\n"
_SERVING = "# Answer over HTTP, at POST /v1/decide:\ntabagent serve {head} --port 8000\n"


def next_steps(head: Path, decision: str, kind: Kind) -> str:
    steps = _TOOL_STEPS if decision in (NEXT_TOOL, TASK_TOOLS) else "" if kind is Kind.POLICY else _CHOICE_STEPS
    return (steps + _SERVING).format(head=shlex.quote(str(head)))


def code_to_paste(head: Path, decision: str, decision_set: DecisionSet) -> str:
    example = mask_value(decision_set.decisions[0].context)
    context = {key: quoted(value) if isinstance(value, str) else value for key, value in example.items()}
    if decision in (TABLE, TASK_TOOLS):
        imports, asking = "", f"answer = head.decide({context!r})\n"
    else:
        history = (
            "query.history)" if decision == NEXT_TOOL else "history=[])  # This step's earlier answers in the run."
        )
        imports = _IMPORT_CONTEXT
        asking = (
            f'messages = [{{"role": "user", "content": {context["request"]!r}}}]\n'
            "query = next_tool_query(events_of(messages))\n"
            f"answer = head.decide(query.context, {history}\n"
        )
    using = _SHORTLIST if decision in (NEXT_TOOL, TASK_TOOLS) else _ARM if decision_set.kind is Kind.POLICY else _CHOICE
    return f"import tabagent_cli\n{imports}\nhead = tabagent_cli.load({str(head)!r})\n{asking}{using}"
