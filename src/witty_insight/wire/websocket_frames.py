"""Finds the messages in one direction of a WebSocket (RFC 6455), and inflates them (RFC 7692)."""

import re
import zlib
from collections.abc import Iterator
from typing import NamedTuple

_FINAL, _COMPRESSED, _RESERVED, _CONTROL, _OPCODE, _MASKED = 0x80, 0x40, 0x30, 0x08, 0x0F, 0x80
_CLOSE = 8
_OPCODES = (0, 1, 2, 8, 9, 10)
_LENGTH_BYTES = {126: 2, 127: 8}
_WINDOW = 1 << zlib.MAX_WBITS
_FLUSH_MARK = b"\x00\x00\xff\xff"
_TEXT_FRAME = re.compile(rb"[\x01\x41\x81\xc1]")
_JSON_OPENING = b'{"'
# Enough for deflate's code tables and two letters.
_PEEK = 320


class _FrameHead(NamedTuple):
    bits: int
    mask: bytes
    start: int
    length: int


def _read_head(data: bytes, position: int) -> _FrameHead | None:
    if len(data) < position + 2:
        return None
    length = data[position + 1] & ~_MASKED
    mask_at = position + 2 + _LENGTH_BYTES.get(length, 0)
    start = mask_at + (4 if data[position + 1] & _MASKED else 0)
    if len(data) < start:
        return None
    if length in _LENGTH_BYTES:
        length = int.from_bytes(data[position + 2 : mask_at])
    return _FrameHead(data[position], data[mask_at:start], start, length)


def _unmask(data: bytes, mask: bytes) -> bytes:
    if not mask:
        return data
    key = (mask * (len(data) // 4 + 1))[: len(data)]
    return (int.from_bytes(data) ^ int.from_bytes(key)).to_bytes(len(data))


def is_text_frame(data: bytes, *, masked: bool) -> bool:
    """Whether bytes of an unknown protocol are exactly one frame of text."""
    head = _read_head(data, 0) if _TEXT_FRAME.match(data) else None
    return bool(
        head and head.bits & _FINAL and bool(head.mask) == masked and head.start + head.length == len(data)
    )


class Messages:
    """Gives each message, or None where one was lost.

    After a loss the window is empty. A message that refers to lost text then fails to inflate, and one that
    inflates is right, so the parameters that the peers agreed on do not matter.
    """

    def __init__(self, masked: bool, limit: int) -> None:
        self._masked = masked
        self._limit = limit
        self._held = b""
        self._lost = False
        self._head: _FrameHead | None = None
        self._remaining = 0
        self._frame = bytearray()
        self._message: bytearray | None = None
        """The message so far. It is None between messages, and for the rest of one that cannot be kept."""
        self._compressed = False
        self._window = b""
        self.has_closed = False
        """True once a close frame has come."""

    @property
    def in_message(self) -> bool:
        return self._message is not None

    def feed(self, data: bytes) -> Iterator[bytes | None]:
        reported = len(self._held) if self._lost else 0
        data, self._held = self._held + data, b""
        position = 0
        while position < len(data):
            if self._head:
                piece = data[position : position + self._remaining]
                position += len(piece)
                self._remaining -= len(piece)
                if self._message is not None and not self._head.bits & _CONTROL:
                    self._frame += piece
            else:
                if self._lost:
                    searched, position = position, self._find(data, position)
                    if position > max(searched, reported):
                        yield None
                if self._lost or not (head := _read_head(data, position)):
                    break
                if not self._is_valid(head):
                    self._lose()
                    position += 1
                    yield None
                    continue
                position = head.start
                yield from self._begin_frame(head)
            if not self._remaining:
                yield from self._end_frame()
        self._held = data[position:]

    def skip(self, size: int) -> bool:
        """Steps over a gap, and returns whether a message may have been lost in it."""
        head = self._head
        if not head or size > self._remaining:
            self._lose()
            return True
        self._remaining -= size
        if not self._remaining:
            self._head = None
        if head.bits & _CONTROL:
            return False
        self._drop_message()
        return True

    def _is_valid(self, head: _FrameHead) -> bool:
        if head.bits & _RESERVED or head.bits & _OPCODE not in _OPCODES or bool(head.mask) != self._masked:
            return False
        return head.length < (126 if head.bits & _CONTROL else 1 << 32)

    def _begin_frame(self, head: _FrameHead) -> Iterator[None]:
        self._head, self._remaining = head, head.length
        if head.bits & _CONTROL:
            self.has_closed |= head.bits & _OPCODE == _CLOSE
            return
        if head.bits & _OPCODE:
            if self._message is not None:
                self._drop_message()
                yield None
            self._message, self._compressed = bytearray(), bool(head.bits & _COMPRESSED)
        if self._message is not None and len(self._message) + head.length > self._limit:
            self._drop_message()
            yield None

    def _end_frame(self) -> Iterator[bytes | None]:
        head, self._head = self._head, None
        if not head or head.bits & _CONTROL or self._message is None:
            return
        self._message += _unmask(bytes(self._frame), head.mask)
        self._frame.clear()
        if head.bits & _FINAL:
            message, self._message = bytes(self._message), None
            yield self._inflate(message) if self._compressed else message

    def _inflate(self, data: bytes) -> bytes | None:
        # An inflater for each message also copes with a sender that ends each with a final block.
        inflater = zlib.decompressobj(-zlib.MAX_WBITS, zdict=self._window)
        window, self._window = self._window, b""
        try:
            message = inflater.decompress(data + _FLUSH_MARK, self._limit + 1)
        except zlib.error:
            return None
        if len(message) > self._limit:
            return None
        self._window = (window + message[-_WINDOW:])[-_WINDOW:]
        return message

    def _drop_message(self) -> None:
        self._message, self._window = None, b""
        self._frame.clear()

    def _lose(self) -> None:
        self._drop_message()
        self._held, self._head, self._remaining, self._lost = b"", None, 0, True

    def _find(self, data: bytes, position: int) -> int:
        """Finds the next frame that begins a JSON object, or that may turn out to when more bytes have come."""
        for found in _TEXT_FRAME.finditer(data, position):
            head = _read_head(data, found.start())
            if not head:
                return found.start()
            if not self._is_valid(head):
                continue
            size = min(head.length, _PEEK)
            opening = peeked = _unmask(data[head.start : head.start + size], head.mask)
            if head.bits & _COMPRESSED:
                try:
                    opening = zlib.decompressobj(-zlib.MAX_WBITS).decompress(peeked, len(_JSON_OPENING))
                except zlib.error:
                    continue
            if opening.startswith(_JSON_OPENING):
                self._lost = False
                return found.start()
            if len(peeked) < size and _JSON_OPENING.startswith(opening):
                return found.start()
        return len(data)
