"""Which endpoint to ask, and how much it may cost."""

import re
from typing import Literal
from urllib.parse import urlsplit

from pydantic import Field, field_validator

from tabagent_cli.base.reading import Settings


class LlmSettings(Settings):
    """These are stored with the results, so none of them may hold a secret."""

    base_url: str | None = None
    """There is no default, and no variable stands in for it: nothing is sent unless this run names an endpoint."""
    model: str | None = None
    api_key_variable: str | None = None
    """The name of the environment variable that holds the key, if the endpoint needs one."""
    concurrency: int = Field(default=8, ge=1, le=256)
    retries: int = Field(default=5, ge=0)
    timeout: float = Field(default=120.0, gt=0)
    """Seconds for one request."""
    max_reply_tokens: int = Field(default=256, ge=1)
    limit_parameter: Literal["max_completion_tokens", "max_tokens"] = "max_completion_tokens"
    """What the endpoint calls that limit. Reasoning models refuse the older name, and some servers know no other."""
    response_format: Literal["json_schema", "json_object", "none"] = "json_schema"
    """How to ask for structured output. The schema is in the prompt too, and every reply is validated here."""
    temperature: float | None = Field(default=0.0, ge=0)
    """Null leaves it out, for models that refuse it."""
    spend_cap: float = Field(default=5.0, ge=0)
    """Dollars for one run of the command."""
    input_price: float = Field(default=2.5, ge=0)
    """Dollars per million tokens. The defaults are not zero, so that the cap holds when no price is given."""
    output_price: float = Field(default=15.0, ge=0)

    @field_validator("base_url")
    @classmethod
    def _is_plain_url(cls, url: str | None) -> str | None:
        if url is None:
            return None
        parts = urlsplit(url)
        if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0 or re.search(r"\s", url):
            raise ValueError("expected an address such as http://localhost:8000/v1")
        if "@" in parts.netloc or parts.query or parts.fragment:
            raise ValueError("may hold no password or query, as it is stored with the results; see api_key_variable")
        return url.rstrip("/")

    @field_validator("api_key_variable")
    @classmethod
    def _is_a_name_and_no_key(cls, name: str | None) -> str | None:
        if name is not None and not re.fullmatch(r"[A-Z_][A-Z0-9_]*", name):
            raise ValueError("expected the upper-case name of an environment variable, and not the key itself")
        return name
