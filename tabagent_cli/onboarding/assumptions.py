"""The prices and sizes behind the expected saving. Each is an option of `tabagent onboard`."""

from dataclasses import asdict, dataclass

from tabagent_cli.errors import TabAgentError


@dataclass(frozen=True)
class Assumptions:
    """Prices are USD per million tokens. A size is used only where the logs do not give it."""

    input_price: float = 2.5
    cached_price: float = 0.25
    output_price: float = 10.0
    prompt_tokens: int = 2000
    turn_tokens: int = 300
    reply_tokens: int = 50
    tool_tokens: int = 150

    def __post_init__(self) -> None:
        for name, amount in asdict(self).items():
            if not 0 <= amount <= 1e9:
                raise TabAgentError(f"--{name.replace('_', '-')}: expected a number from 0 to a billion, not {amount}")
        if self.cached_price > self.input_price:
            raise TabAgentError(f"--cached-price {self.cached_price:g} is above --input-price {self.input_price:g}")
