"""All that onboarding found. `--json` prints it, and the terminal and the page put it into words."""

from dataclasses import dataclass
from typing import Any

from tabagent_cli.onboarding.assumptions import Assumptions
from tabagent_cli.onboarding.measurement import Measurement
from tabagent_cli.onboarding.saving import Saving
from tabagent_cli.onboarding.verdict import Verdict


@dataclass(frozen=True)
class Findings:
    decision: str
    verdict: Verdict
    grounds: list[str]
    card: dict[str, Any]
    held_out: Measurement | None
    saving: Saving | None
    assumptions: Assumptions
    next_steps: str
    code: str
    remarks: list[str]
