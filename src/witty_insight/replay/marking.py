"""Marks the exchanges that are recorded during a replay."""

import time

from msgspec.structs import replace

from witty_insight.model.exchange import Exchange, Replay, header
from witty_insight.pipeline.ingest import is_call
from witty_insight.replay.plan import MARK, Plan


class Marker:
    def __init__(self, plan: Plan) -> None:
        self._plan, self._started_ns = plan, time.time_ns()
        self.escaped = 0
        """How many model calls were answered without passing through the replay."""

    def mark(self, exchange: Exchange) -> Exchange:
        given = header(exchange.response_headers, MARK)
        has_escaped = not given and exchange.status is not None and is_call(exchange)
        self.escaped += has_escaped
        replay = Replay(
            of=self._plan.session, started_ns=self._started_ns, is_live=has_escaped or given == "live"
        )
        return replace(exchange, replay=replay)
