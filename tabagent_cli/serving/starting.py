"""Start the service. Its parent process only supervises, so the heavy imports wait for the workers."""

import gc
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any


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

    # The loop gives up the GIL in many numpy calls, and would wait 5 ms each time for a busy thread to return it.
    sys.setswitchinterval(1e-4)
    gc.freeze()  # A full collection would otherwise walk every imported module, while requests wait.
    return Guard(Service(LiveHead(folder), options), token, open_paths=OPEN_PATHS)
