"""Speaks HTTP/1.1 and WebSocket to an agent in its model's place, and passes other requests on."""

import asyncio
import time
from collections.abc import Sequence
from contextlib import closing
from functools import cached_property
from urllib.parse import urlsplit

import h11
from msgspec.structs import replace

from witty_insight.capture.proxy.heads import LONGEST_HEAD
from witty_insight.capture.proxy.stand_in import Connect
from witty_insight.capture.proxy.streams import BROKEN, Stream, Watcher, carry
from witty_insight.capture.proxy.upstream import Address
from witty_insight.dialects import may_be_call, path_of
from witty_insight.errors import fault
from witty_insight.model.exchange import Exchange, Headers, Process, header
from witty_insight.replay import answers
from witty_insight.replay.answers import Answer, refusal
from witty_insight.replay.keys import WithheldKeys
from witty_insight.replay.plan import MARK, Plan, origin_of
from witty_insight.replay.player import Live, Player
from witty_insight.replay.redacted import Secrets
from witty_insight.replay.report import Report
from witty_insight.replay.sockets import pieces_of, serve_socket
from witty_insight.wire.encoding import decode

LARGEST_REQUEST = 256 << 20
_NOT_PASSED_ON = (b"host", b"proxy-authorization", b"proxy-connection", b"expect")


class Model:
    """The proxy's stand-in for a recorded session's servers."""

    def __init__(
        self,
        plan: Plan,
        ignored: Sequence[str],
        here: str,
        secrets: Secrets,
        keys: WithheldKeys,
        *,
        is_base_url: bool = False,
        safe: Sequence[str] = (),
    ) -> None:
        """With `is_base_url`, every request that it gets is meant for it. `safe` is as for a `Player`."""
        self.plan, self._settings, self.keys, self.is_base_url = (
            plan,
            (ignored, here, secrets, safe),
            keys,
            is_base_url,
        )
        self._addresses = {Address.of(urlsplit(origin)) for origin in plan.origins}

    @cached_property
    def player(self) -> Player:
        return Player(self.plan, *self._settings)

    def replaces(self, address: Address) -> bool:
        return self.is_base_url or address in self._addresses

    async def serve(
        self, client: Stream, origin: str, see: Watcher, connect: Connect, process: Process | None
    ) -> None:
        try:
            await _Visit(self, client, origin, see, connect).serve(process)
        except (*BROKEN, h11.RemoteProtocolError):
            client.break_off()
        except Exception as error:
            self.player.fail(fault(error))
            client.break_off()

    def report(self) -> Report:
        return self.player.report()

    def answer(self, exchange: Exchange) -> Answer | Live | None:
        """None for a request that is neither a model's nor for a model's server."""
        # A tool may have printed a dummy where the recording has the mark of its key.
        exchange = replace(exchange, request_body=self.keys.put_back(exchange.request_body))
        try:
            answer = self._recorded_answer(exchange)
        except Exception as error:  # The call must not go to the provider for that.
            self.player.fail(cause := fault(error))
            return refusal(
                "", f"it failed on this call ({cause})", is_socket=exchange.protocol == "websocket"
            )
        method, path = exchange.method, path_of(exchange.url)
        answer = answer or answers.count_of_tokens(method, path, exchange.request_body)
        if answer or not self.replaces(Address.of(urlsplit(exchange.url))):
            return answer
        # A live call may need a new login, and so on.
        if self.plan.live_from and not self.is_base_url and not path.endswith("/models"):
            return None
        if models := answers.list_of_models(
            method, path, {call.request.input.model for call in self.plan.calls}
        ):
            return models
        self.player.not_found(f"{method} {path}", is_model_work=_is_other_work(method, exchange.url))
        return answers.not_found(f"{method} {path}")

    def _recorded_answer(self, exchange: Exchange) -> Answer | Live | None:
        if _is_other_work(exchange.method, exchange.url):
            given = self.plan.other_work.get(answers.work_key(exchange)) if self.plan.other_work else None
            return None if not given else given.pop(0) if given[1:] else given[0]
        makes_conversation = exchange.method == "POST" and path_of(exchange.url).endswith("/conversations")
        if makes_conversation and self.plan.conversations and b'"role"' not in exchange.request_body:
            return answers.new_conversation(self.plan.conversations.pop(0))
        return self.player.answer(exchange) if may_be_call(exchange.method, exchange.url) else None


def _is_other_work(method: str, url: str) -> bool:
    """Whether a request asks a model for something other than a reply, such as an embedding."""
    return method == "POST" and not may_be_call(method, url)


