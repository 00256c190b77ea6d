"""Finds rustls on aws-lc. Rust has no stable calling convention, so the probes go on the C code that encrypts."""

from witty_insight.capture.ebpf.elf import Elf
from witty_insight.capture.ebpf.locators import stripped
from witty_insight.capture.ebpf.locators.site import NotLocated, Site, around, entry, only

# Reasons from the public headers.
_BAD_DECRYPT = 101
_INVALID_OPERATION = 112
_TOO_LARGE = 117
_UNSUPPORTED_KEY_SIZE = 120


def sites(elf: Elf) -> list[Site]:
    source = [
        address for address, name in elf.strings(b"fipsmodule/cipher/aead.c").items() if b"aws-lc" in name
    ]
    if not source or not elf.mentions(b"rustls"):
        return []
    raised = stripped.raised_errors(elf, source)
    seal = only("EVP_AEAD_CTX_seal", (function for function in raised if _TOO_LARGE in raised[function]))
    open_ = only("EVP_AEAD_CTX_open", (function for function in raised if _BAD_DECRYPT in raised[function]))
    # Only AES-GCM in TLS 1.2 uses this function, so a program without that version lacks it.
    scatters = [function for function in raised if _INVALID_OPERATION in raised[function]]
    scatter = [only("EVP_AEAD_CTX_seal_scatter", scatters)] if scatters else []
    # EVP_AEAD_CTX_init either calls its `_with_direction` form or holds a copy of it.
    inits = [function for function in raised if _UNSUPPORTED_KEY_SIZE in raised[function]]
    if len(inits) not in (1, 2):
        raise NotLocated(f"{len(inits)} functions look like EVP_AEAD_CTX_init")
    return [
        *(Site("rustls_new_key", entry(elf, init)) for init in inits),
        *around(elf, open_, "rustls_enter_open", "rustls_leave_open"),
        Site("rustls_seal", entry(elf, seal)),
        *(Site("rustls_seal_scatter", entry(elf, function)) for function in scatter),
    ]
