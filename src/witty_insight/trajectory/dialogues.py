"""What the model saw and said, as lists of messages in which each reply follows the request that it answered.

A call goes on the dialogue of the call before it only if its request begins with all of that dialogue. Otherwise
it starts another, in which the earlier replies are mere context.
"""

import base64
from bisect import bisect_left
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from itertools import compress, count, groupby, pairwise
from operator import attrgetter, is_not
from typing import Literal, NamedTuple

from witty_insight.lineage.profile import Profile
from witty_insight.model.json_text import Json
from witty_insight.model.message import (
    Aside,
    Attachment,
    Content,
    History,
    Image,
    Message,
    Part,
    Reasoning,
    Summary,
    Text,
    ToolCall,
    ToolResult,
    part_digest,
)
from witty_insight.model.step import Body, Step
from witty_insight.model.trajectory import Trajectory
from witty_insight.trajectory.entry import Entry

_NO_REQUEST = (
    "The request is not at hand, so this is put together from the steps. It may lack the system prompt, the tools "
    "and what the agent added, and does not show what the agent edited, or kept at a compaction."
)
_PARTLY_KNOWN = (
    "A part of the request was not recorded, or was kept by the provider from before the recording."
)
_UNKNOWN_ITEM = Message("assistant", (Attachment("item", is_opaque=True),))


class ChatTurn(NamedTuple):
    """A message, or the run of them in which some formats send one reply."""

    message: Message
    key: object
    """Equal for a reply and its copy in a later request, which may have other ids and no reasoning."""
    is_opaque: bool
    """Whether it holds something that a chat can only name, such as a file or a tool that the provider ran."""

    @property
    def reasoning(self) -> str:
        return "\n\n".join(
            part.text for part in self.message.parts if isinstance(part, Reasoning) and part.text
        )


class Dialogue(NamedTuple):
    system: str
    tools: tuple[Json, ...]
    turns: list[ChatTurn]
    replies: set[int]
    """The positions of the turns that the model gave in answer to exactly what comes before them."""
    is_opaque: bool = False
    """Whether the model saw or said something that it lacks."""
    rebuilt_from: Literal["", "steps", "transcript"] = ""
    """Set if it was made without the requests, and so only comes near what the model saw."""
    is_prefilled: bool = False
    """Whether the agent wrote the start of the last reply."""
    is_empty: bool = False
    """Whether the last reply says nothing."""


class Sent(NamedTuple):
    """All that one call gave the model."""

    system: Sequence[Message]
    tools: tuple[Json, ...]
    messages: list[Message]
    lacks: str = ""
    """A sentence on what is not known of it."""
    is_rewritten: bool = False
    """It was made from steps, which do not show how the agent changed its history."""

    @property
    def is_recorded(self) -> bool:
        return self.lacks != _NO_REQUEST


def joined(calls: Iterable[Dialogue], *, with_reasoning: bool = False) -> Iterator[Dialogue]:
    """Takes the dialogue of each call of one conversation, and gives as few as hold the same replies."""
    last = None
    for call in calls:
        if last and _goes_on(last, call, with_reasoning):
            call = call._replace(
                replies=last.replies | call.replies, rebuilt_from=max(last.rebuilt_from, call.rebuilt_from)
            )
        elif last:
            yield last
        last = call
    if last:
        yield last


def _goes_on(last: Dialogue, call: Dialogue, with_reasoning: bool) -> bool:
    def key(turn: ChatTurn) -> object:
        return turn.key, turn.message.name, with_reasoning and turn.reasoning.strip()

    is_longer = len(last.turns) <= min(call.replies, default=len(call.turns))
    unshared = compress(zip(last.turns, call.turns, strict=False), map(is_not, last.turns, call.turns))
    is_set_up_alike = (last.system, last.tools) == (call.system, call.tools)
    return is_set_up_alike and is_longer and all(key(old) == key(new) for old, new in unshared)


