"""The HTTP API."""

import errno
import signal
import socket
import ssl
from collections.abc import Callable
from ipaddress import ip_address
from pathlib import Path

import uvicorn

from witty_insight.errors import WittyError
from witty_insight.paths import Place
from witty_insight.query import open_store
from witty_insight.server.access import Gate, load_token, token_path
from witty_insight.server.routes import make_app

_MOST_CONNECTIONS = 512


def serve(
    path: Place,
    host: str,
    port: int,
    tls_cert: str | None = None,
    tls_key: str | None = None,
    require_token: bool = False,
    announce: Callable[[str], None] = lambda message: None,
) -> None:
    """Blocks until SIGINT or SIGTERM."""
    with open_store(path) as store:
        store.is_empty()
    owned = path if isinstance(path, Path) and not require_token else None
    # No access log, since a query may hold anything; no forwarded headers, since the peer decides access.
    config = uvicorn.Config(
        make_app(path, Gate(load_token(), owned)),
        log_level="warning",
        access_log=False,
        proxy_headers=False,
        ws="none",
        http="h11",
        limit_concurrency=_MOST_CONNECTIONS,
        ssl_certfile=tls_cert,
        ssl_keyfile=tls_key,
    )
    try:
        config.load()
    except OSError as error:
        cause = "they are not a PEM chain and its key" if isinstance(error, ssl.SSLError) else error.strerror
        raise WittyError(f"cannot use --tls-cert and --tls-key: {cause}") from None
    server = uvicorn.Server(config)
    # Until uvicorn sets its own handler, Ctrl-C would be an exception that its start can swallow.
    signal.signal(signal.SIGINT, server.handle_exit)
    with _listen(host, port) as listener:
        address, port = listener.getsockname()[:2]
        url = f"http{'s' if tls_cert else ''}://{f'[{address}]' if ':' in address else address}:{port}"
        who = "other users and hosts" if owned else "all"
        announce(f"serving {path} at {url}; {who} need the bearer token in {token_path()}")
        if not tls_cert and not ip_address(address).is_loopback:
            announce(
                "the token and the trajectories cross the network unencrypted; add --tls-cert and --tls-key"
            )
        server.run(sockets=[listener])


def _listen(host: str, port: int) -> socket.socket:
    try:
        return socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        if error.errno == errno.EADDRINUSE:
            raise WittyError(
                f"port {port} on {host} is in use; stop what listens there, or choose another with --port"
            ) from None
        cause = str(error.strerror).partition(" (while")[0]
        raise WittyError(f"cannot listen on {host} port {port}: {cause}; check --host and --port") from None
