"""Pairs the requests of HTTP/2 with their responses, by stream."""

from witty_insight.model.exchange import Headers, Side, header
from witty_insight.model.stream import Chunk, Gap, Opened
from witty_insight.wire.context import Context
from witty_insight.wire.http2_frames import Frames
from witty_insight.wire.pending_exchange import PendingExchange

_UNKNOWN_HOSTNAME = "unknown.invalid"


class _Peer:
    """What the client's side and the server's have in common. Both dictionaries are keyed by `sent`."""

    def __init__(self, context: Context, opened: Opened, *, client: bool, midway: bool = False) -> None:
        # Most agents never speak HTTP/2, and need not wait for hpack to load.
        from witty_insight.wire.http2_headers import HeaderBlocks

        self._context = context
        self._opened = opened
        limit = context.limits.head_bytes
        self._blocks = {sent: HeaderBlocks(limit) for sent in (True, False)}
        self._frames = {
            sent: Frames(self, sent, limit, preface=sent == client and not midway, lost=midway)
            for sent in (True, False)
        }
        if midway:
            for blocks in self._blocks.values():
                blocks.forget()

    def feed(self, chunk: Chunk) -> None:
        self._frames[chunk.sent].feed(chunk.data, chunk.at_ns)

    def skip(self, gap: Gap) -> None:
        self._frames[gap.sent].skip(gap.size, gap.at_ns)

    def head(self, sent: bool, stream: int, block: bytes, promise: bool, at_ns: int) -> None: ...

    def data(self, sent: bool, stream: int, data: bytes, at_ns: int) -> None: ...

    def end(self, sent: bool, stream: int, at_ns: int) -> None: ...

    def reset(self, sent: bool, stream: int, at_ns: int) -> None: ...

    def go_away(self, sent: bool, last_stream: int, is_error: bool, at_ns: int) -> None: ...

    def lose(self, sent: bool, stream: int | None, size: int, at_ns: int) -> None: ...


