"""Pairs the messages of a WebSocket into exchanges: each request with the events that answer it."""

import re
from collections import deque

from msgspec.structs import replace

from witty_insight.model.exchange import Exchange, Side
from witty_insight.model.json_text import Json, as_dict, as_str
from witty_insight.wire.limits import ParserLimits
from witty_insight.wire.pending_exchange import PAIRING_IN_DOUBT
from witty_insight.wire.websocket_pending import EVENTS_LOST, Pending, bundled, parsed
from witty_insight.wire.websocket_realtime import RealtimeCalls
from witty_insight.wire.websocket_turns import LiveTurns

_LAST_EVENTS = ("response.completed", "response.failed", "response.incomplete", "response.done", "error")
_FIRST_EVENT = "response.created"
_NEEDS_READING = re.compile(
    "|".join(f'"{re.escape(name)}"' for name in (_FIRST_EVENT, *_LAST_EVENTS, "stream_id")).encode()
    + rb'|"response\.steer\.'
)
_REQUEST_LOST = "The request was lost by the capture."


def socket_calls(
    handshake: Exchange, limits: ParserLimits | None = None
) -> "SocketCalls | RealtimeCalls | LiveTurns":
    if "BidiGenerateContent" in handshake.url:
        return LiveTurns(handshake, limits or ParserLimits())
    is_realtime = handshake.url.partition("?")[0].rstrip("/").endswith("/realtime")
    return (RealtimeCalls if is_realtime else SocketCalls)(handshake, limits or ParserLimits())


class SocketCalls:
    """Pairs messages for the Responses API, where requests run at once on lanes that `stream_id` names.

    Steering input waits on the server, and becomes the request of the response that follows the steered one.
    """

    def __init__(self, handshake: Exchange, limits: ParserLimits) -> None:
        self._handshake = replace(handshake, protocol="websocket")
        self._limits = limits
        self._plain = _Lane(self._handshake, limits)
        self._lanes = {"": self._plain}
        self._steers: deque[tuple[Json, Pending]] = deque(maxlen=limits.unanswered_requests)

    @property
    def awaits_unseen_request(self) -> bool:
        return self._plain.awaits_unseen_request

    def add(self, message: bytes, *, sent: bool, at_ns: int, relays: bool = False) -> list[Exchange]:
        event = parsed(message) if sent or _NEEDS_READING.search(message) else {}
        kind, name = as_str(event.get("type")), as_str(event.get("stream_id"))
        lane = self._lanes.get(name) or self._lanes.setdefault(name, _Lane(self._handshake, self._limits))
        lane.lost_requests |= self._plain.lost_requests
        ended = []
        if sent and kind == "response.steer":
            self._steers.append((event, Pending(message, at_ns, relays)))
        elif sent and message and kind in ("", "response.create"):
            ended = lane.ask(Pending(message, at_ns, relays))
        elif kind == "response.steer.failed":
            self._drop_steer(as_dict(event.get("steer")))
        elif kind == _FIRST_EVENT and not sent:
            response = as_dict(event.get("response"))
            ended = lane.end_overtaken()
            steered = as_str(response.get("previous_response_id")) or (lane.latest if lane.is_idle else "")
            lane.begin(as_str(response.get("id")), steered, self._take_steers(steered), at_ns)
        if not sent and not kind.startswith("response.steer."):
            ended += lane.add_event(message, kind in _LAST_EVENTS, at_ns)
        if name and lane.is_idle and not self._steers:
            del self._lanes[name]
        return ended

    def lose_request(self, at_ns: int) -> None:
        for lane in self._lanes.values():
            lane.lose_request(at_ns)

    def lose_events(self) -> None:
        for lane in self._lanes.values():
            lane.lose_events()

    def close(self, fault: str | None = None, closed_by: Side | None = None) -> list[Exchange]:
        return [exchange for lane in self._lanes.values() for exchange in lane.close(fault, closed_by)]

    def _take_steers(self, steered: str) -> list[Pending]:
        taken = [steer for steer in self._steers if steer[0].get("previous_response_id") == steered]
        for steer in taken:
            self._steers.remove(steer)
        return [pending for _, pending in taken]

    def _drop_steer(self, failed: Json) -> None:
        """Forgets steering input that failed. The server may quote it in another shape than it was sent in."""
        target = failed.get("previous_response_id")
        steers = [steer for steer in self._steers if steer[0].get("previous_response_id") == target]
        if steers:
            self._steers.remove(
                next((s for s in steers if s[0].get("input") == failed.get("input")), steers[-1])
            )


