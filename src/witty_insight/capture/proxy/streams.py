"""The two ends of a connection, and the carrying of bytes between them."""

import asyncio
import re
import socket
import ssl
import struct
from collections.abc import Callable
from contextlib import suppress

from witty_insight.capture.proxy.heads import head_size

BROKEN = (OSError, EOFError, ValueError)
_READ_BYTES = 256 << 10
_TLS_HANDSHAKE = b"\x16\x03"
_HTTP_METHOD = re.compile(rb"(?:GET|POST|PUT|PATCH|DELETE|HEAD|OPTIONS) ")
_LOOKS_FOR_A_RECORD = 1000

Watcher = Callable[[bool, bytes], None]
"""Is called for all bytes that pass: first with whether the client sent them, then with the bytes. No bytes
mean that this side has hung up."""


class Stream:
    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._reader, self.writer = reader, writer
        self.waiting = b""

    @classmethod
    async def accepted(cls, client: socket.socket, context: ssl.SSLContext | None = None) -> "Stream":
        loop = asyncio.get_running_loop()
        reader = asyncio.StreamReader(_READ_BYTES)
        protocol = asyncio.StreamReaderProtocol(reader)
        # The transport gets a socket of its own, which it closes once it has sent all that it holds.
        transport, _ = await loop.connect_accepted_socket(lambda: protocol, client.dup(), ssl=context)
        return cls(reader, asyncio.StreamWriter(transport, protocol, reader, loop))

    async def read(self) -> bytes:
        data, self.waiting = self.waiting, b""
        return data or await self._reader.read(_READ_BYTES)

    def unread(self, data: bytes) -> None:
        self.waiting = data + self.waiting

    async def wait_for_news(self) -> None:
        """Returns once a read would not wait."""
        with suppress(OSError):
            self.unread(await self.read())

    async def read_head(self) -> bytes:
        data = b""
        while (size := head_size(data)) is None:
            if not (more := await self.read()):
                self.unread(data)
                raise EOFError
            data += more
        self.unread(data[size:])
        return data[:size]

    def write(self, data: bytes) -> None:
        self.writer.write(data)

    def finish(self) -> bool:
        """Says that no more will be written. Returns whether the other side can still send."""
        if self.writer.can_write_eof():
            self.writer.write_eof()
        return self.writer.can_write_eof()

    def close(self) -> None:
        self.writer.close()

    def break_off(self) -> None:
        """Resets the connection, so that the other side cannot take a broken message for a whole one."""
        with suppress(OSError, AttributeError):  # It is closed already.
            reset_on_close(self.writer.get_extra_info("socket"))
        self.writer.transport.abort()


def reset_on_close(peer: socket.socket) -> None:
    peer.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))


async def pump(source: Stream, sink: Stream, see: Watcher, *, sent: bool) -> bool:
    """Copies bytes until the source ends, and ends the sink likewise. Returns whether the other direction goes on."""
    while True:
        try:
            data = await source.read()
        except OSError:
            see(sent, b"")
            sink.break_off()
            return False
        try:
            if not data:
                see(sent, b"")
                return sink.finish() and source.writer.can_write_eof()
            sink.write(data)
            see(sent, data)
            await sink.writer.drain()
        except OSError:
            see(not sent, b"")
            return True  # The other direction will pass on what the sink still sent, and its end.


async def carry(client: Stream, server: Stream, see: Watcher = lambda sent, data: None) -> None:
    directions = [
        asyncio.create_task(pump(client, server, see, sent=True)),
        asyncio.create_task(pump(server, client, see, sent=False)),
    ]
    try:
        for ending in asyncio.as_completed(directions):
            if not await ending:
                break
    finally:
        for direction in directions:
            direction.cancel()


async def take_head(client: socket.socket) -> bytes:
    """Reads a head and not a byte more, since TLS may come next."""
    head = b""
    while arrived := await _peek(client):
        if size := head_size(head + arrived):
            return head + client.recv(size - len(head))
        head += client.recv(len(arrived))
    raise EOFError


async def peek_hello(client: socket.socket, server: Stream) -> bytes | None:
    """The client's first TLS record. None if it begins with something else, or the server speaks first."""
    peeking, news = asyncio.create_task(peek_record(client)), asyncio.create_task(server.wait_for_news())
    done, waiting = await asyncio.wait([peeking, news], return_when=asyncio.FIRST_COMPLETED)
    for task in waiting:
        task.cancel()
    await asyncio.wait([peeking, news])
    return peeking.result() if peeking in done else None


async def speaks_http(client: Stream, server: Stream) -> bool:
    """Waits until one side has spoken, and takes nothing from either."""
    news = [asyncio.create_task(one.wait_for_news()) for one in (client, server)]
    await asyncio.wait(news, return_when=asyncio.FIRST_COMPLETED)
    for task in news:
        task.cancel()
    await asyncio.wait(news)
    return bool(_HTTP_METHOD.match(client.waiting))


async def peek_record(client: socket.socket) -> bytes | None:
    for _ in range(_LOOKS_FOR_A_RECORD):
        arrived = await _peek(client)
        if not arrived or not _TLS_HANDSHAKE.startswith(arrived[:2]):
            break
        if len(arrived) >= 5 + int.from_bytes(arrived[3:5]):
            return arrived
        await asyncio.sleep(0.002)
    return None


async def _peek(client: socket.socket) -> bytes:
    """Waits for bytes and returns them, but leaves them in the socket for whatever reads next."""
    loop = asyncio.get_running_loop()
    while True:
        with suppress(BlockingIOError):
            return client.recv(1 << 15, socket.MSG_PEEK)
        readable = asyncio.Event()
        loop.add_reader(client, readable.set)
        try:
            await readable.wait()
        finally:
            loop.remove_reader(client)
