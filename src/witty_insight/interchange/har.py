"""Exchanges from an HTTP Archive."""

import base64
import re
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from functools import partial
from typing import Any

import msgspec
from msgspec.structs import replace

from witty_insight.interchange.har_bodies import (
    BodyReader,
    is_mitmproxy,
    read_saved_by,
    read_standard,
    whole_text,
)
from witty_insight.interchange.json_stream import JsonStream
from witty_insight.model.exchange import KINDS, Annotation, Exchange, Headers
from witty_insight.model.exchange_id import exchange_id
from witty_insight.model.json_text import Json, as_count, as_dict, as_dicts, as_str
from witty_insight.wire.websocket_calls import socket_calls

_EPOCH = datetime.fromtimestamp(0, UTC)
_LATEST_NS = 2**62
_SAVE_AGAIN = "save the traffic as HAR with content, from a browser's network panel or a proxy"
_NO_BODY = "The HAR was saved without the body of its {}."


class HarFile:
    def __init__(self, stream: JsonStream) -> None:
        self._stream = stream
        self._creator = ""
        self.faults: list[str] = []
        """Entries that could not be read at all."""
        self.annotations: list[Annotation] = []
        self.start: Json = {}
        """The workspace from which the run began, if the file has it."""

    def exchanges(self) -> Iterator[Exchange]:
        """Raises ValueError where the file stops being a HAR."""
        for number, entry in enumerate(self._entries(), 1):
            try:
                exchange = self._read(as_dict(entry))
                if "_witty" in entry:
                    yield _as_we_stored_it(exchange, entry["_witty"])
                else:
                    yield from _read_socket(exchange, entry) if exchange.status == 101 else [exchange]
            except (ValueError, OverflowError) as error:
                self.faults.append(f"entry {number}: {error}")

    def _read(self, entry: Json) -> Exchange:
        """The id is that of the standard reading, so a file gives the same ids whichever release imports it."""
        standard = _read_entry(entry, read_standard)
        exchange = _read_entry(entry, partial(read_saved_by, self._creator))
        if exchange == standard or exchange.status == 101:
            return exchange
        return replace(exchange, id=exchange_id(standard))

    def _read_annotations(self, lists: Json) -> None:
        for name, kind in KINDS.items():
            try:
                self.annotations += [msgspec.convert(one, kind) for one in as_dicts(lists.get(name))]
            except msgspec.ValidationError as error:
                self.faults.append(f"_witty.{name}: {error}")

    def _entries(self) -> Iterator[Any]:
        stream, has_entries = self._stream, False
        for outer in stream.keys():  # noqa: SIM118
            for key in stream.keys() if outer == "log" else [outer]:
                if (outer, key, stream.peek()) == ("log", "entries", "["):
                    has_entries = True
                    yield from stream.elements()
                elif (outer, key) == ("log", "creator"):
                    self._creator = as_str(as_dict(stream.value()).get("name"))
                    if has_entries and is_mitmproxy(self._creator):
                        raise ValueError(
                            "names mitmproxy as its creator only after its entries, so text beyond ASCII may be "
                            "garbled; import it again as mitmproxy saved it"
                        )
                elif key == "_witty":
                    self._read_annotations(as_dict(stream.value()))
                elif key == "_witty_files":
                    self.start = as_dict(stream.value())
                else:
                    stream.value()
        if not has_entries:
            raise ValueError(f"is not a HAR: it has no log.entries; {_SAVE_AGAIN}")
        if stream.peek():
            raise ValueError("goes on after its end, and the rest was not read; keep one HAR in a file")


def _as_we_stored_it(exchange: Exchange, details: Any) -> Exchange:
    """An export of ours has what HAR cannot hold, and the id, which was made before redaction."""
    stored = msgspec.convert(details, Exchange)
    if not re.fullmatch("[0-9a-f]{20}", stored.id):
        raise ValueError("its _witty.id is not an id")
    visible = ("url", "request_headers", "response_headers", "request_body", "response_body")
    return replace(stored, **{name: getattr(exchange, name) for name in visible})


def _read_entry(entry: Json, read_body: BodyReader) -> Exchange:
    request, response = as_dict(entry.get("request")), as_dict(entry.get("response"))
    method, url = whole_text(request.get("method")).upper(), whole_text(request.get("url"))
    if not method or not url:
        raise ValueError("it has no request.method or request.url")
    started = _read_time(entry.get("startedDateTime"))
    timings = as_dict(entry.get("timings"))
    # `ssl` is left out, being a part of `connect`.
    before_body = sum(
        _duration_ns(timings.get(name)) for name in ("blocked", "dns", "connect", "send", "wait")
    )
    status = as_count(response.get("status")) or None
    losses: list[str] = []
    sent, content = as_dict(request.get("postData")), as_dict(response.get("content"))
    request_headers, response_headers = (_read_headers(side.get("headers")) for side in (request, response))
    request_body = read_body(sent, request_headers, "request", losses)
    response_body = read_body(content, response_headers, "response", losses)
    if method == "POST" and not request_body and not losses:
        losses.append(_NO_BODY.format("request"))
    if status == 200 and not response_body and not losses[1:]:
        losses.append(_NO_BODY.format("response"))
    return Exchange(
        started_ns=started,
        first_byte_ns=started + before_body if _duration_ns(timings.get("wait")) else None,
        ended_ns=started + duration if (duration := _duration_ns(entry.get("time"))) else None,
        protocol="http/2"
        if as_str(request.get("httpVersion")).lower() in ("h2", "http/2", "http/2.0")
        else "http/1.1",
        method=method,
        url=url,
        request_headers=request_headers,
        request_body=request_body,
        status=status,
        response_headers=response_headers,
        response_body=response_body,
        losses=tuple(losses),
        connection=as_str(entry.get("connection")),
    )


def _read_socket(handshake: Exchange, entry: Json) -> Iterator[Exchange]:
    """As Chrome and mitmproxy save the messages."""
    calls = socket_calls(replace(handshake, request_body=b"", response_body=b""))
    at_ns = handshake.started_ns
    for message in as_dicts(entry.get("_webSocketMessages")):
        at_ns = _duration_ns(message.get("time"), unit_ns=10**9) or at_ns
        data = whole_text(message.get("data"))
        if message.get("opcode", 1) in (1, 2):
            payload = base64.b64decode(data) if message.get("opcode") == 2 else data.encode()
            yield from calls.add(payload, sent=message.get("type") == "send", at_ns=at_ns)
    yield from calls.close()


def _read_time(value: Any) -> int:
    try:
        moment = datetime.fromisoformat(as_str(value).strip().upper())
    except ValueError:
        raise ValueError(f"its startedDateTime, {str(value)[:40]!r}, is not an ISO 8601 time") from None
    time_ns = (moment.replace(tzinfo=moment.tzinfo or UTC) - _EPOCH) // timedelta(microseconds=1) * 1000
    if not 0 <= time_ns < _LATEST_NS:
        raise ValueError(f"its startedDateTime, {value!r}, is out of range")
    return time_ns


def _duration_ns(value: Any, unit_ns: int = 10**6) -> int:
    """0 for what is unknown, which a HAR writes as -1."""
    if not isinstance(value, int | float) or not 0 < value * unit_ns < _LATEST_NS:
        return 0
    return round(value * (unit_ns // 1000)) * 1000


def _read_headers(headers: Any) -> Headers:
    return tuple(
        (whole_text(found.get("name")).lower(), whole_text(found.get("value"))) for found in as_dicts(headers)
    )
