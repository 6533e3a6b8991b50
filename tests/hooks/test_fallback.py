import asyncio
from copy import deepcopy

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tabagent_cli import TabAgentError
from tabagent_cli.hooks.fallback import adecide_or_ask, decide_or_ask
from tests.hooks.shop import FOREIGN, NAMES, PARCEL


def through_async(head, ask_llm, *arguments, **named):
    async def ask(context, ids):
        return ask_llm(context, ids)

    return asyncio.run(adecide_or_ask(head, ask, *arguments, **named))


@pytest.fixture(params=[decide_or_ask, through_async])
def decide(request):
    return request.param


def never(context, ids):
    raise ConnectionError("the LLM was asked")


def test_a_confident_head_decides_alone(decide, head):
    outcome = decide(head, never, PARCEL, k=1)
    assert (outcome.ids, outcome.reason, outcome.deferred) == (["track_parcel"], "confident", False)
    assert outcome.answer == head.decide(PARCEL, k=1)


@pytest.mark.parametrize("reason", ["unfamiliar", "low_confidence", "error"])
def test_otherwise_the_llm_chooses_among_all_on_offer(decide, head, break_scoring, reason):
    asked, context = [], FOREIGN if reason == "unfamiliar" else PARCEL
    head = deepcopy(head)
    head.parts.calibrator.min_confidence = 2
    if reason == "error":
        break_scoring()
    offer = iter(["track_parcel", "send_invoice", {"id": "brand_new", "description": "New."}])
    outcome = decide(head, lambda *given: asked.append(given) or "brand_new\n", context, candidates=offer)
    assert asked == [(context, ["track_parcel", "send_invoice", "brand_new"])]
    assert (outcome.ids, outcome.reason, outcome.deferred) == (["brand_new"], reason, True)


@given(reply=st.lists(st.sampled_from([*NAMES[:3], "invented", ""])), k=st.none() | st.integers(1, 3))
def test_only_offered_ids_come_back_each_once_in_the_llms_order(head, reply, k):
    outcome = decide_or_ask(head, lambda context, ids: reply, FOREIGN, k=k)
    assert outcome.ids == sorted(set(reply) & set(NAMES), key=reply.index)[:k]
    assert set(outcome.rejected) == set(reply) - set(NAMES)


def test_the_callers_own_errors_are_raised(decide, head, saved_head):
    with pytest.raises(ConnectionError):
        decide(head, never, FOREIGN)
    with pytest.raises(TabAgentError, match="k: expected"):
        decide(head, never, PARCEL, k=0)
    with pytest.raises(TabAgentError, match=r"tabagent_cli\.load"):
        decide(saved_head, never, PARCEL)
    for reply in (7, {"tool": "track_parcel"}):
        with pytest.raises(TabAgentError, match="should return an id"):
            decide(head, lambda context, ids, reply=reply: reply, FOREIGN)
