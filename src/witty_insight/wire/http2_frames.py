"""Finds the HTTP/2 frames in one direction of a connection (RFC 9113), and finds them again after a gap."""

import re
import struct
from typing import Protocol

PREFACE = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"

DATA, HEADERS, RST_STREAM, PUSH_PROMISE, GOAWAY, CONTINUATION = 0, 1, 3, 5, 7, 9
_END_STREAM, _END_HEADERS, _PADDED, _PRIORITY = 0x01, 0x04, 0x08, 0x20
_HEAD = struct.Struct(">IBI")
_STREAM_BITS = 0x7FFFFFFF

# Text has no zero bytes, and in compressed data a match is a chance of one in billions for each byte.
_STREAM = rb"\x00[\x00-\x0f].[%b]" % b"".join(b"\\x%02x" % odd for odd in range(1, 256, 2))
_LIKELY_HEAD = re.compile(
    rb"[\x00-\x0f]..(?:\x00[\x00\x01\x08\x09]|\x01[\x00\x01\x04\x05\x08\x09\x0c\x0d\x20\x21\x24\x25\x28\x29\x2c\x2d])%b"
    rb"|\x00\x00\x04\x03\x00%b"  # RST_STREAM
    rb"|\x00\x00\x04\x08\x00\x00..."  # WINDOW_UPDATE
    rb"|\x00\x00(?:.\x04[\x00\x01]|\x08\x06[\x00\x01]|.\x07\x00)\x00{4}"  # SETTINGS, PING, GOAWAY
    % (_STREAM, _STREAM),
    re.DOTALL,
)
_LAST_KNOWN_KIND = 0x10


def are_frames(data: bytes) -> bool:
    """Whether bytes of an unknown protocol are whole frames, some of them of a request or response."""
    position, carries = 0, False
    while _LIKELY_HEAD.match(data, position):
        carries = carries or (data[position + 3] <= HEADERS and any(data[position : position + 3]))
        position += _HEAD.size + int.from_bytes(data[position : position + 3])
    return carries and position == len(data)


class FrameListener(Protocol):
    def head(self, sent: bool, stream: int, block: bytes, promise: bool, at_ns: int) -> None:
        """Takes a whole block of headers, still compressed."""

    def data(self, sent: bool, stream: int, data: bytes, at_ns: int) -> None: ...

    def end(self, sent: bool, stream: int, at_ns: int) -> None: ...

    def reset(self, sent: bool, stream: int, at_ns: int) -> None: ...

    def go_away(self, sent: bool, last_stream: int, is_error: bool, at_ns: int) -> None: ...

    def lose(self, sent: bool, stream: int | None, size: int, at_ns: int) -> None:
        """Bytes of one stream's body were lost. If `stream` is None, frames of any kind may have been lost."""


class Frames:
    """A body passes through in pieces as it comes. Other frames are held until they are whole."""

    def __init__(
        self, listener: FrameListener, sent: bool, head_limit: int, *, preface: bool, lost: bool
    ) -> None:
        self._listener = listener
        self._sent = sent
        self._head_limit = head_limit
        self._held = b""
        self._lost = lost
        self._wary = lost
        """True once the frame boundary has been lost, since it may have been found again wrongly."""
        self._stream = 0
        self._remaining = 0
        self._padding = len(PREFACE) if preface else 0
        self._ends = False
        self._block: bytearray | None = None
        self._promise = False
        self._started_ns = 0

    def feed(self, data: bytes, at_ns: int) -> None:
        data = self._held + data
        position = 0
        while position < len(data):
            if self._remaining or self._padding:
                if piece := data[position : position + self._remaining]:
                    self._listener.data(self._sent, self._stream, piece, at_ns)
                position += self._advance(len(data) - position, at_ns)
            elif self._lost:
                found = _LIKELY_HEAD.search(data, position)
                if not found:
                    position = max(position, len(data) - _HEAD.size + 1)
                    break
                position, self._lost = found.start(), False
            elif size := self._frame(data, position, at_ns):
                position += size
            else:
                break
        self._held = data[position:]

    def skip(self, size: int, at_ns: int) -> None:
        if size > self._remaining + self._padding:
            self._lose(size, at_ns)
            return
        if self._remaining:
            self._listener.lose(self._sent, self._stream, size, at_ns)
        self._advance(size, at_ns)

    def _lose(self, size: int, at_ns: int) -> None:
        self._held, self._block, self._remaining, self._padding, self._ends = b"", None, 0, 0, False
        self._lost = self._wary = True
        self._listener.lose(self._sent, None, size, at_ns)

    def _advance(self, most: int, at_ns: int) -> int:
        """Moves through a DATA frame's content and padding, and returns the number of bytes passed."""
        content = min(most, self._remaining)
        padding = min(most - content, self._padding)
        self._remaining -= content
        self._padding -= padding
        if self._ends and not (self._remaining or self._padding):
            self._ends = False
            self._listener.end(self._sent, self._stream, at_ns)
        return content + padding

    def _frame(self, data: bytes, position: int, at_ns: int) -> int:
        """Reads the frame at `position`. Returns the number of bytes that it took, or 0 if it needs more."""
        start = position + _HEAD.size
        if len(data) < start:
            return 0
        word, flags, stream = _HEAD.unpack_from(data, position)
        length, kind, stream = word >> 8, word & 0xFF, stream & _STREAM_BITS
        continues = self._block is not None
        if (
            continues != (kind == CONTINUATION)
            or (continues and stream != self._stream)
            or (kind != DATA and length + len(self._block or b"") > self._head_limit)
            or (self._wary and kind > _LAST_KNOWN_KIND)
            or (self._wary and kind <= HEADERS and not _LIKELY_HEAD.match(data, position))
        ):
            self._lose(_HEAD.size, at_ns)
            return 1
        if kind == DATA:
            padded = bool(flags & _PADDED and length)
            if len(data) < start + padded:
                return 0
            self._padding = min(data[start], length - 1) if padded else 0
            self._remaining = length - padded - self._padding
            self._stream, self._ends = stream, bool(flags & _END_STREAM)
            self._advance(0, at_ns)
            return _HEAD.size + padded
        if len(data) < start + length:
            return 0
        payload = data[start : start + length]
        if kind in (HEADERS, PUSH_PROMISE, CONTINUATION):
            self._add_to_block(kind, flags, stream, payload, at_ns)
        elif kind == RST_STREAM:
            self._listener.reset(self._sent, stream, at_ns)
        elif kind == GOAWAY:
            last_stream = int.from_bytes(payload[:4]) & _STREAM_BITS
            self._listener.go_away(self._sent, last_stream, any(payload[4:8]), at_ns)
        return _HEAD.size + len(payload)

    def _add_to_block(self, kind: int, flags: int, stream: int, payload: bytes, at_ns: int) -> None:
        if self._block is None:
            if flags & _PADDED and payload:
                payload = payload[1 : max(1, len(payload) - payload[0])]
            self._promise = kind == PUSH_PROMISE
            payload = payload[4 if self._promise else 5 if flags & _PRIORITY else 0 :]
            self._block, self._stream, self._started_ns = bytearray(), stream, at_ns
            self._ends = kind == HEADERS and bool(flags & _END_STREAM)
        self._block += payload
        if flags & _END_HEADERS:
            block, self._block = bytes(self._block), None
            self._listener.head(self._sent, stream, block, self._promise, self._started_ns)
            self._advance(0, at_ns)
