"""The first place at which a prompt departs from the one before it, which is where a prompt cache stops."""

from itertools import zip_longest

from witty_insight.model.json_text import dumps
from witty_insight.model.message import Aside, History, Part, Text, ToolCall, ToolResult
from witty_insight.model.printable import around_first_difference
from witty_insight.model.step import PromptChange
from witty_insight.trajectory.entry import Entry


def prompt_change(previous: Entry, entry: Entry) -> PromptChange | None:
    """None if the prompt only adds to the previous one. Providers cache tools first, then the system prompt."""
    if entry.tools != previous.tools:
        names = [", ".join(tool["function"]["name"] for tool in side.tools) for side in (previous, entry)]
        before, after = names if names[0] != names[1] else (dumps(previous.tools), dumps(entry.tools))
        return PromptChange("tools", *around_first_difference(before, after))
    if entry.stable_system != previous.stable_system:
        return PromptChange("system", *around_first_difference(previous.stable_system, entry.stable_system))
    if entry.place.extends_parent or not entry.place.parent or previous.call.request.previous_response_id:
        return None
    for old, new in zip_longest(_parts(previous.call.request.history), _parts(entry.call.request.history)):
        if old is None:
            break
        if new is None or old[0] != new[0]:
            return PromptChange(
                "history", *around_first_difference(_text(old[1]), _text(new[1]) if new else "")
            )
    return None


def _parts(history: History) -> list[tuple[int, Part]]:
    messages = reversed([message for _, message in history.backwards() if message.role != "system"])
    pairs = (pair for message in messages for pair in zip(message.digests, message.parts, strict=True))
    return [pair for pair in pairs if not isinstance(pair[1], Aside)]


def _text(part: Part) -> str:
    if isinstance(part, ToolResult):
        return "\n".join(map(_text, part.content))
    if isinstance(part, ToolCall):
        return f"{part.name}({dumps(part.arguments)})"
    return part.text if isinstance(part, Text) else f"[{type(part).__name__.lower()}]"