class Http2(_Peer):
    """A client numbers its streams 1, 3, 5, so the next number shows whether a gap hid a request."""

    def __init__(
        self,
        context: Context,
        opened: Opened,
        *,
        midway: bool = False,
        upgraded: PendingExchange | None = None,
    ) -> None:
        super().__init__(context, opened, client=True, midway=midway)
        self._pending: dict[int, PendingExchange] = {}
        self._sending: set[int] = set()
        self._unanswered: dict[int, bool] = {}
        """Maps each stream that has no response yet to whether a gap may have hidden the response's head."""
        self._newest = -1
        self._hostname = ""
        self._unsure = midway
        """True if frames of the client went by unseen since its newest request."""
        self._heads_unseen = midway
        """True if the server may send headers that no stream waits for: trailers, or answers to lost requests."""
        self._aborted_by: Side | None = None
        """Who gave up the connection with an error. The other side may then be the first to close it."""
        if upgraded:
            upgraded.protocol = "http/2"
            upgraded.status, upgraded.response.headers = None, ()
            self._pending[1], self._newest = upgraded, 1
            self._unanswered[1] = False

    def close(self, at_ns: int, fault: str | None, closed_by: Side | None) -> None:
        if self._unsure:
            self._context.miss_request(self._opened, at_ns, self._hostname)
        for stream in list(self._pending):
            self._finish(stream, at_ns, fault, self._aborted_by or closed_by)

    def head(self, sent: bool, stream: int, block: bytes, promise: bool, at_ns: int) -> None:
        if sent and stream > self._newest:
            self._request(stream, block, at_ns)
            return
        pending = self._pending_on(stream, at_ns)
        headers, whole = self._blocks[sent].read(block)
        if sent:
            return
        if promise or stream not in self._unanswered:
            self._heads_unseen = True
            return
        status = header(headers, ":status")
        if status.startswith("1"):
            return
        head_may_be_lost = self._unanswered.pop(stream)
        self._heads_unseen = self._heads_unseen or bool(header(headers, "trailer"))
        if pending:
            number = int(status) if len(status) == 3 and status.isdecimal() else None
            pending.begin_response(number, _ordinary(headers), at_ns)
            if not (whole and number):
                pending.response.lose_headers()
            if head_may_be_lost and not number:
                pending.response.cut("may have begun among bytes that the capture lost")

    def data(self, sent: bool, stream: int, data: bytes, at_ns: int) -> None:
        if pending := self._pending_on(stream, at_ns):
            if sent:
                pending.request.add(data)
            elif stream not in self._unanswered:
                pending.add_response(data, at_ns)
            else:
                del self._unanswered[stream]
                pending.response.cut("began among bytes that the capture lost")

    def end(self, sent: bool, stream: int, at_ns: int) -> None:
        pending = self._pending_on(stream, at_ns)
        if sent:
            self._sending.discard(stream)
        elif pending:
            if stream in self._sending:
                pending.request.cut("had not been seen to its end when the response ended")
            self._finish(stream, at_ns)

    def reset(self, sent: bool, stream: int, at_ns: int) -> None:
        if self._pending_on(stream, at_ns):
            # The answer may be on its way all the same.
            self._heads_unseen = self._heads_unseen or stream in self._unanswered
            self._finish(stream, at_ns, closed_by="client" if sent else "server")

    def go_away(self, sent: bool, last_stream: int, is_error: bool, at_ns: int) -> None:
        if is_error and not self._aborted_by:
            self._aborted_by = "client" if sent else "server"
        if not sent:
            for stream in [stream for stream in self._pending if stream > last_stream]:
                self._finish(stream, at_ns, closed_by="server")

    def lose(self, sent: bool, stream: int | None, size: int, at_ns: int) -> None:
        if stream is None and sent:
            self._unsure = True
        elif stream is None and (self._unanswered or self._unsure or self._heads_unseen):
            self._blocks[False].forget()
        for number, pending in self._pending.items():
            if stream not in (None, number):
                continue
            pending.end_may_be_lost |= stream is None and not sent
            if sent:
                if number in self._sending:
                    pending.request.gap(size)
            elif number in self._unanswered:
                # It stays open: if its head comes after all, nothing of it was lost.
                self._unanswered[number] = True
            else:
                pending.response.gap(size)

    def _request(self, stream: int, block: bytes, at_ns: int) -> None:
        if self._unsure and stream > self._newest + 2:
            self._miss_up_to(stream - 2, at_ns)
        self._newest, self._unsure = stream, False
        headers, whole = self._blocks[True].read(block)
        method, path = header(headers, ":method"), header(headers, ":path")
        hostname = header(headers, ":authority") or header(headers, "host")
        self._hostname = hostname or self._hostname
        scheme = header(headers, ":scheme") or ("https" if self._opened.tls else "http")
        url = f"{scheme}://{hostname or _UNKNOWN_HOSTNAME}{path}"
        if method == "CONNECT":
            if header(headers, ":protocol") and self._context.wanted("GET", url):
                what = f"A WebSocket to {hostname} ran inside HTTP/2, where it is not read"
                self._context.miss(self._opened, at_ns, what, "have the agent use HTTP/1.1 for it")
        elif not (method and path):
            if method != "GET":
                self._context.miss_request(self._opened, at_ns, self._hostname)
            method = ""
        if len(self._pending) >= self._context.limits.streams:
            self._heads_unseen = True
            self._finish(next(iter(self._pending)), at_ns, "was not awaited, as too many requests followed")
        pending = PendingExchange(self._context, self._opened, at_ns, method, url, _ordinary(headers))
        pending.protocol = "http/2"
        if not whole:
            pending.request.lose_headers()
        self._pending[stream] = pending
        self._sending.add(stream)
        self._unanswered[stream] = False
        self._heads_unseen = self._heads_unseen or "trailers" in header(headers, "te")

    def _pending_on(self, stream: int, at_ns: int) -> PendingExchange | None:
        if stream > self._newest and stream % 2:
            self._miss_up_to(stream, at_ns)
        return self._pending.get(stream)

    def _miss_up_to(self, stream: int, at_ns: int) -> None:
        self._context.miss_request(self._opened, at_ns, self._hostname)
        self._blocks[True].forget()
        self._newest, self._heads_unseen = stream, True

    def _finish(
        self, stream: int, at_ns: int, fault: str | None = None, closed_by: Side | None = None
    ) -> None:
        pending = self._pending.pop(stream)
        if self._unanswered.pop(stream, False):
            pending.response.lose_headers()
        if fault:
            pending.response.cut(fault)
        self._sending.discard(stream)
        pending.finish(at_ns, closed_by)


class Http2ServerSide(_Peer):
    """The server's side, read only to know when its process acts as a gateway."""

    def __init__(self, context: Context, opened: Opened) -> None:
        super().__init__(context, opened, client=False)
        self._asked: set[int] = set()

    def close(self, at_ns: int, fault: str | None, closed_by: Side | None) -> None:
        for stream in list(self._asked):
            self.reset(True, stream, at_ns)

    def head(self, sent: bool, stream: int, block: bytes, promise: bool, at_ns: int) -> None:
        if sent:
            self.reset(True, stream, at_ns)
            return
        headers, _ = self._blocks[False].read(block)
        is_new = stream not in self._asked and len(self._asked) < self._context.limits.streams
        if is_new and self._context.wanted(header(headers, ":method"), header(headers, ":path")):
            self._asked.add(stream)
            self._context.count_serving(self._opened.process, 1)

    def reset(self, sent: bool, stream: int, at_ns: int) -> None:
        if stream in self._asked:
            self._asked.remove(stream)
            self._context.count_serving(self._opened.process, -1)

    def lose(self, sent: bool, stream: int | None, size: int, at_ns: int) -> None:
        if stream is None and sent:
            self.close(at_ns, None, None)
        elif stream is None:
            self._blocks[False].forget()


def _ordinary(headers: Headers) -> Headers:
    return tuple((name, value) for name, value in headers if not name.startswith(":"))
