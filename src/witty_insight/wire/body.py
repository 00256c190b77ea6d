"""Collects the body of one request or response, and keeps what it can when bytes are lost."""

import re
from itertools import pairwise

from witty_insight.model.exchange import HOLE, Headers, header
from witty_insight.model.json_text import loads
from witty_insight.wire.context import Context
from witty_insight.wire.encoding import decode
from witty_insight.wire.headers import header_tokens

_LINE_TYPES = re.compile(r"text/event-stream|ndjson|jsonl", re.IGNORECASE)
_EVENT_FIELD = re.compile(rb"data:|event:")
_WHOLE_FIELD = re.compile(rb"event: ?[\w.]+\s*|data: ?\[DONE\]\s*")
_PLAIN_TEXT = re.compile(rb"\s*(?:[{\[:]|data:|event:|\Z)")


class Body:
    """A body is kept up to its first gap. Of a stream of lines, the whole lines after each gap are kept too."""

    def __init__(self, context: Context, name: str, losses: list[str], keep: bool) -> None:
        self._context = context
        self._name = name
        self._losses = losses
        self._keeping = keep
        self._data = bytearray()
        self._gaps: list[int] = []
        self._headers_whole = True
        self.headers: Headers = ()

    def add(self, data: bytes) -> None:
        if not self._keeping:
            return
        room = min(self._context.room, self._context.limits.body_bytes - len(self._data))
        if len(data) > room:
            data = data[:room]
            self.cut(f"was cut at {len(self._data) + room:,} bytes, the most that could be held")
        self._data += data
        self._context.room -= len(data)

    def cut(self, fault: str) -> None:
        """Keeps nothing more. `fault` ends a sentence that begins "The request" or "The response"."""
        if self._keeping:
            self._keeping = False
            self._note(fault)

    def gap(self, size: int) -> None:
        in_lines = _LINE_TYPES.search(header(self.headers, "content-type")) or _EVENT_FIELD.match(self._data)
        if not in_lines or self._codings():
            self.cut(f"is cut short where the capture lost {size:,} bytes")
        elif self._keeping and self._gaps[-1:] != [len(self._data)]:
            self._gaps.append(len(self._data))
            self._note("lacks a part that the capture lost")

    def lose_headers(self) -> None:
        if self._keeping:
            self._headers_whole = False
            self._note("lacks headers that the capture did not see")

    def take(self) -> bytes:
        """Returns the decoded body and frees its share of the buffer. Later bytes are ignored."""
        data, self._data, self._keeping = bytes(self._data), bytearray(), False
        self._context.room += len(data)
        if self._gaps:
            later = (_from_whole_line(data[start:end]) for start, end in pairwise([*self._gaps, len(data)]))
            data = HOLE.join([data[: self._gaps[0]], *filter(None, later)])
        data, fault = decode(data, self._codings(), self._context.limits.body_bytes)
        if not self._headers_whole and not _PLAIN_TEXT.match(data):
            # Redaction could not see into it.
            data, fault = b"", "is in an unknown encoding"
        if fault:
            self._note(fault)
        return data

    def _codings(self) -> list[str]:
        names = ("content-encoding", "transfer-encoding")
        codings = (coding for name in names for coding in header_tokens(self.headers, name))
        return [coding for coding in codings if coding not in ("identity", "chunked")]

    def _note(self, fault: str) -> None:
        self._losses.append(f"The {self._name} {fault}.")


def _from_whole_line(data: bytes) -> bytes:
    """Drops the first line after a gap, unless it is plainly whole. The tail of a JSON object is no object."""
    line, _, rest = data.partition(b"\n")
    try:
        whole = _WHOLE_FIELD.fullmatch(line) or isinstance(loads(line.removeprefix(b"data:")), dict)
    except ValueError:
        whole = False
    return data if whole else rest
