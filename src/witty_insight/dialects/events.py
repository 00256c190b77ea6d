"""The JSON events in a response body: one document, an array, server-sent events, JSON lines or AWS frames."""

import base64
import re
from typing import Any

from msgspec import Struct

from witty_insight.dialects.aws_frames import AwsFrame, is_framed, read_frames
from witty_insight.model.json_text import Json, as_dict, as_dicts, as_str, loads, loads_start

_ERROR_NAME = re.compile(rb"event: ?error\s*$")
# A comment, or any field but `data`. A reader of server-sent events must pass over those that it does not know.
_OTHER_FIELD = re.compile(rb"[\w.-]*:|[A-Za-z][\w-]*\Z")
# The half of a surrogate pair that ends a string, or the half that begins one.
_HALF_PAIR = re.compile(rb'\\\\|(?P<high>\\u[dD][89abAB]\w\w)(?=")|(?<=")(?P<low>\\u[dD][c-fC-F]\w\w)')
_ENDS_IN_HALF_PAIR = re.compile(rb'\\u[dD][89abAB]\w\w"')
_CUT_NUMBER = re.compile(rb'(?<=":)\s*[\d.]+\Z')


class Events(Struct):
    items: list[Json] = []
    done: bool = False
    """True if the body is one whole document, or its stream has an end mark."""
    unreadable: int = 0


def read_events(body: bytes) -> Events:
    """Reads the events of a body by its look, since servers give streams the wrong content type."""
    if is_framed(body):
        return _read_aws_events(body)
    body = body.removeprefix(b"\xef\xbb\xbf").lstrip()
    body = _with_whole_pairs(body)
    if not body.startswith((b"{", b"[")):
        return _read_lines(body)
    try:
        whole = loads(body)
    except ValueError:
        lines = _read_lines(body)
        if lines.items and body.startswith(b"{") and _parses(body.partition(b"\n")[0]):
            return lines
        # A number at the very end may be cut, and its first digits would pass for a token count.
        return Events(_objects(loads_start(_CUT_NUMBER.sub(b"", body))), unreadable=1)
    return Events(_objects(whole), done=isinstance(whole, dict))


def _with_whole_pairs(stream: bytes) -> bytes:
    """JavaScript can cut a text inside an emoji. The first half is moved to the delta that has the second."""
    if not _ENDS_IN_HALF_PAIR.search(stream):
        return stream
    waiting: list[re.Match[bytes]] = []
    edits: list[tuple[int, int, bytes]] = []
    for found in _HALF_PAIR.finditer(stream):
        if found["high"]:
            waiting.append(found)
        elif found["low"] and waiting:
            high = waiting.pop()
            edits += [(*high.span(), b""), (*found.span(), high[0] + found[0])]
    pieces, done = [], 0
    for start, end, text in sorted(edits):
        pieces += [stream[done:start], text]
        done = end
    return b"".join([*pieces, stream[done:]])


def _read_aws_events(body: bytes) -> Events:
    events = Events()
    frames = list(read_frames(body))
    payloads = _with_whole_pairs(b"\0".join(map(_payload, frames))).split(b"\0")
    for frame, payload in zip(frames, payloads, strict=False):
        if frame and (event := _aws_event(frame._replace(payload=payload))) is not None:
            events.items.append(event)
        else:
            events.unreadable += 1
    return events


def _payload(frame: AwsFrame | None) -> bytes:
    """A frame's payload. A `chunk` frame holds the model's own event in base64, and gives no bytes if not."""
    payload = frame.payload if frame else b""
    if frame and frame.headers.get(":event-type") == "chunk":
        try:
            payload = base64.b64decode(as_str(as_dict(loads(payload)).get("bytes")))
        except ValueError:
            payload = b""
    return payload.replace(b"\0", b" ")


def _aws_event(frame: AwsFrame) -> Json | None:
    """The payload under its event's name, as AWS's SDKs give it, or the model's own event from inside a chunk."""
    headers = frame.headers
    is_failure = headers.get(":message-type") in ("exception", "error")
    try:
        if headers.get(":event-type") == "chunk":
            return as_dict(loads(frame.payload))
        payload = as_dict(loads(frame.payload or b"{}"))
    except ValueError:
        if not is_failure:
            return None
        payload = {"message": frame.payload.decode("utf-8", "replace")}
    if is_failure:
        kind = headers.get(":exception-type") or headers.get(":error-code") or "error"
        words = as_str(payload.get("message") or payload.get("Message")) or headers.get(":error-message")
        return {"error": f"{kind}: {words}" if words else kind}
    return {headers.get(":event-type", ""): payload}


def _objects(value: Any) -> list[Json]:
    return [value] if isinstance(value, dict) else as_dicts(value)


def _parses(data: bytes) -> bool:
    try:
        loads(data)
    except ValueError:
        return False
    return True


def _read_lines(body: bytes) -> Events:
    """Reads each data line by itself if it can, since some servers leave out the blank line between events."""
    events = Events()
    unparsed: list[bytes] = []
    is_error = False

    def take(data: bytes) -> bool:
        try:
            value = loads(data)
        except ValueError:
            return False
        if is_error and not (isinstance(value, dict) and "error" in value):
            value = {"error": value}
        events.items += _objects(value)
        return True

    def end_event() -> None:
        data = b"\n".join(unparsed)
        unparsed.clear()
        if take(data):
            return
        if is_error:
            events.items.append({"error": data.decode("utf-8", "replace")})
        else:
            events.unreadable += 1

    # Unlike str.splitlines, this breaks only at CR and LF, so U+2028 stays inside its event.
    for line in body.splitlines():
        if line.startswith(b"data: {") and not (unparsed or is_error):
            # Nearly every event is such a line, so it takes the shortest way.
            try:
                events.items.append(loads(line[6:]))
            except ValueError:
                unparsed.append(line[6:])
        elif not line:
            if unparsed:
                end_event()
            is_error = False
        elif not line.startswith(b"data:") and _OTHER_FIELD.match(line):
            is_error = is_error or bool(_ERROR_NAME.match(line))
        else:
            data = line.removeprefix(b"data:").removeprefix(b" ")
            if data.startswith(b"[DONE]"):
                events.done = True
            elif not unparsed and (not data or take(data)):
                continue
            elif unparsed and not unparsed[0].rstrip().endswith((b"{", b",", b"[", b":")) and take(data):
                # A whole event follows a broken one, rather than continuing it.
                unparsed.clear()
                events.unreadable += 1
            else:
                unparsed.append(data)
    if unparsed:
        end_event()
    return events
