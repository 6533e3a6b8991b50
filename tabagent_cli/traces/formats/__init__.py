"""One reader per format of log. Each module has `recognises` and `read`, as `reader.Reader` describes."""

from tabagent_cli.traces.formats import (
    adk,
    appworld,
    atif,
    claude_code,
    cuga,
    exchanges,
    langfuse,
    langsmith,
    mcp,
    message_list,
    otel,
    sharegpt,
    tau2,
    tau_bench,
)
from tabagent_cli.traces.reader import Reader

# The first that recognises a record reads it, so those that embed messages stand before the plain message list.
READERS: dict[str, Reader] = {
    "τ²-bench result": tau2,
    "tau-bench run": tau_bench,
    "LangSmith run": langsmith,
    "Langfuse trace": langfuse,
    "span": otel,
    "ShareGPT record": sharegpt,
    "ATIF trajectory": atif,
    "CUGA trajectory": cuga,
    "MCP message": mcp,
    "ADK session": adk,
    "Claude Code line": claude_code,
    "logged API call": exchanges,
    "list of messages": message_list,
    "AppWorld call": appworld,
}
