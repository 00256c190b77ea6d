"""Makes the command's programs trust the proxy, without making them trust any server that they did not before.

Each CA variable gets its own file. Real authorities are grouped by the variables that name them, and the proxy has
one authority for each group. So it vouches for a server only to programs that would accept that server itself.
"""

import base64
import os
import re
import ssl
from collections.abc import Mapping
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import NamedTuple

import certifi

from witty_insight.capture.proxy.authority import Authority


class _Habit(NamedTuple):
    """How the programs that read a variable choose their authorities."""

    fallbacks: tuple[str, ...] = ()
    """The variables that they read if this one is not set."""
    keeps_system: bool = False
    reads_folder: bool = False
    """Whether SSL_CERT_DIR counts too."""
    is_needed: bool = True
    """If false, the variable is changed only if the user has set it, since it would override a settings file."""


_REQUESTS = ("REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE")
_HABITS = {
    "SSL_CERT_FILE": _Habit(keeps_system=True, reads_folder=True),
    "CURL_CA_BUNDLE": _Habit(("SSL_CERT_FILE",), keeps_system=True, reads_folder=True),
    "CODEX_CA_CERTIFICATE": _Habit(("SSL_CERT_FILE",), keeps_system=True, reads_folder=True),
    "NODE_EXTRA_CA_CERTS": _Habit(keeps_system=True),
    "DENO_CERT": _Habit(keeps_system=True),
    "REQUESTS_CA_BUNDLE": _Habit(_REQUESTS),
    "AWS_CA_BUNDLE": _Habit(_REQUESTS),
    "GRPC_DEFAULT_SSL_ROOTS_FILE_PATH": _Habit(),
    "HTTPLIB2_CA_CERTS": _Habit(),
    "CARGO_HTTP_CAINFO": _Habit(("SSL_CERT_FILE",), keeps_system=True),
    "GIT_SSL_CAINFO": _Habit(keeps_system=True, is_needed=False),
    "PIP_CERT": _Habit(is_needed=False),
}
_PEM = re.compile(rb"-----BEGIN ((?:TRUSTED )?CERTIFICATE)-----([\w+/=\s]+)-----END \1-----")
_NAMED_BY_HASH = "????????.[0-9]"

_Certificates = dict[bytes, bytes]
"""Maps each certificate in DER to the same in PEM."""


class Trust:
    def __init__(
        self, environment: Mapping[str, str], folder: Path, everyones: Authority | None = None
    ) -> None:
        """Writes the command's files into `folder`. All its programs are made to trust `everyones`."""
        trusted = {
            name: _trusted_through(name, environment)
            for name, habit in _HABITS.items()
            if habit.is_needed or environment.get(name)
        }
        everyone = {der: pem for certificates in trusted.values() for der, pem in certificates.items()}
        circles = {der: tuple(name for name in trusted if der in trusted[name]) for der in everyone}
        stand_ins = {circle: Authority() for circle in set(circles.values())}
        self._stand_ins = {der: stand_ins[circle] for der, circle in circles.items()}
        self._file = folder / "servers.pem"
        self._file.write_bytes(b"\n".join(everyone.values()))
        self.context = cache(self.new_context)
        self.variables: dict[str, str] = {}
        # A variable whose file holds no certificate is left as the user set it.
        for name in filter(trusted.get, trusted):
            ours = [authority.certificate for circle, authority in stand_ins.items() if name in circle]
            ours += [everyones.certificate] if everyones else []
            file = folder / f"{name.lower()}.pem"
            file.write_bytes(b"\n".join([*trusted[name].values(), *ours]))
            file.chmod(0o644)
            self.variables[name] = str(file)
        folder.chmod(0o755)  # The command may change its user, and nothing here is secret.

    def new_context(self, protocols: tuple[str, ...] = ()) -> ssl.SSLContext:
        """A context that verifies a server's name, and accepts any authority that one of the programs trusts."""
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        context.hostname_checks_common_name = False  # Go would refuse that.
        context.load_verify_locations(self._file)
        if protocols:
            context.set_alpn_protocols(protocols)
        return context

    def stand_in_for(self, verified: ssl.SSLObject) -> Authority:
        """Our authority that is trusted by the same programs as the root of this server's certificate."""
        # The method is public only from Python 3.13.
        root = ssl.PEM_cert_to_DER_cert(verified._sslobj.get_verified_chain()[-1].public_bytes())  # type: ignore[attr-defined]
        # OpenSSL's "trusted certificate" has its settings after the certificate.
        return self._stand_ins.get(root) or next(
            authority for der, authority in self._stand_ins.items() if der.startswith(root)
        )


def _trusted_through(name: str, environment: Mapping[str, str]) -> _Certificates:
    habit = _HABITS[name]
    named = next(filter(None, map(environment.get, (name, *habit.fallbacks))), None)
    places = [named] if named else []
    if habit.keeps_system or not named:
        system = ssl.get_default_verify_paths()
        found = [place for place in (system.openssl_cafile, system.openssl_capath) if _read(place)]
        # Some builds of Python, those for macOS among them, do not find the system's.
        places += found or [certifi.where()]
    if habit.reads_folder:
        places += filter(None, environment.get("SSL_CERT_DIR", "").split(os.pathsep))
    return {der: pem for place in places for der, pem in _read(place).items()}


@cache
def _read(place: str) -> _Certificates:
    """Reads the certificates in a file, or in a folder that is laid out as OpenSSL expects."""
    found = {}
    for file in Path(place).glob(_NAMED_BY_HASH) if os.path.isdir(place) else [Path(place)]:  # noqa: PTH112
        with suppress(OSError, ValueError):
            for block in _PEM.finditer(file.read_bytes()):
                found[base64.b64decode(block[2])] = block[0]
    return found
