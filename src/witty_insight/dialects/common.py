"""What the dialects share."""

import base64
import re
from collections.abc import Callable, Iterable
from typing import Any, Protocol

from witty_insight.dialects.events import Events
from witty_insight.dialects.written_calls import with_written_calls
from witty_insight.model.call import Reply, Request
from witty_insight.model.json_text import Json, as_dict, as_dicts, as_str, dumps, loads
from witty_insight.model.message import (
    Attachment,
    Content,
    History,
    Image,
    Message,
    Part,
    Role,
    Summary,
    Text,
    Unknown,
)
from witty_insight.model.pieces import Chain

RAW_ARGUMENTS = "_raw"
USAGE_CUT_OFF = "Its response ends before its token counts, so they are unknown."

_DATA_URL = re.compile(r"data:([^;,]*)[^,]*;base64,")
_OF_PROMPT = re.compile(r"(?i)(input|prompt|cache).*(token|count)")
_ROLES: dict[str, Role] = {
    "system": "system",
    "developer": "system",
    "assistant": "assistant",
    "model": "assistant",
}


class Dialect(Protocol):
    """A module that reads one wire format."""

    NAME: str
    PATH: re.Pattern[str]
    """Matches the URL path at which this format is usually served."""

    def is_request(self, fields: Json) -> bool: ...

    def is_event(self, event: Json) -> bool:
        """Whether a response, or one event of it, has a shape that only this format has."""

    def read_request(self, path: str, fields: Json) -> Request: ...

    def read_reply(self, events: Events, fields: Json) -> Reply: ...


def read_history(items: Any, read_message: Callable[[Json], Message]) -> History:
    """Reads a request's messages. Those that an earlier request had are not parsed again."""
    history = History()
    if not isinstance(items, Chain):
        for item in as_dicts(items):
            history = History(history, with_written_calls(read_message(item)))
        return history
    new = []
    for node in items.backwards():
        if read_message in node.memo:
            history = node.memo[read_message]
            break
        new.append(node)
    for node in reversed(new):
        memo = node.piece.memo
        if read_message not in memo:
            memo[read_message] = with_written_calls(read_message(as_dict(loads(node.piece.data))))
        history = node.memo[read_message] = History(history, memo[read_message])
    return history


def last_item(items: Any) -> Json:
    """The last message of a history, as it is on the wire."""
    if isinstance(items, Chain):
        return as_dict(loads(items.piece.data))
    return (as_dicts(items) or [{}])[-1]


def has_messages(fields: Json) -> bool:
    return "role" in last_item(fields.get("messages"))


def role_of(item: Json) -> Role:
    return _ROLES.get(as_str(item.get("role")).lower(), "user")


def system_field(parts: Iterable[Part]) -> tuple[Message, ...]:
    found = tuple(parts)
    return (Message("system", found),) if found else ()


def texts(*values: Any) -> list[Text]:
    """A text part for each value that is a string and not empty. Clients write "no text" in several ways."""
    return [Text(value) for value in values if isinstance(value, str) and value]


def joined_texts(fragments: Iterable[Part]) -> list[Part]:
    """Joins neighbouring texts, since each text part of a reply is shown on a line of its own."""
    parts: list[Part] = []
    for part in fragments:
        if parts and isinstance(last := parts[-1], Text) and isinstance(part, Text):
            parts[-1] = Text(last.text + part.text)
        else:
            parts.append(part)
    return parts


def contents(parts: Iterable[Part]) -> tuple[Content, ...]:
    """The parts that a tool's result can hold. An unknown block is part of the result too, as its JSON text."""
    kept = (Text(part.json) if isinstance(part, Unknown) else part for part in parts)
    return tuple(part for part in kept if isinstance(part, Content))


def unknown(what: str, name: Any, value: Any) -> Unknown:
    """Keeps something unknown. `what` is the format's word for it, such as "block", and `name` is its type."""
    return Unknown(f"{what} `{as_str(name)[:80] or 'with no type'}`", dumps(value))


def summary(text: Any, encrypted: Any = None) -> Summary:
    return Summary(as_str(text), "".join(signature_of(encrypted)))


def embedded(media_type: str, data: str, name: str = "") -> Content:
    """Content that is given in base64. Images and texts are kept, and anything else is only named."""
    if not media_type or media_type.startswith("image/"):
        return Image(media_type, data)
    if media_type.startswith("text/"):
        try:
            return Text(base64.b64decode(data).decode("utf-8", "replace"))
        except ValueError:
            pass
    return Attachment(media_type, name)


