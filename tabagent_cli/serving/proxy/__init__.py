"""`tabagent proxy`: relay an agent's LLM calls with fewer tools, answer a step's calls with a head, and record them.

`app` takes each request through `calls`, `hiding` or `answering`, `relay`, `replies` and `recording`, in that order.
"""

from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urlsplit

from tabagent_cli.base.errors import TabAgentError
from tabagent_cli.filtering import FilterSettings
from tabagent_cli.serving.listening import is_loopback

# The token is not in `Authorization`, which holds the provider's key.
OWN_HEADERS = TOKEN_HEADER, TASK_HEADER, STEP_HEADER = "x-tabagent-token", "x-tabagent-task", "x-tabagent-step"


@dataclass(frozen=True)
class ProxySettings:
    upstream: str
    head: Path | None
    record: Path | None
    shadow: bool
    filter: FilterSettings
    plain_tools: bool
    """Whether to use none of the providers' deferred and added tools."""
    decision: str | None
    """The head's decision, in place of the one that it states."""
    audit: float
    """The share of the calls that the head could answer which go to the LLM all the same."""

    def check(self, own_port: int) -> None:
        """Refuse a start that cannot work. The messages do not quote the address, which may hold a key."""
        if not (self.head or self.record):
            raise TabAgentError("there is nothing to do: name a HEAD, or give --record FOLDER to collect runs for one")
        if self.decision and not (self.head and self.decision.startswith(("step:", "argument:"))):
            raise TabAgentError("--decision: expected step:NAME or argument:TOOL.FIELD, and a HEAD that makes it")
        try:
            url = urlsplit(self.upstream)
            port = url.port or {"http": 80, "https": 443}[url.scheme]
        except (ValueError, KeyError):
            url = None
        if not (url and url.scheme in ("http", "https") and url.hostname) or len(self.upstream.split()) > 1:
            raise TabAgentError("--upstream: expected the provider's base URL, such as https://api.openai.com/v1")
        if "@" in url.netloc or url.query or url.fragment:
            raise TabAgentError("--upstream: leave out the user, the password and the query; the client sends those")
        if is_loopback(url.hostname) and port == own_port:
            raise TabAgentError(f"--upstream: port {port} is the proxy's own; choose another --port")
