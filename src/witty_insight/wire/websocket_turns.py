"""Makes an exchange of each turn on a socket of Gemini Live, so that its calls are kept, though not read."""

import re

from msgspec.structs import replace

from witty_insight.model.exchange import Exchange, Side
from witty_insight.wire.limits import ParserLimits
from witty_insight.wire.websocket_pending import EVENTS_LOST, Pending, bundled, parsed

_TURN_END = re.compile(rb'"turnComplete":\s*true|"toolCall":')
_SOUND = re.compile(rb'"mime_?[tT]ype":\s*"audio/')


class LiveTurns:
    awaits_unseen_request = False

    def __init__(self, handshake: Exchange, limits: ParserLimits) -> None:
        self._handshake = replace(handshake, protocol="websocket")
        self._limits = limits
        self._turn = Pending(b"", 0)
        self._sent = bytearray()

    def add(self, message: bytes, *, sent: bool, at_ns: int, relays: bool = False) -> list[Exchange]:
        self._turn.started_ns = self._turn.started_ns or at_ns
        if _SOUND.search(message) or not parsed(message):
            return []
        if not sent:
            self._turn.add_event(message, at_ns, self._limits)
            return self.close() if _TURN_END.search(message) else []
        if len(self._sent) + len(message) < self._limits.body_bytes:
            self._sent += b"," + message
        else:
            self.lose_request(at_ns)
        return []

    def lose_request(self, at_ns: int) -> None:
        self._turn.note("Messages of the request were lost.")

    def lose_events(self) -> None:
        self._turn.note(EVENTS_LOST)

    def close(self, fault: str | None = None, closed_by: Side | None = None) -> list[Exchange]:
        turn, self._turn = self._turn, Pending(b"", 0)
        turn.request, self._sent = bundled([bytes(self._sent[1:])]), bytearray()
        if fault:
            turn.note(f"The response {fault}.")
        has_reply = b'"serverContent"' in turn.events or b'"toolCall"' in turn.events
        return [turn.exchange(self._handshake, closed_by)] if has_reply else []
