"""A certificate authority for one run. Its key is only ever in this process's memory."""

import secrets
import ssl
import tempfile
from contextlib import suppress
from functools import cache, lru_cache
from typing import NamedTuple

import trustme
from cryptography.hazmat.primitives import serialization


class Hello(NamedTuple):
    server_name: str | None
    protocol: str | None
    """The best application protocol that the client offers, with h2 before http/1.1."""


class Authority:
    def __init__(self) -> None:
        self._authority = trustme.CA(
            organization_name="witty-insight", organization_unit_name=secrets.token_hex(8)
        )
        self.certificate = self._authority.cert_pem.bytes()
        self.context = lru_cache(maxsize=256)(self._make_context)

    def _make_context(self, name: str, protocols: tuple[str, ...]) -> ssl.SSLContext:
        leaf = self._authority.issue_cert(name)
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        # The ssl module loads a key only from a file, so the file gets an encrypted one.
        password = secrets.token_hex(32).encode()
        key = serialization.load_pem_private_key(leaf.private_key_pem.bytes(), None).private_bytes(
            serialization.Encoding.PEM,
            serialization.PrivateFormat.PKCS8,
            serialization.BestAvailableEncryption(password),
        )
        with tempfile.NamedTemporaryFile() as file:
            file.write(key + leaf.cert_chain_pems[0].bytes())
            file.flush()
            context.load_cert_chain(file.name, password=password)
        if protocols:
            context.set_alpn_protocols(protocols)
        return context


def read_hello(record: bytes) -> Hello | None:
    """Has OpenSSL read a copy of the ClientHello in a trial handshake. Returns None if OpenSSL refuses it."""
    names: list[str | None] = [None]
    context = _trial_context()
    context.sni_callback = lambda _socket, name, _context: names.append(name)
    incoming = ssl.MemoryBIO()
    incoming.write(record)
    trial = context.wrap_bio(incoming, ssl.MemoryBIO(), server_side=True)
    try:
        with suppress(ssl.SSLWantReadError):
            trial.do_handshake()
    except ssl.SSLError:
        return None
    return Hello(names[-1], trial.selected_alpn_protocol())


@cache
def _trial_context() -> ssl.SSLContext:
    return Authority().context("hello.invalid", ("h2", "http/1.1"))
