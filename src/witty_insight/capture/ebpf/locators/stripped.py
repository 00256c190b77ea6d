"""Searches stripped code for the functions that use a string, raise an error or make a call, on any machine."""

import bisect
from collections import defaultdict
from collections.abc import Collection
from typing import Protocol

from witty_insight.capture.ebpf.elf import ARM64, X86_64, Elf, Function
from witty_insight.capture.ebpf.locators import arm64, x86
from witty_insight.capture.ebpf.locators.site import NotLocated

_CALL_SETUP_BYTES = 32
# Version 1, with a 4-byte pointer, a 4-byte count, and 4-byte entries that count from the header.
_UNWIND_INDEX = b"\x01\x1b\x03\x3b"


class Instructions(Protocol):
    """What has to be read from one machine's instructions."""

    def callees(self, elf: Elf, function: Function) -> set[int]: ...

    def references(self, elf: Elf, addresses: Collection[int]) -> dict[int, list[int]]: ...

    def small_arguments(self, elf: Elf, start: int, end: int) -> set[int]: ...

    def by_prologue(self, elf: Elf, offset: int) -> Function | None: ...


_MACHINES: dict[int, Instructions] = {X86_64: x86, ARM64: arm64}


def instructions_of(elf: Elf) -> Instructions:
    if elf.machine not in _MACHINES:
        raise NotLocated("this kind is read on x86-64 and arm64 only")
    return _MACHINES[elf.machine]


def users(elf: Elf, addresses: Collection[int]) -> dict[int, set[Function]]:
    """For each address, the functions that load it."""
    return {
        address: set(filter(None, (function_at(elf, operand) for operand in operands)))
        for address, operands in instructions_of(elf).references(elf, addresses).items()
    }


def raised_errors(elf: Elf, file_names: Collection[int]) -> dict[Function, set[int]]:
    """The error codes that each function raises. BoringSSL and its forks pass each beside a source file's name."""
    raised: dict[Function, set[int]] = defaultdict(set)
    machine = instructions_of(elf)
    for operands in machine.references(elf, file_names).values():
        for operand in operands:
            if function := function_at(elf, operand):
                start = max(operand - _CALL_SETUP_BYTES, function.offset)
                end = min(operand + _CALL_SETUP_BYTES, function.offset + function.size)
                raised[function] |= machine.small_arguments(elf, start, end)
    return raised


def function_at(elf: Elf, offset: int) -> Function | None:
    return _by_unwind_table(elf, offset) or instructions_of(elf).by_prologue(elf, offset)


def _by_unwind_table(elf: Elf, offset: int) -> Function | None:
    index = next(iter(elf.named(b".eh_frame_hdr")), None)
    if not index or elf.data[index.offset : index.offset + 4] != _UNWIND_INDEX:
        return None
    (count,) = elf.unpack("<I", index.offset + 8)

    def row(number: int) -> tuple[int, ...]:
        return tuple(index.address + value for value in elf.unpack("<ii", index.offset + 12 + 8 * number))

    address = elf.address_of(offset)
    following = bisect.bisect_right(range(count), address, key=lambda number: row(number)[0])
    if not following:
        return None
    start, description = row(following - 1)
    (size,) = elf.unpack("<I", elf.offset_of(description) + 12)
    return Function(elf.offset_of(start), size) if address < start + size else None
