"""Answers the calls on a WebSocket, and cuts any answer into pieces at its pace."""

import asyncio
import time
from collections.abc import AsyncIterator, Awaitable, Callable

from msgspec.structs import replace
from websockets.frames import DATA_OPCODES, Frame
from websockets.http11 import Request
from websockets.protocol import State
from websockets.server import ServerProtocol

from witty_insight.model.exchange import Exchange
from witty_insight.replay.answers import Answer
from witty_insight.replay.plan import MARK

_LARGEST_MESSAGE = 256 << 20


async def pieces_of(answer: Answer) -> AsyncIterator[bytes]:
    """A recording has only the times of a body's start and end, so its lines are spread evenly between those."""
    pieces = answer.body.splitlines(keepends=True) if answer.body_seconds > 0 else [answer.body]
    began = time.monotonic()
    for number, piece in enumerate(pieces):
        await asyncio.sleep(began + answer.body_seconds * number / max(1, len(pieces) - 1) - time.monotonic())
        yield piece


async def serve_socket(
    handshake: Exchange,
    answer_to: Callable[[Exchange], object],
    read: Callable[[], Awaitable[bytes]],
    write: Callable[[bytes], Awaitable[None]],
) -> None:
    socket = ServerProtocol(max_size=_LARGEST_MESSAGE)
    head = ["GET / HTTP/1.1", *(f"{name}: {value}" for name, value in handshake.request_headers), "", ""]
    socket.receive_data("\r\n".join(head).encode("latin-1"))
    for request in socket.events_received():
        assert isinstance(request, Request)
        response = socket.accept(request)
        response.headers[MARK] = "recorded"
        socket.send_response(response)
    message = b""
    while True:
        await write(b"".join(socket.data_to_send()))
        if socket.state is not State.OPEN or not (data := await read()):
            return
        socket.receive_data(data)
        for frame in socket.events_received():
            if not (isinstance(frame, Frame) and frame.opcode in DATA_OPCODES):
                continue
            message += frame.data
            if frame.fin:
                answer = answer_to(replace(handshake, protocol="websocket", status=101, request_body=message))
                message = b""
                if not (isinstance(answer, Answer) and await _send(socket, answer, write)):
                    return


async def _send(socket: ServerProtocol, answer: Answer, write: Callable[[bytes], Awaitable[None]]) -> bool:
    """Returns whether the socket stays open."""
    await asyncio.sleep(answer.wait_seconds)
    async for piece in pieces_of(answer):
        for event in piece.splitlines() if socket.state is State.OPEN else ():
            socket.send_text(event)
        await write(b"".join(socket.data_to_send()))
    return not answer.is_cut
