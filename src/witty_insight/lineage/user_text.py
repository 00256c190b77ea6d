"""Tells what the user asked from what the agent put in the user's role."""

import re
from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple

from witty_insight.lineage.profile import Profile, compiled, holds, starts
from witty_insight.lineage.turns import Turn, client_calls, spoken
from witty_insight.model.message import (
    Aside,
    Attachment,
    Content,
    Message,
    Part,
    Summary,
    Text,
    ToolCall,
    ToolResult,
    part_digest,
)

SpeechKind = Literal["ask", "context", "summary", "result", "peer", "tagged"]

_OPENING_TAG = re.compile(r"\s*<([A-Za-z][\w-]*)(?: [^<>\n]*)?>")
_ANY_TAG = re.compile(r"<([A-Za-z][\w-]*)>")
_CLOSING_TAG = re.compile(r"</([\w-]+)>\s*\Z")
_UNSAID = ToolResult | ToolCall | Aside
_LINE_BREAK = re.compile(r"\n")


class Said(NamedTuple):
    kind: SpeechKind
    """An ask may be a query: lineage decides, since an agent can repeat or relay one."""
    part: Content
    message: int
    """Which of the turn's later messages holds it."""

    @property
    def digest(self) -> int:
        return part_digest(self.part)


def read_speech(turn: Turn, profile: Profile) -> list[Said]:
    """What follows the model's words in a turn, tool results aside."""
    speech = [Said("summary", summary_content(found), -1) for said in turn.said for found in said.summaries]
    for index, message in enumerate(turn.after):
        speech += _read_message(message, index, profile, may_be_result=bool(turn.said or index))
    if not speech:
        return speech
    if _awaits_text(turn, profile) and not any(said.kind == "result" for said in speech):
        speech = _with_first_words_as_result(speech, turn)
    # An unknown tag, or a bare image, is the user's only if nothing else explains the call.
    explained = bool(tool_results(turn.after)) or any(said.kind == "result" for said in speech)
    worded = {said.message for said in speech if said.kind == "ask" and isinstance(said.part, Text)}

    def settle(said: Said) -> Said:
        if said.kind == "tagged":
            return said._replace(kind="context" if explained or worded else "ask")
        if said.kind == "ask" and explained and said.message not in worded:
            return said._replace(kind="context")
        return said

    return [settle(said) for said in speech]


def tagged_query(text: str, profile: Profile) -> str:
    """What a text holds in a tag that marks the user's words."""
    tags = (tag for tag in _ANY_TAG.finditer(text) if compiled(profile.query_tags).fullmatch(tag[1]))
    return next((text[tag.end() :].partition(f"</{tag[1]}>")[0] for tag in tags), "")


def tool_results(messages: Sequence[Message]) -> list[ToolResult]:
    return [part for message in messages for part in message.parts if isinstance(part, ToolResult)]


def summary_content(summary: Summary) -> Content:
    return Text(summary.text) if summary.text else Attachment("encrypted summary", is_opaque=True)


def has_action(text: str, profile: Profile) -> bool:
    """Whether a reply ends in a tool call that is written as text, and waits for its result."""
    return holds(profile.actions, text) and not holds(profile.final_answers, text)


def _awaits_text(turn: Turn, profile: Profile) -> bool:
    """Whether the result of the turn's action can only be among the messages after it."""
    if tool_results(turn.after) or has_appended_result(turn, profile):
        return False
    if calls := client_calls(turn.said):
        return all(call.is_written for call in calls) and not closes_turn(calls, profile)
    text = spoken(turn.said)
    is_answered_by_agent = bool(profile.actions) and all(message.role == "system" for message in turn.after)
    return has_action(text, profile) or (is_answered_by_agent and holds(profile.possible_actions, text))


def _with_first_words_as_result(speech: list[Said], turn: Turn) -> list[Said]:
    """Those in the system's role count only if there are no others."""
    words = [said for said in speech if said.kind in ("ask", "tagged")]
    words = words or [said for said in speech if said.message == 0 and turn.after[0].role == "system"]
    first = [said for said in words if said.message == words[0].message]
    return [said._replace(kind="result") if said in first else said for said in speech]


def closes_turn(calls: Sequence[ToolCall], profile: Profile) -> bool:
    return any(compiled(profile.closing_tools).fullmatch(call.name) for call in calls)


