"""Finds OpenSSL and its forks by their symbols, and a stripped OpenSSL 3 by the names in its error reports."""

import re

from witty_insight.capture.ebpf.elf import X86_64, Elf, Function
from witty_insight.capture.ebpf.locators import stripped, x86
from witty_insight.capture.ebpf.locators.site import Site, around, entry, only

_TRANSFERS = {
    "SSL_read": "enter_read",
    "SSL_read_ex": "enter_read_ex",
    "SSL_write": "enter_write",
    "SSL_write_ex": "enter_write_ex",
    "SSL_write_ex2": "enter_write_ex2",
}
# After either of these calls, the same pointer stands for another connection.
_ENDS = ("SSL_free", "SSL_clear")

# endbr64, then `sub rsp, N` or `push rbp; mov rbp, rsp`, then a call: no argument has been touched.
_FORWARDS = re.compile(rb"(?:\xf3\x0f\x1e\xfa)?(?:\x48\x83\xec.|\x55\x48\x89\xe5)\xe8(....)", re.DOTALL)


def sites(elf: Elf) -> list[Site]:
    if elf.functions("SSL_write") or elf.functions("SSL_write_ex"):
        return _by_symbols(elf)
    return _by_error_reports(elf) if elf.mentions(b"ssl/ssl_lib.c\0") else []


def _by_symbols(elf: Elf) -> list[Site]:
    found = {name: elf.functions(name) for name in _TRANSFERS}
    for plain, extended in (("SSL_read", "SSL_read_ex"), ("SSL_write", "SSL_write_ex")):
        if worker := _shared_worker(elf, found[plain], found[extended]):
            found[plain], found[extended] = set(), {worker}
    placed = [Site("enter_close", entry(elf, end)) for name in _ENDS for end in elf.functions(name)]
    for name, functions in found.items():
        for function in functions:
            placed += around(elf, function, _TRANSFERS[name])
    return placed


def _shared_worker(elf: Elf, plain: set[Function], extended: set[Function]) -> Function | None:
    """The inner function that both forms call, if it provably takes the arguments of the `_ex` form.

    It starts with a `push`, which the kernel emulates. The public ones start with an instruction that it
    must single-step, at several times the cost.
    """
    if elf.machine != X86_64 or len(plain) != 1 or len(extended) != 1:
        return None
    (caller,), (forwarder,) = plain, extended
    call = _FORWARDS.match(x86.code_of(elf, forwarder))
    if not call:
        return None
    worker = elf.address_of(forwarder.offset) + call.end() + int.from_bytes(call[1], "little", signed=True)
    return Function(elf.offset_of(worker), 0) if worker in x86.callees(elf, caller) else None


def _by_error_reports(elf: Elf) -> list[Site]:
    """Each error that OpenSSL 3 raises carries `__func__`, so a function is the code that refers to its name."""
    # SSL_free raises no error and cannot be found, so the reset of a new connection marks the end of the old one.
    reset = "ossl_ssl_connection_reset" if elf.mentions(b"ossl_ssl_connection_reset\0") else "SSL_clear"
    names = {
        elf.address_of(offset): name
        for name in ("ssl_read_internal", "ssl_write_internal", reset)
        for offset in elf.find(name.encode() + b"\0", elf.named(b".rodata"))
    }
    users = stripped.users(elf, names)

    def function(name: str) -> Function:
        return only(name, (user for address in names if names[address] == name for user in users[address]))

    return [
        Site("enter_close", entry(elf, function(reset))),
        *around(elf, function("ssl_read_internal"), "enter_read_ex"),
        *around(elf, function("ssl_write_internal"), "enter_write_internal"),
    ]
