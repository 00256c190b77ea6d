"""Places a request by the reply that it continues. The replay supplied that reply, so it is the same in each run."""

from typing import NamedTuple

from witty_insight.comparing.inputs import Input, InputReader
from witty_insight.dialects.recognition import path_of
from witty_insight.lineage.keys import offers, seeks
from witty_insight.lineage.profile import Profile, RuleReader
from witty_insight.model.call import Call
from witty_insight.model.message import Message


class Position(NamedTuple):
    """Only a recorded call with the same position can answer a request."""

    after: int | None
    """The recorded call whose reply it continues."""
    turns_later: int
    form: tuple[str, bool, bool]
    """Its dialect, and whether it is on a WebSocket and is streamed."""
    has_tools: bool
    is_side: bool
    """The agent's profile says so."""


class PlacedRequest(NamedTuple):
    position: Position
    input: Input
    is_warm_up: bool


class _Answered(NamedTuple):
    recorded: int | None
    request: PlacedRequest
    reply: Message


class Positions:
    """For one run, whose calls it takes in order."""

    def __init__(self) -> None:
        self._by_key: dict[int, _Answered] = {}
        self.inputs = InputReader()

    def read(self, call: Call, profile: Profile) -> PlacedRequest:
        request, chores = call.request, profile.side + profile.housekeeping + profile.summary_requests
        found = [(seek, self._by_key[seek.key]) for seek in seeks(call) if seek.key in self._by_key]
        kept = next((one for seek, one in found if seek.evidence == "response_id"), None)
        # A warm-up only sends a part of the next request ahead.
        ahead = kept.request if kept and kept.request.is_warm_up else None
        seek, parent = next(((seek, one) for seek, one in found if not one.request.is_warm_up), (None, None))
        new = self.inputs.read(call, kept and (kept.request.input, kept.reply), profile.volatile)
        is_socket, path = call.exchange.protocol == "websocket", path_of(call.exchange.url)
        is_streamed = (
            is_socket or call.fields.get("stream") is True or "stream" in path.rpartition("/")[2].lower()
        )
        position = Position(
            parent.recorded if parent else ahead.position.after if ahead else None,
            seek.turn if seek else 0,
            (call.dialect, is_socket, is_streamed),
            bool(new.tools or (kept and kept.request.position.has_tools)),
            bool(request.fills_cache or RuleReader(call).first(chores)),
        )
        return PlacedRequest(position, new, not request.generates)

    def answer(self, call: Call, request: PlacedRequest, index: int | None) -> None:
        """Takes a call with the reply that it got. `index` is that of the recorded call."""
        if call.reply.error is None:
            self._by_key |= dict.fromkeys(offers(call), _Answered(index, request, call.reply.message))
