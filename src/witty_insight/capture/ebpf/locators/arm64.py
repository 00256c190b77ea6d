"""Searches stripped arm64 code for the uses of a string, the starts of functions, and the calls between them."""

import re
import struct
from collections.abc import Collection, Iterator
from typing import NamedTuple

from witty_insight.capture.ebpf.elf import Elf, Function

_LONGEST_FUNCTION = 1 << 16
_PAGE = 1 << 12
# The middle two bytes of an `adrp` to one page stay the same for this much code.
_STRETCH = 32 * _PAGE
_REACH_OF_ADR = 1 << 20
_TOP_OF_ADR = re.compile(rb"[\x10\x30\x50\x70]")
_FOLLOWED_INSTRUCTIONS = 256
_FIRST_SAVED_REGISTER = 19


class _Kind(NamedTuple):
    mask: int
    bits: int

    def has(self, instruction: int) -> bool:
        return instruction & self.mask == self.bits


_ADRP = _Kind(0x9F000000, 0x90000000)
_ADD_CONSTANT = _Kind(0xFFC00000, 0x91000000)
_MOVE_CONSTANT = _Kind(0xFFE00000, 0x52800000)
_CALL = _Kind(0xFC000000, 0x94000000)
_JUMP = _Kind(0xFC000000, 0x14000000)
# sub sp, sp, N; and stores of one or two registers that lower sp first.
_PUSHES = (
    _Kind(0xFF8003FF, 0xD10003FF),
    _Kind(0xFFE003E0, 0xA9A003E0),
    _Kind(0xFFE003E0, 0x6DA003E0),
    _Kind(0xFFF00FE0, 0xF8100FE0),
    _Kind(0xFFF00FE0, 0xFC100FE0),
)
# ret and br; brk; udf; nop. A call may be one that never returns.
_ENDINGS = (
    _Kind(0xFFBFF000, 0xD61F0000),
    _Kind(0xFFE0001F, 0xD4200000),
    _Kind(0xFFFF0000, 0),
    _Kind(0xFFFFFFFF, 0xD503201F),
    _JUMP,
    _CALL,
)
_TOPS_OF_PUSHES = {kind.bits >> 24 for kind in _PUSHES}
# What may come before the push: bti c, paciasp and pacibsp.
_PADS = (0xD503245F, 0xD503233F, 0xD503237F)


def callees(elf: Elf, function: Function) -> set[int]:
    address = elf.address_of(function.offset)
    words = _words(elf, function.offset, min(function.size, _LONGEST_FUNCTION))
    return {address + 4 * (at + _signed(word, 26)) for at, word in enumerate(words) if _CALL.has(word)}


def references(elf: Elf, addresses: Collection[int]) -> dict[int, list[int]]:
    """For each address, the offsets of the instructions that finish loading it into a register."""
    found: dict[int, list[int]] = {address: [] for address in addresses}
    # GCC loads the address of one constant, and reaches those in the next 4 KB from there.
    pages = {address // _PAGE - before for address in addresses for before in (0, 1)}
    for section, start, block in elf.blocks(elf.code, overlap=0):
        base = section.address_of(start)
        for at in sorted({*_page_loads(block, base, pages), *_near_loads(block, base, pages)}):
            for offset, value in _follow(elf, start + at, base + at):
                if value in found:
                    found[value].append(offset)
    return found


def small_arguments(elf: Elf, start: int, end: int) -> set[int]:
    """The constants that this stretch of code loads as a call's second or third argument."""
    moves = filter(_MOVE_CONSTANT.has, _words(elf, start, end - start))
    return {word >> 5 & 0xFFFF for word in moves if word & 31 in (1, 2)} - {0}


def by_prologue(elf: Elf, offset: int) -> Function | None:
    """Bun has no unwind table, but a function that makes calls starts by lowering sp, right after another's end."""
    first = max(offset - _LONGEST_FUNCTION, offset % 4)

    def starts(places: range) -> Iterator[int]:
        for at in places:
            if words[at] >> 24 in _TOPS_OF_PUSHES and any(kind.has(words[at]) for kind in _PUSHES):
                entry = at - (words[at - 1] in _PADS)
                if any(kind.has(words[entry - 1]) for kind in _ENDINGS):
                    yield first + 4 * entry

    words, here = _words(elf, first, offset - first + _LONGEST_FUNCTION), (offset - first) // 4
    start = next(starts(range(here, 1, -1)), None)
    end = next(starts(range(here + 1, len(words))), first + 4 * len(words))
    return None if start is None else Function(start, end - start)


def _page_loads(block: bytes, base: int, pages: set[int]) -> Iterator[int]:
    """Yields the offsets of each `adrp` that loads one of the pages."""
    for start in range(0, len(block), _STRETCH):
        ends = (base + start) // _PAGE, (base + start + _STRETCH) // _PAGE
        for middle in {(page - own) >> 5 & 0xFFFF for page in pages for own in ends}:
            wanted, at = middle.to_bytes(2, "little"), start
            while (at := block.find(wanted, at + 1, start + _STRETCH)) >= 0:
                word = int.from_bytes(block[at - 1 : at + 3], "little")
                if at % 4 == 1 and _ADRP.has(word) and _loaded(word, base + at - 1) // _PAGE in pages:
                    yield at - 1


def _near_loads(block: bytes, base: int, pages: set[int]) -> Iterator[int]:
    """The same for `adr`, which linkers put in its place where that reaches far enough."""
    if any(-_REACH_OF_ADR - _PAGE < page * _PAGE - base < len(block) + _REACH_OF_ADR for page in pages):
        for at in (4 * top.start() for top in _TOP_OF_ADR.finditer(block[3::4])):
            if _loaded(int.from_bytes(block[at : at + 4], "little"), base + at) // _PAGE in pages:
                yield at


def _loaded(word: int, address: int) -> int:
    distance = _signed(word >> 3 & ~3 | word >> 29 & 3, 21)
    return (address // _PAGE + distance) * _PAGE if _ADRP.has(word) else address + distance


def _follow(elf: Elf, offset: int, address: int) -> Iterator[tuple[int, int]]:
    """Yields the address that an instruction loads, and those that later ones make by adding to it."""
    first, *later = _words(elf, offset, 4 * _FOLLOWED_INSTRUCTIONS)
    held = {first & 31: _loaded(first, address)}
    yield offset, held[first & 31]
    for at, word in enumerate(later, 1):
        if _ADD_CONSTANT.has(word) and word >> 5 & 31 in held:
            held[word & 31] = held[word >> 5 & 31] + (word >> 10 & 0xFFF)
            yield offset + 4 * at, held[word & 31]
        elif _CALL.has(word):
            held = {register: value for register, value in held.items() if register >= _FIRST_SAVED_REGISTER}
        elif _ADRP.has(word) or _ADD_CONSTANT.has(word) or _MOVE_CONSTANT.has(word):
            held.pop(word & 31, None)
        if not held:
            return


def _words(elf: Elf, offset: int, size: int) -> tuple[int, ...]:
    code = elf.data[offset : offset + size]
    return struct.unpack_from(f"<{len(code) // 4}I", code)


def _signed(value: int, bits: int) -> int:
    return ((value + (1 << bits - 1)) & (1 << bits) - 1) - (1 << bits - 1)
