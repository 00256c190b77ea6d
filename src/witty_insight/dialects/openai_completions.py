"""OpenAI's plain completions: a prompt in, and text out. The rest of a response is as in chat."""

import re
from typing import Any

from msgspec.structs import replace

from witty_insight.dialects import common, openai_chat
from witty_insight.dialects.events import Events
from witty_insight.model.call import Reply, Request
from witty_insight.model.json_text import Json, as_dicts, as_list, dumps
from witty_insight.model.message import History, Message, Text

NAME = "openai-completions"
PATH = re.compile(r"(?<!/chat)/completions$")


def is_request(fields: Json) -> bool:
    return isinstance(fields.get("prompt"), str | list)


def is_event(event: Json) -> bool:
    return "generation_token_count" in event or any("text" in one for one in as_dicts(event.get("choices")))


def read_request(path: str, fields: Json) -> Request:
    parts = (*_prompts(fields.get("prompt")), *common.texts(fields.get("suffix")))
    history = History(History(), Message("user", parts)) if parts else History()
    return replace(openai_chat.read_request(path, fields), history=history)


def _prompts(prompt: Any) -> list[Text]:
    """Reads a prompt or a batch of them. One that is sent as token numbers is shown as those numbers."""
    batch = as_list(prompt) or [prompt]
    are_texts = all(isinstance(item, str | None) for item in batch)
    return common.texts(*batch) if are_texts else [Text(dumps(prompt))]


def read_reply(events: Events, fields: Json) -> Reply:
    # Writer's stream has bare fragments, and no mark at its end.
    is_bare = bool(events.items) and all(event.keys() == {"value"} for event in events.items)
    items = [{"choices": [{"text": event["value"]}]} for event in events.items] if is_bare else events.items
    as_chat = replace(events, items=list(map(_as_chat, items)), done=events.done or is_bare)
    return openai_chat.read_reply(as_chat, fields)


def _as_chat(event: Json) -> Json:
    if "generation" in event:
        # Llama's spelling, on Bedrock.
        choice = {"delta": {"content": event["generation"]}, "finish_reason": event.get("stop_reason")}
        counts = {"prompt_tokens": "prompt_token_count", "completion_tokens": "generation_token_count"}
        return {"choices": [choice], "usage": {name: event.get(own) for name, own in counts.items()}}
    choices = [
        choice | {"delta": {"content": choice["text"]}} if "text" in choice else choice
        for choice in as_dicts(event.get("choices"))
    ]
    return event | {"choices": choices} if choices else event
