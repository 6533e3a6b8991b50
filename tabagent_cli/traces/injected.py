"""Tell a user's own words from what their client puts into the same message: reminders, rules, the editor's state."""

import re

_ADDED = (
    r"system[-_]\w+|\w+[-_]reminders?|reminderInstructions|environment[-_]\w+"
    r"|(?<![^\n]<)(?:environment|env|skill)"  # Users quote these too, so they count only at the start of a line.
    r"|(?:session|workspace|editor|project|runtime|git|app|user)[-_]?(?:[cC]ontext|info|layout|status)"
    r"|(?:user|apps|skills|plugins)_instructions|ide_\w+|local-command-\w+|command-(?:name|message)|bash-std\w+"
    r"|turn_aborted|user_shell_command|(?:subagent|task)[-_]notification|user-prompt-submit-hook|additional_data"
)
# Codex heads a project's rules with a line that is no tag.
_OPENING = re.compile(rf"<({_ADDED})(?: [^<>]{{0,200}})?>|# AGENTS\.md instructions[^\n]{{0,500}}\s*<(INSTRUCTIONS)>")
# Cursor, Copilot and Claude Code mark the typed words instead, and then all that is around them is the client's.
_TYPED = re.compile(r"<(user_query|userRequest|command-args)>")
_CODEX_REQUEST = "## My request for Codex:"
_INTERRUPTED = "[Request interrupted by user"


def typed(text: str) -> str:
    """Return the part of a user's message that the user wrote, which may be nothing."""
    if "#" in text and _CODEX_REQUEST in text:
        text = text.rpartition(_CODEX_REQUEST)[2].strip()
    if text.startswith(_INTERRUPTED):
        text = text.partition("]")[2].strip()
    if "<" not in text:
        return text
    text = _without_added_blocks(text)
    if (opening := _TYPED.search(text)) and (end := text.rfind(f"</{opening[1]}>")) >= opening.end():
        return text[opening.end() : end].strip()
    return text


def _without_added_blocks(text: str) -> str:
    kept: list[str] = []
    done = 0
    last_closing = {found[1]: found.start() for found in re.finditer(r"</([\w-]{3,40})>", text)}
    for opening in _OPENING.finditer(text):
        tag = opening[1] or opening[2]
        if opening.start() >= done and last_closing.get(tag, -1) >= opening.end():
            kept.append(text[done : opening.start()])
            done = text.index(f"</{tag}>", opening.end()) + len(f"</{tag}>")
    return "\n".join(filter(None, map(str.strip, [*kept, text[done:]]))) if kept else text
