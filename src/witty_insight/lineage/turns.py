"""A history as turns: what the model said, and what came after it."""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from witty_insight.model.message import History, Message, ToolCall, digest

_THOUGHT = re.compile(r"\A\s*<think>.*?</think>", re.DOTALL)


class Turn(NamedTuple):
    starts: list[History]
    """For each message in `said`, the history before it."""
    said: list[Message]
    """A run of assistant messages. Empty for what comes before the model's first word."""
    after: list[Message]


def turns_backwards(history: History) -> Iterator[Turn]:
    """Ends with the turn that has nothing said."""
    turn = Turn([], [], [])
    for node, message in history.backwards():
        if message.role == "assistant":
            assert node.previous is not None
            turn.starts.insert(0, node.previous)
            turn.said.insert(0, message)
            continue
        if turn.said:
            yield turn
            turn = Turn([], [], [])
        turn.after.insert(0, message)
    if turn.said:
        yield turn
        turn = Turn([], [], [])
    yield turn


def client_calls(messages: Sequence[Message]) -> list[ToolCall]:
    return [call for message in messages for call in message.tool_calls if not call.on_server]


def spoken(messages: Sequence[Message]) -> str:
    """The text, without the reasoning that some models put at its start and clients then drop."""
    text = messages[0].text if len(messages) == 1 else "".join([message.text for message in messages])
    return _THOUGHT.sub("", text) if "</think>" in text else text


def echo_digest(messages: Sequence[Message]) -> int:
    """The same for a reply and for the copy of it in a later request; 0 for an empty one."""
    text = "".join(spoken(messages).split())
    calls = [one for message in messages for one in message.call_digests]
    return digest(text, *calls) if text or calls else 0
