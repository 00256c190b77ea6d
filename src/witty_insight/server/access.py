"""Who may read: on loopback the store's owner and root, and anyone with the bearer token."""

import hashlib
import hmac
import os
import re
import secrets
import sys
from collections import deque
from contextlib import suppress
from ipaddress import IPv6Address, ip_address
from pathlib import Path

from starlette.exceptions import HTTPException
from starlette.requests import Request

from witty_insight.errors import WittyError
from witty_insight.paths import settings_folder

_MOST_LOGINS = 1000
_PROXY_HEADER = re.compile(r"(x-)?forwarded|x-real-ip|x-original-|x-envoy-|cf-|tailscale-|via$|.*client-ip$")
_ESTABLISHED = "01"
_SOCKET_TABLES = Path("/proc/net")


def token_path() -> Path:
    return settings_folder() / "token"


def load_token() -> str:
    """Made on first use."""
    path = token_path()
    try:
        if not path.exists():
            path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            path.touch(mode=0o600)
        if path.stat().st_mode & 0o007:
            raise WittyError(f"other users can read the token in {path}; delete it, and a new one is made")
        if not path.read_text().strip():
            path.write_text(secrets.token_urlsafe(32) + "\n")
        return path.read_text().strip()
    except OSError as error:
        raise WittyError(
            f"cannot keep the token in {path}: {error.strerror}; set XDG_CONFIG_HOME to a folder of yours"
        ) from None


def cookie_name(request: Request) -> str:
    """A browser has one set of cookies for all ports of a host, and each may be another server."""
    port = re.search(r":([0-9]+)\Z", request.headers.get("host", ""))
    return f"witty_insight{port[1] if port else ''}"


def cookie_in(request: Request) -> str:
    return request.cookies.get(cookie_name(request), "")


def _hashed(cookie: str) -> bytes:
    return hashlib.sha256(cookie.encode()).digest()


class Gate:
    def __init__(self, token: str, store: Path | None) -> None:
        """With no store, nobody is its owner, and all need the token."""
        self._token, self._store = token.encode(), store
        self._logins: deque[bytes] = deque(maxlen=_MOST_LOGINS)
        """Hashes of the cookies, so that the time of a look-up tells nothing about them."""

    def log_in(self) -> str:
        """Gives a cookie of its own to each browser. It works until that one logs out, or the server ends."""
        self._logins.append(_hashed(cookie := secrets.token_urlsafe(32)))
        return cookie

    def log_out(self, request: Request) -> None:
        with suppress(ValueError):
            self._logins.remove(_hashed(cookie_in(request)))

    def is_token(self, offered: str) -> bool:
        return hmac.compare_digest(offered.strip().encode(), self._token)

    def check_origin(self, request: Request) -> None:
        """Another site's page may link to ours, and do nothing else."""
        headers = request.headers
        if site := headers.get("sec-fetch-site"):
            is_link = request.method == "GET" and headers.get("sec-fetch-dest") == "document"
            is_ours = site in ("same-origin", "none") or is_link
        else:
            hosts = (headers.get("host"), headers.get("x-forwarded-host"))
            is_ours = "origin" not in headers or headers["origin"].partition("://")[2] in hosts
        if not is_ours:
            raise HTTPException(403, "Requests from another site's page are refused.")

    def admits(self, request: Request) -> bool:
        scheme, _, offered = request.headers.get("authorization", "").partition(" ")
        if scheme.lower() == "bearer" and self.is_token(offered):
            return True
        return _hashed(cookie_in(request)) in self._logins or self._is_owner(request)

    def _is_owner(self, request: Request) -> bool:
        # A proxy on this machine speaks for others. Unless told otherwise, nginx shows itself only by its version.
        if request.scope["http_version"] == "1.0" or any(map(_PROXY_HEADER.match, request.headers)):
            return False
        # A web page can point a name of its own at loopback.
        host = re.sub(r":\d+\Z", "", request.headers.get("host", "")).strip("[]").lower()
        client, server = request.scope.get("client"), request.scope.get("server")
        if not (self._store and client and server and _is_loopback(client[0]) and _is_loopback(host)):
            return False
        owner = self._store.stat().st_uid if self._store.exists() else os.getuid()
        return peer_uid(client, server) in (0, owner)


def _is_loopback(host: str) -> bool:
    try:
        return host == "localhost" or ip_address(host).is_loopback
    except ValueError:
        return False


def peer_uid(client: tuple[str, int], server: tuple[str, int]) -> int | None:
    """The user whose socket is at the other end, from the kernel's table."""
    if not _SOCKET_TABLES.exists():
        return os.getuid() if _is_own_socket(client, server) else None
    for table, version in (("tcp", 4), ("tcp6", 6)):
        wanted = [_table_address(*client, version), _table_address(*server, version), _ESTABLISHED]
        try:
            lines = (_SOCKET_TABLES / table).read_text().splitlines()
        except OSError:
            continue
        for fields in map(str.split, lines):
            # Once a socket is closed the table gives it to root, so only an open one counts.
            if fields[1:4] == wanted:
                return int(fields[7])
    return None


def _is_own_socket(client: tuple[str, int], server: tuple[str, int]) -> bool:
    """Where there is no table, as on macOS, we can still look into our own user's processes."""
    import psutil

    for process in psutil.process_iter():
        with suppress(psutil.Error):
            if process.uids().real == os.getuid() and any(
                (found.laddr, found.raddr) == (tuple(client), tuple(server))
                for found in process.net_connections("tcp")
            ):
                return True
    return False


def _table_address(host: str, port: int, version: int) -> str:
    address = ip_address(host)
    packed = IPv6Address(f"::ffff:{host}").packed if address.version < version else address.packed
    words = (int.from_bytes(packed[at : at + 4], sys.byteorder) for at in range(0, len(packed), 4))
    return "".join(f"{word:08X}" for word in words) + f":{port:04X}"
