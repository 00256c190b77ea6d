"""OpenAI's plain completions: a prompt in, and text out. The rest of a response is as in chat."""

import re
from typing import Any

from msgspec.structs import replace

from witty_insight.dialects import common, openai_chat
from witty_insight.dialects.framing import Events
from witty_insight.model.call import Reply, Request
from witty_insight.model.json_text import Json, as_dicts, as_list, dumps
from witty_insight.model.message import History, Message, Text

NAME = "openai-completions"
PATH = re.compile(r"(?<!/chat)/completions$")


def is_request(fields: Json) -> bool:
    return isinstance(fields.get("prompt"), str | list)


def is_event(event: Json) -> bool:
    return any("text" in choice for choice in as_dicts(event.get("choices")))


def read_request(path: str, fields: Json) -> Request:
    parts = (*_prompts(fields.get("prompt")), *common.texts(fields.get("suffix")))
    history = History(History(), Message("user", parts)) if parts else History()
    return replace(openai_chat.read_request(path, fields), history=history)


def _prompts(prompt: Any) -> list[Text]:
    """A text or a batch of texts. A prompt that is sent as the numbers of its tokens is shown as those."""
    batch = as_list(prompt) or [prompt]
    are_texts = all(isinstance(item, str | None) for item in batch)
    return common.texts(*batch) if are_texts else [Text(dumps(prompt))]


def read_reply(events: Events, fields: Json) -> Reply:
    return openai_chat.read_reply(replace(events, items=list(map(_as_chat, events.items))), fields)


def _as_chat(event: Json) -> Json:
    choices = [
        choice | {"delta": {"content": choice["text"]}} if "text" in choice else choice
        for choice in as_dicts(event.get("choices"))
    ]
    return event | {"choices": choices} if choices else event
