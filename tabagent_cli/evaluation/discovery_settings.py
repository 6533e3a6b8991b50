"""What `--set` can change in `schema discover`."""

from tabagent_cli.base.llm_settings import LlmSettings
from tabagent_cli.base.reading import Settings
from tabagent_cli.head.settings import HeadSettings
from tabagent_cli.schema.card import DiscoverySettings


class DiscoverSettings(Settings):
    discovery: DiscoverySettings = DiscoverySettings()
    head: HeadSettings = HeadSettings()
    llm: LlmSettings = LlmSettings()
