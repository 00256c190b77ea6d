"""The places for probes that a locator returns, and the helpers that all locators share."""

from collections.abc import Iterable
from typing import NamedTuple

from witty_insight.capture.ebpf.elf import X86_64, Elf, Function

_ENDBR64 = b"\xf3\x0f\x1e\xfa"


class Site(NamedTuple):
    program: str
    """The name of the BPF program to attach there."""
    offset: int
    on_return: bool = False


class NotLocated(Exception):
    """The library is in the file, but its functions cannot be told for sure. A guess could crash the program."""


def only(what: str, candidates: Iterable[Function]) -> Function:
    found = set(candidates)
    if len(found) != 1:
        raise NotLocated(f"{len(found)} functions look like {what}")
    return found.pop()


def entry(elf: Elf, function: Function) -> int:
    """Where to probe a function: after any `endbr64`, which the kernel would have to single-step."""
    padded = elf.machine == X86_64 and elf.data[function.offset : function.offset + 4] == _ENDBR64
    return function.offset + 4 * padded


def around(elf: Elf, function: Function, enter: str, leave: str = "leave") -> list[Site]:
    """The sites for a function's return and entry, in that order, so that no call is entered and never left."""
    offset = entry(elf, function)
    return [Site(leave, offset, on_return=True), Site(enter, offset)]
