"""Keeps a command that ignores the proxy from connecting to the recorded servers."""

import re
import sys
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple
from urllib.parse import urlsplit

import psutil

from witty_insight.capture.proxy.upstream import Address, Routes
from witty_insight.replay import landlock, private_network

_LOOPBACK = re.compile(r"localhost|127\.[\d.]+|::1|0\.0\.0\.0")
_REACHED_BY_LOOPBACK = ("127.0.0.1", "::1", "0.0.0.0", "::")


class Block(NamedTuple):
    apply: Callable[[], None]
    """Is called in the command's process, before it starts."""
    variables: dict[str, str]
    what: str
    """What the command cannot do, for a message."""


def block(origins: Sequence[str], proxy_url: str) -> Block | None:
    """None if this machine has no means. Servers are told by their ports, since their addresses change."""
    routes, urls = Routes(), [urlsplit(origin) for origin in origins]
    # A client may have the user's own proxy in its settings, and reach the model through that.
    urls += filter(None, [routes.proxy_for(url.scheme, Address.of(url)) for url in urls])
    servers = [Address.of(url) for url in urls]
    ports = {server.port for server in servers}
    if landlock.is_usable():
        what = f"direct connections to port {', '.join(map(str, sorted(ports)))}"
        return Block(partial(landlock.forbid_ports, ports), {}, what)
    if sys.platform != "linux":
        return None
    proxy_port = Address.of(urlsplit(proxy_url)).port
    if not (
        namespaces := private_network.start(proxy_port, sorted(_local_services() - ports - {proxy_port}))
    ):
        return None
    # The proxy is outside, and cannot reach a server that a tool starts inside.
    is_local = any(_LOOPBACK.fullmatch(server.hostname) for server in servers[: len(origins)])
    direct = {} if is_local else dict.fromkeys(("no_proxy", "NO_PROXY"), "localhost,127.0.0.1,::1")
    what = "direct connections to other machines and to the model"
    return Block(partial(private_network.enter, namespaces), direct, what)


def _local_services() -> set[int]:
    listening = (one.laddr for one in psutil.net_connections("tcp") if one.status == psutil.CONN_LISTEN)
    return {address.port for address in listening if address and address.ip in _REACHED_BY_LOOPBACK}