def at_url(kind: str, url: str, name: str = "") -> Content:
    """Content given by URL, which is never fetched."""
    if inline := _DATA_URL.match(url):
        return embedded(inline[1], url[inline.end() :], name)
    # The query of a signed URL is a credential.
    return Attachment(kind, name or url.partition("?")[0][:500], is_opaque=True)


def arguments_of(value: Any) -> Json:
    """A tool call's arguments. ATIF demands an object, so anything else is kept whole under one key."""
    if value is None or (isinstance(value, str) and not value.strip()):
        return {}
    if isinstance(value, str):
        try:
            parsed = loads(value.encode("utf-8", "replace"))
        except ValueError:
            return {RAW_ARGUMENTS: value}
        return parsed if isinstance(parsed, dict) else {RAW_ARGUMENTS: value}
    return value if isinstance(value, dict) else {RAW_ARGUMENTS: value}


def joined_arguments(fragments: list[str]) -> Json:
    """Joins streamed arguments. Some servers repeat all of them in each fragment, or once more at the end."""
    arguments = arguments_of("".join(fragments))
    if RAW_ARGUMENTS in arguments and len(fragments) > 1:
        *earlier, last = fragments
        if "".join(earlier).strip() in ("{}", last.strip()) or all(map(last.startswith, earlier)):
            return arguments_of(last)
        if earlier[0] == "{}":
            return joined_arguments(fragments[1:])
    return arguments


def joined_base64(fragments: list[str]) -> str:
    """Joins fragments of base64, each of which was encoded and padded by itself."""
    try:
        return base64.b64encode(b"".join(map(base64.b64decode, fragments))).decode()
    except ValueError:
        return "".join(fragments)


def function_tool(name: Any, description: Any, parameters: Any, as_sent: Json | None = None) -> Json:
    """A tool definition in OpenAI's function shape. A deferred one is in the prompt only once it is searched for."""
    function: Json = {"name": as_str(name)}
    if isinstance(description, str):
        function["description"] = description
    function["parameters"] = (
        parameters if isinstance(parameters, dict) else {"type": "object", "properties": {}}
    )
    is_deferred = as_sent and as_sent.get("defer_loading") is True
    return {"type": "function", "function": function} | ({"defer_loading": True} if is_deferred else {})


def merge_usage(known: Json, update: Any) -> None:
    """Keeps the last non-null value of each field, since a stream's running totals can go up or down.

    No prompt is empty. So if an update has only zeros for the prompt, a gateway wrote 0 to mean "unchanged".
    """
    given = as_dict(update)
    prompt_counts = _prompt_counts(given) if known else []
    _merge(
        known, given, skip_zeros=bool(prompt_counts) and not any(prompt_counts) and any(_prompt_counts(known))
    )


def _prompt_counts(usage: Json) -> list[int | float]:
    return [
        value for name, value in usage.items() if isinstance(value, int | float) and _OF_PROMPT.search(name)
    ]


def _merge(known: Json, update: Json, *, skip_zeros: bool) -> None:
    for name, value in update.items():
        if isinstance(value, dict):
            known[name] = dict(as_dict(known.get(name)))
            _merge(known[name], value, skip_zeros=skip_zeros)
        elif value is not None and not (skip_zeros and value == 0 and name in known):
            known[name] = value


def first_known(*counts: int | None) -> int | None:
    return next((count for count in counts if count is not None), None)


def error_message(error: Any) -> str:
    """The message in any provider's error object."""
    if isinstance(error, dict):
        for name in ("error", "message", "Message", "detail", "msg"):
            if error.get(name):
                return error_message(error[name])
    return error if isinstance(error, str) else dumps(error)


def has_lapsed(event: Json) -> bool:
    """Whether an error says that the provider no longer keeps the history that a request refers to."""
    error = as_dict(event.get("error")) or event
    code = error.get("code") or as_dict(error.get("details")).get("error_code")
    return code in ("previous_response_not_found", "thread_not_found")


def signature_of(value: Any) -> tuple[str, ...]:
    """The end of a signature, which is enough to tell two apart, in one alphabet, as clients re-encode base64."""
    text = as_str(value).rstrip("=")[-48:]
    return (text.replace("-", "+").replace("_", "/"),) if text else ()
