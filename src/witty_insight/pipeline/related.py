"""Finds the stored calls that could decide a call's place or be moved by it, so that only those are loaded."""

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

    def rows(self, call: Fingerprint) -> set[int]:
        time_ns = call.started_ns
        parents: set[int] = set()
        for seek in call.seeks:
            parents |= (found := self._with_key(seek.key, _Role.OFFERED, time_ns, CANDIDATES, later=False))
            # A reference may lead only to a warm-up, so the history is sought as well.
            if found and seek.evidence not in ("response_id", "same_tools"):
                break
        rows = parents | self._neighbours(time_ns, later=True) | self._neighbours(time_ns, later=False)
        attempts = [] if parents else [prefix_key(history) for history in (call.history, *call.shorter)]
        for key in attempts:
            rows |= self._with_key(key, _Role.OFFERED, time_ns, NEIGHBOURS, later=False)
        for key in _causes(call):
            rows |= self._with_key(key, _Role.OFFERED, time_ns, CANDIDATES, later=False)
        for key in _offered(call):
            rows |= self._with_key(key, _Role.SOUGHT, time_ns, CANDIDATES, later=True)
        for key in _shared(call):
            for later in (False, True):
                rows |= self._with_key(key, _Role.SHARED, time_ns, _SHARED_CANDIDATES, later=later)
        return rows

    def whole_sessions(self, rows: list[int]) -> list[int]:
        """All the rows of the sessions that these rows are in."""
        execute = self._database.execute
        sessions = {
            execute("SELECT session FROM derived_calls WHERE row = ?", (row,)).fetchone() for row in rows
        }
        return [
            row
            for one in sessions
            for (row,) in execute("SELECT row FROM derived_calls WHERE session = ?", one)
        ]

    def rows_after(self, last: int) -> list[int]:
        return [
            row for (row,) in self._database.execute("SELECT row FROM derived_calls WHERE row > ?", (last,))
        ]

    def _with_key(self, key: int, role: _Role, time_ns: int, limit: int, *, later: bool) -> set[int]:
        side = ">= ? ORDER BY started_ns" if later else "<= ? ORDER BY started_ns DESC"
        query = f"SELECT row FROM derived_keys WHERE key = ? AND role = ? AND started_ns {side} LIMIT ?"
        return {row for (row,) in self._database.execute(query, (key, role, time_ns, limit))}

    def _neighbours(self, time_ns: int, *, later: bool) -> set[int]:
        span = (time_ns, time_ns + NEIGHBOURHOOD_NS) if later else (time_ns - NEIGHBOURHOOD_NS, time_ns)
        # The limit leaves room for the call itself, and for a second record of each call.
        query = (
            "SELECT row FROM derived_calls WHERE started_ns BETWEEN ? AND ? AND placement IS NOT NULL"
            f" ORDER BY started_ns {'' if later else 'DESC'} LIMIT {2 * (NEIGHBOURS + 1)}"
        )
        return {row for (row,) in self._database.execute(query, span)}


def _shared(call: Fingerprint) -> set[int]:
    names = filter(None, (call.own_session, call.own_parent_session))
    fetched = call.response_id if call.piece == "reply" or call.lacks_reply else 0
    others = call.process, call.server_conversation, fetched, call.replay
    return {*(digest("session", name) for name in names), *others} - {0}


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
