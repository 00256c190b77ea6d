"""Finds where in a file the probes go. A file may hold several TLS libraries, as Codex does."""

from typing import NamedTuple

from witty_insight.capture.ebpf.elf import Elf
from witty_insight.capture.ebpf.locators import boringssl, gnutls, go, openssl, rustls
from witty_insight.capture.ebpf.locators.site import NotLocated, Site

_LOCATORS = {
    "OpenSSL": openssl.sites,
    "BoringSSL": boringssl.sites,
    "GnuTLS": gnutls.sites,
    "rustls": rustls.sites,
    "Go's TLS": go.sites,
}


class Located(NamedTuple):
    sites: list[Site]
    failures: list[str]
    """For each library in the file that cannot be probed, the reason."""


def locate(elf: Elf) -> Located:
    located = Located([], [])
    for library, sites in libraries_in(elf).items():
        if isinstance(sites, str):
            located.failures.append(f"{library}: {sites}")
        else:
            located.sites.extend(sites)
    return located


def libraries_in(elf: Elf) -> dict[str, list[Site] | str]:
    """Maps each TLS library in the file to its sites, or to the reason why it cannot be probed."""
    found: dict[str, list[Site] | str] = {}
    for library, locator in _LOCATORS.items():
        try:
            sites = locator(elf)
            if not all(_is_code(elf, site.offset) for site in sites):
                raise NotLocated("a function lies outside the code")
        except (NotLocated, ValueError) as error:
            found[library] = str(error)
        else:
            if sites:
                found[library] = sites
    return found


def _is_code(elf: Elf, offset: int) -> bool:
    return any(0 <= offset - section.offset < section.size for section in elf.code)
