"""Takes credentials and other secrets out of whatever is about to be stored."""

import os
import re
from collections.abc import Mapping
from enum import Enum
from typing import Any

import msgspec
from msgspec.structs import replace

from witty_insight.model.exchange import Annotation, Exchange, Headers, Process
from witty_insight.redact import heads
from witty_insight.redact.json_strings import hide_in_body, hide_in_json
from witty_insight.redact.known import KnownSecrets
from witty_insight.redact.options import without_passwords
from witty_insight.redact.secrets import Finder, placeholder, users_patterns
from witty_insight.redact.sources import secrets_in_variables
from witty_insight.redact.streams import hide_in_response, in_fragments

_WIDE_TEXTS = {
    "utf-16": re.compile(rb"\0[ -~]\0[ -~]\0[ -~]\0"),
    "utf-32": re.compile(rb"\0\0\0[ -~]\0\0\0[ -~]"),
}


class Redactor:
    def __init__(self, environment: Mapping[str, str] | None = None) -> None:
        """The secrets in `environment` are taken out wherever they appear."""
        self.known = KnownSecrets(secrets_in_variables((environment or {}).items()))
        self._finder = Finder(users_patterns(), self.known)

    def exchange(self, exchange: Exchange) -> Exchange:
        """Redacts an exchange. In the request's body it hides only the call's own keys, and leaves the rest to `json`.

        Those keys may have any shape, and turn up again in providers' errors and tools' output. The caller runs
        `json` on each piece of the body, so that a history which is sent again is searched only once.
        """
        keys: set[str] = set()
        url = heads.without_credentials(exchange.url, keys)
        sent, received = (
            heads.redact_headers(headers, keys)
            for headers in (exchange.request_headers, exchange.response_headers)
        )
        own = [key.encode() for key in sorted(keys, key=lambda key: (-len(key), key))]
        finder = Finder(self._finder.patterns, self.known, own)

        def in_text(text: str) -> str:
            return _hide(text, finder)

        def in_headers(headers: Headers) -> Headers:
            values = "\n".join(value for _, value in headers)
            is_clean = not finder.patterns and in_text(values) == values
            return headers if is_clean else tuple((name, in_text(value)) for name, value in headers)

        request = exchange.request_body
        for key in own:
            request = request.replace(key, placeholder(key)) if key in request else request
        process = exchange.process
        return replace(
            exchange,
            url=in_text(url),
            request_headers=in_headers(sent),
            response_headers=in_headers(received),
            request_body=request,
            response_body=hide_in_response(exchange.response_body, finder),
            losses=tuple(map(in_text, exchange.losses)),
            tags=tuple(map(self.note, exchange.tags)),
            process=process
            and replace(
                process,
                command=_in_command(process.command, finder),
                cwd=in_text(process.cwd),
                project=process.project and in_text(process.project),
                branch=process.branch and in_text(process.branch),
                tags=tuple(in_text(self.note(tag)) for tag in process.tags),
            ),
        )

    def json(self, data: bytes) -> bytes:
        """Redacts JSON, or any part of it that does not begin or end inside a string."""
        return hide_in_json(data, self._finder)

    def body(self, data: bytes) -> bytes:
        return hide_in_body(data, self._finder)

    def file(self, content: bytes) -> bytes:
        """Text in UTF-16 or UTF-32 is searched too. It need have no byte order mark, nor fill the file."""
        for family in (name for name, sign in _WIDE_TEXTS.items() if sign.search(content)):
            for encoding in (f"{family}-le", f"{family}-be"):
                text = content.decode(encoding, "replace").encode()
                if (hidden := self._finder.hide(text)) != text:
                    content = hidden.decode(errors="replace").encode(encoding)
        return self._finder.hide(content)

    def command(self, words: tuple[str, ...]) -> tuple[str, ...]:
        return _in_command(words, self._finder)

    def response(self, body: bytes) -> bytes:
        return hide_in_response(body, self._finder)

    def document(self, document: Any) -> Any:
        data = msgspec.json.encode(document)
        return document if (hidden := self.json(data)) == data else msgspec.json.decode(hidden)

    def annotation(self, fact: Annotation) -> Annotation:
        """Each field is treated by its type, so a new kind of fact needs no code here."""
        return replace(fact, **{name: self._field(getattr(fact, name)) for name in fact.__struct_fields__})

    def _field(self, value: object) -> object:
        if isinstance(value, Process):
            return Process(pid=value.pid, started_ns=value.started_ns)
        if value is None or isinstance(value, int | float | Enum):
            return value
        if isinstance(value, str):
            return value and self.note(value)
        if isinstance(value, tuple):
            return value if all(isinstance(one, int) for one in value) else _in_command(value, self._finder)
        raise TypeError(f"no rule redacts a field of type {type(value).__name__}")

    def note(self, note: str) -> str:
        """Redacts a note, which may name a URL or a command."""
        return _hide(heads.without_credentials(note, set()), self._finder)


def redact_note(note: str) -> str:
    """Redacts a note that is about to be printed, with the secrets of our own environment."""
    return Redactor(os.environ).note(note)


def _hide(text: str, finder: Finder) -> str:
    return finder.hide(text.encode("utf-8", "replace")).decode("utf-8", "replace")


def _in_command(command: tuple[str, ...], finder: Finder) -> tuple[str, ...]:
    """Redacts a command word by word, and then as one line, since a word may name the secret in the next."""
    words = [
        finder.hide(word.encode("utf-8", "replace"))
        for word in heads.redact_command(tuple(without_passwords(command)))
    ]
    line = [part for word in words for part in (word, b" ")]
    for at, hidden in list(in_fragments(line, finder)):
        line[at] = hidden
    return tuple(word.decode("utf-8", "replace") for word in line[::2])
