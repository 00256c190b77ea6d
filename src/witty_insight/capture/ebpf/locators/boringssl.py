"""Finds the functions of a stripped BoringSSL, as in Bun, by the errors that they raise."""

from witty_insight.capture.ebpf.elf import Elf
from witty_insight.capture.ebpf.locators import stripped
from witty_insight.capture.ebpf.locators.site import Site, around, entry, only

# Reasons from the public headers.
_SHOULD_NOT_HAVE_BEEN_CALLED = 66
_BAD_LENGTH = 111
_HANDSHAKE_FAILURE = 215
_WRONG_CIPHER_RETURNED = 242


def sites(elf: Elf) -> list[Site]:
    source = elf.strings(b"ssl/ssl_lib.cc")
    if not source or elf.functions("SSL_write"):
        return []
    raised, callees = stripped.raised_errors(elf, source), stripped.instructions_of(elf).callees
    transfers = {function for function in raised if _HANDSHAKE_FAILURE in raised[function]}
    write = only("SSL_write", (function for function in transfers if _BAD_LENGTH in raised[function]))
    fill = elf.address_of(only("ssl_read_impl", transfers - {write}).offset)
    refusers = (function for function in raised if raised[function] == {_SHOULD_NOT_HAVE_BEEN_CALLED})
    read = only("SSL_read", (function for function in refusers if fill in callees(elf, function)))
    # SSL_free raises no error and SSL_new is inlined, so a new handshake marks the end of the old connection.
    raised = stripped.raised_errors(elf, elf.strings(b"ssl/handshake_client.cc"))
    greeters = (function for function in raised if _WRONG_CIPHER_RETURNED in raised[function])
    return [
        Site("enter_handshake", entry(elf, only("ssl_client_handshake", greeters))),
        *around(elf, read, "enter_read"),
        *around(elf, write, "enter_write"),
    ]
