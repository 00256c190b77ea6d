"""A request on a WebSocket, with the events that have answered it so far."""

from dataclasses import dataclass, field

from msgspec.structs import replace

from witty_insight.model.exchange import Exchange, Side
from witty_insight.model.json_text import Json, as_dict, dumps, loads
from witty_insight.wire.limits import ParserLimits

EVENTS_LOST = "The capture lost events of the response."


@dataclass
class Pending:
    request: bytes
    """The client's message, or no bytes if it went by unseen."""
    started_ns: int
    relays: bool = False
    losses: list[str] = field(default_factory=list)
    events: bytearray = field(default_factory=bytearray)
    first_ns: int | None = None
    last_ns: int | None = None
    damaged: bool = False
    """True if events were lost, among which may be the one that ends the response."""
    is_running: bool = False
    """True once the server has said that the response began."""

    def note(self, loss: str) -> None:
        if loss not in self.losses:
            self.losses.append(loss)

    def add_event(self, message: bytes, at_ns: int, limits: ParserLimits) -> None:
        if len(self.events) + len(message) < limits.body_bytes:
            # In JSON a line break can only be white space.
            self.events += message.replace(b"\n", b" ").replace(b"\r", b" ") + b"\n"
        else:
            self.note(f"Events of the response past {limits.body_bytes:,} bytes were left out.")
        self.first_ns = self.first_ns or at_ns
        self.last_ns = at_ns

    def exchange(self, handshake: Exchange, closed_by: Side | None = None) -> Exchange:
        return replace(
            handshake,
            started_ns=self.started_ns,
            first_byte_ns=self.first_ns,
            ended_ns=self.last_ns,
            request_body=self.request,
            response_body=bytes(self.events),
            losses=(*handshake.losses, *self.losses),
            # Among lost events may be the one that ended the response.
            closed_by=None if EVENTS_LOST in self.losses else closed_by,
            relays=self.relays,
        )


def bundled(messages: list[bytes], follows: str | None = None) -> bytes:
    """One body for a request that took several messages. `follows` is the id of the response before it."""
    reference = b"" if follows is None else b',"follows":' + dumps(follows).encode()
    return b'{"socket_messages":[%b]%b}' % (b",".join(messages), reference)


def parsed(message: bytes) -> Json:
    try:
        return as_dict(loads(message))
    except ValueError:
        return {}
