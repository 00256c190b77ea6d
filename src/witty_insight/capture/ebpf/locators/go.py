"""Finds Go's crypto/tls in the table that the runtime keeps for stack traces, even in a stripped program.

A return probe would put an address on the stack that the runtime does not know, and crash the program when
the stack moves. So each RET instruction gets a probe.
"""

from collections.abc import Iterator

from witty_insight.capture.ebpf.elf import ARM64, X86_64, Elf, Function, Section
from witty_insight.capture.ebpf.locators.site import NotLocated, Site, only

_METHOD = "crypto/tls.(*Conn)."
_ENDS = {"Close": "go_close", "clientHandshake": "go_handshake", "serverHandshake": "go_handshake"}
# From Go 1.20 and from 1.18. The sizes of the shortest instruction and of a pointer follow.
_MAGICS = (b"\xf1\xff\xff\xff\0\0", b"\xf0\xff\xff\xff\0\0")
_TEXT_IN_MODULE = 176
_RELATIVE = {X86_64: 8, ARM64: 1027}
_RETURNS = {X86_64: b"\xc3", ARM64: b"\xc0\x03\x5f\xd6"}
_PUSH_RBP = b"\x55"
_LONGEST_STEPS = 4096


def sites(elf: Elf) -> list[Site]:
    if not elf.named(b".go.buildinfo", b".gopclntab"):
        return []
    # An external linker merges the table into another section.
    holders = elf.named(b".gopclntab") or elf.named(b".data.rel.ro", b".rodata")
    if not any(elf.find(f"\0{_METHOD}Write\0".encode(), holders)):
        return []
    if elf.machine not in _RETURNS:
        raise NotLocated("this kind is read on x86-64 and arm64 only")
    table = _FunctionTable(elf, holders)
    read, write = (table.only(name) for name in ("Read", "Write"))
    ret = _RETURNS[elf.machine]
    returns = [at for at, depth in table.steps(read) if depth == 0 and elf.data[at : at + len(ret)] == ret]
    if not returns:
        raise NotLocated(f"{_METHOD}Read has no return")
    return [
        *(Site(_ENDS[name], table.past_stack_check(end)) for name in _ENDS for end in table.functions(name)),
        *(Site("go_leave_read", offset) for offset in returns),
        Site("go_enter_read", table.past_stack_check(read)),
        Site("go_write", table.past_stack_check(write)),
    ]


class _FunctionTable:
    def __init__(self, elf: Elf, holders: list[Section]) -> None:
        self._elf, self._unit = elf, len(_RETURNS[elf.machine])
        self._steps_at: dict[Function, int] = {}
        for header in (
            offset for magic in _MAGICS for offset in elf.find(magic + bytes([self._unit, 8]), holders)
        ):
            self._count, *parts = elf.unpack("<8xQ16x5Q", header)
            names, names_end, _, self._values, self._index = (header + part for part in parts)
            if header < names < names_end <= self._values <= self._index < len(elf.data):
                break
        else:
            raise NotLocated("its table of functions is not that of Go 1.18 or later")
        holder = next(section for section in holders if 0 <= header - section.offset < section.size)
        self._names = holder._replace(offset=names, size=names_end - names)
        self._records = holder._replace(offset=self._index, size=holder.offset + holder.size - self._index)
        self._text = _text_address(elf, elf.address_of(header), elf.address_of(names))

    def only(self, method: str) -> Function:
        return only(_METHOD + method, self.functions(method))

    def functions(self, method: str) -> Iterator[Function]:
        elf = self._elf
        index = self._records._replace(size=min(8 * self._count, self._records.size))
        for name in elf.find(f"\0{_METHOD}{method}\0".encode(), [self._names]):
            # A record starts with its function's offset and name. The index pairs that offset with the record's.
            for field in elf.find((name + 1 - self._names.offset).to_bytes(8, "little")[:4], [self._records]):
                place, steps = elf.unpack("<I12xI", field - 4)
                row = (place | (field - 4 - self._index) % 2**32 << 32).to_bytes(8, "little")
                if any((at - self._index) % 8 == 0 for at in elf.find(row, [index])):
                    function = Function(elf.offset_of(self._text + place), 0)
                    self._steps_at[function] = self._values + steps
                    yield function

    def steps(self, function: Function) -> Iterator[tuple[int, int]]:
        """Yields each instruction at which the function's stack frame has a new depth, with that depth."""
        start = self._steps_at[function]
        numbers = _varints(self._elf.data[start : start + _LONGEST_STEPS])
        offset, depth = function.offset, -1
        for change, length in zip(numbers, numbers, strict=False):
            if not change:
                return
            depth += (change >> 1) ^ -(change & 1)
            yield offset, depth
            offset += length * self._unit

    def past_stack_check(self, function: Function) -> int:
        """Where to probe: the entry runs twice if the stack must grow, and a `push` is cheap to emulate."""
        for offset, depth in self.steps(function):
            if depth:
                return offset - (depth == 8 and self._elf.data[offset - 1 : offset] == _PUSH_RBP)
        raise NotLocated("a function of crypto/tls has no frame")


def _text_address(elf: Elf, header: int, names: int) -> int:
    """The address from which the table's offsets count. The runtime's `moduledata` holds it."""
    opening = (header % 2**64 | names % 2**64 << 64).to_bytes(16, "little")
    for module in elf.find(opening, elf.named(b".go.module", b".noptrdata", b".data")):
        return int(elf.unpack("<Q", module + _TEXT_IN_MODULE)[0])
    # Some linkers leave the pointers of a position-independent program to its relocations.
    relocations, relative = elf.named(b".rela"), _RELATIVE[elf.machine].to_bytes(8, "little")
    for pointer in elf.find(relative + opening[:8], relocations):
        field = (elf.unpack("<Q", pointer - 8)[0] + _TEXT_IN_MODULE) % 2**64
        for text in elf.find(field.to_bytes(8, "little") + relative, relocations):
            return int(elf.unpack("<Q", text + 16)[0])
    raise NotLocated("it does not say where its code starts")


def _varints(data: bytes) -> Iterator[int]:
    value = shift = 0
    for byte in data:
        value |= (byte & 0x7F) << shift
        shift += 7
        if byte < 0x80:
            yield value
            value = shift = 0
