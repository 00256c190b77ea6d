"""Stored values: compressed with a checksum, so that damage is noticed when they are read."""

from collections.abc import Callable
from functools import cached_property
from typing import TypeVar

import msgspec
import zstandard

from witty_insight.errors import StoreError

T = TypeVar("T")
_NO_EFFORT = -1000


class Damaged(StoreError):
    def __init__(self) -> None:
        super().__init__("a row of the store is damaged; `witty-insight rebuild` makes it usable again")


class Blobs:
    """For one thread at a time."""

    @cached_property
    def pack(self) -> Callable[[bytes], bytes]:
        return zstandard.ZstdCompressor(write_checksum=True).compress

    @cached_property
    def _decompressor(self) -> zstandard.ZstdDecompressor:
        return zstandard.ZstdDecompressor()

    @cached_property
    def _framed(self) -> Callable[[bytes], bytes]:
        return zstandard.ZstdCompressor(_NO_EFFORT).compress

    def unpack(self, stored: bytes, dictionary: bytes = b"") -> bytes:
        try:
            if dictionary:
                # Making a decompressor for each dictionary would take several times as long.
                return self._decompressor.decompress_content_dict_chain([self._framed(dictionary), stored])
            return self._decompressor.decompress(stored)
        # A damaged size can be too large to allocate, which a chain reports as a SystemError.
        except (zstandard.ZstdError, ValueError, TypeError, MemoryError, OverflowError, SystemError) as error:
            raise Damaged from error


def packed_with(dictionary: bytes, value: bytes) -> bytes:
    """What the value has in common with the dictionary is stored as a reference into that."""
    known = zstandard.ZstdCompressionDict(dictionary, zstandard.DICT_TYPE_RAWCONTENT)
    return zstandard.ZstdCompressor(write_checksum=True, dict_data=known).compress(value)


def checked(decode: Callable[[bytes], T]) -> Callable[[bytes], T]:
    def read(stored: bytes) -> T:
        try:
            return decode(stored)
        except (msgspec.DecodeError, UnicodeDecodeError, TypeError) as error:
            raise Damaged from error

    return read