class Dialogues:
    """Gives the dialogue of each call of a session. What requests repeat is read once."""

    def __init__(self, entries: Mapping[str, Entry], profile: Profile) -> None:
        self._entries, self._profile = entries, profile
        self._turns: dict[tuple[int, ...], tuple[Sequence[Message], ChatTurn | None]] = {}
        self._unrolled = _Unrolled()
        self._last_sent: list[Message] = []
        self._run_ends: list[int] = []
        self._run_turns: list[ChatTurn | None] = []

    @cached_property
    def _items(self) -> dict[str, Message]:
        """What a request may refer to instead of repeating it."""
        items: dict[str, Message] = {}
        for id, item in (pair for one in self._entries.values() for pair in one.call.reply.items.items()):
            items[id] = item if items.get(id, item) == item else _UNKNOWN_ITEM
        return items

    def of_calls(
        self,
        trajectory: Trajectory,
        steps: list[Step],
        file: Callable[[str], bytes | None],
        only: Iterable[Step],
    ) -> Iterator[tuple[Step, Dialogue]]:
        """As `requests`."""
        for step, sent in self.requests(trajectory, steps, file, only):
            entry, is_logged = (
                self._entries.get(step.call.call_id),
                step.call.recorded_through == "transcript",
            )
            system = self._profile.system_prompt(sent.system, stable=bool(entry))
            reply = entry.call.reply.message if entry else _message_of(step, file)
            has_ended = not (step.call.error or step.call.cancelled)
            dialogue = self._dialogue(
                system, sent, reply, has_ended, bool(entry and _is_prefilled(entry, sent))
            )
            yield (
                step,
                dialogue._replace(
                    is_opaque=dialogue.is_opaque or sent.is_rewritten,
                    rebuilt_from="" if entry else "transcript" if is_logged else "steps",
                ),
            )

    def requests(
        self,
        trajectory: Trajectory,
        steps: list[Step],
        file: Callable[[str], bytes | None],
        only: Iterable[Step] | None = None,
    ) -> Iterator[tuple[Step, Sent]]:
        """Takes the steps of one conversation, and gives what each of its calls sent, or `only` some."""
        rebuilt = self._from_steps(trajectory, steps, file)
        for step in steps if only is None else only:
            if entry := self._entries.get(step.call.call_id):
                yield step, self._from_wire(entry)
            elif step.is_call and step.call.llm_call_count == 1:
                yield next(found for found in rebuilt if found[0] is step)

    def _from_wire(self, entry: Entry) -> Sent:
        """Where the provider keeps the history, it is put together from the earlier calls."""
        chain = [entry]
        while chain[-1].place.evidence == "response_id" and chain[-1].place.parent in self._entries:
            chain.append(self._entries[chain[-1].place.parent])
        messages = _messages(chain[-1].prelude) + self._unrolled.of(chain[-1].call.request.history)
        for before, one in pairwise(reversed(chain)):
            messages += before.call.reply.message, *_messages(one.call.request.history)
        request, tools = entry.call.request, next((one.tools for one in chain if one.tools), ())
        # A provider keeps the history for a later request, but seldom the instructions and the tools.
        if request.steers or "thread" in entry.call.fields:
            request = next((one.call.request for one in chain if one.call.request.system), request)
        elif chain[1:]:
            tools = request.tools + tuple(tool for message in messages for tool in message.tools)
        start = next((at for at, one in enumerate(messages) if one.role != "system"), len(messages))
        first = chain[-1].call
        is_partial = first.is_cut or (first.request.previous_response_id and not chain[-1].prelude)
        whole = [
            self._items.get(one.signatures[0], _UNKNOWN_ITEM) if one.is_reference else one for one in messages
        ]
        return Sent([*request.system, *whole[:start]], tools, whole[start:], _PARTLY_KNOWN * bool(is_partial))

    def _from_steps(
        self, trajectory: Trajectory, steps: Iterable[Step], file: Callable[[str], bytes | None]
    ) -> Iterator[tuple[Step, Sent]]:
        system, tools, is_rewritten = list[Message](), tuple[Json, ...](), False
        history: list[tuple[Step, Message]] = []
        since_call = 0
        for step in steps:
            if history and history[-1][0].is_abandoned and not step.is_abandoned:
                history = [one for one in history if not one[0].is_abandoned]
            if step.kind == "system_prompt":
                system = [Message("system", _content(step.message, file))]
                continue
            message, call = _message_of(step, file), step.call
            if call.tools is not None:
                tools = tuple(trajectory.tools[name] for name in call.tools if name in trajectory.tools)
            if call.compacted:
                history = history[since_call:]
            is_rewritten |= bool(call.prompt_change and call.prompt_change.where == "history")
            if step.is_call:
                yield step, Sent(system, tools, [one for _, one in history], _NO_REQUEST, is_rewritten)
            answered = (use for use in step.uses if use.result is not None and not use.on_server)
            results = (ToolResult(use.id, _content(use.result, file)) for use in answered)
            after = (
                Message("user", (one,) if one.call_id or step.copied_calls else one.content)
                for one in results
            )
            history += [] if call.error else [(step, one) for one in (message, *after)]
            since_call = len(history) if step.is_call else since_call

    def _dialogue(
        self, system: str, sent: Sent, reply: Message, has_ended: bool, is_prefilled: bool
    ) -> Dialogue:
        turns = self._turns_of(sent.messages)
        answer = self._turn([reply])
        if is_empty := has_ended and not answer:
            answer = ChatTurn(reply, None, False)
        if answer and is_prefilled and turns and turns[-1].message.role == "assistant":
            answer = self._turn([_continued(turns.pop().message, answer.message)])
        replies = {len(turns)} if answer else set()
        turns += [answer] if answer else []
        is_opaque = any(map(attrgetter("is_opaque"), turns))
        return Dialogue(system, sent.tools, turns, replies, is_opaque, "", is_prefilled, is_empty)

    def _turns_of(self, messages: list[Message]) -> list[ChatTurn]:
        """Only what follows the start that they share with the last request is gone through."""
        ends, turns, last = self._run_ends, self._run_turns, self._last_sent
        shared = next(compress(count(), map(is_not, messages, last)), min(len(messages), len(last)))
        del turns[(kept := bisect_left(ends, shared)) :], ends[kept:]
        end, self._last_sent = ends[-1] if ends else 0, messages
        # Each of the others is a run of its own.
        for _, same in groupby(messages[end:], key=lambda message: message.role == "assistant" or object()):
            turns.append(self._turn(run := list(same)))
            ends.append(end := end + len(run))
        return list(filter(None, turns))

    def _turn(self, run: list[Message]) -> ChatTurn | None:
        """None if it says nothing."""
        if (ids := tuple(map(id, run))) not in self._turns:
            parts = tuple(part for one in run for part in one.as_written or one.parts)
            message = Message(run[0].role, parts, name=run[0].name)
            shown = [part for part in message.parts if not isinstance(part, Aside)]
            turn = ChatTurn(message, _key(message, shown), any(_is_opaque(one, message) for one in shown))
            self._turns[ids] = run, turn if shown else None
        return self._turns[ids][1]


