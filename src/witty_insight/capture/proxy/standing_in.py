"""Serves the proxy's clients while a stand-in answers their model calls."""

import socket
from contextlib import closing
from functools import partial

from witty_insight.capture.proxy import upstream
from witty_insight.capture.proxy.authority import Authority, read_hello
from witty_insight.capture.proxy.stand_in import StandIn
from witty_insight.capture.proxy.streams import Stream, peek_record
from witty_insight.capture.proxy.tap import Tap
from witty_insight.capture.proxy.trust import Trust
from witty_insight.capture.proxy.upstream import Address, Routes
from witty_insight.model.exchange import Process

HTTP1 = ("http/1.1",)


class StandingIn:
    def __init__(
        self, stand_in: StandIn, authority: Authority, tap: Tap, trust: Trust, routes: Routes
    ) -> None:
        """Every program of the command must trust `authority`."""
        self.replaces, self._stand_in, self._authority, self._tap = (
            stand_in.replaces,
            stand_in,
            authority,
            tap,
        )
        self._connect = partial(upstream.open_server, routes, trust)

    async def tunnel(self, client: socket.socket, address: Address, process: Process | None) -> None:
        """Takes a tunnel that has no server behind it."""
        record = await peek_record(client)
        hello = record and read_hello(record)
        context = self._authority.context(hello.server_name or address.hostname, HTTP1) if hello else None
        with closing(await Stream.accepted(client, context)) as near:
            await self.serve(near, f"{'https' if hello else 'http'}://{address}", process)

    async def serve(self, client: Stream, origin: str, process: Process | None) -> None:
        with self._tap.watching(process, tls=origin.startswith("https")) as see:
            await self._stand_in.serve(client, origin, see, self._connect, process)