class _Lane:
    """One lane of a socket, whose requests are answered one at a time and in order."""

    def __init__(self, handshake: Exchange, limits: ParserLimits) -> None:
        self._handshake = handshake
        self._limits = limits
        self._pending: deque[Pending] = deque()
        self.lost_requests = False
        self.latest = ""
        """The id of the last response that began."""

    @property
    def is_idle(self) -> bool:
        return not self._pending

    @property
    def awaits_unseen_request(self) -> bool:
        """Whether the latest request was lost and has had no event yet."""
        return bool(self._pending) and not (self._pending[-1].request or self._pending[-1].events)

    def ask(self, pending: Pending) -> list[Exchange]:
        if self.awaits_unseen_request and not self._pending.pop().damaged:
            pending.note(PAIRING_IN_DOUBT)
        ended = []
        # A request may queue behind a response that is known to run. Any other has been given up.
        while self._pending and (
            self._pending[0].damaged or (self._pending[0].events and not self._pending[0].is_running)
        ):
            ended += self._end()
        if any(PAIRING_IN_DOUBT in earlier.losses for earlier in self._pending):
            pending.note(PAIRING_IN_DOUBT)
        if len(self._pending) >= self._limits.unanswered_requests:
            for waiting in (*self._pending, pending):
                waiting.note("Too many requests were waiting, so the response may answer another.")
            ended += self._end()
        self._pending.append(pending)
        return ended

    def lose_request(self, at_ns: int) -> None:
        """Queues a stand-in for a lost request, so that its events still give the call's output and tokens."""
        self.lost_requests = True
        if not self.awaits_unseen_request:
            for pending in self._pending:
                pending.note(PAIRING_IN_DOUBT)
            self._pending.append(Pending(b"", at_ns, losses=[_REQUEST_LOST]))

    def lose_events(self) -> None:
        for place, pending in enumerate(self._pending):
            pending.note(PAIRING_IN_DOUBT if place else EVENTS_LOST)
            # The last of a queue may yet be answered, unless it is alone or only a stand-in.
            pending.damaged = pending.damaged or not place or not pending.request

    def close(self, fault: str | None = None, closed_by: Side | None = None) -> list[Exchange]:
        for pending in self._pending if fault else ():
            pending.note(f"The response {fault}.")
        return [exchange for _ in range(len(self._pending)) for exchange in self._end(closed_by)]

    def end_overtaken(self) -> list[Exchange]:
        """Ends the first waiting exchange, if the start of another response shows that it is over."""
        if not self._pending or not (first := self._pending[0]).events:
            return []
        is_over = first.losses or self.lost_requests or (first.is_running and len(self._pending) > 1)
        return self._end() if is_over else []

    def begin(self, id: str, steered: str, steers: list[Pending], at_ns: int) -> None:
        self.latest = id
        if steers:
            if self.is_idle or parsed(self._pending[0].request).get("previous_response_id") != steered:
                self._pending.appendleft(steers.pop())
                # The steered response ran until now.
                self._pending[0].started_ns = at_ns
            if steers:
                self._pending[0].request = bundled([one.request for one in (*steers, self._pending[0])])
        elif self.is_idle:
            self._pending.append(Pending(b"", at_ns, losses=[_REQUEST_LOST]))
        self._pending[0].is_running = True

    def add_event(self, message: bytes, is_last: bool, at_ns: int) -> list[Exchange]:
        if not self._pending:
            return []
        self._pending[0].add_event(message, at_ns, self._limits)
        return self._end() if is_last else []

    def _end(self, closed_by: Side | None = None) -> list[Exchange]:
        pending = self._pending.popleft()
        return [pending.exchange(self._handshake, closed_by)] if pending.request or pending.events else []
