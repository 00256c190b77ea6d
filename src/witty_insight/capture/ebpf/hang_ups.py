"""Works out which side ended a connection, from the signs that bpf/hang_ups.h sees on sockets.

A TLS probe does not know its connection's socket. So all the sockets that may carry the connection must agree, and
otherwise the side is not known.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from witty_insight.capture.ebpf import records
from witty_insight.model.exchange import Side


@dataclass(slots=True)
class Ending:
    """How one socket ends."""

    side: Side | None = None
    """The first that gave a sign."""
    rests_on_alert: bool = False
    closed_ns: float = math.inf

    @property
    def is_closed(self) -> bool:
        return self.closed_ns < math.inf

    def take_sign(self, flags: int) -> None:
        side: Side = "server" if flags & records.BY_SERVER else "client"
        if self.side is None or (self.side == side and self.rests_on_alert):
            self.side, self.rests_on_alert = side, bool(flags & records.BY_ALERT)

    def take_plaintext(self, sent: bool, size: int) -> None:
        """Takes back an alert that was data of the same size. A client writes nothing after a real one."""
        if self.rests_on_alert and (
            self.side == "client" if sent else self.side == "server" and size == records.ALERT_SIZE
        ):
            self.side = None


def first_to_hang_up(endings: Sequence[Ending], last_used_ns: int) -> Side | None:
    """Takes the endings of the sockets that may carry a connection, which has just been closed."""
    likely = [ending for ending in endings if ending.closed_ns >= last_used_ns] or endings
    sides: set[Side] = {ending.side or "client" for ending in likely}
    return sides.pop() if len(sides) == 1 else None
