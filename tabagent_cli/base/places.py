"""Where our own files live."""

import os
from pathlib import Path

DEFAULT_OUT = Path("tabagent-out")
COMMITTED_RESULTS = Path("results")


def shipped(*parts: str) -> Path:
    """Return a path under `configs/` or `datasets/`, which lie inside an installed package, or beside a checkout's."""
    package = Path(__file__).parents[1]
    inside = package / "shipped"
    return (inside if inside.is_dir() else package.parent).joinpath(*parts)


def cache_folder() -> Path:
    from platformdirs import user_cache_path

    return Path(os.environ.get("TABAGENT_CACHE") or user_cache_path("tabagent-cli"))
