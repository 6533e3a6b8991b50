"""The one tool filter behind the proxy, the hooks and `replay`."""

from tabagent_cli.filtering.settings import FilterSettings, Selection, Tool
from tabagent_cli.filtering.tool_filter import ToolFilter

__all__ = ["FilterSettings", "Selection", "Tool", "ToolFilter"]
