"""Takes secrets out of a response, also those that a stream sends a few characters at a time."""

import base64
import re
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from itertools import accumulate, pairwise

from witty_insight.dialects.aws_frames import AwsFrame, is_framed, read_frames, write_frame
from witty_insight.redact.json_strings import CONTENT, content_of, hide_in_body, text_of
from witty_insight.redact.patterns import Span
from witty_insight.redact.secrets import Finder, placeholder, replaced

_FIELD = re.compile(rb'"(\w++)": ?"' + CONTENT)
_INDEX = re.compile(rb'ndex": ?(\d{1,9})')
_PLACE = re.compile(rb'(?:ndex|"type|"thought)": ?(\d+|"[\w.]+"|true)')
_ENVELOPE = re.compile(rb'\ndata: ?\{(?:"\w++": ?(?:"[^"\\\n]*+"|\w++), ?)++')
_LINE = re.compile(rb"[^\r\n]+")
_BETWEEN_BRACES = re.compile(rb'(?:[^{}"]++|"' + CONTENT + rb'"?)++')
_ONE_OBJECT = re.compile(rb"\s*\{(?:\s*[\r\n]|[^\n]*+\s*+\Z)")
_HAS_TOKENS = re.compile(rb'logprobs\w*":\s*[{\[]|token_ids":\s*\[')
_TOKENS = re.compile(
    rb'("(?:token_ids|bytes|tokens?|tokenId|decoded_token)":\s*)(?:\d+|%b|\[(?:[\d,\s]|%b)*+\])'
    % ((b'"' + CONTENT + b'"',) * 2)
)
_CHUNK = re.compile(rb'(?<="bytes":")[\w+/=]+|(?<="bytes": ")[\w+/=]+')


def hide_in_response(body: bytes, finder: Finder) -> bytes:
    hidden = _hide_in_response(body, finder)
    # The tokens of a reply spell it out again, in pieces in which no secret can be found.
    return _TOKENS.sub(rb"\1null", hidden) if hidden != body and _HAS_TOKENS.search(hidden) else hidden


def _hide_in_response(body: bytes, finder: Finder) -> bytes:
    if is_framed(body):
        return _hide_in_frames(body, finder)
    if not _ONE_OBJECT.match(body) and _may_split_a_secret(body, finder):
        # One event's part of a line of code can look like a password, so assignments are only read whole.
        body, finder = hide_across_events(body, finder), replace(finder, reads_assignments=False)
    return hide_in_body(body, finder)


def hide_across_events(body: bytes, finder: Finder) -> bytes:
    """Hides secrets that span events. The placeholder goes in the first event, and the others lose their part."""
    changes, channels = [], _channels(body)
    for places in channels:
        texts = [text_of(body[start:end]) for start, end in places]
        is_cumulative = all(later.startswith(text) for text, later in pairwise(texts))
        for at, text in (_in_growing if is_cumulative else in_fragments)(texts, finder):
            changes.append((*places[at], content_of(text)))
    fragments = sorted(place for places in channels for place in places)
    for start, end in finder.assigned(_blanked(body, fragments)):
        changes.append((start, end, placeholder(body[start:end])))
    return replaced(body, sorted(changes))


def _blanked(body: bytes, spans: list[Span]) -> bytes:
    return replaced(body, ((start, end, b"\n" * (end - start)) for start, end in spans))


def _may_split_a_secret(body: bytes, finder: Finder) -> bool:
    """A quick test on the joined strings of each name. If several texts are streamed in turn, it just says yes."""
    indexes = _INDEX.findall(body)
    if len(set(indexes)) > 1 and indexes != sorted(indexes, key=int):
        return True
    fields = defaultdict(list)
    for name, content in _FIELD.findall(_without_envelope(body)):
        fields[name].append(content)
    varying = (contents for contents in fields.values() if contents.count(contents[0]) < len(contents))
    return finder.may_find(text_of(b" ".join(map(b"".join, varying))))


def _without_envelope(body: bytes) -> bytes:
    """Drops the fields with which events begin, if their names occur nowhere else, since those never vary."""
    if not (found := _ENVELOPE.search(body, len(body) // 2)):
        return body
    rest = (b"\n" + body).replace(found[0], b"\n")
    needed = [b'%b",' % field[0] for field in _FIELD.finditer(found[0]) if b'"%b"' % field[1] in rest]
    return (b"\n" + body).replace(found[0], b"\n" + b"".join(needed)) if needed else rest


def _channels(body: bytes) -> list[list[Span]]:
    """The strings that a client would join: those with one name, in events of one type and index."""
    channels = defaultdict(list)
    for event in (_BETWEEN_BRACES if body.lstrip().startswith(b"[") else _LINE).finditer(body):
        place, seen = tuple(_PLACE.findall(event[0])), set()
        for field in _FIELD.finditer(body, *event.span()):
            if field[2] and field[1] not in seen:
                seen.add(field[1])
                channels[field[1], place].append(field.span(2))
    return [places for places in channels.values() if places[1:]]


def in_fragments(texts: list[bytes], finder: Finder) -> Iterator[tuple[int, bytes]]:
    joined, starts = b"".join(texts), [0, *accumulate(map(len, texts))]
    changes = defaultdict(list)
    for start, end in finder.spans(joined):
        first = bisect_right(starts, start) - 1
        for at in range(first, bisect_right(starts, end - 1)):
            new = placeholder(joined[start:end]) if at == first else b""
            changes[at].append((max(0, start - starts[at]), end - starts[at], new))
    return ((at, replaced(texts[at], found)) for at, found in changes.items())


def _in_growing(texts: list[bytes], finder: Finder) -> Iterator[tuple[int, bytes]]:
    """Hides secrets in a stream whose events each repeat all the text so far, and so each start of a secret."""
    whole = texts[-1]
    changes = [(start, end, placeholder(whole[start:end])) for start, end in finder.spans(whole)]
    for at, text in enumerate(texts):
        if reached := [change for change in changes if change[0] < len(text)]:
            yield at, replaced(text, reached)


def _hide_in_frames(body: bytes, finder: Finder) -> bytes:
    """Redacts AWS's frames, which need new checksums and may hold the model's own events in base64."""
    frames = list(read_frames(body))
    events = [_event_in(frame) for frame in frames]
    hidden = hide_in_response(b"".join(b"data: %b\n" % event for event in events), finder)
    changed = [line.removeprefix(b"data: ") for line in hidden.split(b"\n")[:-1]]
    if changed == events and (all(frames) or not finder.spans(body)):
        return body
    # A damaged stretch is kept as a mark alone, since it cannot be looked into.
    return b"".join(
        _with_event(frame, event) if frame else b"\0" for frame, event in zip(frames, changed, strict=True)
    )


def _chunk_in(frame: AwsFrame) -> re.Match[bytes] | None:
    return _CHUNK.search(frame.payload) if frame.headers.get(":event-type") == "chunk" else None


def _event_in(frame: AwsFrame | None) -> bytes:
    chunk = frame and _chunk_in(frame)
    event = frame.payload if frame else b""
    if chunk:
        digits = re.sub(rb"[_=]", b"", chunk[0])
        event = base64.b64decode(digits[: len(digits) - (len(digits) % 4 == 1)] + b"==")
    return event.replace(b"\n", b" ")


def _with_event(frame: AwsFrame, event: bytes) -> bytes:
    if chunk := _chunk_in(frame):
        event = replaced(frame.payload, [(*chunk.span(), base64.b64encode(event))])
    return write_frame(frame._replace(payload=event))
