"""Hide tools from the model, answer its searches for them, and keep each conversation's prompt append-only.

The client never sees a search or an addition, so its next request lacks them. After each reply the proxy stores what
it did in the conversation, and it puts that back in the same places. The cached start and thinking blocks stay valid.
"""

import collections
import re
import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import reduce
from itertools import accumulate
from pathlib import Path
from typing import Any

import orjson

from tabagent_cli.base.masking import mask_value
from tabagent_cli.base.places import cache_folder
from tabagent_cli.filtering import MAX_SEARCHES, SEARCH_TOOL, Caching, Provider, Search, Selection, ToolFilter
from tabagent_cli.filtering.cost import CHARACTERS_PER_TOKEN, call_bill
from tabagent_cli.filtering.offer import MAX_RESENT
from tabagent_cli.serving.live_head import Loaded
from tabagent_cli.serving.proxy import ProxySettings
from tabagent_cli.serving.proxy.calls import Call, Json, names_in, objects_in, signature_in, tool_list_of
from tabagent_cli.serving.proxy.recording import masked_tools
from tabagent_cli.serving.proxy.replies import SEARCH, Reply, is_search
from tabagent_cli.serving.proxy.restoring import Insert, Restorer, Round, Searched, shape_of, without_thinking
from tabagent_cli.serving.proxy.store import Store, digest
from tabagent_cli.traces.messages import ANTHROPIC, CHAT, RESPONSES
from tabagent_cli.traces.run import Event, ModelStep, ToolCall, UserText
from tabagent_cli.traces.values import as_text, dig, parsed, usage_of

CONVERSATION_BYTES, CATALOG_BYTES = 256 * 2**20, 64 * 2**20
REPLIES_TO_LOOK_BACK = 8
"""The latest replies of a history may be unknown, as after a stream that the user stopped."""
CACHE_SECONDS = 300
MISSES_OF_NO_CACHE = 5
WARMTH_STEP = 0.2
ANY_CLIENT = "any client"
"""Stored under this is only what the provider needs before it takes a request that follows a reply."""
ADDITIONS_BETA = "mid-conversation-tool-changes-2026-07-01"

_COUNTED_ID = re.compile(r"(^|[\W_])\d{1,3}$")
"""Some compatible servers number the tool calls anew in each conversation: `call_0`, or `functions.search:0`."""
_SEARCH_TOOLS = {
    CHAT: {"type": "function", "function": SEARCH_TOOL},
    RESPONSES: {"type": "function", **SEARCH_TOOL},
    ANTHROPIC: {"name": SEARCH, "description": SEARCH_TOOL["description"], "input_schema": SEARCH_TOOL["parameters"]},
}


class ThreadLost(Exception):
    """The client has to send a thread's whole history again, as it does when the provider has lost the thread."""


@dataclass
class Conversation:
    """What the proxy stores after each reply. Its only texts are tool names and masked queries."""

    basis: str = ""
    """A digest of the way to search and the tools that the rest was chosen for."""
    search: Search | None = None
    refusals: int = 0
    """The model's count in `ToolHider.refusals` when the conversation began."""
    grow: bool = True
    """Whether tools can be added for a later message of the user."""
    filter: Json | None = None
    plain: list[str] | None = None
    """The tools that stand at the start of the prompt. None where the client's own list goes on."""
    offers_search: bool = False
    inserts: list[Insert] = field(default_factory=list)
    signature: str = ""
    dropped_thinking: str = ""
    """The signature of the last thinking block that is left out, with all before it, since the provider refused it."""
    # The rest is for a request that only names its history.
    digest: str = ""
    last_id: str = ""
    """The id of the upstream's last reply. In a stream the client got that of the first."""
    called: list[str] = field(default_factory=list)
    unanswered: list[Searched] = field(default_factory=list)
    held_tools: str = ""
    """The key of the definitions that later requests leave out."""
    prompt_size: int = 0
    history_size: int = 0


