"""Serves a recording as a base URL, and hands the traffic to a recorder."""

import asyncio
import itertools
import os
import queue
import socket
import ssl
import threading
import time
from collections.abc import Callable, Generator
from contextlib import closing, suppress

import psutil

from witty_insight.capture.proxy import upstream
from witty_insight.capture.proxy.streams import Stream
from witty_insight.capture.source import Batch
from witty_insight.errors import WittyError
from witty_insight.model.exchange import Process
from witty_insight.model.stream import Chunk, Closed, Event, Opened
from witty_insight.replay.serving import Model

HOST = "127.0.0.1"

_Peer = tuple[str, int]


class PortSource:
    has_effects = False

    def __init__(self, model: Model, port: int, is_welcome: Callable[[_Peer, _Peer], bool]) -> None:
        """`is_welcome` takes the addresses of a connection's client and server."""
        self._model, self._is_welcome, self._routes = model, is_welcome, upstream.Routes()
        self._events: queue.SimpleQueue[Event | None] = queue.SimpleQueue()
        self._numbers = itertools.count(1)
        try:
            self._listener = socket.create_server((HOST, port))
        except OSError as error:
            raise WittyError(
                f"cannot listen on port {port}: {os.strerror(error.errno or 0)}; choose another"
            ) from None
        threading.Thread(target=asyncio.run, args=(self._listen(),), daemon=True).start()

    def batches(self, idle_seconds: Callable[[], float]) -> Generator[Batch, None, None]:
        while True:
            events = []
            with suppress(queue.Empty):
                events.append(self._events.get(timeout=idle_seconds()))
                while True:
                    events.append(self._events.get_nowait())
            yield Batch([event for event in events if event], [])
            if None in events:
                return

    def stop(self, status: int | None = None) -> None:
        self._events.put(None)

    def mark(self, status: int) -> None:
        self.stop(status)

    def survivors(self) -> list[int]:
        return []

    def includes(self, pid: int) -> bool:
        return False

    def remarks(self) -> list[str]:
        return []

    def why_no_calls(self) -> str | None:
        return "no client used it as its base URL"

    async def _listen(self) -> None:
        await (await asyncio.start_server(self._serve, sock=self._listener)).serve_forever()

    async def _serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        number, (client, server) = next(self._numbers), map(writer.get_extra_info, ("peername", "sockname"))

        def see(sent: bool, data: bytes) -> None:
            self._events.put(Chunk(number, sent, data, time.time_ns()))

        with closing(Stream(reader, writer)) as stream:
            if self._is_welcome(client, server):
                self._events.put(Opened(number, None, tls=False))
                await self._model.serve(
                    stream, f"http://{HOST}:{server[1]}", see, self._connect, _process_at(client)
                )
                self._events.put(Closed(number, time.time_ns()))

    async def _connect(self, address: upstream.Address, is_secure: bool) -> Stream:
        return await upstream.open_server(self._routes, _SystemTrust(), address, is_secure)


def _process_at(client: _Peer) -> Process | None:
    """Only its folder is needed, which may be another than ours."""
    with suppress(psutil.Error):
        for connection in psutil.net_connections("tcp"):
            if connection.pid and connection.laddr == client:
                return Process(pid=connection.pid, started_ns=0, cwd=psutil.Process(connection.pid).cwd())
    return None


class _SystemTrust:
    context = staticmethod(ssl.create_default_context)
