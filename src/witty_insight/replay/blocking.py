"""Keeps a command that ignores the proxy from connecting to the recorded servers."""

import os
import re
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import NamedTuple
from urllib.parse import urlsplit

import psutil

from witty_insight.capture.proxy.upstream import Address, Routes
from witty_insight.replay import landlock, private_network

_NAMES_MODEL_SERVER = re.compile(
    r"\w*(?:OPENAI|ANTHROPIC|GEMINI|OLLAMA|LLM)\w*_(?:URL|API_BASE|ENDPOINT|HOST)"
)
_REACHED_BY_LOOPBACK = ("127.0.0.1", "::1", "0.0.0.0", "::")


class Block(NamedTuple):
    apply: Callable[[], None]
    """Is called in the command's process, before it starts."""
    what: str
    """What the command cannot do, for a message."""


def block(origins: Sequence[str], proxy_url: str) -> Block | None:
    """None if this machine has no means. Servers are told by their ports, since their addresses change."""
    ports = _ports_of_models(origins)
    if landlock.is_usable():
        what = f"direct connections to port {', '.join(map(str, sorted(ports)))}"
        return Block(partial(landlock.forbid_ports, ports), what)
    if sys.platform != "linux":
        return None
    proxy_port = Address.of(urlsplit(proxy_url)).port
    if not (
        namespaces := private_network.start(proxy_port, sorted(_local_services() - ports - {proxy_port}))
    ):
        return None
    what = "direct connections to other machines and to the model"
    return Block(partial(private_network.enter, namespaces), what)


def _ports_of_models(origins: Sequence[str]) -> set[int]:
    """The recorded ones, and those to which the environment now points a client."""
    named = (value for name, value in os.environ.items() if _NAMES_MODEL_SERVER.fullmatch(name))
    routes, ports = Routes(), set()
    for origin in (*origins, *(url for url in named if url.startswith(("http://", "https://")))):
        with suppress(ValueError):
            server = Address.of(url := urlsplit(origin))
            # A client may have the user's own proxy in its settings, and reach the model through that.
            proxy = routes.proxy_for(url.scheme, server)
            ports |= {server.port, Address.of(proxy or url).port}
    return ports


def _local_services() -> set[int]:
    listening = (one.laddr for one in psutil.net_connections("tcp") if one.status == psutil.CONN_LISTEN)
    return {address.port for address in listening if address and address.ip in _REACHED_BY_LOOPBACK}
