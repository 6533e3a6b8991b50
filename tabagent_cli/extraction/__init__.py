"""From logs and tables to decision sets."""

from tabagent_cli.extraction.census import Options, Summary
from tabagent_cli.extraction.choices import NEXT_TOOL, TASK_TOOLS, logged_usage
from tabagent_cli.extraction.extract import Extraction, extract
from tabagent_cli.traces.tables import Columns

__all__ = ["NEXT_TOOL", "TASK_TOOLS", "Columns", "Extraction", "Options", "Summary", "extract", "logged_usage"]
