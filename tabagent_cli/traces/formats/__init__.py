"""The readers of the log formats. A new format is two functions, as `reader.Reader` describes, and a line here."""

from tabagent_cli.traces.formats import (
    appworld,
    coding_agents,
    cuga,
    exchanges,
    mcp,
    message_list,
    otel,
    platforms,
    tau2,
)
from tabagent_cli.traces.reader import Reader

# The first that recognises a record reads it, so those that embed messages stand before the plain message list.
READERS = (
    Reader("τ²-bench result", tau2.recognises, tau2.read),
    Reader("tau-bench run", message_list.is_tau_bench, message_list.read_tau_bench),
    Reader("LangSmith run", platforms.is_langsmith, platforms.read_langsmith),
    Reader("Langfuse trace", platforms.is_langfuse, platforms.read_langfuse),
    Reader("MLflow trace", otel.is_mlflow_trace, otel.read_mlflow_trace),
    Reader("span", otel.is_span, otel.read_span),
    Reader("ShareGPT record", message_list.is_sharegpt, message_list.read_sharegpt),
    Reader("ATIF trajectory", coding_agents.is_atif, coding_agents.read_atif),
    Reader("SWE-agent trajectory", coding_agents.is_swe_agent, coding_agents.read_swe_agent),
    Reader("CUGA trajectory", cuga.recognises, cuga.read),
    Reader("MCP message", mcp.recognises, mcp.read),
    Reader("ADK session", message_list.is_adk, message_list.read_adk),
    Reader("Codex line", coding_agents.is_codex, coding_agents.read_codex),
    Reader("Claude Code line", coding_agents.is_claude_code, coding_agents.read_claude_code),
    Reader("Bedrock invocation", exchanges.is_bedrock_log, exchanges.read_bedrock_log),
    Reader("LiteLLM call", exchanges.is_litellm_log, exchanges.read_litellm_log),
    Reader("logged API call", exchanges.recognises, exchanges.read),
    Reader("list of messages", message_list.is_message_list, message_list.read_message_list),
    Reader("AppWorld call", appworld.recognises, appworld.read),
)
