"""AWS's binary event stream. A frame is two lengths and their checksum, headers, a payload, and a checksum."""

import re
import struct
from collections.abc import Iterator
from typing import NamedTuple
from zlib import crc32

_PRELUDE = struct.Struct(">III")
_CHECKSUM_SIZE = 4
# The high bytes of both lengths are zero, and the frame is longer than its prelude.
_MAY_START_FRAME = re.compile(rb"(?=\x00(?!\x00\x00\x00)...\x00\x00)", re.DOTALL)
_STRING = 7
# By type: true, false, four integers, a timestamp and a UUID. Bytes and strings state their own size.
_VALUE_SIZES = {0: 0, 1: 0, 2: 1, 3: 2, 4: 4, 5: 8, 8: 8, 9: 16}


class AwsFrame(NamedTuple):
    headers: dict[str, str]
    """The headers whose values are strings. The others are left out."""
    payload: bytes


def is_framed(body: bytes) -> bool:
    """Whether a body is in AWS's frames. Their lengths start with a zero byte, which no text does."""
    return body.startswith(b"\0")


def read_frames(body: bytes) -> Iterator[AwsFrame | None]:
    """Yields each frame, and None for each stretch that is cut or fails a checksum."""
    done = 0
    search_from = 0
    while found := _MAY_START_FRAME.search(body, search_from):
        at = found.start()
        search_from = at + 1
        if len(body) - at < _PRELUDE.size:
            break
        size, headers_size, checksum = _PRELUDE.unpack_from(body, at)
        if checksum != crc32(body[at : at + 8]) or size < _PRELUDE.size + headers_size + _CHECKSUM_SIZE:
            continue
        if frame := _read_frame(memoryview(body)[at : at + size], size, headers_size):
            if at > done:
                yield None
            yield frame
            search_from = done = at + size
    if done < len(body):
        yield None


def write_frame(frame: AwsFrame) -> bytes:
    pairs = ((name.encode()[:255], value.encode()[:65535]) for name, value in frame.headers.items())
    headers = b"".join(
        struct.pack(f">B{len(name)}sBH", len(name), name, _STRING, len(value)) + value
        for name, value in pairs
    )
    size = _PRELUDE.size + len(headers) + len(frame.payload) + _CHECKSUM_SIZE
    data = struct.pack(">II", size, len(headers))
    data += crc32(data).to_bytes(_CHECKSUM_SIZE) + headers + frame.payload
    return data + crc32(data).to_bytes(_CHECKSUM_SIZE)


def _read_frame(data: memoryview, size: int, headers_size: int) -> AwsFrame | None:
    if len(data) < size or crc32(data[:-_CHECKSUM_SIZE]) != int.from_bytes(data[-_CHECKSUM_SIZE:]):
        return None
    payload_at = _PRELUDE.size + headers_size
    try:
        headers = dict(_read_headers(bytes(data[_PRELUDE.size : payload_at])))
    except IndexError:
        return None
    return AwsFrame(headers, bytes(data[payload_at:-_CHECKSUM_SIZE]))


def _read_headers(data: bytes) -> Iterator[tuple[str, str]]:
    at = 0
    while at < len(data):
        name_end = at + 1 + data[at]
        name, kind, at = data[at + 1 : name_end], data[name_end], name_end + 1
        size = _VALUE_SIZES.get(kind)
        if size is None:
            size, at = int.from_bytes(data[at : at + 2]), at + 2
        if kind == _STRING:
            yield name.decode("utf-8", "replace"), data[at : at + size].decode("utf-8", "replace")
        at += size
