"""Finds the functions of GnuTLS by their symbols. They take their arguments as OpenSSL's do."""

from witty_insight.capture.ebpf.elf import Elf
from witty_insight.capture.ebpf.locators.site import Site, around, entry

_TRANSFERS = {
    "gnutls_record_recv": "enter_read",
    "gnutls_record_send": "enter_write",
    "gnutls_record_send2": "enter_write",
}


def sites(elf: Elf) -> list[Site]:
    if not elf.functions("gnutls_record_recv"):
        return []
    placed = [Site("enter_close", entry(elf, end)) for end in elf.functions("gnutls_deinit")]
    for name, program in _TRANSFERS.items():
        for function in elf.functions(name):
            placed += around(elf, function, program)
    return placed
