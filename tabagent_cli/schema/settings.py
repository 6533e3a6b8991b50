"""What a user may choose about discovery."""

from pydantic import Field

from tabagent_cli.reading import Settings


class DiscoverySettings(Settings):
    latency_ms: float = Field(default=1.0, gt=0)
    """What the kept features may add to one decision."""