class ToolHider:
    """One worker's filter, with its memory of conversations, models and caches."""

    def __init__(self, settings: ProxySettings, shared: Path, notes: Store) -> None:
        self.settings, self._notes = settings, notes
        # A conversation whose searches are lost misses its cache and its thinking, so these outlast the process.
        folder = shared if settings.shadow else cache_folder() / "proxy"
        self.conversations = Store(folder / "conversations-2.sqlite", CONVERSATION_BYTES, lasting=not settings.shadow)
        self.catalogs = Store(folder / "catalogs-2.sqlite", CATALOG_BYTES, lasting=not settings.shadow)
        self.refusals: collections.Counter[str] = collections.Counter()
        """By model, how often the upstream refused a provider's feature that the model's name promised."""
        self.has_limit = False
        """Whether the upstream has refused a request for the number of its tools."""
        self._cache_misses: dict[str, int] = {}
        """By model, the calls in a row that should have read the cache and did not."""

    def adopt(self, loaded: Loaded) -> None:
        self.current = ToolFilter(loaded.head, self.settings.filter), loaded.version

    def caching_for(self, call: Call, caching: Caching, start: str) -> Caching:
        """Add what replies have shown to the provider's rules. `start` is a digest of the tools and system prompt."""
        caches = self._cache_misses.get(call.model, 0) < MISSES_OF_NO_CACHE
        return caching._replace(enabled=caching.enabled and caches, warmth=(self._notes.get(start) or {}).get("warmth"))

    def learn_cache(self, model: str, start: str, is_opening: bool, cached_share: float | None) -> None:
        """Count one call. `cached_share` is of its tools and system prompt, and None if the usage can show nothing."""
        now, note = time.time(), self._notes.get(start) or {"time": 0, "warmth": 1.0}
        is_recent = now - note["time"] < CACHE_SECONDS
        if cached_share or (is_recent and cached_share is not None):
            self._cache_misses[model] = 0 if cached_share else self._cache_misses.get(model, 0) + 1
        if is_opening:
            # Whether the full list would have been cached, where it was not sent, shows only in the traffic.
            is_warm = is_recent if cached_share is None else cached_share > 0.5
            note["warmth"] += WARMTH_STEP * (is_warm - note["warmth"])
        if is_opening or now - note["time"] > CACHE_SECONDS / 10:  # A write for each call would only cost time.
            self._notes.put(start, note | {"time": now})


