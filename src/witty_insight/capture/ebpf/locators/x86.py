"""Searches stripped x86-64 code for the uses of a string, the starts of functions, and the calls between them."""

import bisect
import re
from collections.abc import Collection, Iterator

from witty_insight.capture.ebpf.elf import Elf, Function

_LONGEST_FUNCTION = 1 << 16
_FRAME = b"\x55\x48\x89\xe5"  # push rbp; mov rbp, rsp
_ALIGNMENT = 16
_LEA_FROM_RIP = re.compile(rb"[\x48\x4c]\x8d[\x05\x0d\x15\x1d\x25\x2d\x35\x3d]")
_MOVE_CONSTANT = range(0xB8, 0xC0)
_SMALL_ARGUMENT = re.compile(rb"(?=[\xba\xbe](..)\0\0)", re.DOTALL)  # mov edx or esi, N
_HALF = 1 << 16


def code_of(elf: Elf, function: Function) -> bytes:
    return elf.data[function.offset : function.offset + min(function.size, _LONGEST_FUNCTION)]


def callees(elf: Elf, function: Function) -> set[int]:
    """The addresses that a function may call. Some are false, so only ask whether a known one is among them."""
    code, address = code_of(elf, function), elf.address_of(function.offset)
    return {address + call.end() + 4 + _signed(code, call.end()) for call in re.finditer(b"\xe8", code)}


def references(elf: Elf, addresses: Collection[int]) -> dict[int, list[int]]:
    """For each address, the offsets of the operands that load it into a register."""
    found: dict[int, list[int]] = {address: [] for address in addresses}
    spans = _spans(addresses)
    for section, start, block in elf.blocks(elf.code, overlap=6):
        base = section.address_of(start)
        for lowest, highest in spans:
            for at in _displacements(block, lowest - base, highest - base):
                target = base + at + 4 + _signed(block, at)
                if target in found and _LEA_FROM_RIP.fullmatch(block, at - 3, at):
                    found[target].append(start + at)
        for address in addresses if elf.has_fixed_addresses else ():
            at = 0
            while 0 <= address < 1 << 32 and (at := block.find(address.to_bytes(4, "little"), at + 1)) > 0:
                if block[at - 1] in _MOVE_CONSTANT:
                    found[address].append(start + at)
    return found


def small_arguments(elf: Elf, start: int, end: int) -> set[int]:
    """The constants that this stretch of code loads as a call's second or third argument."""
    return {int.from_bytes(value, "little") for value in _SMALL_ARGUMENT.findall(elf.data[start:end])}


def by_prologue(elf: Elf, offset: int) -> Function | None:
    """Bun has no unwind table for BoringSSL, but each function there is aligned and sets up a frame."""
    first = max(offset - _LONGEST_FUNCTION, 0)
    code, address = elf.data[first : offset + _LONGEST_FUNCTION], elf.address_of(offset)
    frames = (first + frame.start() for frame in re.finditer(_FRAME, code))
    starts = [start for start in frames if (address + start - offset) % _ALIGNMENT == 0]
    following = bisect.bisect_right(starts, offset)
    if not following:
        return None
    start, end = [*starts, first + len(code)][following - 1 : following + 1]
    return Function(start, end - start)


def _spans(addresses: Collection[int]) -> list[tuple[int, int]]:
    """Groups nearby addresses into ranges, since searching for a range costs little more than for one address."""
    spans: list[tuple[int, int]] = []
    for address in sorted(addresses):
        near = spans and address - spans[-1][0] < _HALF
        spans.append((spans.pop()[0] if near else address, address))
    return spans


def _displacements(block: bytes, lowest: int, highest: int) -> Iterator[int]:
    """Yields the offsets whose four bytes may point, relative to themselves, between `lowest` and `highest`.

    The value differs at each offset, but its upper half stays the same for 64 KB, so `find` can look for it.
    """
    for upper in range((lowest - len(block)) // _HALF, highest // _HALF + 1):
        half = (upper % _HALF).to_bytes(2, "little")
        at, end = max(lowest - (upper + 1) * _HALF - 2, 4), max(highest - upper * _HALF, 0)
        while (at := block.find(half, at + 1, end)) >= 0:
            yield at - 2


def _signed(code: bytes, at: int) -> int:
    return int.from_bytes(code[at : at + 4], "little", signed=True)
