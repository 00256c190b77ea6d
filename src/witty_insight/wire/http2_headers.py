"""Decompresses the headers of one direction of HTTP/2, also when earlier ones were not seen."""

import logging

from hpack import Decoder, HPACKError
from hpack.exceptions import InvalidTableIndex
from hpack.table import HeaderTable

from witty_insight.model.exchange import Headers

_UNKNOWN = b""
_LARGEST_TABLE = 1 << 20

# Its debug messages quote every header, credentials too.
logging.getLogger("hpack").setLevel(logging.INFO)


class _HeaderTable(HeaderTable):
    """A table that tolerates unknown entries. They count from the newest, so those after a loss are right."""

    def get_by_index(self, index: int) -> tuple[bytes, bytes]:
        try:
            return super().get_by_index(index)
        except InvalidTableIndex:
            return _UNKNOWN, b""


class HeaderBlocks:
    def __init__(self, limit: int) -> None:
        self._decoder = Decoder(max_header_list_size=limit)
        # The peers hold each other to their settings; an observer need only follow.
        self._decoder.max_allowed_table_size = _LARGEST_TABLE
        self._decoder.header_table = _HeaderTable()

    def forget(self) -> None:
        """Empties the table. Call it when a block may have gone by unseen, which would shift every entry."""
        self._decoder.header_table = _HeaderTable()
        # A change of size may have gone by too, and entries that are kept too long do no harm.
        self._decoder.header_table_size = _LARGEST_TABLE

    def read(self, block: bytes) -> tuple[Headers, bool]:
        """Returns the headers that could be decoded, and whether that is all of them."""
        try:
            fields = [(bytes(name), bytes(value)) for name, value in self._decoder.decode(block, raw=True)]
        except (HPACKError, IndexError, ValueError):
            self.forget()
            return (), False
        known = tuple(
            (name.decode("latin-1").lower(), value.decode("latin-1"))
            for name, value in fields
            if name != _UNKNOWN
        )
        return known, len(known) == len(fields)
