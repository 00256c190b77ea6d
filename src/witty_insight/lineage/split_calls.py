"""Joins a call that took several exchanges: its input was sent ahead, or its reply was fetched later."""

from collections import defaultdict
from collections.abc import Iterable

from msgspec.structs import replace

from witty_insight.model.call import Call
from witty_insight.model.fingerprint import Fingerprint, Linked
from witty_insight.model.message import History

_OF_THE_REPLY = (
    *("ended_ns", "model", "usage", "failed", "cut_short", "partial", "reply", "summarises"),
    *("tool_names", "closes_turn", "writes_action", "arguments", "phrases", "answer_start"),
)


def joined(members: list[Linked]) -> list[Linked]:
    """Each call with what its pieces add. A link to a piece leads to that call."""
    calls = {call.id: call for call in whole_calls(member.call for member in members)}
    owners = {piece: call.id for call in calls.values() for piece in call.pieces}
    return [
        Linked(calls[call.id], replace(link, parent=owners.get(link.parent, link.parent)))
        for call, link in members
        if call.id in calls
    ]


def whole_calls(calls: Iterable[Fingerprint]) -> list[Fingerprint]:
    """Each call with what its pieces add, and without those pieces."""
    ordered = sorted(calls, key=lambda call: (call.started_ns, call.id))
    fetched: dict[int, Fingerprint] = {}
    for call in ordered:
        if call.piece == "reply" and (call.response_id not in fetched or fetched[call.response_id].partial):
            fetched[call.response_id] = call
    ahead: dict[int, list[Fingerprint]] = defaultdict(list)
    whole = []
    for call in ordered:
        if call.piece == "input":
            ahead[call.server_conversation].append(call)
        elif not call.piece:
            joined = call
            for added in reversed(
                ahead.pop(call.server_conversation, []) if call.server_conversation else []
            ):
                joined = _with_input(joined, added)
            if call.lacks_reply and call.response_id in fetched:
                joined = _with_reply(joined, fetched[call.response_id])
            whole.append(joined)
    return whole


def _with_input(call: Fingerprint, added: Fingerprint) -> Fingerprint:
    return replace(
        call,
        asks=added.asks + call.asks,
        has_results=call.has_results or added.has_results,
        ends_with_ask=call.ends_with_ask if call.last_input else added.ends_with_ask,
        last_input=call.last_input or added.last_input,
        pieces=(added.id, *call.pieces),
    )


def _with_reply(call: Fingerprint, fetch: Fingerprint) -> Fingerprint:
    told = {name: getattr(fetch, name) for name in _OF_THE_REPLY}
    return replace(call, **told, pieces=(*call.pieces, fetch.id))


def whole_call(call: Call, pieces: Iterable[Call]) -> Call:
    """Takes the pieces in the order that `whole_calls` gave."""
    history = History()
    for piece in pieces:
        exchange = replace(call.exchange, losses=call.exchange.losses + piece.exchange.losses)
        if piece.request.piece == "input":
            history = history.followed_by(piece.request.history)
            call = replace(call, exchange=exchange)
        else:
            exchange = replace(exchange, ended_ns=piece.exchange.ended_ns)
            reply = replace(piece.reply, streamed=call.reply.streamed)
            call = replace(call, exchange=exchange, reply=reply)
    return replace(call, request=replace(call.request, history=history.followed_by(call.request.history)))