class Rewriter:
    """Writes the upstream's requests for one call of the client's: the first, and one more after each search."""

    def __init__(self, hider: ToolHider, call: Call) -> None:
        self._hider, self._call, self._shadow = hider, call, hider.settings.shadow
        self._filter, self.head = hider.current
        self._rounds: list[Round] = []
        self._searched: list[Json] = []
        """The messages of this call's searches, for the request that follows them."""
        self._added: list[str] = []
        self._gave_up, self.searches = False, 0

        known = hider.conversations.get([call.client, call.follows]) if call.follows else None
        self._digests = list(accumulate(call.transcript.events, _extended, initial=known["digest"] if known else ""))
        known = known if call.follows else self._look_up()
        self._state = state = Conversation(**known or self._new_conversation())
        self._is_known, self._is_opening = bool(known), not (known or call.turns)
        state.signature = signature_in(call.messages) or (state.signature if call.follows else "")
        self._unanswered, state.unanswered = state.unanswered if call.follows else [], []
        if not call.follows:  # The client may have taken back its latest turns.
            replied_to = {self._digests[turn.events_before] for turn in call.turns}
            state.inserts = [insert for insert in state.inserts if insert["after"] in replied_to]
        self.selection: Selection = self._select(self._read_offer())

    @property
    def hides_searches(self) -> bool:
        """Whether the reply may call our search tool. A model may repeat an earlier search after the tool has gone."""
        has_searched = self._rounds or any(insert["rounds"] for insert in self._state.inserts)
        return not self._shadow and bool(self._state.offers_search or (has_searched and self._call.allows_search))

    @property
    def beta(self) -> str | None:
        """The `anthropic-beta` to add. A thread's betas are fixed, so it is there from the conversation's start."""
        return ADDITIONS_BETA if self._defers and self._state.grow and not self._shadow else None

    @property
    def _defers(self) -> bool:
        """Whether hidden tools are sent with Anthropic's `defer_loading`."""
        return self._call.api == ANTHROPIC and self._state.search == "append" and self._state.plain is not None

    def body(self) -> bytes | None:
        """Write the next request, or give None if the client's own is right."""
        call, state, changes = self._call, self._state, {}
        if self._shadow:
            return None
        if (messages := self._messages()) != call.exact_messages:
            changes[call.key] = messages
        if call.follows and state.last_id not in ("", call.follows):
            changes |= call.with_history(state.last_id)
        if state.plain is not None and not (call.api == ANTHROPIC and call.follows):
            search_tool = [_SEARCH_TOOLS[call.api]] * state.offers_search
            given = call.exact.get("tools") or []
            tools = call.offer.keeping(set(state.plain), given, search_tool, self._defers)
            changes |= {"tools": tools} if tools else {}
        return call.written(changes) if changes else None

    def recover(self, error: str, was_changed: bool) -> bool:
        """Take the upstream's refusal of the last request, and tell whether there is another to try."""
        call, state = self._call, self._state
        if "array_above_max_length" in error and not self._shadow and not (self._rounds or self._hider.has_limit):
            self._hider.has_limit, state.filter = True, None
            self.selection = self._select(restarts=True)
            return True
        if self._shadow or not (was_changed or (state.signature and not self._is_known)):
            return False
        if call.api == ANTHROPIC and call.follows:
            self._hider.refusals[call.model] += bool(self._added and "tool_addition" in error)
            raise ThreadLost
        if "thinking" in error and "signature" in error and state.dropped_thinking != state.signature:
            state.dropped_thinking, self.selection.reason = state.signature, "thinking_dropped"
            return True
        if self._gave_up or not was_changed or (call.follows and state.held_tools):
            return False
        # Fail open: every tool, and of our searches only those whose results the provider waits for.
        self._gave_up = True
        state.plain, state.offers_search, state.filter, state.inserts, self._added = None, False, None, [], []
        if not call.is_append_only:
            self._searched, self._rounds = [], []
        self.selection = Selection(list(range(len(self._offer.tools))), "refused")
        return True

    def take(self, reply: Reply) -> bool:
        """Answer a whole reply's searches and remember it. Tell whether the model needs another request to go on."""
        call, state = self._call, self._state
        goes_on = bool(reply.searches) and reply.only_searches() and len(self._rounds) < MAX_SEARCHES
        goes_on = goes_on and not self._gave_up
        if not reply.earlier:
            self._learn_cache(reply)
        state.signature, state.unanswered = signature_in([reply.whole]) or state.signature, []
        if reply.searches:
            shape = shape_of(call.api, reply.messages()) if goes_on else None
            self._rounds.append({"shape": shape, "searches": state.unanswered})
            for index, part in enumerate(reply.parts):
                state.unanswered += [self._search(part, index, goes_on)] if is_search(part) else []
        if call.is_append_only or not goes_on:
            state.last_id = str(reply.whole.get("id"))
        if goes_on:
            self._charge(reply)
            self._searched += self._restorer().restored(reply.messages(), self._rounds[-1:])[0]
            if len(self._rounds) == MAX_SEARCHES and not (call.api == ANTHROPIC and call.follows):
                state.offers_search = False  # The model has every tool by now, and might search for ever.
                state.dropped_thinking = state.signature if self._defers else state.dropped_thinking
        elif self._gave_up and state.search == "append":
            self._hider.refusals[call.model] += 1
        if not goes_on or call.body.get("conversation"):
            self._remember(reply)
        return goes_on

    def _new_conversation(self) -> Json:
        """Give the fields of a conversation that is unknown under this key, which may have been renewed."""
        call = self._call
        awaited = self._hider.conversations.get([ANY_CLIENT, call.follows]) if call.follows else None
        if awaited and call.api == ANTHROPIC:  # The thread holds our search tool, and hides the others.
            raise ThreadLost
        return {"refusals": self._hider.refusals[call.model]} | (awaited or {})

    def _look_up(self) -> Json | None:
        """Find what was stored after the latest known reply in the request's history."""
        call = self._call
        for turn in reversed(call.turns[-REPLIES_TO_LOOK_BACK:]):
            messages = call.messages[: turn.stop]
            signature = signature_in(messages) if call.api == ANTHROPIC else ""
            owner = self._owners(signature, messages[turn.start :], call.transcript.events[: turn.events_after])[0]
            if known := self._hider.conversations.get([owner, self._digests[turn.events_after]]):
                return known
        return None

    def _owners(self, signature: str, reply: list[Json], events: list[Event]) -> list[Any]:
        """List what tells this conversation from others in which the user said the same, the surest first.

        Many users can share one key. Until a tool call has brought a unique id, only the system prompt and the model's
        words keep them apart. A signature needs no key, which may be renewed in mid-conversation.
        """
        call = self._call
        owners: list[Any] = [signature] if signature else []
        if reasoning_ids := [item["id"] for item in reply if item.get("type") == "reasoning" and item.get("id")]:
            owners.append([call.client, reasoning_ids])
        if ids := [str(event.id) for event in events if isinstance(event, ToolCall) and event.id]:
            are_counted = call.api == CHAT and all(map(_COUNTED_ID.search, ids))
            return [*owners, [call.client, call.transcript.system] if are_counted else call.client]
        said = "".join(as_text(event.output) for event in events if isinstance(event, ModelStep))
        return [*owners, [call.client, call.transcript.system, "".join(said.split())]]

    def _read_offer(self) -> bool:
        """Gather the tools on offer. Tell whether they or the way to search are new, so that the list starts afresh."""
        call, state = self._call, self._state
        provider = _provider(call, state, self._hider.settings.plain_tools)
        self._held = held = self._hider.catalogs.get(state.held_tools) if call.follows and state.held_tools else []
        if held is None and call.api == ANTHROPIC and not self._shadow:
            raise ThreadLost
        basis = digest([provider.search, call.offer.digest])
        if restarts := basis != state.basis and not held:
            state.basis, state.search, state.filter = basis, provider.search, None
        state.grow = state.grow if held else provider.grow
        state.prompt_size = len(call.transcript.system) or state.prompt_size

        # What a client adds after the first reply, it wants the model to see.
        opening = call.messages[: call.turns[0].start] if call.turns else call.messages
        opening = opening if state.search == "append" and not call.follows else []
        self._items = {at: item for at, item in enumerate(opening) if item.get("type") == "additional_tools"}
        in_items = [tool for item in self._items.values() for tool in objects_in(item.get("tools"))]
        self._offer = tool_list_of(call.tools + in_items + (held or [])) if in_items or held else call.offer
        self._to_hold = call.tools if call.api == ANTHROPIC else in_items
        self._start = digest([call.model, self._offer.digest, call.transcript.system])
        self._caching, self._plain_before = provider.caching, None if restarts else state.plain
        return restarts

    def _select(self, restarts: bool) -> Selection:
        """Ask the filter, and set the conversation's plain tools and what this call adds to them."""
        call, state, hider, offer = self._call, self._state, self._hider, self._offer
        # Without the conversation's past, any change could break it or lose its cache.
        is_foreign = not self._is_known and call.follows and not call.body.get("conversation")
        if state.filter is None and (is_foreign or not restarts or (state.signature and state.plain is None)):
            return Selection(list(range(len(offer.tools))), "no_history")
        forced = set(names_in(call.body.get("tool_choice")))
        forced |= {name for name in offer.names if name.rpartition(".")[2] in forced} if forced else set()
        if call.api == ANTHROPIC and state.search != "append" and b'"tool_reference"' in call.plain:
            forced.update(names_in(call.messages, "tool_reference"))
        limit = hider.settings.filter.tool_limit or (MAX_RESENT if hider.has_limit else None)
        selection = self._filter.select(
            offer.tools,
            [*map(ToolCall, state.called), *call.transcript.events] if call.follows else call.transcript.events,
            search=state.search,
            caching=hider.caching_for(call, self._caching, self._start),
            forced=forced,
            grow=state.grow,
            prompt_size=state.prompt_size,
            tool_limit=limit if call.api == CHAT or state.search == "resend" else None,
            previous=state.filter,
            keeps_state=True,
            history_size=state.history_size if call.follows else 0,
        )
        kept = offer.names_of(selection.kept)
        if restarts or state.search != "append":
            state.plain = kept if selection.hidden or selection.search else None
            state.offers_search = selection.search
        elif state.plain is not None:
            if not self._held:  # `tool_choice` can name only a plain tool.
                state.plain = state.plain + [name for name in kept if name in forced and name not in state.plain]
            self._added = self._unseen(kept) if state.grow else []
        return selection

    def _unseen(self, names: Sequence[str]) -> list[str]:
        """Pick the tools that the model has not been given in any way."""
        seen = {*(self._state.plain or ()), *self._added}
        for insert in [*self._state.inserts, Insert(after="", added=[], rounds=self._rounds)]:
            seen.update(insert["added"] if self._state.grow else ())
            seen.update(*(search["found"] for one in insert["rounds"] for search in one["searches"]))
        return [name for name in names if name not in seen]

    def _search(self, part: Json, index: int, goes_on: bool) -> Searched:
        """Answer one call of the search tool."""
        state, function = self._state, part.get("function") or part
        key = "input" if self._call.api == ANTHROPIC else "arguments"
        arguments, kept = parsed(function.get(key)), self._offer.names_of(self.selection.kept)
        self.searches += 1
        result, found = "Every tool is listed already.", []
        if state.offers_search:
            answer = self._filter.find_tools(dig(arguments, "query"), self.selection)
            answer.selection.saving, self.selection = self.selection.saving, answer.selection
            result, kept = answer.text, self._offer.names_of([*answer.tools, *answer.selection.kept])
        if state.search == "resend" and state.offers_search:
            state.plain, state.offers_search = self._offer.names_of(self.selection.kept), self.selection.search
        elif self._defers or (goes_on and state.plain is not None):  # Otherwise the next call adds them.
            found = self._unseen(list(dict.fromkeys(kept)))
        if (masked := mask_value(arguments)) != arguments:
            function = function | {key: masked if key == "input" else as_text(masked)}
            part = part | {"function": function} if "function" in part else function
        return {"call": part, "index": index, "result": result, "found": found}

    def _messages(self) -> list[Json]:
        """Give the client's messages with all that it does not know put back, and with this call's own additions."""
        call, state, restorer = self._call, self._state, self._restorer()
        if self._rounds and call.is_append_only:
            return restorer.results(state.unanswered)
        given = list(call.exact_messages)
        for at, item in self._items.items() if state.plain is not None else ():
            tools = tool_list_of(item["tools"]).keeping(set(state.plain or ()), given[at]["tools"])
            given[at] = item | {"tools": tools} if tools else {}
        inserts = {} if call.follows else {insert["after"]: insert for insert in state.inserts}
        messages, unanswered, start = [], self._unanswered, 0
        for turn in call.turns:
            if insert := inserts.pop(self._digests[turn.events_before], None):
                messages += restorer.answered(unanswered, given[start : turn.start])
                messages += restorer.addition(insert["added"] if state.grow else [])
                restored, unanswered = restorer.restored(given[turn.start : turn.stop], insert["rounds"])
                messages, start = messages + restored, turn.stop
        messages += restorer.answered(unanswered, given[start:]) + restorer.addition(self._added) + self._searched
        messages = list(filter(None, messages)) if self._items else messages
        return without_thinking(messages, state.dropped_thinking) if state.dropped_thinking else messages

    def _restorer(self) -> Restorer:
        plain, offer = self._state.plain, self._offer
        loadable = set(offer.names).difference(plain) if self._state.search == "append" and plain is not None else ()
        return Restorer(self._call.api, offer, loadable)

    def _remember(self, reply: Reply) -> None:
        """Store the conversation before the client has the end of the reply: its next call may reach another worker."""
        call, hider, events = self._call, self._hider, reply.events
        state = Conversation(**vars(self._state))
        if self._added or self._rounds:
            state.inserts = [*state.inserts, {"after": self._digests[-1], "added": self._added, "rounds": self._rounds}]
        state.filter, state.digest = self.selection.state, reduce(_extended, events, self._digests[-1])
        owners = self._owners(state.signature, reply.parts_of(reply.joined()), call.transcript.events + events)
        keys: list[Any] = [[owner, state.digest] for owner in owners]
        if call.is_stored:
            state.called = [event.name for event in events if isinstance(event, ToolCall)]
            earlier = state.history_size if call.follows else 0
            state.history_size = earlier + len(orjson.dumps([call.messages, reply.parts]))
            if not call.follows:
                state.held_tools = digest(self._to_hold) if self._to_hold else ""
                if state.held_tools and hider.catalogs.get(state.held_tools) is None:
                    hider.catalogs.put(state.held_tools, masked_tools(self._to_hold))
            name = call.follows if call.body.get("conversation") else reply.joined().get("id")
            keys.append([call.client, name])
            if not self._shadow and (state.plain is not None or state.inserts):
                hider.conversations.put([ANY_CLIENT, name], {"last_id": state.last_id, "unanswered": state.unanswered})
        for key in keys:
            hider.conversations.put(key, state)

    def _learn_cache(self, reply: Reply) -> None:
        """Tell the hider what share of the tools and the system prompt this call read from the cache."""
        usage, state, share = usage_of(reply.whole.get("usage")), self._state, None
        # The usage tells of the cache only where the prompt is long enough, and begins as earlier ones did.
        is_same = self._shadow or state.plain == (None if self._is_opening else self._plain_before)
        if is_same and usage and self._caching.enabled and (usage.input_tokens or 0) >= 2 * self._caching.min_tokens:
            start = (sum(tool.size for tool in self._offer.tools) + state.prompt_size) / CHARACTERS_PER_TOKEN
            share = (usage.cached_tokens or 0) / max(1, start)
        self._hider.learn_cache(self._call.model, self._start, self._is_opening, share)

    def _charge(self, reply: Reply) -> None:
        """Take the price of a call that only searched off the saving."""
        if usage := usage_of(reply.whole.get("usage")):
            tokens = (count or 0 for count in (usage.input_tokens, usage.cached_tokens, usage.output_tokens))
            self.selection.saving -= call_bill(self._filter.settings, *tokens)


