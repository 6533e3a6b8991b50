"""What a user may choose about synthesis."""

from tabagent_cli.reading import Settings


class SynthSettings(Settings):
    kind: str = "rules"