class _Visit:
    """The requests on one connection."""

    def __init__(self, model: Model, client: Stream, origin: str, see: Watcher, connect: Connect) -> None:
        self._model, self._client, self._origin, self._see, self._connect = (
            model,
            client,
            origin,
            see,
            connect,
        )
        self._http = h11.Connection(h11.SERVER, LONGEST_HEAD)

    async def serve(self, process: Process | None) -> None:
        while isinstance(request := await self._next_event(), h11.Request):
            body = await self._body()
            target = request.target.decode("latin-1")
            headers = tuple((name.decode(), value.decode("latin-1")) for name, value in request.headers)
            codings = [
                name
                for name in header(headers, "content-encoding").replace(",", " ").split()
                if name != "identity"
            ]
            exchange = Exchange(
                started_ns=time.time_ns(),
                method=request.method.decode(),
                url=target if "://" in target.partition("?")[0] else self._origin + target,
                request_headers=headers,
                request_body=decode(body, codings, LARGEST_REQUEST)[0],
                process=process,
            )
            # A web page could otherwise read the recording through a browser.
            if self._model.is_base_url and header(headers, "origin") and header(headers, "sec-fetch-site"):
                await self._send(Answer(403))
            elif header(headers, "upgrade").lower() == "websocket" and may_be_call("GET", exchange.url):
                await self._socket(exchange)
            elif isinstance(answer := self._model.answer(exchange), Answer):
                await self._send(replace(answer, body=b"") if exchange.method == "HEAD" else answer)
            else:
                await self._pass_on(request, body, exchange.url, answer)
            if (self._http.our_state, self._http.their_state) != (h11.DONE, h11.DONE):
                return
            self._http.start_next_cycle()

    async def _next_event(self) -> object:
        while (event := self._http.next_event()) is h11.NEED_DATA:
            if self._http.they_are_waiting_for_100_continue:
                await self._write(h11.InformationalResponse(status_code=100, headers=[]))
            self._see(True, data := await self._client.read())
            self._http.receive_data(data)
        return event

    async def _body(self) -> bytes:
        body = bytearray()
        while isinstance(event := await self._next_event(), h11.Data):
            body += event.data
            if len(body) > LARGEST_REQUEST:
                raise OSError("the request is too large")
        return bytes(body)

    async def _write(self, *events: h11.Event) -> None:
        await self._write_bytes(b"".join(self._http.send(event) or b"" for event in events))

    async def _write_bytes(self, data: bytes) -> None:
        self._client.write(data)
        self._see(False, data)
        await self._client.writer.drain()

    async def _send(self, answer: Answer) -> None:
        await asyncio.sleep(answer.wait_seconds)
        if answer.status is None:
            return
        length = (("content-length", str(len(answer.body))),) * (not answer.is_cut)
        headers: Headers = (
            *((name, value.strip()) for name, value in answer.headers),
            *length,
            (MARK, "recorded"),
        )
        events: list[h11.Event] = [h11.Response(status_code=answer.status, headers=list(headers))]
        async for piece in pieces_of(answer):
            await self._write(*events, h11.Data(piece))
            events = []
        await self._write(*events, *[h11.EndOfMessage()] * (not answer.is_cut))

    async def _socket(self, handshake: Exchange) -> None:
        if not any(call.request.position.form[1] for call in self._model.plan.calls):
            # A client that was recorded on HTTP falls back on that.
            await self._send(Answer(426))
            return
        self._http.next_event()
        self._client.unread(self._http.trailing_data[0])

        async def read() -> bytes:
            self._see(True, data := await self._client.read())
            return data

        await serve_socket(handshake, self._model.answer, read, self._write_bytes)

    async def _pass_on(self, request: h11.Request, body: bytes, url: str, live: Live | None) -> None:
        asked = urlsplit(url)
        origin = urlsplit(origin_of(live.url)) if live and self._model.is_base_url else asked
        headers = [(b"host", origin.netloc.encode())]
        headers += (field for field in request.headers.raw_items() if field[0].lower() not in _NOT_PASSED_ON)
        target = (asked.path or "/") + f"?{asked.query}" * bool(asked.query)
        # A tool may use its key at its own service, and only a model must never get one.
        put_back = bytes if _is_other_work(request.method.decode(), url) else self._model.keys.put_back
        upstream = h11.Connection(h11.CLIENT, LONGEST_HEAD)
        with closing(await self._connect(Address.of(origin), origin.scheme == "https")) as server:
            head = h11.Request(method=request.method, target=target.encode("latin-1"), headers=headers)
            for sent in (head, h11.Data(body), h11.EndOfMessage()):
                server.write(put_back(upstream.send(sent) or b""))
            while self._http.our_state in (h11.SEND_RESPONSE, h11.SEND_BODY):
                event = upstream.next_event()
                if event is h11.NEED_DATA:
                    upstream.receive_data(await server.read())
                elif isinstance(event, h11.Response):
                    marked = [*event.headers.raw_items(), *[(MARK.encode(), b"live")] * bool(live)]
                    await self._write(
                        h11.Response(status_code=event.status_code, headers=marked, reason=event.reason)
                    )
                elif isinstance(event, h11.Event):
                    await self._write(event)
            if self._http.our_state is h11.SWITCHED_PROTOCOL:
                server.unread(upstream.trailing_data[0])
                self._client.unread(self._http.trailing_data[0])
                await carry(self._client, server, self._see)
