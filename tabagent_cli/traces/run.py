"""One attempt of an agent at one task, whichever format it was logged in.

These are plain slots dataclasses, neither validated nor frozen, because a reader makes millions of them.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

from tabagent_cli.decisions import Candidate


@dataclass(slots=True)
class Usage:
    """What one reply of a model took. None where the log does not say."""

    seconds: float | None = None
    cost: float | None = None
    input_tokens: float | None = None
    """The whole prompt, with its cached part."""
    cached_tokens: float | None = None
    output_tokens: float | None = None


@dataclass(slots=True)
class UserText:
    text: str
    """What the user wrote."""
    sent: str = field(default="", compare=False)
    """The whole message, where the client added text of its own to it."""


@dataclass(slots=True)
class ClientText:
    """A message in the user's name that the client wrote alone, such as a reminder. It is no turn of the user's."""

    sent: str


@dataclass(slots=True)
class UserAction:
    """A tool that the user called on their own side. The agent neither chose it nor saw it."""

    name: str
    arguments: Any = None


@dataclass(slots=True)
class ModelStep:
    name: str
    """The sub-agent or prompt that answered."""
    output: Any
    """Its answer: parsed where it is JSON, otherwise the text."""
    usage: Usage | None = None
    by_head: bool = field(default=False, compare=False)
    """A head may have given it in the model's place, so it is history and never a label."""
    prompt: str = field(default="", compare=False, repr=False)
    """The system prompt. Where it is known, `name` ends in a hash of its start."""
    weightless: bool = field(default=False, compare=False)
    """Its message has the fine-tuning `weight` 0, so it too is history and never a label."""
    wrapped_request: str = field(default="", compare=False, repr=False)
    """The run's request as this reply's prompt had it, where a template put words around it."""


@dataclass(slots=True)
class ToolCall:
    name: str
    arguments: Any = None
    parallel: bool = False
    """Made in the same reply as the call before it, so without having seen that call's result."""
    usage: Usage | None = None
    """Of the whole reply, and so only on the reply's first call."""
    id: str | None = field(default=None, compare=False)
    offered: Sequence[Candidate] | None = field(default=None, compare=False)
    """The tools on offer at this call, where they change within the run."""
    said: str = field(default="", compare=False)
    """What the model wrote in the same reply. Only the reply's first call has it."""
    by_head: bool = field(default=False, compare=False)
    weightless: bool = field(default=False, compare=False)
    wrapped_request: str = field(default="", compare=False, repr=False)
    """These three are as for `ModelStep`."""
    namespace: str = field(default="", compare=False)
    """The Responses namespace that `name` starts with, if any."""

    def __post_init__(self) -> None:
        if not (self.name and isinstance(self.name, str)):
            raise ValueError("a tool call has no name")


@dataclass(slots=True)
class ToolResult:
    name: str
    """The tool that answered."""
    content: Any = None
    is_error: bool = False


Event = UserText | ClientText | UserAction | ModelStep | ToolCall | ToolResult


def name_steps(events: Iterable[Event], name: str) -> None:
    """Give the model's answers the step's name that a client states, whatever their prompt."""
    for event in events:
        if isinstance(event, ModelStep):
            event.name, event.prompt = name, ""


def replies_in(events: Iterable[Event]) -> list[ModelStep | ToolCall]:
    return [event for event in events if isinstance(event, ModelStep | ToolCall)]


def mark_as_the_heads(events: Iterable[Event]) -> None:
    for reply in replies_in(events):
        reply.by_head = True


@dataclass(slots=True)
class Run:
    id: str
    task: str | None
    """What the repeats of a task share, where the log tells."""
    request: str
    events: list[Event]
    """Oldest first."""
    succeeded: bool | None = None
    """None where the log has no outcome."""
    catalog: Sequence[Candidate] | None = None
    """The tools on offer, where the log lists them."""
    record: Any = field(default=None, compare=False, repr=False)
    """The log's own record of the run, for `--success` to look at. It is never stored."""
    format: str = field(default="", compare=False)
    system: str = field(default="", compare=False, repr=False)
    """The system prompt, where it was logged."""
    unread: Sequence[str] = field(default=(), compare=False)
    """What kind of thing it was, for each thing in the record that looks like a call or a message and was not read."""
    outcome: tuple[str, Any] | None = field(default=None, compare=False)
    """The JMESPath expression and the value in `record` that `succeeded` comes from."""
    conversation: str = field(default="", compare=False)
    """The id of the session or thread, where a list of messages was logged with one."""
    repeated: int = field(default=0, compare=False)
    """How many of the first events belong to an earlier run or trace. They are history, and no choices."""
    started: float | None = field(default=None, compare=False)
    """When a trace began, or 0 where its log has no times. None for a run that is no trace."""

    @property
    def tools_called(self) -> list[str]:
        return [event.name for event in self.events if isinstance(event, ToolCall)]
