import pytest

from tabagent_cli.filtering import Caching, Provider, caching_of
from tabagent_cli.filtering.cost import Prices
from tabagent_cli.traces.messages import ANTHROPIC, CHAT, RESPONSES

PRICES = Prices(input_price=1e6, cached_price=1e5, output_price=4e6)  # One dollar for a token of input.
MARKER = {"type": "ephemeral"}


@pytest.mark.parametrize(
    ("caching", "prompt", "known", "usd"),
    [
        (Caching(), 3000, 2000, 1000 + 200 + 40),
        (Caching(), 3000, 1000, 3000 + 40),  # Too short a start to have been cached.
        (caching_of("gpt-5.6"), 3000, 2000, 1250 + 200 + 40),
        (caching_of("gpt-5.6"), 1000, 0, 1000 + 40),  # Too short to be written.
        (caching_of("gpt-5-2025-08-07"), 3000, 0, 3000 + 40),
        (caching_of("claude-sonnet-4-5"), 3000, 2000, 3000 + 40),
        (caching_of("claude-sonnet-4-5", MARKER), 3000, 2000, 1250 + 200 + 40),
        (caching_of("claude-sonnet-4-5", MARKER | {"ttl": "1h"}), 3000, 2000, 2000 + 200 + 40),
        (caching_of("claude-haiku-4-5-20251001", MARKER), 3000, 2000, 3000 + 40),
    ],
)
def test_a_call_is_billed_by_its_providers_rules(caching, prompt, known, usd):
    assert caching.bill(PRICES, prompt, known, reply=10) == pytest.approx(usd)


@pytest.mark.parametrize(
    ("api", "model", "thinks", "search", "grow"),
    [
        (CHAT, "gpt-5", False, "resend", True),
        (RESPONSES, "gpt-4o", False, "resend", True),
        (RESPONSES, "gpt-4.1-mini", False, "append", True),
        (ANTHROPIC, "claude-sonnet-4-20250514", False, "resend", True),
        (ANTHROPIC, "claude-3-7-sonnet-latest", True, None, False),
        (ANTHROPIC, "claude-sonnet-4-5-20250929", True, "append", False),
        (ANTHROPIC, "claude-opus-5-5", False, "append", True),
        (CHAT, "anthropic/claude-opus-5-5", False, None, False),
        (ANTHROPIC, "some-other-model", False, "resend", True),
    ],
)
def test_a_found_tool_reaches_each_model_in_a_way_that_it_takes(api, model, thinks, search, grow):
    assert Provider.of(api, model, thinks=thinks)[1:] == (search, grow)
