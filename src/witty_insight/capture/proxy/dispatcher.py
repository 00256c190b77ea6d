"""Serves one client of the proxy: a tunnel, or plain HTTP requests."""

import asyncio
import base64
import hmac
import socket
from contextlib import closing, suppress
from functools import partial

from witty_insight.capture.proxy import upstream
from witty_insight.capture.proxy.heads import ProxyRequest
from witty_insight.capture.proxy.peers import Peers
from witty_insight.capture.proxy.plain import PlainVisit
from witty_insight.capture.proxy.standing_in import StandingIn
from witty_insight.capture.proxy.streams import BROKEN, Stream, carry, reset_on_close, take_head
from witty_insight.capture.proxy.tap import Tap
from witty_insight.capture.proxy.trust import Trust
from witty_insight.capture.proxy.tunnels import Tunnels
from witty_insight.capture.proxy.upstream import Address, Routes
from witty_insight.model.exchange import Process

_ESTABLISHED = b"HTTP/1.1 200 Connection established\r\n\r\n"
_WHO_ARE_YOU = (
    b'HTTP/1.1 407 Proxy Authentication Required\r\nProxy-Authenticate: Basic realm="witty-insight"\r\n'
    b"Content-Length: 0\r\nConnection: close\r\n\r\n"
)


class Dispatcher:
    def __init__(
        self,
        tap: Tap,
        trust: Trust,
        routes: Routes,
        peers: Peers,
        credentials: str,
        standing_in: StandingIn | None = None,
    ) -> None:
        self._tap = tap
        self._trust = trust
        self._routes = routes
        self._peers = peers
        self._tunnels = Tunnels(tap, trust, standing_in)
        self._standing_in = standing_in
        self._credentials = base64.b64encode(credentials.encode())

    async def serve(self, client: socket.socket) -> None:
        with client:
            try:
                client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                request = ProxyRequest(head := await take_head(client))
                # The password keeps other users of this machine from adding calls or using the user's own proxy.
                if not hmac.compare_digest(request.credentials, self._credentials):
                    await asyncio.get_running_loop().sock_sendall(client, _WHO_ARE_YOU)
                    return
                lookup = asyncio.create_task(self._process_at(client.getpeername()[1]))
                if self._standing_in and not request.is_tunnel:
                    with closing(await Stream.accepted(client)) as near:
                        near.unread(head)
                        await self._standing_in.serve(near, "", await lookup)
                else:
                    await (self._tunnel if request.is_tunnel else self._plain)(client, request, lookup)
            except BROKEN:
                # Any answer would look like the server's. A reset is the nearest thing to a refused connection.
                with suppress(OSError):
                    reset_on_close(client)

    async def _process_at(self, port: int) -> Process | None:
        return await asyncio.to_thread(self._peers.process_at, port) if self._tap.is_recording else None

    async def _tunnel(
        self, client: socket.socket, request: ProxyRequest, lookup: asyncio.Task[Process | None]
    ) -> None:
        address = Address.of(request.url)
        connect = partial(
            upstream.open_tunnel, address, self._routes.proxy_for("https", address), self._trust
        )
        standing_in = self._standing_in
        try:
            server = None if standing_in and standing_in.replaces(address) else await connect()
        except upstream.TunnelRefused as refusal:
            with closing(refusal.proxy), closing(await Stream.accepted(client)) as near:
                await carry(near, refusal.proxy)
            return
        except OSError:
            # The model may have had another address when it was recorded, and there may be no network.
            if not standing_in:
                raise
            server = None
        if server is None:
            assert standing_in
            process = await lookup
            await asyncio.get_running_loop().sock_sendall(client, _ESTABLISHED)
            await standing_in.tunnel(client, address, process)
            return
        with closing(server):
            process = await lookup
            await asyncio.get_running_loop().sock_sendall(client, _ESTABLISHED)
            await self._tunnels.serve(client, server, address, process, connect)

    async def _plain(
        self, client: socket.socket, first: ProxyRequest, lookup: asyncio.Task[Process | None]
    ) -> None:
        request: ProxyRequest | None = first
        with closing(await Stream.accepted(client)) as near:
            while request and not request.is_tunnel:
                address, is_secure = Address.of(request.url), request.url.scheme == "https"
                proxy = self._routes.proxy_for(request.url.scheme, address)
                # Through a tunnel, an https URL is not shown to the user's own proxy.
                forwarder = None if is_secure else proxy
                if forwarder:
                    server = await upstream.open_proxy(forwarder, self._trust)
                else:
                    server = await upstream.open_tunnel(address, proxy, self._trust)
                with closing(server), self._tap.watching(await lookup, tls=False) as see:
                    # Some clients leave TLS to their proxy.
                    if is_secure:
                        await server.writer.start_tls(self._trust.context(), server_hostname=address.hostname)
                    request = await PlainVisit(near, server, forwarder, see).carry(request)
