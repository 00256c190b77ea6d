"""The keys that tie a request to the call whose reply it holds.

A call offers keys for its reply, and a later request seeks the same keys for the replies in its history. Agents
rewrite almost everything around a reply, so there are several keys, each of which survives more rewriting and
proves less than the one before.
"""

import re
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import NamedTuple

from witty_insight.lineage.phrases import DISTINCT_TEXT, is_distinct
from witty_insight.lineage.turns import client_calls, echo_digest, spoken, turns_backwards
from witty_insight.model.call import Call
from witty_insight.model.message import Aside, History, Message, digest, part_digest

DISTINCT_ID = 15
# A reply is recognised this many turns from the end, behind calls that were missed or turns that were invented.
_TURNS_SEARCHED = 6
# Of the input that a reply answered, this many parts are tried, since the last ones may be gone later.
_INPUTS_TRIED = 3
_PUNCTUATION = re.compile(r"[\W_]")


class Seek(NamedTuple):
    """A key under which an earlier call would have offered a reply that this history holds."""

    key: int
    evidence: str
    turn: int = 0
    """How many later turns the history has."""
    before: int = 0
    """The digest of the history before that reply."""
    tool_id: str = ""
    """That of the reply's last tool call, as the history has it."""


def prefix_key(history: int) -> int:
    return digest("prefix", history)


def failed_key(history: int) -> int:
    return digest("failed", history)


def shorter_histories(history: History, messages: int) -> list[int]:
    """The digests of a history without its last one, two and more messages."""
    return [node.digest for node, _ in islice(history.backwards(), 1, messages)]


def offers(call: Call) -> Iterator[int]:
    if call.reply.id:
        yield digest("response", call.reply.id)
    if call.request.server_conversation and call.reply.error is None:
        yield digest("conversation", call.request.server_conversation)
    yield from map(part_digest, call.reply.message.summaries)
    if call.request.generates or call.request.piece == "reply":
        for message in (call.reply.message, *call.reply.alternatives):
            yield from (key for key, _ in _reply_keys(call.request.history, [message]))


def seeks(call: Call) -> Iterator[Seek]:
    """The strongest comes first, and is nearly always the only one that has to be worked out."""
    if call.request.previous_response_id:
        yield Seek(digest("response", call.request.previous_response_id), "response_id")
    if call.request.server_conversation:
        yield Seek(digest("conversation", call.request.server_conversation), "response_id")
    turns = turns_backwards(call.request.history)
    last, weak = next(turns), list[Seek]()
    for start, end, kinds in _spans(len(last.said)):
        for seek in _seeks_for(last.starts[start], last.said[start:end], 0):
            if seek.evidence == "prefix" and end is None:
                weak.insert(0, seek)
            elif not kinds or seek.evidence in kinds:
                yield seek
    for message in (*last.said, *last.after):
        yield from (Seek(part_digest(summary), "summary") for summary in message.summaries)
    yield from weak
    for depth, turn in enumerate(islice(turns, _TURNS_SEARCHED - 1), 1):
        if turn.said:
            # The best key of each kind is enough here.
            best = {seek.evidence: seek for seek in [*_seeks_for(turn.starts[0], turn.said, depth)][::-1]}
            yield from [best[kind] for kind in ("tool_call_id", "history", "echo", "prefix") if kind in best][
                :3
            ]


def _spans(messages: int) -> Iterator[tuple[int, int | None, tuple[str, ...]]]:
    """Which of a run of assistant messages may be the reply, and by what evidence.

    Usually all are. But some agents append one reply to another, or other agents' words to their own.
    """
    if messages:
        yield 0, None, ()
    if messages > 1:
        yield from ((start, None, ("history",)) for start in range(max(1, messages - 3), messages))
        yield 0, 1, ("history",)
        yield messages - 1, None, ("echo",)


def _seeks_for(before: History, said: Sequence[Message], depth: int) -> Iterator[Seek]:
    tool_id = next((call.id for call in reversed(client_calls(said))), "")
    return (Seek(key, evidence, depth, before.digest, tool_id) for key, evidence in _reply_keys(before, said))


def _reply_keys(before: History, said: Sequence[Message]) -> Iterator[tuple[int, str]]:
    """The keys of a reply, strongest first."""
    echo, calls = echo_digest(said), client_calls(said)
    # Agents drop the characters of an id that some other provider would refuse.
    ids = [_PUNCTUATION.sub("", call.id) for call in calls if call.id]
    signatures = [signature for message in said for signature in message.signatures]
    if ids:
        yield digest("ids", echo, *ids), "tool_call_id"
    if signatures:
        yield digest("signature", echo, signatures[0]), "signature"
    if echo:
        yield digest("history", before.digest, echo), "history"
    # An agent may send back only the first of several calls.
    for id in dict.fromkeys(ids[-1:] + ids[:1]):
        if len(id) >= DISTINCT_ID and not id.startswith("functions"):
            yield digest("id", id), "tool_call_id"
    if echo:
        for part in reversed(list(islice(_input_backwards(before), _INPUTS_TRIED))):
            yield digest("after", part, echo), "echo"
    if echo and is_distinct(spoken(said).strip(), DISTINCT_TEXT):
        yield digest("echo", echo), "echo"
    if before.digest:
        yield prefix_key(before.digest), "prefix"


def _input_backwards(history: History) -> Iterator[int]:
    """The digests of the parts since the model's last word."""
    for _, message in history.backwards():
        if message.role == "assistant":
            break
        for part, part_hash in zip(message.parts[::-1], message.digests[::-1], strict=True):
            if message.role != "system" and not isinstance(part, Aside):
                yield part_hash
