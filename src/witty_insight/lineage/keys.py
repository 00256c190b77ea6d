"""The keys that tie a request to the call whose reply it holds.

A call offers keys for its reply, and a later request seeks the same keys for the replies in its history. Agents
rewrite almost everything around a reply, so there are several keys, each of which survives more rewriting and
proves less than the one before.
"""

import re
from collections.abc import Iterator, Sequence
from itertools import islice

from witty_insight.lineage.turns import Turn, client_calls, echo_digest, spoken
from witty_insight.model.call import Call
from witty_insight.model.fingerprint import DISTINCT_TEXT, Seek, is_distinct
from witty_insight.model.message import Aside, History, Message, digest, part_digest

# A shorter text turns up in unrelated calls by chance.
DISTINCT_TASK = 12
_DISTINCT_ID = 15
# A reply is recognised this many turns from the end, behind calls that were missed or turns that were invented.
TURNS_SEARCHED = 6
# Of the input that a reply answered, this many parts are tried, since the last ones may be gone later.
_INPUTS_TRIED = 3


def prefix_key(history: int) -> int:
    return digest("prefix", history)


def offers(call: Call) -> Iterator[int]:
    if call.reply.id:
        yield digest("response", call.reply.id)
    if call.request.server_conversation and call.reply.error is None:
        yield digest("conversation", call.request.server_conversation)
    yield from map(part_digest, call.reply.message.summaries)
    if call.request.generates or call.request.piece == "reply":
        for message in (call.reply.message, *call.reply.alternatives):
            yield from (key for key, _ in _reply_keys(call.request.history, [message]))


def seeks(call: Call, turns: list[Turn]) -> Iterator[Seek]:
    """The strongest first. `turns` begins with the last one."""
    if call.request.previous_response_id:
        yield Seek(digest("response", call.request.previous_response_id), "response_id")
    if call.request.server_conversation:
        yield Seek(digest("conversation", call.request.server_conversation), "response_id")
    last, *earlier = turns
    # A run of assistant messages is usually one reply, but some agents append one reply to another.
    offsets = sorted({0, *range(len(last.said))[-3:]}) if last.said else []
    found = [
        Seek(key, evidence, 0, last.starts[offset].digest)
        for offset in offsets
        for key, evidence in _reply_keys(last.starts[offset], last.said[offset:])
        if offset == 0 or evidence in ("history", "prefix") or (evidence == "echo" and offset == offsets[-1])
    ]
    yield from (seek for seek in found if seek.evidence not in ("prefix", "same_tools"))
    for message in (*last.said, *last.after):
        yield from (Seek(part_digest(summary), "summary") for summary in message.summaries)
    yield from (seek for seek in reversed(found) if seek.evidence == "prefix")
    yield from (seek for seek in found if seek.evidence == "same_tools")
    for depth, turn in enumerate(earlier, 1):
        if turn.said:
            # The best key of each kind is enough here.
            keys = {evidence: key for key, evidence in [*_reply_keys(turn.starts[0], turn.said)][::-1]}
            kinds = (kind for kind in ("tool_call_id", "history", "echo", "prefix") if kind in keys)
            yield from (Seek(keys[kind], kind, depth, turn.starts[0].digest) for kind in islice(kinds, 3))


def _reply_keys(before: History, said: Sequence[Message]) -> Iterator[tuple[int, str]]:
    """The keys of a reply, strongest first."""
    echo, calls = echo_digest(said), client_calls(said)
    # Agents drop the characters of an id that some other provider would refuse.
    ids = [re.sub(r"[\W_]", "", call.id) for call in calls if call.id]
    signatures = [signature for message in said for signature in message.signatures]
    if ids:
        yield digest("ids", echo, *ids), "tool_call_id"
    if signatures:
        yield digest("signature", echo, signatures[0]), "signature"
    if echo:
        yield digest("history", before.digest, echo), "history"
    if ids and len(ids[-1]) >= _DISTINCT_ID and not ids[-1].startswith("functions"):
        yield digest("id", ids[-1]), "tool_call_id"
    if echo:
        for part in reversed(list(islice(_input_backwards(before), _INPUTS_TRIED))):
            yield digest("after", part, echo), "echo"
    if echo and is_distinct(spoken(said).strip(), DISTINCT_TEXT):
        yield digest("echo", echo), "echo"
    elif calls:
        yield digest("tools", echo), "same_tools"
    if before.digest:
        yield prefix_key(before.digest), "prefix"


def _input_backwards(history: History) -> Iterator[int]:
    """The digests of the parts since the model's last word, or of that word if nothing follows it."""
    has_input = False
    for _, message in history.backwards():
        if message.role == "assistant":
            break
        for part, part_hash in zip(message.parts[::-1], message.digests[::-1], strict=True):
            if message.role != "system" and not isinstance(part, Aside):
                has_input = True
                yield part_hash
    if not has_input and history.last_part:
        yield history.last_part
