"""Connections to servers, through the user's own proxy where they have one."""

import asyncio
import base64
import ssl
import urllib.request
from collections.abc import Callable, Mapping
from ipaddress import ip_address, ip_network
from typing import NamedTuple, Protocol
from urllib.parse import SplitResult, unquote, urlsplit

from witty_insight.capture.proxy.heads import status_of
from witty_insight.capture.proxy.streams import Stream
from witty_insight.errors import WittyError

_DEFAULT_PORTS = {"http": 80, "https": 443}


class Address(NamedTuple):
    hostname: str
    port: int

    @classmethod
    def of(cls, url: SplitResult) -> "Address":
        """Raises ValueError for a URL with no host, or a bad port."""
        if not url.hostname:
            raise ValueError("no host")
        return cls(url.hostname, url.port or _DEFAULT_PORTS.get(url.scheme, 80))

    def __str__(self) -> str:
        return f"[{self.hostname}]:{self.port}" if ":" in self.hostname else f"{self.hostname}:{self.port}"


class Trusting(Protocol):
    @property
    def context(self) -> Callable[[], ssl.SSLContext]:
        """Gives the context that verifies servers."""


class Routes:
    """The user's proxy settings. Raises WittyError for one that could not be honoured."""

    def __init__(self, settings: Mapping[str, str] | None = None) -> None:
        settings = urllib.request.getproxies() if settings is None else settings
        self._direct = [name.strip().lower() for name in settings.get("no", "").split(",") if name.strip()]
        self._proxies: dict[str, SplitResult] = {}
        for scheme in _DEFAULT_PORTS:
            if url := settings.get(scheme) or settings.get("all"):
                self._proxies[scheme] = _read_proxy(scheme, url)

    def proxy_for(self, scheme: str, address: Address) -> SplitResult | None:
        is_direct = any(_covers(name, address) for name in self._direct)
        return None if is_direct else self._proxies.get(scheme)


def _read_proxy(scheme: str, url: str) -> SplitResult:
    try:
        proxy = urlsplit(url if "://" in url else f"http://{url}")
        Address.of(proxy)
    except ValueError:
        raise WittyError(f"your proxy setting for {scheme} is not a URL; mend or unset it") from None
    if proxy.scheme not in _DEFAULT_PORTS:
        raise WittyError(
            f"your proxy for {scheme} is {proxy.scheme}, and only an http or https one can follow ours; "
            f"set {scheme.upper()}_PROXY to one, or use --capture ebpf"
        )
    return proxy


def _covers(name: str, address: Address) -> bool:
    """Whether an entry of NO_PROXY names an address."""
    try:
        return ip_address(address.hostname) in ip_network(name, strict=False)
    except ValueError:
        domain = name.lstrip("*.")
        return not domain or any(
            f".{hostname}".endswith(f".{domain}") for hostname in (address.hostname, str(address))
        )


def credentials_line(proxy: SplitResult) -> bytes:
    if proxy.username is None:
        return b""
    secret = f"{unquote(proxy.username)}:{unquote(proxy.password or '')}".encode()
    return b"Proxy-Authorization: Basic " + base64.b64encode(secret) + b"\r\n"


class TunnelRefused(ConnectionError):
    """The user's own proxy refused the tunnel. Its answer can still be read from `proxy`."""

    def __init__(self, proxy: Stream) -> None:
        self.proxy = proxy


async def open_proxy(proxy: SplitResult, trust: Trusting) -> Stream:
    context = trust.context() if proxy.scheme == "https" else None
    return Stream(*await asyncio.open_connection(*Address.of(proxy), ssl=context))


async def open_tunnel(address: Address, proxy: SplitResult | None, trust: Trusting) -> Stream:
    """Raises OSError if the server cannot be reached."""
    if proxy is None:
        return Stream(*await asyncio.open_connection(*address, happy_eyeballs_delay=0.25))
    server = await open_proxy(proxy, trust)
    try:
        target = str(address).encode()
        server.write(b"CONNECT %s HTTP/1.1\r\nHost: %s\r\n%s\r\n" % (target, target, credentials_line(proxy)))
        head = await server.read_head()
    except BaseException:
        server.close()
        raise
    if (status_of(head) or 0) // 100 != 2:
        server.unread(head)
        raise TunnelRefused(server)
    return server


async def open_server(routes: Routes, trust: Trusting, address: Address, is_secure: bool) -> Stream:
    """A connection on which to speak HTTP/1.1 to a server. Raises OSError."""
    server = await open_tunnel(address, routes.proxy_for("https" if is_secure else "http", address), trust)
    if is_secure:
        await server.writer.start_tls(trust.context(), server_hostname=address.hostname)
    return server
