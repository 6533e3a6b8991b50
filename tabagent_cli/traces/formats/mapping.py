"""Any other JSON log, through a YAML file of JMESPath expressions that say where things are."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any, Self

from pydantic import model_validator

from tabagent_cli.base.reading import Settings, read_yaml, validate
from tabagent_cli.traces.messages import Transcript, text_of
from tabagent_cli.traces.reader import Expression, Found, Malformed, Piece, Source
from tabagent_cli.traces.run import ModelStep, Run, ToolCall, ToolResult, mark_as_the_heads
from tabagent_cli.traces.values import as_text, is_off_scale, listed, names_a_head, parsed, truth, usage_of


class Mapping(Settings):
    records: str | None = None
    """The records inside a larger document."""
    run: str | None = None
    """What the records of one run share. Without it each record is a run."""
    request: str | None = None
    messages: str | None = None
    task: str | None = None
    success: str | None = None
    catalog: str | None = None
    steps: str | None = None
    """A record's steps, oldest first. Without it the record is one step. The keys below are read in each step."""
    user: str | None = None
    tool: str | None = None
    arguments: str | None = None
    result: str | None = None
    error: str | None = None
    answer: str | None = None
    name: str | None = None
    seconds: str | None = None
    cost: str | None = None
    usage: str | None = None

    @model_validator(mode="after")
    def _finds_choices(self) -> Self:
        if not (self.messages or self.steps or self.tool or self.answer):
            raise ValueError("a mapping needs 'messages', 'steps', 'tool' or 'answer'")
        return self


class MappedReader:
    def __init__(self, path: Path) -> None:
        mapping = validate(Mapping, read_yaml(path), path)
        self._expressions = {key: Expression(text, f"{path}: {key}") for key, text in mapping if text}

    def read(self, record: dict[str, Any], source: Source) -> Iterator[Found]:
        for inner in self._list("records", record):
            if "run" not in self._expressions:
                yield from self._assemble(iter([inner]))
            elif (key := self._get("run", inner)) is None:
                raise Malformed("the mapping's 'run' finds nothing in it")
            else:
                yield Piece(self._assemble, as_text(key), inner)

    def _get(self, key: str, value: Any) -> Any:
        return self._expressions[key](value) if key in self._expressions else None

    def _list(self, key: str, record: Any) -> list[Any]:
        return listed(self._get(key, record), key) if key in self._expressions else [record]

    def _assemble(self, pieces: Iterator[Any]) -> Iterator[Run]:
        records = list(pieces)

        def found(key: str) -> list[Any]:
            return [value for record in records if (value := self._get(key, record)) not in (None, "")] or [None]

        transcript = Transcript()
        request = text_of(found("request")[0])
        transcript.say(request)
        for record in records:
            for message in listed(self._get("messages", record), "messages"):
                transcript.add(message)
            for step in self._list("steps", record):
                start = len(transcript.events)
                self._add(step, transcript)
                if names_a_head(step):
                    mark_as_the_heads(transcript.events[start:])
        run = transcript.run(records[-1], found("catalog")[0], "mapping")
        run.task, success = as_text(found("task")[0]) or None, found("success")[-1]
        run.succeeded, run.outcome = truth(success), None
        if success is not None and is_off_scale(success):
            raise Malformed(
                "the mapping's 'success' gives neither true, false nor a number up to 1; compare it with a value"
            )
        yield run

    def _add(self, step: Any, transcript: Transcript) -> None:
        transcript.say(text_of(self._get("user", step)))
        usage = usage_of(self._get("usage", step), self._get("seconds", step), self._get("cost", step))
        tool = step if isinstance(step, str) and "tool" not in self._expressions else self._get("tool", step)
        names = [name for name in (tool if isinstance(tool, list) else [tool]) if name not in (None, "")]
        if not all(isinstance(name, str | int) for name in names):
            raise Malformed("the mapping's 'tool' should give a name or a list of names")
        for number, name in enumerate(names):
            arguments = parsed(self._get("arguments", step))
            transcript.events.append(ToolCall(str(name).strip(), arguments, number > 0, None if number else usage))
        if (result := self._get("result", step)) is not None:
            transcript.events.append(
                ToolResult(str(names[-1]) if names else "", result, bool(self._get("error", step)))
            )
        if not names and (answer := self._get("answer", step)) is not None:
            transcript.events.append(ModelStep(as_text(self._get("name", step)), parsed(answer), usage=usage))