def _provider(call: Call, state: Conversation, plain_tools: bool) -> Provider:
    """Give what the model allows, less what the upstream has refused and what the call rules out."""
    thinks = bool(state.signature) or dig(call.body, "thinking", "type") not in (None, "disabled")
    provider, is_anthropic = Provider.of(call.api, call.model, call.cache_marker, thinks), call.api == ANTHROPIC
    if provider.search == "append" and (state.refusals or plain_tools):
        still_defers = provider.grow and state.refusals == 1 and not plain_tools  # Additions are given up first.
        search: Search | None = "resend" if not is_anthropic else "append" if still_defers else None
        provider = provider._replace(search=search, grow=not is_anthropic)
    changes_tools = any(item.get("type") == "configuration_update" and item.get("tools") for item in call.messages)
    keeps_first_tools = provider.search == "resend" and is_anthropic and call.is_stored
    # The client would get a text that came with a search before the answer, and could not parse the two as one.
    opens_with_json = not state.search and dig(call.output_format, "type") in ("json_schema", "json_object")
    if changes_tools or keeps_first_tools or opens_with_json or not call.allows_search:
        return provider._replace(search=None, grow=provider.grow and not is_anthropic)
    return provider


def _extended(earlier: str, event: Event) -> str:
    """Extend a conversation's digest. Clients trim results and reword the model's texts, so those do not count."""
    if isinstance(event, UserText):
        return digest([earlier, event.text])
    return digest([earlier, event.name, event.id]) if isinstance(event, ToolCall) else earlier
