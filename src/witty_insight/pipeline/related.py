"""Finds the stored sessions that a new call could belong to or change, so that only those are linked again."""

from enum import IntEnum

from witty_insight.lineage.graph import CANDIDATES, NEIGHBOURHOOD_NS, NEIGHBOURS
from witty_insight.lineage.keys import prefix_key
from witty_insight.model.fingerprint import Fingerprint
from witty_insight.model.message import digest
from witty_insight.store.database import Database

_SHARED_CANDIDATES = 4


class _Role(IntEnum):
    OFFERED = 0
    SOUGHT = 1
    SHARED = 2


class Related:
    """Every method runs inside a transaction of the caller's."""

    def __init__(self, database: Database) -> None:
        self._database = database

    def add(self, row: int, call: Fingerprint) -> None:
        keys = [
            *((key, _Role.OFFERED) for key in _offered(call)),
            *((key, _Role.SOUGHT) for key in {*(seek.key for seek in call.seeks), *_causes(call)}),
            *((key, _Role.SHARED) for key in _shared(call)),
        ]
        self._database.executemany(
            "INSERT INTO derived_keys VALUES (?, ?, ?, ?)",
            ((key, role, call.started_ns, row) for key, role in keys),
        )

    def sessions(self, call: Fingerprint) -> set[str]:
        time_ns = call.started_ns
        parents: set[str] = set()
        is_exact = False
        for seek in call.seeks:
            parents |= (found := self._with_key(seek.key, _Role.OFFERED, time_ns, CANDIDATES, later=False))
            is_exact = bool(found) and seek.evidence not in ("prefix", "same_tools") and not seek.turn
            # A reference may lead only to a warm-up, so the history is sought as well.
            if found and seek.evidence not in ("response_id", "same_tools"):
                break
        sessions = parents | self._neighbours(time_ns, later=True)
        # A result in text shows that an earlier reply called a tool, which may have been a sub-agent.
        if call.asks or not is_exact or (call.has_results and not call.tools):
            sessions |= self._neighbours(time_ns, later=False)
        attempts = [] if parents else [prefix_key(history) for history in (call.history, *call.shorter)]
        for key in attempts:
            sessions |= self._with_key(key, _Role.OFFERED, time_ns, NEIGHBOURS, later=False)
        for key in _causes(call):
            sessions |= self._with_key(key, _Role.OFFERED, time_ns, CANDIDATES, later=False)
        for key in _offered(call):
            sessions |= self._with_key(key, _Role.SOUGHT, time_ns, CANDIDATES, later=True)
        for key in _shared(call):
            for later in (False, True):
                sessions |= self._with_key(key, _Role.SHARED, time_ns, _SHARED_CANDIDATES, later=later)
        return sessions

    def _with_key(self, key: int, role: _Role, time_ns: int, limit: int, *, later: bool) -> set[str]:
        side = (
            "k.started_ns >= ? ORDER BY k.started_ns"
            if later
            else "k.started_ns <= ? ORDER BY k.started_ns DESC"
        )
        query = (
            "SELECT session FROM derived_keys AS k CROSS JOIN derived_calls USING (row) WHERE key = ? AND role = ?"
            f" AND {side} LIMIT ?"
        )
        return {session for (session,) in self._database.execute(query, (key, role, time_ns, limit))}

    def _neighbours(self, time_ns: int, *, later: bool) -> set[str]:
        span = (time_ns, time_ns + NEIGHBOURHOOD_NS) if later else (time_ns - NEIGHBOURHOOD_NS, time_ns)
        query = (
            "SELECT session FROM derived_calls WHERE started_ns BETWEEN ? AND ?"
            f" ORDER BY started_ns {'' if later else 'DESC'} LIMIT {NEIGHBOURS}"
        )
        return {session for (session,) in self._database.execute(query, span)}


def _shared(call: Fingerprint) -> set[int]:
    names = filter(None, (call.own_session, call.own_parent_session))
    fetched = call.response_id if call.piece == "reply" or call.lacks_reply else 0
    return {*(digest("session", name) for name in names), call.process, call.server_conversation, fetched} - {
        0
    }


def _offered(call: Fingerprint) -> set[int]:
    spawner = [digest("child of", call.process)] if call.process and call.tool_calls else []
    sent = [digest("input", call.last_input)] if call.process else []
    answer = [call.answer_digest] if call.has_distinct_answer else []
    return {*call.offers, *(task.digest for task in call.tasks), *answer, *spawner, *sent}


def _causes(call: Fingerprint) -> set[int]:
    """An earlier call may have given this one its prompt, started its process, or been sent to its gateway."""
    passed_on = [digest("input", call.last_input)] if call.relays else []
    ancestors = (digest("child of", ancestor) for ancestor in call.ancestors if call.asks)
    return {*(ask.digest for ask in call.asks), *call.lead, *ancestors, *passed_on}
