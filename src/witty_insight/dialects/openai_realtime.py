"""OpenAI Realtime: the text, tool calls and tokens of each response on its WebSocket.

A request is the messages, of either side, that changed the session since the response before it.
"""

import re

from witty_insight.dialects import common
from witty_insight.dialects.events import Events
from witty_insight.dialects.openai_items import effort_of, read_item, read_tools
from witty_insight.dialects.openai_output import read_output
from witty_insight.model.call import Reply, Request
from witty_insight.model.json_text import Json, as_dict, as_dicts, as_str
from witty_insight.model.message import Attachment, History, Message, Text

NAME = "openai-realtime"
PATH = re.compile(r"/realtime$")

_TRANSCRIPT = "conversation.item.input_audio_transcription.completed"


def is_request(fields: Json) -> bool:
    return "socket_messages" in fields and "follows" in fields


def is_event(event: Json) -> bool:
    return as_dict(event.get("response")).get("object") == "realtime.response"


def read_request(path: str, fields: Json) -> Request:
    events = as_dicts(fields.get("socket_messages"))
    transcripts = {
        as_str(event.get("item_id")): as_str(event.get("transcript"))
        for event in events
        if event.get("type") == _TRANSCRIPT
    }
    spoken = {as_str(e.get("item_id")) for e in events if e.get("type") == "input_audio_buffer.committed"}
    settings: Json = {}
    messages = [
        Message("system", (Text(f"The transcript of earlier speech: {words}"),))
        for item, words in transcripts.items()
        if item not in spoken
    ]
    for event in events:
        match kind := event.get("type"):
            case "session.created" | "session.updated" | "session.update":
                settings |= as_dict(event.get("session"))
            case "conversation.item.create":
                messages.append(read_item(as_dict(event.get("item"))))
            case "input_audio_buffer.committed":
                words = common.texts(transcripts.get(as_str(event.get("item_id"))))
                messages.append(Message("user", tuple(words) or (Attachment("audio"),)))
            case "response.create":
                settings |= (own := as_dict(event.get("response")))
                messages += map(read_item, as_dicts(own.get("input")))
            case _ if kind != _TRANSCRIPT:
                messages.append(Message("system", (common.unknown("event", kind, event),)))
    history = History()
    for message in messages:
        history = History(history, message)
    return Request(
        model=as_str(settings.get("model")),
        system=common.system_field(common.texts(settings.get("instructions"))),
        tools=tuple(read_tools(settings.get("tools"))),
        history=history,
        previous_response_id=as_str(fields.get("follows")),
        reasoning_effort=effort_of(settings),
    )


def read_reply(events: Events, fields: Json) -> Reply:
    return read_output(events)
