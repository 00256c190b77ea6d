"""What the model saw and said in each conversation, as one list of messages for each stretch of its history."""

import base64
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from witty_insight.model.call import Thread
from witty_insight.model.json_text import Json
from witty_insight.model.message import Content, History, Image, Message, Text, ToolCall, ToolResult
from witty_insight.model.step import Body, Step
from witty_insight.model.trajectory import Trajectory
from witty_insight.trajectory.entry import Entry


class Dialogue(NamedTuple):
    thread: Thread
    system: str
    tools: tuple[Json, ...]
    messages: list[Message]


def from_wire(chosen: Iterable[Entry], session: dict[str, Entry]) -> Iterator[Dialogue]:
    """The last request of each stretch, with its reply. A stretch ends where earlier turns were dropped."""
    stretches: dict[str, list[Entry]] = {}
    for entry in chosen:
        lasts = stretches.setdefault(entry.place.conversation, [])
        if lasts and _goes_on(lasts[-1], entry):
            lasts.pop()
        lasts.append(entry)
    for last in (last for lasts in stretches.values() for last in lasts):
        yield Dialogue(
            last.place.thread, last.system, last.tools, [*_seen(last, session), last.call.reply.message]
        )


def _goes_on(earlier: Entry, entry: Entry) -> bool:
    before, now = earlier.call.request.history, entry.call.request.history
    is_repeat = now.digest == before.digest or earlier.call.id == entry.place.repeats
    has_grown = entry.place.evidence == "response_id" or now.replies > before.replies
    if earlier.place.abandoned and not entry.place.abandoned:
        return False
    return is_repeat or earlier.place.failed or (has_grown and not entry.place.compacted)


def _seen(entry: Entry, session: dict[str, Entry]) -> list[Message]:
    """Where the provider keeps the history, it is put together from the earlier calls."""
    newest_first: list[Message] = []
    while entry.place.evidence == "response_id" and (parent := session.get(entry.place.parent)):
        history = entry.call.request.history
        newest_first += [*_backwards(history), *history.preamble[::-1], parent.call.reply.message]
        entry = parent
    newest_first += [*_backwards(entry.call.request.history), *_backwards(entry.prelude or History())]
    return newest_first[::-1]


def _backwards(history: History) -> Iterator[Message]:
    return (message for _, message in history.backwards())


def from_steps(
    trajectory: Trajectory, steps: list[Step], file: Callable[[str], bytes | None]
) -> Iterator[Dialogue]:
    """For a session whose traffic is not at hand. A stretch after a compaction has only what its steps show."""

    def content(body: Body | None) -> tuple[Content, ...]:
        if not isinstance(body, list):
            return (Text(body),) if body else ()
        return tuple(
            part if isinstance(part, Text) else image(part.source.media_type, part.source.path)
            for part in body
        )

    def image(media_type: str, path: str) -> Content:
        data = file(path.removeprefix("images/"))
        return Image(media_type, base64.b64encode(data).decode()) if data else Text("[image]")

    for id, calls in trajectory.conversations().items():
        system, tools, messages, inputs = "", tuple[Json, ...](), list[Message](), list[Message]()
        for step in (step for step in steps if step.conversation == id):
            said = content(step.message)
            if step.kind == "system_prompt":
                system = Message("system", said).text
            elif not step.is_call:
                inputs.append(Message("assistant" if step.kind == "earlier_reply" else "user", said))
            else:
                if step.call.compacted and messages:
                    yield Dialogue(step.thread, system, tools, messages)
                    messages = []
                if step.call.tools is not None:
                    tools = tuple(
                        trajectory.tools[name] for name in step.call.tools if name in trajectory.tools
                    )
                asked = (ToolCall(use.id, use.name, use.arguments, use.on_server) for use in step.tools)
                messages += [*inputs, Message("assistant", (*said, *asked) if step.source == "agent" else ())]
                answered = (use for use in step.tools if use.result is not None and not use.on_server)
                inputs = [Message("user", tuple(ToolResult(use.id, content(use.result)) for use in answered))]
                inputs += (Message("user", content(result)) for result in step.loose_results)
        if messages:
            yield Dialogue(calls[0].thread, system, tools, messages)
