"""What a user may choose about discovery."""

from pydantic import Field

from tabagent_cli.reading import Settings


class DiscoverySettings(Settings):
    latency_ms: float = Field(default=1.0, gt=0)
    """What the kept features may add to one decision."""
    sample: int = Field(default=1500, ge=50, le=5000)
    """The most decisions that features are tried on."""
    points: int = Field(default=20, ge=1, le=200)
    """The decisions that an LLM is shown."""
