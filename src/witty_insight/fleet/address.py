"""Where a fleet is, and how to be let in. No message here may repeat a credential."""

import os
import re
import ssl
from contextlib import suppress
from ipaddress import ip_address
from pathlib import Path
from typing import NamedTuple
from urllib.parse import urlsplit

from witty_insight.errors import WittyError

_PREFIX = re.compile(r"[a-z0-9][a-z0-9_.-]{0,99}")
_VARIABLES = "WITTY_INSIGHT_FLEET_USER and WITTY_INSIGHT_FLEET_PASSWORD, or WITTY_INSIGHT_FLEET_CREDENTIALS"


class FleetAddress(NamedTuple):
    is_tls: bool
    host: str
    port: int
    prefix: str

    def __str__(self) -> str:
        host = f"[{self.host}]" if ":" in self.host else self.host
        return f"http{'s' * self.is_tls}://{host}:{self.port}/{self.prefix}"


def parse(url: str) -> FleetAddress:
    if "@" in url:
        raise WittyError(
            f"a fleet's URL may not hold credentials, which others can see there; set {_VARIABLES}"
        )
    with suppress(ValueError):
        parts = urlsplit(url)
        prefix, is_tls = parts.path.strip("/"), parts.scheme == "https"
        if (
            parts.scheme in ("http", "https")
            and parts.hostname
            and _PREFIX.fullmatch(prefix)
            and not parts.query
        ):
            return FleetAddress(is_tls, parts.hostname, parts.port or (443 if is_tls else 80), prefix)
    raise WittyError(
        "a fleet's URL is http(s)://HOST:PORT/PREFIX, with a PREFIX of a-z, 0-9, dots and dashes"
    )


def credentials(address: FleetAddress) -> bytes | None:
    """As `user:password`."""
    user, file = (os.environ.get(f"WITTY_INSIGHT_FLEET_{name}") for name in ("USER", "CREDENTIALS"))
    found = os.fsencode(f"{user}:{os.environ.get('WITTY_INSIGHT_FLEET_PASSWORD', '')}") if user else None
    if file and not user:
        try:
            found = Path(file).expanduser().read_text("utf-8-sig").strip("\r\n").encode()
        except (OSError, ValueError):
            raise WittyError(
                "cannot read the file that WITTY_INSIGHT_FLEET_CREDENTIALS names as text"
            ) from None
        if b":" not in found or b"\n" in found:
            raise WittyError(
                "the file that WITTY_INSIGHT_FLEET_CREDENTIALS names must be one line, USER:PASSWORD"
            )
    if found and not address.is_tls and not _is_loopback(address.host):
        raise WittyError(f"the credentials would go to {address} unencrypted; use https")
    return found


def trust(authorities: str | None) -> ssl.SSLContext:
    try:
        return ssl.create_default_context(cafile=authorities or None)
    except OSError:
        raise WittyError("WITTY_INSIGHT_FLEET_CA does not name a readable file of PEM certificates") from None


def refused(address: FleetAddress) -> WittyError:
    return WittyError(
        f"the cluster at {address} refused the credentials, or their rights; check {_VARIABLES}"
    )


def _is_loopback(host: str) -> bool:
    with suppress(ValueError):
        return host == "localhost" or ip_address(host).is_loopback
    return False
