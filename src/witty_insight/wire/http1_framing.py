"""Finds the HTTP/1 messages in one direction of a connection.

An observer needs what the parsers of clients and servers lack: to step over bytes that it never saw, and to
find the next message after losing its place.
"""

import re
from collections.abc import Callable
from enum import Enum, auto
from typing import Protocol

from witty_insight.model.exchange import Headers
from witty_insight.wire.headers import header_tokens

METHODS = (b"GET", b"HEAD", b"POST", b"PUT", b"PATCH", b"DELETE", b"OPTIONS", b"CONNECT", b"TRACE", b"QUERY")

_TARGET = rb"(?:/|https?://)[^\x00-\x20]*+|\*|[\w.:\[\]-]{1,255}:\d{1,5}"

# Neither is tied to the start of a line, since a body need not end with one.
REQUEST_LINE = re.compile(rb"(%b) (%b) HTTP/1\.[01]\r?\n" % (b"|".join(METHODS), _TARGET))
# Used in a search. Its reason has no quote or backslash, so a line that a model quotes in JSON does not match.
PLAIN_STATUS_LINE = re.compile(rb'HTTP/1\.[01] ([1-9]\d\d)(?: [^\r\n"\\]{0,256})?\r?\n')
# Used where a response is due. It allows any reason and any white space (RFC 9112, section 4).
STATUS_LINE = re.compile(rb"HTTP/1\.\d[ \t]++([1-9]\d\d)(?:[ \t\r][^\n]*+)?\n")

_PROTOCOL = b"HTTP/1."
_LINE_ENDS = re.compile(rb"[\r\n]+")
_TRAILER = re.compile(rb"[\w!#$%&'*+.^`|~-]*+(?::[^\n]*+(\n)?|\Z)")
_BLANK_LINE = re.compile(rb"\n\r?\n")
_CHUNK_SIZE = re.compile(rb"(?:\r?\n)?([0-9a-fA-F]{1,16})[ \t]*(?:;[^\n]*|\r)?\n")
_UNFINISHED_CHUNK_SIZE = re.compile(rb"\r?\n?[^\n]*")
_CHUNK_AFTER_GAP = re.compile(rb"(?:\A\n?|\r\n)([0-9a-fA-F]{1,8})\r\n")
_CONTENT_LENGTH = re.compile(r"[0-9]{1,19}")
_PADDING = " \t\r"


class Extent(Enum):
    """How a body of no stated length ends."""

    CHUNKED = auto()
    UNTIL_CLOSE = auto()
    UNREADABLE = auto()


def stated_extent(headers: Headers, default: int | Extent) -> int | Extent:
    if header_tokens(headers, "transfer-encoding")[-1:] == ["chunked"]:
        return Extent.CHUNKED
    match list(set(header_tokens(headers, "content-length"))):
        case []:
            return default
        case [length] if _CONTENT_LENGTH.fullmatch(length):
            return int(length)
        case _:
            return Extent.UNREADABLE


def _parse_headers(block: bytes) -> Headers:
    headers: list[tuple[str, str]] = []
    for line in block.decode("latin-1").split("\n"):
        if line.startswith((" ", "\t")) and headers:
            name, value = headers.pop()
            headers.append((name, f"{value} {line.strip(_PADDING)}"))
        elif ":" in line:
            name, _, value = line.partition(":")
            headers.append((name.strip().lower(), value.strip(_PADDING)))
    return tuple(headers)


class MessageListener(Protocol):
    """Each `begin` is followed by one `end`, unless the bytes stop first."""

    def begin(self, start: tuple[bytes, ...], headers: Headers, at_ns: int) -> int | Extent:
        """Takes the parts of the start line and the headers, and returns the length of the body."""

    def body(self, data: bytes, at_ns: int) -> None: ...

    def cut(self, fault: str) -> None:
        """The rest of this message cannot be kept."""

    def gap(self, size: int) -> None:
        """Bytes of this body were lost."""

    def end(self, at_ns: int) -> None: ...

    def lose_place(self) -> None:
        """Bytes could not be framed, so whole messages may go by before the next one is found."""


