"""The table of keys: those that each call offers, and those that it has sought."""

from collections.abc import Iterable

from witty_insight.model.fingerprint import Position, Sought
from witty_insight.store.database import Database

SCHEMA = (
    """CREATE TABLE derived_keys (
        key INTEGER, role INTEGER, at_ns INTEGER, tie INTEGER, row INTEGER, since_ns INTEGER,
        PRIMARY KEY (key, role, at_ns, tie, row)
    ) WITHOUT ROWID""",
)
_OFFERED, _SOUGHT, _SOUGHT_NEARBY = range(3)
_OFFERING = f"""SELECT at_ns, row FROM derived_keys
    WHERE key = ? AND role = {_OFFERED} AND at_ns >= ? AND (at_ns, tie) < (?, ?)"""
_LATEST, _FIRST = (
    f"{_OFFERING} ORDER BY at_ns DESC, tie DESC LIMIT ?",
    f"{_OFFERING} ORDER BY at_ns, tie LIMIT -?",
)
_SEEKING = f"""SELECT row FROM derived_keys WHERE key = ?1 AND role = {_SOUGHT} AND at_ns >= ?2 AND since_ns <= ?2
    UNION ALL SELECT row FROM derived_keys
    WHERE key = ?1 AND role = {_SOUGHT_NEARBY} AND at_ns BETWEEN ?2 AND ?2 + ?3 AND since_ns <= ?2"""

Offer = tuple[int, int]
"""A key, and the time from which it can be found."""


class Keys:
    """Every method runs inside a transaction of the caller's."""

    def __init__(self, database: Database) -> None:
        self._execute, self._executemany = database.execute, database.executemany

    def add(self, row: int, position: Position, offered: Iterable[Offer], sought: Iterable[Sought]) -> None:
        started_ns, tie = position[0], _tie(position)
        rows = [(key, _OFFERED, at_ns, tie, row, 0) for key, at_ns in offered]
        rows += [
            (key, _SOUGHT + is_nearby, started_ns, tie, row, since_ns) for key, is_nearby, since_ns in sought
        ]
        self._executemany(
            "INSERT INTO derived_keys VALUES (?, ?, ?, ?, ?, ?)"
            " ON CONFLICT DO UPDATE SET since_ns = min(since_ns, excluded.since_ns)",
            rows,
        )

    def withdraw(self, row: int, position: Position, offered: Iterable[Offer]) -> None:
        self._executemany(
            f"DELETE FROM derived_keys WHERE key = ? AND role = {_OFFERED} AND at_ns = ? AND tie = ? AND row = ?",
            [(*offer, _tie(position), row) for offer in offered],
        )

    def offering(self, key: int, since_ns: int, before: Position, limit: int) -> list[tuple[int, int]]:
        """The time and row of the latest offers, or with a negative limit of the first."""
        values = key, since_ns, before[0], _tie(before), limit
        return self._execute(_LATEST if limit > 0 else _FIRST, values).fetchall()

    def seeking(self, offered: Iterable[Offer], nearby_ns: int) -> set[int]:
        """The rows of the calls that would have found one of these offers."""
        return {row for offer in offered for (row,) in self._execute(_SEEKING, (*offer, nearby_ns))}

    def seeking_across(self, seekers: str, offerers: str) -> set[int]:
        """The rows in one schema that would have found an offer in another. Only the shard's rows are scanned."""
        found = f"""EXISTS (SELECT 1 FROM {offerers}.derived_keys AS offer WHERE offer.key = seek.key
            AND offer.role = {_OFFERED} AND offer.at_ns BETWEEN seek.since_ns AND seek.at_ns)"""
        if seekers == "shard":
            query = f"SELECT row FROM shard.derived_keys AS seek WHERE role != {_OFFERED} AND {found}"
        else:
            query = f"""SELECT row FROM (
                SELECT key AS offered, min(at_ns) AS first_ns FROM shard.derived_keys WHERE role = {_OFFERED} GROUP BY 1
            ) CROSS JOIN main.derived_keys AS seek ON key = offered AND role IN ({_SOUGHT}, {_SOUGHT_NEARBY})
                AND at_ns >= first_ns WHERE {found}"""
        return {row for (row,) in self._execute(query)}


def _tie(position: Position) -> int:
    """It orders the calls that start at one moment as their ids do."""
    return int.from_bytes(position[1].encode()[:7])
