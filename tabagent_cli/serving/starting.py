"""Start the service. Its parent process only supervises, so the heavy imports wait for the workers."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tabagent_cli.serving.listening import favour_requests


@dataclass(frozen=True)
class Options:
    budget_seconds: float
    max_body_bytes: int
    max_batch: int
    log_requests: bool


def make_app(folder: Path, token: str | None, options: Options) -> Any:
    from tabagent_cli.serving.guard import Guard
    from tabagent_cli.serving.live_head import LiveHead
    from tabagent_cli.serving.service import OPEN_PATHS, Service

    favour_requests()
    return Guard(Service(LiveHead(folder), options), token, open_paths=OPEN_PATHS)
