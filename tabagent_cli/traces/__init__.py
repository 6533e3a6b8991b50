"""Agents' logs: one reader per format, each of which gives the same `Run`."""

from tabagent_cli.traces.run import ClientText, Event, ModelStep, Run, ToolCall, ToolResult, Usage, UserAction, UserText

__all__ = ["ClientText", "Event", "ModelStep", "Run", "ToolCall", "ToolResult", "Usage", "UserAction", "UserText"]