class Framer:
    """A state machine. Each state returns the position that it has read up to, unchanged if it needs more bytes."""

    def __init__(
        self,
        start_line: re.Pattern[bytes],
        listener: MessageListener,
        head_limit: int,
        due_line: re.Pattern[bytes] | None = None,
    ) -> None:
        """`start_line` is searched for. `due_line`, if given, is what must stand where a message is due."""
        self._start_line = start_line
        self._due_line = due_line
        self._listener = listener
        self._head_limit = head_limit
        self._state: Callable[[bytes, int], int] = self._seek
        self._held = b""
        self._start: tuple[bytes, ...] = ()
        self._started_ns = 0
        self._now_ns = 0
        self._remaining = 0
        self._chunked = False

    @property
    def in_body(self) -> bool:
        return self._state not in (self._seek, self._due, self._trailers, self._headers)

    @property
    def searching(self) -> bool:
        return self._state == self._seek

    @property
    def in_head(self) -> bool:
        return self._state == self._headers

    @property
    def rejoining(self) -> bool:
        return self._state == self._rejoin

    @property
    def ends_with_connection(self) -> bool:
        return self._state == self._until_close

    def feed(self, data: bytes, at_ns: int) -> None:
        self._now_ns = at_ns
        data = self._held + data
        position = 0
        while position < len(data):
            state = self._state
            reached = state(data, position)
            if reached == position and self._state == state:
                break
            position = reached
        self._held = data[position:]

    def skip(self, size: int, at_ns: int, *, rejoin: bool = False) -> bool:
        """Steps over bytes that went by unseen. Returns False if they may have held the start of a message.

        `rejoin` says that no other message is due, so what follows is more of this one.
        """
        self._now_ns = at_ns
        if self.in_body:
            self._listener.gap(size)
        if self.ends_with_connection:
            return True
        if self._state == self._counted and size <= self._remaining:
            self._count(size)
            return True
        if rejoin and self.in_body and self._chunked:
            self._held, self._state = b"", self._rejoin
            return True
        self.abandon()
        return False

    def overshoot(self, size: int) -> int:
        """How many of the next bytes are known to lie outside any body."""
        if not self.in_body:
            return size
        return size - self._remaining if self._state == self._counted and not self._chunked else 0

    def expect(self) -> None:
        """Ends a search: a message is due with the next bytes."""
        if self.searching:
            self._held, self._state = b"", self._due

    def stop(self) -> None:
        """Stops parsing, since another protocol follows. Its bytes are kept for `take_rest`."""
        self._state = self._stopped

    def take_rest(self) -> bytes:
        rest, self._held = self._held, b""
        return rest

    def abandon(self) -> None:
        """Ends the message in progress, and looks for the next."""
        self._held = b""
        if self.in_body:
            self._end()
        self._state = self._seek

    def _end(self, then: Callable[[bytes, int], int] | None = None) -> None:
        self._state = then if then and self._due_line else self._seek
        self._listener.end(self._now_ns)

    def _fail(self, fault: str) -> None:
        self._listener.cut(fault)
        self._end()
        self._listener.lose_place()

    def _due(self, data: bytes, position: int) -> int:
        if padding := _LINE_ENDS.match(data, position):
            return padding.end()
        limit = position + self._head_limit
        if self._due_line and _PROTOCOL.startswith(data[position : position + len(_PROTOCOL)]):
            if data.find(b"\n", position, limit) < 0 and len(data) < limit:
                return position
            if line := self._due_line.match(data, position, limit):
                return self._begin_head(line)
        self._state = self._seek
        self._listener.lose_place()
        return position

    def _trailers(self, data: bytes, position: int) -> int:
        limit = position + self._head_limit
        if line := _TRAILER.match(data, position, limit):
            if line[1]:
                return line.end()
            if len(data) < limit:
                return position
        self._state = self._due
        return position

    def _begin_head(self, line: re.Match[bytes]) -> int:
        self._start, self._started_ns, self._state = line.groups(), self._now_ns, self._headers
        # The line feed is left, so that a head with no headers ends like any other.
        return line.end() - 1

    def _seek(self, data: bytes, position: int) -> int:
        # Only lines that name the protocol are searched, which keeps other bytes cheap and linear.
        while (mark := data.find(_PROTOCOL, position)) >= 0 and (end := data.find(b"\n", mark) + 1):
            line_start = max(position, data.rfind(b"\n", position, mark) + 1, end - self._head_limit)
            if line := self._start_line.search(data, line_start, end):
                return self._begin_head(line)
            position = end
        return max(position, data.rfind(b"\n", position) + 1, len(data) - self._head_limit)

    def _headers(self, data: bytes, position: int) -> int:
        limit = position + self._head_limit
        blank = _BLANK_LINE.search(data, position, limit)
        if not blank and len(data) < limit:
            return position
        end = blank.end() if blank else data.rfind(b"\n", position, limit)
        extent = self._listener.begin(self._start, _parse_headers(data[position:end]), self._started_ns)
        self._chunked = extent is Extent.CHUNKED
        if not blank:
            self._fail(f"has headers past the limit of {self._head_limit:,} bytes")
        elif extent is Extent.UNREADABLE:
            self._fail("has a Content-Length that cannot be read")
        elif isinstance(extent, Extent):
            self._state = self._chunk_size if self._chunked else self._until_close
        elif extent:
            self._remaining, self._state = extent, self._counted
        else:
            self._end(self._due)
        return end

    def _counted(self, data: bytes, position: int) -> int:
        piece = data[position : position + self._remaining]
        self._listener.body(piece, self._now_ns)
        self._count(len(piece))
        return position + len(piece)

    def _count(self, size: int) -> None:
        self._remaining -= size
        if self._remaining:
            return
        if self._chunked:
            self._state = self._chunk_size
        else:
            self._end(self._due)

    def _chunk_size(self, data: bytes, position: int) -> int:
        """Reads the chunks that are whole, and the next one's size with the line end before it."""
        whole, size = [], 0
        while line := _CHUNK_SIZE.match(data, position, position + self._head_limit):
            size, position = int(line[1], 16), line.end()
            if not size or position + size > len(data):
                break
            whole.append(data[position : (position := position + size)])
        if whole:
            self._listener.body(b"".join(whole), self._now_ns)
        if line and size:
            self._remaining, self._state = size, self._counted
        elif line:
            self._end(self._trailers)
        elif len(data) >= position + self._head_limit or not _UNFINISHED_CHUNK_SIZE.fullmatch(data, position):
            self._fail("has chunks that cannot be read")
        return position

    def _rejoin(self, data: bytes, position: int) -> int:
        """Finds the next chunk after a gap: a line that reads as a size, with another such line that far on."""
        rest = data[position : position + self._head_limit]
        start = 0
        while line := _CHUNK_AFTER_GAP.search(rest, start):
            if self._start_line.search(rest, 0, line.end()):
                self._end()
                return position
            end = line.end() + int(line[1], 16)
            is_last = end == line.end()
            if rest.startswith(b"\r\n", end) and (is_last or _CHUNK_AFTER_GAP.match(rest, end)):
                self._listener.body(rest[: line.start()], self._now_ns)
                self._state = self._chunk_size
                return position + line.start(1)
            start = line.end(1)
        if len(rest) == self._head_limit:
            self._end()
        return position

    def _stopped(self, data: bytes, position: int) -> int:
        return position

    def _until_close(self, data: bytes, position: int) -> int:
        self._listener.body(data[position:], self._now_ns)
        return len(data)
