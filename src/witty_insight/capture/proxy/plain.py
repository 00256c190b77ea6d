"""Carries the plain requests of one client, each of which may be for another server."""

import asyncio
from collections.abc import Coroutine
from urllib.parse import SplitResult

from witty_insight.capture.proxy.heads import ProxyRequest, status_of
from witty_insight.capture.proxy.streams import Stream, Watcher, carry, pump
from witty_insight.capture.proxy.upstream import Address, credentials_line

_SWITCHING = 101


class PlainVisit:
    """The requests that a client sends to one server in a row. The responses go back as they come."""

    def __init__(self, client: Stream, server: Stream, proxy: SplitResult | None, see: Watcher) -> None:
        """If `server` leads to the user's own proxy, then `proxy` is its URL."""
        self._client, self._server, self._proxy, self._see = client, server, proxy, see

    async def carry(self, request: ProxyRequest) -> ProxyRequest | None:
        """Passes requests on until one is for another server, and returns that one."""
        origin = _origin(request)
        while _origin(request) == origin:
            head = request.for_proxy(credentials_line(self._proxy)) if self._proxy else request.for_server()
            self._server.write(head)
            self._see(True, request.for_proxy())
            if request.may_switch:
                await self._send_body(request)
                if await self._has_switched():
                    await carry(self._client, self._server, self._see)
                    return None
            if not (following := await self._while_receiving(self._next_after(request))):
                return None
            request = following
        return request

    async def _has_switched(self) -> bool:
        head = await self._server.read_head()
        self._server.unread(head)
        return status_of(head) in (_SWITCHING, None)

    async def _while_receiving(self, work: Coroutine[None, None, ProxyRequest | None]) -> ProxyRequest | None:
        sending = asyncio.create_task(work)
        receiving = asyncio.create_task(pump(self._server, self._client, self._see, sent=False))
        try:
            await asyncio.wait([sending, receiving], return_when=asyncio.FIRST_COMPLETED)
            if receiving.done():
                return None
            if following := sending.result():
                return following
            # A client that has finished sending may still be reading.
            if self._server.finish():
                await receiving
            return None
        finally:
            sending.cancel()
            receiving.cancel()
            await asyncio.gather(sending, receiving, return_exceptions=True)

    async def _send_body(self, request: ProxyRequest) -> bool:
        """Passes a request's body on, and returns whether all of it was sent."""
        end = request.end_in(b"")
        while end is None:
            if not (data := await self._client.read()):
                self._see(True, b"")
                return False
            if (end := request.end_in(data)) is not None:
                self._client.unread(data[end:])
            self._server.write(data[:end])
            self._see(True, data[:end])
            try:
                await self._server.writer.drain()
            except OSError:
                self._see(False, b"")
                return False  # Whatever the server has sent must still be passed on.
        return True

    async def _next_after(self, request: ProxyRequest) -> ProxyRequest | None:
        try:
            return ProxyRequest(await self._client.read_head()) if await self._send_body(request) else None
        except EOFError:
            self._see(True, b"")
            return None
        except OSError:
            self._see(True, b"")
            raise


def _origin(request: ProxyRequest) -> tuple[bool, str, Address]:
    return request.is_tunnel, request.url.scheme, Address.of(request.url)
