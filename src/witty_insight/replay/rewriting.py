"""Changes the text of a recorded response, and leaves it a response of the same format.

A stream sends a text a few characters at a time, and a tool's arguments are JSON inside a string. So the pieces
are joined and decoded as a client would do it, before anything is looked for.
"""

import base64
import json
import re
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import accumulate, pairwise
from typing import Any, NamedTuple

from witty_insight.comparing.renaming import Change, changed
from witty_insight.dialects.aws_frames import is_framed, read_frames, write_frame

Editor = Callable[[str], list[Change]]
"""Gives the changes to a text, in order."""

_EVENT = re.compile(
    rb"(?m)(?:^|(?<=\r))(?:\xef\xbb\xbf)?(?:data: ?)?(\{[^\r\n]*(?:\r?\ndata:(?! ?[{\[])[^\r\n]*)*)"
)
_PLACES = ("type", "index", "output_index", "content_index", "contentBlockIndex", "item_id", "jsonPath")
_ARGUMENTS = ("args", "arguments", "input")
# Providers sign these, and would refuse a changed one in a fork. No tool acts on them.
_SIGNED = re.compile(r"thinking|reasoning(?:Content|_details)|encrypted_content|\w*[sS]ignature")
_JSON_VALUE = re.compile(r'"[^"\\]*+(?:\\.[^"\\]*+)*+"|(?<=[iI]d":) ?\d+')
_NUMBER_NAME = re.compile(r'"(\w+)":\Z')


class _Place(NamedTuple):
    """Of a text, or of the object that holds a tool's arguments."""

    event: int
    holder: Any
    key: str | int


def rewritten(body: bytes, edit: Editor) -> bytes:
    if is_framed(body):
        return _in_frames(body, edit)
    spans = [(0, len(body))]
    if (events := [_parsed(body)]) == [None]:
        spans = [found.span(1) for found in _EVENT.finditer(body)]
        events = [_parsed(body[start:end].replace(b"\ndata:", b"")) for start, end in spans]
    # Gemini can send its events as one array.
    is_array = len(events) == 1 and isinstance(events[0], list)
    edited = _edit(events[0] if is_array else events, edit)
    parts, done = [], 0
    for number in sorted({0} if is_array and edited else edited):
        parts += [body[done : spans[number][0]], _written(events[number])]
        done = spans[number][1]
    return b"".join([*parts, body[done:]])


def changes_in(text: str, edit: Editor) -> list[Change]:
    """In JSON, each string is edited as it reads, and is then escaped again."""
    if not (text.lstrip().startswith(("{", "[")) and _parsed(text) is not None):
        return edit(text)
    changes: list[Change] = []
    for found in _JSON_VALUE.finditer(text):
        name = _NUMBER_NAME.search(text[max(0, found.start() - 60) : found.start()].rstrip())
        is_string = found[0][0] == '"'
        value = json.loads(found[0], strict=False) if is_string else found[0].strip()
        # A value may mean something only beside its name.
        lead = f"{name[1]}: " if name and not value.startswith(("{", "[")) else ""
        inside = [one for one in changes_in(lead + value, edit) if one[0] >= len(lead)]
        if inside:
            new = changed(lead + value, inside)[len(lead) :]
            changes.append((*found.span(), json.dumps(new, ensure_ascii=False) if is_string else new))
    return changes


def _edit(events: list[Any], edit: Editor) -> set[int]:
    """Changes events in place, and returns the numbers of those that changed."""
    streams: dict[tuple[object, ...], list[_Place]] = defaultdict(list)
    for number, event in enumerate(events):
        for stream, holder, key in _texts(event, ()):
            is_whole = isinstance(holder[key], dict)
            streams[(*stream, number) if is_whole else stream].append(_Place(number, holder, key))
    edited = set()
    for places in streams.values():
        values = [place.holder[place.key] for place in places]
        texts = [value if isinstance(value, str) else json.dumps(value) for value in values]
        for at, text in _edited_pieces(texts, edit):
            event, holder, key = places[at]
            holder[key] = text if isinstance(values[at], str) else json.loads(text)
            edited.add(event)
    return edited


def _texts(value: Any, stream: tuple[object, ...]) -> Iterator[tuple[tuple[object, ...], Any, str | int]]:
    """Where each text is. A client joins those with the same `stream`."""
    if isinstance(value, dict):
        stream += tuple(str(value.get(name)) for name in _PLACES)
        members = [(key, key, one) for key, one in value.items() if not _SIGNED.fullmatch(key)]
    else:
        listed = enumerate(value) if isinstance(value, list) else ()
        members = [(at, "" if isinstance(one, dict) and "index" in one else at, one) for at, one in listed]
    for key, name, one in members:
        if one and (isinstance(one, str) or (isinstance(one, dict) and key in _ARGUMENTS)):
            yield (*stream, name), value, key
        elif isinstance(one, dict | list):
            yield from _texts(one, (*stream, name))


def _edited_pieces(pieces: list[str], edit: Editor) -> Iterator[tuple[int, str]]:
    """New text goes into the piece in which the old began."""
    if all(later.startswith(piece) for piece, later in pairwise(pieces)):
        # Some servers repeat all the text so far in each event.
        changes = changes_in(pieces[-1], edit)
        for at, piece in enumerate(pieces):
            if reached := [change for change in changes if change[0] < len(piece)]:
                yield at, changed(piece, reached)
        return
    starts = [0, *accumulate(map(len, pieces))]
    own: dict[int, list[Change]] = defaultdict(list)
    for start, end, new in changes_in("".join(pieces), edit):
        first = bisect_right(starts, start) - 1
        for at in range(first, bisect_right(starts, end - 1)):
            own[at].append((max(0, start - starts[at]), end - starts[at], new * (at == first)))
    yield from ((at, changed(pieces[at], changes)) for at, changes in own.items())


def _in_frames(body: bytes, edit: Editor) -> bytes:
    """A frame of the type `chunk` holds the model's own event in base64."""
    frames = list(filter(None, read_frames(body)))
    payloads = [_parsed(frame.payload) for frame in frames]
    is_chunk = [frame.headers.get(":event-type") == "chunk" for frame in frames]
    events = [
        _parsed(base64.b64decode(one["bytes"])) if chunk else one
        for one, chunk in zip(payloads, is_chunk, strict=True)
    ]
    edited = _edit(events, edit)
    for at in edited:
        if is_chunk[at]:
            payloads[at]["bytes"] = base64.b64encode(_written(events[at])).decode()
        frames[at] = frames[at]._replace(payload=_written(payloads[at]))
    return b"".join(map(write_frame, frames)) if edited else body


def _parsed(data: bytes | str) -> Any:
    """The standard parser keeps half of a surrogate pair, which a piece of a stream may end in."""
    with suppress(ValueError, RecursionError):
        return json.loads(data, strict=False)
    return None


def _written(event: Any) -> bytes:
    return json.dumps(event, separators=(",", ":")).encode()
