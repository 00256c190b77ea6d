"""OpenAI Responses: whole, as server-sent events, or on a WebSocket."""

import re

from witty_insight.dialects import common
from witty_insight.dialects.events import Events
from witty_insight.dialects.openai_items import effort_of, read_item, read_tools
from witty_insight.dialects.openai_output import read_output
from witty_insight.model.call import Reply, Request
from witty_insight.model.json_text import Json, as_dict, as_dicts, as_str
from witty_insight.model.message import History, Message

NAME = "openai-responses"
PATH = re.compile(r"/responses(/compact)?$")
FETCH = re.compile(r"/responses/(?!compact$|input_tokens$)[^/]+(/cancel)?$")
"""Where the reply of a call that runs in the background is fetched."""
ADDITION = re.compile(r"/conversations(?:/([^/]+)/items)?$")
"""Where items are added to a conversation that the provider keeps, for its next call to answer."""


def is_request(fields: Json) -> bool:
    fields = _unwrapped(fields)
    has_input = "input" in fields and not isinstance(fields["input"], dict)
    has_input = has_input or "id" in as_dict(fields.get("prompt"))
    return has_input or "previous_response_id" in fields or fields.get("type") == "response.create"


def is_event(event: Json) -> bool:
    return as_str(event.get("type")).startswith("response.") or as_str(event.get("object")).startswith(
        "response"
    )


def is_piece(path: str, fields: Json, events: Events) -> bool:
    """Whether an exchange is no call, but holds the input or the finished reply of one."""
    last = events.items[-1] if events.items else {}
    if ADDITION.search(path):
        return bool(as_dicts(fields.get("items"))) and last.get("object") in ("conversation", "list")
    response = as_dict(last.get("response")) or last
    is_over = response.get("status") not in (None, "queued", "in_progress")
    return bool(FETCH.search(path)) and is_event(last) and is_over and response.get("background") is not False


def _unwrapped(fields: Json) -> Json:
    """The request's own fields. If it took several messages on a socket, the last one has them."""
    fields = (as_dicts(fields.get("socket_messages")) or [fields])[-1]
    return as_dict(fields.get("response")) or fields


def read_request(path: str, fields: Json) -> Request:
    if FETCH.search(path) and not is_request(fields):
        return Request(generates=False, piece="reply")
    if (addition := ADDITION.search(path)) and "items" in fields:
        history = common.read_history(fields["items"], read_item)
        return Request(history=history, server_conversation=addition[1] or "", generates=False, piece="input")
    steers, fields = as_dicts(fields.get("socket_messages"))[:-1], _unwrapped(fields)
    sent, conversation = fields.get("input"), fields.get("conversation")
    history = History()
    for given in (*(steer.get("input") for steer in steers), sent):
        if isinstance(given, str):
            history = History(history, Message("user", tuple(common.texts(given))))
        else:
            history = history.followed_by(common.read_history(given, read_item))
    return Request(
        model=as_str(fields.get("model")),
        system=common.system_field(common.texts(fields.get("instructions"))),
        tools=tuple(read_tools(fields.get("tools"))),
        history=history,
        previous_response_id=as_str(fields.get("previous_response_id")),
        server_conversation=as_str(as_dict(conversation).get("id") or conversation),
        generates=fields.get("generate") is not False,
        steers=fields.get("type") == "response.steer",
        compacts=path.endswith("/compact") or common.last_item(sent).get("type") == "compaction_trigger",
        reasoning_effort=history.reasoning_effort or effort_of(fields),
    )


def read_reply(events: Events, fields: Json) -> Reply:
    if "items" in fields and events.items:
        return Reply(id=as_str(events.items[0].get("id")), finish_reason="added", finished=True)
    return read_output(events)
