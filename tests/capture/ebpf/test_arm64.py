"""The locators on arm64 files, on any machine. `scripts/test-kernel arm64` tries their probes."""

import re
import struct
import sys
from pathlib import Path

import pytest

from tests.live.go_programs import REVERSE, go_program
from tests.support.parts import require, require_programs
from tests.support.product import succeed
from witty_insight.capture.ebpf.elf import ARM64, Elf
from witty_insight.capture.ebpf.locate import libraries_in
from witty_insight.capture.ebpf.locators import arm64, stripped

RET = 0xD65F03C0


class WithoutSymbols(Elf):
    def functions(self, name):
        return set()


def installed(pattern):
    found = list(Path(sys.prefix).glob(pattern))
    require(found, f"{pattern}: run scripts/setup --all with npm")
    return found[0]


def opened(file):
    elf = WithoutSymbols(file.read_bytes())
    assert elf.machine == ARM64
    return elf


def symbols(file):
    """The address, size and name of each function, as another program reads them."""
    require_programs("readelf")
    table = succeed(["readelf", "--wide", "--syms", "--sym-base=10", "--demangle", file]).stdout
    rows = re.findall(r"^ *\d+: (\w+) +(\d+) FUNC +\w+ +\w+ +\d+ (.+)$", table, re.MULTILINE)
    return [
        (int(address, 16), int(size), re.sub(r"^aws_lc_[\d_]+", "", name)) for address, size, name in rows
    ]


def entries(elf, library):
    sites = libraries_in(elf)[library]
    assert not isinstance(sites, str), sites
    return [(site.program, elf.address_of(site.offset)) for site in sites if not site.on_return]


@pytest.mark.parametrize(
    ("pattern", "library", "expected"),
    [
        (
            "cryptography/hazmat/bindings/_rust*.so",
            "OpenSSL",
            {
                "enter_close": "ossl_ssl_connection_reset",
                "enter_read_ex": "ssl_read_internal",
                "enter_write_internal": "ssl_write_internal",
            },
        ),
        (
            "pyqwest/_pyqwest*.so",
            "rustls",
            {
                "rustls_new_key": "EVP_AEAD_CTX_init_with_direction",
                "rustls_enter_open": "EVP_AEAD_CTX_open",
                "rustls_seal": "EVP_AEAD_CTX_seal",
                "rustls_seal_scatter": "EVP_AEAD_CTX_seal_scatter",
            },
        ),
    ],
)
def test_the_search_finds_what_the_symbols_say(pattern, library, expected):
    file = installed(f"arm64-wheels/{pattern}")
    names = {address: name for address, _, name in symbols(file)}
    assert {program: names[address] for program, address in entries(opened(file), library)} == expected


def test_boringssls_functions_are_told_by_their_errors_and_two_matches_are_refused():
    file = installed("arm64-wheels/curl_cffi/_wrapper*.so")
    elf, names = opened(file), {address: name for address, _, name in symbols(file)}
    raised = stripped.raised_errors(elf, elf.strings(b"ssl/ssl_lib.cc"))
    transfers = {
        names[elf.address_of(one.offset)].partition("(")[0]: one for one in raised if 215 in raised[one]
    }
    assert {name: 111 in raised[one] for name, one in transfers.items()} == {
        "SSL_write": True,
        "ssl_read_impl": False,
    }
    for function in transfers.values():
        assert arm64.by_prologue(elf, function.offset + function.size - 4).offset == function.offset
    # In this build, SSL_read and SSL_peek look alike.
    assert libraries_in(elf) == {"BoringSSL": "2 functions look like SSL_read"}


@pytest.mark.parametrize("mode", ["exe", "pie"])
def test_gos_sites_lie_in_their_functions_and_every_return_has_one(mode):
    file = go_program(REVERSE, mode, "aarch64", stripped=False)
    elf, found = opened(file), {name: range(at, at + size, 4) for at, size, name in symbols(file)}
    methods = {"go_enter_read": "Read", "go_leave_read": "Read", "go_write": "Write", "go_close": "Close"}
    sites = entries(elf, "Go's TLS")
    for program, address in sites:
        assert address in found[f"crypto/tls.(*Conn).{methods.get(program, 'clientHandshake')}"]
    read = found["crypto/tls.(*Conn).Read"]
    returns = [at for at in read if struct.unpack_from("<I", elf.data, elf.offset_of(at)) == (RET,)]
    assert [address for program, address in sites if program == "go_leave_read"] == returns != []
    assert {program for program, _ in sites} == {*methods, "go_handshake"}


def is_branched_to(elf, address):
    """Whether some `bl` or `b` goes there. The upper half of its distance stays the same for 256 KB of code."""
    for section, start, block in elf.blocks(elf.code, overlap=0):
        distance = (address - section.address_of(start)) // 4
        for upper in range((distance - len(block) // 4) >> 16, (distance >> 16) + 1):
            for operation in (0x9400, 0x1400):
                for found in re.finditer(re.escape(struct.pack("<H", operation | upper & 0x3FF)), block):
                    at = found.start() - 2
                    if (
                        at % 4 == 0
                        and upper << 16 | struct.unpack_from("<H", block, at)[0] == distance - at // 4
                    ):
                        return True
    return False


@pytest.mark.parametrize(
    ("pattern", "libraries"),
    [
        ("@oven/bun-linux-aarch64/bin/bun", ["BoringSSL"]),
        ("@anthropic-ai/claude-code-linux-arm64/claude", ["BoringSSL"]),
        ("opencode-linux-arm64/bin/opencode", ["BoringSSL"]),
        ("@openai/codex/vendor/aarch64-*/bin/codex", ["OpenSSL", "rustls"]),
    ],
)
def test_an_agents_sites_are_the_starts_of_functions(pattern, libraries):
    elf = opened(installed(f"arm64/node_modules/{pattern}"))
    assert list(libraries_in(elf)) == libraries
    found = [entry for library in libraries for entry in entries(elf, library)]
    # A key's function may have a second copy that nothing calls, and these two are reached only through a pointer.
    called = {program for program, address in found if is_branched_to(elf, address)}
    assert {program for program, _ in found} - called <= {"enter_handshake", "enter_close"}
