"""Exchanges as an HTTP Archive. What HAR has no place for is under `_witty`, which `import` reads."""

import base64
from collections.abc import Iterable, Iterator
from datetime import UTC, datetime, timedelta
from http.client import responses
from urllib.parse import parse_qsl

from msgspec.structs import replace

from witty_insight import __version__
from witty_insight.atif.text import to_bytes
from witty_insight.model.exchange import Annotation, Exchange, Headers, Miss, header, subject_of
from witty_insight.model.json_text import Json
from witty_insight.model.recording import Recording


def har_chunks(recordings: Iterable[Recording], start: object = None) -> Iterator[bytes]:
    """An entry at a time, since each request repeats the ones before and the whole can be very large.

    `start` is the workspace from which the run began.
    """
    annotations: dict[str, list[Annotation]] = {}
    yield (
        b'{"log":{"version":"1.2","creator":{"name":"witty-insight","version":"%b"},"entries":[\n'
        % __version__.encode()
    )
    separator = b""
    for recording in recordings:
        processes = {}
        for exchange in recording.exchanges:
            yield separator + to_bytes(_entry(exchange), indent=False)
            separator = b","
            processes[subject_of(exchange.process)] = exchange.process
        for fact in recording.annotations:
            # The store keeps only the pid and start of a miss's process. Its calls have the rest.
            whole = replace(fact, process=processes.get(fact.subject)) if isinstance(fact, Miss) else fact
            annotations.setdefault(fact.kind, []).append(whole)
    files = b',"_witty_files":%b' % to_bytes(start, indent=False) if start else b""
    yield b'],"_witty":%b%b}}\n' % (to_bytes(annotations, indent=False), files)


def _entry(exchange: Exchange) -> Json:
    started = datetime.fromtimestamp(0, UTC) + timedelta(microseconds=exchange.started_ns // 1000)
    first_byte_ns = exchange.first_byte_ns or exchange.ended_ns or exchange.started_ns
    wait = max(0, first_byte_ns - exchange.started_ns) / 1e6
    receive = max(0, (exchange.ended_ns or first_byte_ns) - first_byte_ns) / 1e6
    version = "HTTP/2" if exchange.protocol == "http/2" else "HTTP/1.1"
    request, response = exchange.request_body, exchange.response_body
    query = parse_qsl(exchange.url.partition("?")[2], keep_blank_values=True)
    return {
        "startedDateTime": started.isoformat(timespec="microseconds"),
        "time": wait + receive,
        "request": {
            "method": exchange.method,
            "url": exchange.url,
            **_message(version, exchange.request_headers, request),
            "queryString": [{"name": name, "value": value} for name, value in query],
            "postData": _content(exchange.request_headers, request),
        },
        "response": {
            "status": exchange.status or 0,
            "statusText": responses.get(exchange.status or 0, ""),
            **_message(version, exchange.response_headers, response),
            "content": {"size": len(response), **_content(exchange.response_headers, response)},
            "redirectURL": "",
        },
        "cache": {},
        "timings": {"send": 0, "wait": wait, "receive": receive},
        "_witty": replace(
            exchange, url="", request_headers=(), response_headers=(), request_body=b"", response_body=b""
        ),
    }


def _message(version: str, headers: Headers, body: bytes) -> Json:
    return {
        "httpVersion": version,
        "cookies": [],
        "headers": [{"name": name, "value": value} for name, value in headers],
        "headersSize": -1,
        "bodySize": len(body),
    }


def _content(headers: Headers, body: bytes) -> Json:
    try:
        content = {"text": body.decode()}
    except UnicodeDecodeError:
        content = {"text": base64.b64encode(body).decode(), "encoding": "base64"}
    return {"mimeType": header(headers, "content-type"), **content}
