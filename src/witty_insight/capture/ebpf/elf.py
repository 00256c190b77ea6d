"""Sections, symbols and strings of a 64-bit little-endian ELF file, which may be damaged or hostile.

A handshake waits while this runs, and Node has 100,000 symbols, so the tables are searched and never walked.
"""

import struct
from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import Any, NamedTuple

from witty_insight.capture.ebpf.file_bytes import FileBytes

X86_64, ARM64 = 62, 183

_MAGIC = b"\x7fELF\x02\x01"
_HEADER = struct.Struct("<16xHH20xQ12xHH")
_SECTION = struct.Struct("<IIQQQQI20x")
_SYMBOL = struct.Struct("<4xBxHQQ")
_FIXED_ADDRESSES = 2
_SYMBOL_TABLES = (2, 11)
_NO_BITS = 8
_FUNCTION = 2
_LOADED, _EXECUTABLE = 2, 4
_BLOCK = 1 << 20
_LONGEST_STRING = 4096


class Function(NamedTuple):
    offset: int
    """The offset in the file, which is what a uprobe takes."""
    size: int


class Section(NamedTuple):
    name: bytes
    type: int
    flags: int
    address: int
    offset: int
    size: int
    sh_link: int

    def address_of(self, offset: int) -> int:
        return self.address + offset - self.offset


class Elf:
    """An ELF file. It raises ValueError for another format, and when a damaged file points outside itself."""

    def __init__(self, data: bytes | FileBytes) -> None:
        if data[: len(_MAGIC)] != _MAGIC:
            raise ValueError("not a 64-bit little-endian ELF file")
        self.data = data
        kind, self.machine, table, count, names_index = self.unpack(_HEADER.format, 0)
        self.has_fixed_addresses = kind == _FIXED_ADDRESSES
        rows = list(_SECTION.iter_unpack(self._exactly(table, count * _SECTION.size)))
        names_at = rows[names_index][4] if names_index < count else len(data)
        names = data[names_at : names_at + (1 << 16)] if rows else b""
        self.sections = [
            Section(
                names[name : name + 64].partition(b"\0")[0],
                *(type_, flags, address, offset),
                0 if type_ == _NO_BITS else max(min(size, len(data) - offset), 0),
                sh_link,
            )
            for name, type_, flags, address, offset, size, sh_link in rows
        ]

    def unpack(self, layout: str, offset: int) -> tuple[Any, ...]:
        return struct.unpack(layout, self._exactly(offset, struct.calcsize(layout)))

    def named(self, *prefixes: bytes) -> list[Section]:
        return [section for section in self.sections if section.name.startswith(prefixes)]

    @cached_property
    def code(self) -> list[Section]:
        return [section for section in self.sections if section.flags & _EXECUTABLE]

    def offset_of(self, address: int) -> int:
        for section in self.sections:
            if section.flags & _LOADED and 0 <= address - section.address < section.size:
                return section.offset + address - section.address
        raise ValueError("an address lies outside the file")

    def address_of(self, offset: int) -> int:
        for section in self.sections:
            if section.flags & _LOADED and 0 <= offset - section.offset < section.size:
                return section.address_of(offset)
        raise ValueError("an offset lies outside the loaded sections")

    def blocks(self, sections: Iterable[Section], overlap: int) -> Iterator[tuple[Section, int, bytes]]:
        """Yields the sections in blocks, each with its offset and with `overlap` bytes of the next block."""
        for section in sections:
            end = section.offset + section.size
            for start in range(section.offset, end, _BLOCK):
                yield section, start, self.data[start : min(start + _BLOCK + overlap, end)]

    def find(self, wanted: bytes, sections: Iterable[Section]) -> Iterator[int]:
        """Yields each offset in the file at which these sections hold `wanted`."""
        for _, start, block in self.blocks(sections, len(wanted) - 1):
            at = -1
            while (at := block.find(wanted, at + 1)) >= 0:
                yield start + at

    def mentions(self, text: bytes) -> bool:
        return next(self.find(text, self.named(b".rodata")), None) is not None

    def strings(self, ending: bytes) -> dict[int, bytes]:
        """The constant C strings that have this ending, by their address."""
        found = {}
        for offset in self.find(ending + b"\0", self.named(b".rodata")):
            head = self.data[max(offset - _LONGEST_STRING, 0) : offset].rpartition(b"\0")[2]
            found[self.address_of(offset) - len(head)] = head + ending
        return found

    @cached_property
    def build_id(self) -> bytes:
        """The file's build id, or no bytes if it has none."""
        notes = self.named(b".note.gnu.build-id", b".note.go.buildid")
        return b"".join(self.data[note.offset + 16 : note.offset + min(note.size, 256)] for note in notes)

    def functions(self, name: str) -> set[Function]:
        """The functions of that name that the file defines. It may hold several copies or versions."""
        found = set()
        for table in self.sections:
            if table.type not in _SYMBOL_TABLES or table.sh_link >= len(self.sections):
                continue
            names = self.sections[table.sh_link]
            # A name may be the tail of a longer one.
            for name_at in self.find(name.encode() + b"\0", [names]):
                for at in self.find((name_at - names.offset).to_bytes(8, "little")[:4], [table]):
                    if (at - table.offset) % _SYMBOL.size == 0 and (function := self._function(at)):
                        found.add(function)
        return found

    def _function(self, symbol_at: int) -> Function | None:
        info, index, address, size = self.unpack(_SYMBOL.format, symbol_at)
        if info & 0xF != _FUNCTION or index >= len(self.sections):
            return None
        section = self.sections[index]
        if not (section.flags & _EXECUTABLE and 0 <= address - section.address < section.size):
            return None
        return Function(section.offset + address - section.address, size)

    def _exactly(self, offset: int, size: int) -> bytes:
        data = self.data[offset : offset + size] if offset >= 0 else b""
        if len(data) != size:
            raise ValueError("the file is cut short")
        return data
