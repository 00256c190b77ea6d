"""Stored values: compressed with a checksum, so that damage is noticed when they are read."""

from collections.abc import Callable
from functools import cached_property
from typing import TypeVar

import msgspec
import zstandard

from witty_insight.errors import StoreError

T = TypeVar("T")


class Damaged(StoreError):
    def __init__(self) -> None:
        super().__init__("a row of the store is damaged; `witty-insight rebuild` makes it usable again")


class Blobs:
    """For one thread at a time."""

    def __init__(self, dictionary: bytes = b"") -> None:
        """What a value has in common with the dictionary is stored as a reference into that."""
        self._known = (
            zstandard.ZstdCompressionDict(dictionary, zstandard.DICT_TYPE_RAWCONTENT) if dictionary else None
        )

    @cached_property
    def pack(self) -> Callable[[bytes], bytes]:
        return zstandard.ZstdCompressor(write_checksum=True, dict_data=self._known).compress

    @cached_property
    def _decompress(self) -> Callable[[bytes], bytes]:
        return zstandard.ZstdDecompressor(self._known).decompress

    def unpack(self, stored: bytes) -> bytes:
        try:
            return self._decompress(stored)
        except (zstandard.ZstdError, TypeError, MemoryError, OverflowError) as error:
            raise Damaged from error


def checked(decode: Callable[[bytes], T]) -> Callable[[bytes], T]:
    def read(stored: bytes) -> T:
        try:
            return decode(stored)
        except (msgspec.DecodeError, UnicodeDecodeError, TypeError) as error:
            raise Damaged from error

    return read
