"""Makes an exchange of each response on a socket of OpenAI's Realtime API.

The server keeps the dialogue, and may answer speech unasked. So a request is made of the messages that changed
the session since the last response, and names that response. Sound is left out.
"""

import re
from dataclasses import dataclass

from msgspec.structs import replace

from witty_insight.model.exchange import Exchange, Side
from witty_insight.model.json_text import Json, as_dict, as_str
from witty_insight.wire.limits import ParserLimits
from witty_insight.wire.websocket_pending import EVENTS_LOST, Pending, bundled, parsed

# These events are not kept: sound, progress reports, and the server's echoes of items.
_LEFT_OUT = re.compile(
    r"input_audio_buffer\.(append|commit|clear|cleared|speech_started|speech_stopped|timeout_triggered)"
    r"|output_audio_buffer\.(clear|cleared|started|stopped)|response\.(cancel|(output_)?audio\.(delta|done))"
    r"|conversation\.item\.(added|created|done|retrieved?|truncated?|deleted?)|conversation\.created"
    r"|conversation\.item\.input_audio_transcription\.(delta|segment|failed)|rate_limits\.updated"
    r"|mcp_list_tools\.(in_progress|completed|failed)"
)
_INPUT_LOST = "The capture lost messages before this call, so some of its input may be missing."


@dataclass(kw_only=True)
class _RealtimeResponse(Pending):
    inputs: list[bytes]
    follows: str = ""
    is_apart: bool = False
    """True if the client asked for a response outside the session's dialogue."""


class RealtimeCalls:
    def __init__(self, handshake: Exchange, limits: ParserLimits) -> None:
        self._handshake = replace(handshake, protocol="websocket")
        self._limits = limits
        self._session: list[bytes] = []
        self._inputs: list[bytes] = []
        self._input_bytes = 0
        self._asked: list[_RealtimeResponse] = []
        self._running: dict[str, _RealtimeResponse] = {}
        self._latest = ""
        self.awaits_unseen_request = False

    def add(self, message: bytes, *, sent: bool, at_ns: int, relays: bool = False) -> list[Exchange]:
        event = parsed(message)
        kind = as_str(event.get("type"))
        if not kind or _LEFT_OUT.fullmatch(kind):
            return []
        if kind == "response.create":
            refused = self._end_refused()
            is_apart = as_dict(event.get("response")).get("conversation") == "none"
            self._asked.append(self._begin([message], at_ns, relays, is_apart))
            return refused
        if kind.startswith("response.") and not sent:
            return self._add_to_response(kind, event, message, at_ns, relays)
        if kind == "error":
            for asked in self._asked[:1]:
                asked.add_event(message, at_ns, self._limits)
        elif kind in ("session.created", "session.updated"):
            self._session = [message]
        elif kind == "session.update":
            self._session = [*self._session[-self._limits.unanswered_requests :], message]
        else:
            self._add_input(kind, event, message)
        return []

    def lose_request(self, at_ns: int) -> None:
        self.awaits_unseen_request = True

    def lose_events(self) -> None:
        self.awaits_unseen_request |= not self._running
        for response in self._running.values():
            response.note(EVENTS_LOST)

    def close(self, fault: str | None = None, closed_by: Side | None = None) -> list[Exchange]:
        unfinished = [*self._running.values(), *self._asked]
        refused = [asked for asked in self._asked if asked.events]
        self._running, self._asked = {}, []
        for response in unfinished if fault else ():
            response.note(f"The response {fault}.")
        # A request that got only an error has had its answer.
        return [self._end(one, None if one in refused else closed_by) for one in unfinished]

    def _add_input(self, kind: str, event: Json, message: bytes) -> None:
        if kind.endswith("transcription.completed"):
            # Speech is transcribed while it is being answered.
            item = f'"{as_str(event.get("item_id"))}"'.encode()
            for response in (*self._running.values(), *self._asked):
                if any(item in earlier for earlier in response.inputs):
                    response.inputs.append(message)
                    return
        self._input_bytes += len(message)
        if self._input_bytes < self._limits.body_bytes:
            self._inputs.append(message)
        else:
            self.awaits_unseen_request = True

    def _add_to_response(
        self, kind: str, event: Json, message: bytes, at_ns: int, relays: bool
    ) -> list[Exchange]:
        id = as_str(event.get("response_id") or as_dict(event.get("response")).get("id"))
        id = id or next(reversed(self._running), "")
        if id not in self._running:
            if not id or (id == self._latest and kind != "response.created"):
                return []
            response = self._asked.pop(0) if self._asked else self._begin([], at_ns, relays, False)
            # It was not refused, so any error was about another message.
            response.events.clear()
            response.first_ns = None
            if not response.is_apart:
                # The server commits speech only after the client has asked for the answer.
                speech = [one for one in self._inputs if b'"input_audio_buffer.committed"' in one]
                self._inputs = [one for one in self._inputs if one not in speech]
                response.inputs += speech
                response.follows, self._latest = self._latest, id
            self._running[id] = response
        self._running[id].add_event(message, at_ns, self._limits)
        if kind == "response.done":
            return [self._end(self._running.pop(id))]
        if len(self._running) > self._limits.unanswered_requests:
            return [self._end(self._running.pop(next(iter(self._running))))]
        return []

    def _begin(self, asking: list[bytes], at_ns: int, relays: bool, is_apart: bool) -> _RealtimeResponse:
        inputs = [*self._session, *([] if is_apart else self._inputs), *asking]
        response = _RealtimeResponse(b"", at_ns, relays, inputs=inputs, is_apart=is_apart)
        if not is_apart:
            response.follows = self._latest
            if self.awaits_unseen_request:
                response.note(_INPUT_LOST)
            self._inputs, self._input_bytes, self.awaits_unseen_request = [], 0, False
        return response

    def _end_refused(self) -> list[Exchange]:
        """Ends the requests that got an error and no response."""
        ended = []
        while self._asked and (self._asked[0].events or len(self._asked) >= self._limits.unanswered_requests):
            ended.append(self._end(self._asked.pop(0)))
        return ended

    def _end(self, response: _RealtimeResponse, closed_by: Side | None = None) -> Exchange:
        response.request = bundled(response.inputs, follows=response.follows)
        return response.exchange(self._handshake, closed_by)
