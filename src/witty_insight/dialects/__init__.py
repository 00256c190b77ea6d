"""Turns an exchange into a `Call`. Each wire format is a dialect, with a module that registry.py lists."""

from http import HTTPStatus

from msgspec.structs import replace

from witty_insight.dialects import common
from witty_insight.dialects.common import Dialect
from witty_insight.dialects.events import Events, read_events
from witty_insight.dialects.lost_text import around_gaps
from witty_insight.dialects.rate_limits import readings_of
from witty_insight.dialects.recognition import dialect_of, is_model_traffic, may_be_call, path_of
from witty_insight.dialects.token_ids import read_token_ids
from witty_insight.dialects.written_calls import with_written_calls
from witty_insight.errors import fault
from witty_insight.model.call import Call, Reply, Request
from witty_insight.model.exchange import HOLE, Exchange
from witty_insight.model.json_text import Json, TooDeep, as_str
from witty_insight.model.pieces import SplitBody

__all__ = ["is_model_traffic", "may_be_call", "path_of", "read_call", "unread_call"]

_LONGEST_ERROR = 2000


def read_call(id: str, exchange: Exchange, request: SplitBody, response_body: bytes) -> Call:
    """Reads an exchange as a call. It never raises: what cannot be read is named in the reply's `problems`."""
    try:
        return _read_call(id, exchange, request, response_body)
    except Exception as error:
        return unread_call(id, exchange, error)


def unread_call(id: str, exchange: Exchange, cause: Exception) -> Call:
    why = f"its JSON {cause}" if isinstance(cause, TooDeep) else fault(cause)
    problem = f"It could not be read ({why}); it is stored, for a later release to read."
    reply = _with_status(Reply(finished=True, problems=(problem,)), exchange, Events(), b"")
    return Call(id=id, exchange=exchange, dialect="", fields={}, request=Request(), reply=reply)


def _read_call(id: str, exchange: Exchange, request: SplitBody, response_body: bytes) -> Call:
    path = path_of(exchange.url)
    fields, whole = request.fields()
    events = read_events(response_body)
    refused = exchange.status is None or exchange.status >= 400
    dialect = dialect_of(path, fields, whole, events, refused)
    if dialect is None:
        problem = f"Its format ({path}) is not one that this release reads; it is stored as it was."
        parsed = Request()
        reply = Reply(model=as_str(fields.get("model")), finished=True, problems=(problem,))
    else:
        parsed = dialect.read_request(path, fields)
        reply = Reply() if refused else _read_reply(dialect, events, fields)
        if HOLE not in response_body and (ids := read_token_ids(response_body, events.items, fields)):
            reply = replace(reply, token_ids=ids)
        if HOLE in response_body and not refused:
            stretches = (dialect.read_reply(read_events(part), fields) for part in response_body.split(HOLE))
            reply = replace(reply, message=around_gaps(reply.message, [part.message for part in stretches]))
        if response_body == HOLE and not exchange.losses:
            reply = Reply(finished=True, problems=("Its response is damaged in the store.",))
        if not whole and not exchange.losses and not parsed.piece:
            problem = "Its request is missing, cut off or not JSON, so some of its input is unknown."
            reply = replace(reply, problems=(problem, *reply.problems))
    if quota := readings_of(exchange, events.items, response_body):
        reply = replace(reply, quota=quota)
    return Call(
        id=id,
        exchange=exchange,
        dialect=dialect.NAME if dialect else "",
        fields=fields,
        request=parsed,
        is_cut=not whole and not parsed.piece,
        reply=_with_status(reply, exchange, events, response_body),
    )


def _read_reply(dialect: Dialect, events: Events, fields: Json) -> Reply:
    reply = dialect.read_reply(events, fields)
    reply = replace(reply, message=with_written_calls(reply.message), streamed=len(events.items) > 1)
    if events.unreadable:
        problem = (
            f"Its response is cut off or malformed: {events.unreadable} part(s) of it could not be read."
        )
        return replace(reply, problems=(*reply.problems, problem))
    is_empty = not (reply.error or reply.message.parts or reply.finish_reason)
    # A stream that was cut early may hold nothing but a greeting or keep-alives.
    says_something = events.done or any(event != events.items[0] for event in events.items)
    if is_empty and events.items and says_something and not any(map(dialect.is_event, events.items)):
        return replace(reply, finished=True, problems=(f"Its response is not in the {dialect.NAME} format.",))
    return reply


def _with_status(reply: Reply, exchange: Exchange, events: Events, body: bytes) -> Reply:
    if exchange.status is None:
        return reply if exchange.losses else replace(reply, error="No response arrived.")
    if exchange.status < 400:
        return reply
    words = common.error_message(events.items[0]) if events.items else body.decode("utf-8", "replace").strip()
    phrase = next((status.phrase for status in HTTPStatus if status == exchange.status), "The call failed.")
    lapsed = reply.history_lapsed or any(map(common.has_lapsed, events.items))
    return replace(reply, error=words[:_LONGEST_ERROR] or phrase, history_lapsed=lapsed)