def appended_result(text: str, profile: Profile, start: int = 0) -> str:
    """The end of an assistant message, from the first line at or after `start` that opens like a tool's result."""
    line_starts = (start, *(found.end() for found in _LINE_BREAK.finditer(text, start)))
    patterns = [compiled(pattern) for pattern in profile.results]
    return next(
        (text[at:] for at in line_starts if any(one.match(text[at : at + 200]) for one in patterns)), ""
    )


def has_appended_result(turn: Turn, profile: Profile) -> bool:
    text = spoken(turn.said[-1:])
    acts = has_action(text, profile) or any(call.is_written for call in client_calls(turn.said[-1:]))
    return acts and (not turn.after or bool(appended_result(text, profile)))


def _read_message(message: Message, index: int, profile: Profile, may_be_result: bool) -> Iterator[Said]:
    kind: SpeechKind = "ask"
    for part in message.parts:
        if profile.typed_queries and (typed := list(_typed_in(part, profile))):
            yield from (Said("ask", Text(words), index) for words in typed)
            continue
        if isinstance(part, _UNSAID) or (isinstance(part, Text) and not part.text.strip()):
            continue
        if isinstance(part, Summary):
            yield Said("summary", summary_content(part), index)
        elif (
            message.role == "system"
            and may_be_result
            and isinstance(part, Text)
            and starts(profile.results, part.text)
        ):
            yield Said("result", part, index)
        elif message.role != "user":
            yield Said("peer" if message.role == "peer" else "context", part, index)
        elif not isinstance(part, Text):
            yield Said(kind, part, index)
        elif starts(profile.summaries, part.text):
            yield Said("summary", part, index)
        elif kind == "result" or (may_be_result and starts(profile.results, part.text)):
            # A result may come as a heading and then its content.
            kind = "result"
            result, query = _split_off_query(part.text, profile)
            yield Said("result", Text(result), index)
            if query:
                yield Said("ask", Text(query), index)
        else:
            yield from (Said(found, Text(text), index) for found, text in _read_text(part.text, profile))


def _typed_in(part: Part, profile: Profile) -> Iterator[str]:
    """The words that the user typed while a tool ran, where the agent has wrapped them or put them in a result."""
    for one in part.content if isinstance(part, ToolResult) else [part]:
        if isinstance(one, Text):
            yield from (
                found[1]
                for pattern in profile.typed_queries
                for found in compiled(pattern).finditer(one.text)
            )


def _split_off_query(text: str, profile: Profile) -> tuple[str, str]:
    headings = (
        found.start() for pattern in profile.query_headings for found in compiled(pattern).finditer(text, 1)
    )
    start = max(headings, default=None)
    return (text, "") if start is None else (text[:start].removesuffix("\n"), text[start:])


def _read_text(text: str, profile: Profile) -> list[tuple[SpeechKind, str]]:
    """Peels tagged context from both ends of a text."""
    is_context = compiled(profile.context_tags).fullmatch
    start, end = 0, len(text)
    while (tag := _OPENING_TAG.match(text, start)) and is_context(tag[1]):
        closing = text.find(f"</{tag[1]}>", tag.end())
        if closing < 0:
            break
        start = closing + len(tag[1]) + 3
    while (tag := _CLOSING_TAG.search(text, max(start, end - 200), end)) and is_context(tag[1]):
        opening = text.rfind(f"\n<{tag[1]}>", start, end)
        if opening < 0:
            break
        end = opening
    middle = text[start:end]
    if not middle.strip():
        return [("context", text)]
    if start or end < len(text):
        middle = middle.strip()
    pieces: list[tuple[SpeechKind, str]] = [
        ("context", text[:start]),
        (_kind_of(middle, profile), middle),
        ("context", text[end:]),
    ]
    return [(kind, piece) for kind, piece in pieces if piece]


def _kind_of(text: str, profile: Profile) -> SpeechKind:
    if starts(profile.injected, text):
        return "context"
    if starts(profile.labels, text):
        return "tagged"
    tag = _OPENING_TAG.match(text)
    if (
        tag
        and _CLOSING_TAG.search(text, max(0, len(text) - 200))
        and not compiled(profile.query_tags).fullmatch(tag[1])
    ):
        return "tagged"
    return "ask"