def _is_prefilled(entry: Entry, sent: Sent) -> bool:
    """A model goes on with a last message of its own. In OpenAI's formats, it does so only if it is asked to."""
    if not sent.messages or (last := sent.messages[-1]).role != "assistant" or not last.text:
        return False
    is_asked = last.is_prefix or entry.call.fields.get("continue_final_message") is True
    return is_asked or not entry.call.dialect.startswith("openai")


def _continued(start: Message, rest: Message) -> Message:
    others = (part for part in start.parts + rest.parts if not isinstance(part, Text))
    return Message("assistant", (Text(start.text + rest.text), *others), name=start.name)


def _message_of(step: Step, file: Callable[[str], bytes | None]) -> Message:
    is_reply = step.source == "agent" or step.kind == "earlier_reply"
    asked = [ToolCall(use.id, use.name, use.arguments, use.on_server) for use in step.tools]
    asked += (ToolCall("", one.function_name, one.arguments) for one in step.copied_calls)
    parts = (*[Reasoning(step.reasoning)] * bool(step.reasoning), *_content(step.message, file), *asked)
    return Message(
        "assistant" if is_reply or step.is_call else "user", parts if is_reply or not step.is_call else ()
    )


def _key(message: Message, parts: Sequence[Part]) -> object:
    if message.role != "assistant":
        return [part.content if isinstance(part, ToolResult) else part for part in parts]
    others = (part_digest(part) for part in parts if not isinstance(part, Text))
    return message.text.strip(), *others


def _is_opaque(part: Part, message: Message) -> bool:
    match part:
        case ToolResult():
            return message.role == "assistant" or any(isinstance(one, Attachment) for one in part.content)
        case ToolCall():
            return part.on_server
        case Summary():
            return not part.text
    return isinstance(part, Attachment) or (isinstance(part, Image) and message.role == "assistant")


def _messages(history: History | None) -> list[Message]:
    return _Unrolled().of(history) if history else []


class _Unrolled:
    """Lists the messages of histories. It goes through only what one does not share with the one before."""

    def __init__(self) -> None:
        self._messages: list[Message] = []
        self._lengths: dict[History, int] = {}

    def of(self, history: History) -> list[Message]:
        new, lengths = [], self._lengths
        while history.previous and history.message and history not in lengths:
            new.append((history, history.message))
            history = history.previous
        while lengths and next(reversed(lengths)) is not history:
            lengths.popitem()
        del self._messages[lengths.get(history, 0) :]
        for history, message in reversed(new):
            self._messages += [message] if message.tools or not message.is_silent else []
            lengths[history] = len(self._messages)
        return self._messages.copy()


def _content(body: Body | None, file: Callable[[str], bytes | None]) -> tuple[Content, ...]:
    def image(media_type: str, path: str) -> Content:
        data = file(path.removeprefix("images/"))
        return Image(media_type, base64.b64encode(data).decode()) if data else Attachment("image")

    if not isinstance(body, list):
        return (Text(body),) if body else ()
    return tuple(
        part if isinstance(part, Text) else image(part.source.media_type, part.source.path) for part in body
    )
