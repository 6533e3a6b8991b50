"""Discovery with no LLM."""

from tabagent_cli.decisions import DecisionSet
from tabagent_cli.discovery.findings import Discovery, Proposal, Verdict
from tabagent_cli.discovery.guard import Guard
from tabagent_cli.head.settings import HeadSettings
from tabagent_cli.schema.card import Card
from tabagent_cli.schema.fields import context_features
from tabagent_cli.schema.settings import DiscoverySettings


def discover(train: DecisionSet, settings: DiscoverySettings, head: HeadSettings) -> Discovery:
    guard, proposals = Guard(train), []
    for place, feature in enumerate(context_features(train.decisions)):
        why = guard.refusal(feature) if place else None
        verdict = Verdict(judge="guard", passed=not why, reason=why or "")
        proposals.append(Proposal(feature=feature, kept=not why, verdicts=(verdict,)))
    return Discovery(
        card=Card(features=tuple(each.feature for each in proposals if each.kept)), proposals=tuple(proposals)
    )
