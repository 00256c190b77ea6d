"""The steps of each recorded call, and its place.

Most of their text is in the store already, in the pieces of requests. A row names those pieces and is compressed
with them as its dictionary, so it holds little more than references into them.
"""

from collections.abc import Iterable
from typing import NamedTuple

import msgspec

from witty_insight.model.pieces import Piece
from witty_insight.model.placement import Placement
from witty_insight.model.trajectory import CallSteps
from witty_insight.store.blobs import checked, packed_with
from witty_insight.store.database import Database
from witty_insight.store.facts import Facts

SCHEMA = (
    """CREATE TABLE derived_steps (
        row INTEGER PRIMARY KEY, session TEXT, revision INTEGER, placement BLOB, pieces BLOB, data BLOB
    )""",
    "CREATE INDEX derived_steps_by_session ON derived_steps (session, revision)",
)
# Reading a row reads its pieces, so one with far more in it than the steps use, such as an image, is left out.
_PIECES_TO_STEPS = 4
_ROWS_AT_ONCE = 100
# The names that nearly every row has.
_WORDS = (
    b'{"started_ns":,"inputs":[{"timestamp":"source":"user","source":"system","kind":"context"}],"step":{"timestamp":"'
    b'","source":"agent","thread":"main","conversation":"c-","trace":"t-","message":"","model_name":"","tools":[{"id":"'
    b'"result":"}],"metrics":{"usage":"call":{"call_id":"","pid":,"host":"","linked_by":"tool_call_id","response_id":"'
    b'","duration_ms":,"time_to_first_token_ms":}},"prompt_key":'
)

_read_steps = checked(msgspec.json.Decoder(CallSteps).decode)
_read_rows = checked(msgspec.msgpack.Decoder(list[int]).decode)


class Packed(NamedTuple):
    row: int
    placement: bytes
    pieces: bytes
    data: bytes


def pack(row: int, place: Placement, steps: CallSteps, sources: Iterable[Piece]) -> Packed:
    """`sources` are the pieces that may hold their text."""
    data, used = msgspec.json.encode(steps), []
    room = _PIECES_TO_STEPS * len(data)
    for piece in dict.fromkeys(sources):
        if len(piece.data) <= room:
            used.append(piece)
            room -= len(piece.data)
    rows = msgspec.msgpack.encode([piece.row for piece in used])
    return Packed(
        row, msgspec.msgpack.encode(place), rows, packed_with(_dictionary(piece.data for piece in used), data)
    )


def _dictionary(pieces: Iterable[bytes]) -> bytes:
    return b"".join([_WORDS, *pieces])


class Steps:
    """Every method runs inside a transaction of the caller's."""

    def __init__(self, database: Database, facts: Facts) -> None:
        self._database, self._facts = database, facts

    def write(self, session: str, revision: int, rows: Iterable[Packed], *, replaces: bool) -> None:
        if replaces:
            self._database.execute("DELETE FROM derived_steps WHERE session = ?", (session,))
        self._database.executemany(
            "INSERT OR REPLACE INTO derived_steps VALUES (?, ?, ?, ?, ?, ?)",
            ((row, session, revision, *columns) for row, *columns in rows),
        )

    def read(self, session: str, after: int = 0, first: int | None = None) -> list[CallSteps]:
        """Gives those written after a revision, or those of the session's first few calls."""
        query = "SELECT pieces, data FROM derived_steps WHERE "
        earliest = "row IN (SELECT row FROM derived_calls WHERE session = ? ORDER BY started_ns LIMIT ?)"
        stored = self._database.execute(
            query + (earliest if first else "session = ? AND revision > ?"), (session, first or after)
        ).fetchall()
        found, unpack = list[CallSteps](), self._database.blobs.unpack
        for at in range(0, len(stored), _ROWS_AT_ONCE):
            some = [(_read_rows(pieces), data) for pieces, data in stored[at : at + _ROWS_AT_ONCE]]
            piece = self._facts.piece_data({row for rows, _ in some for row in rows}).__getitem__
            found += (_read_steps(unpack(data, _dictionary(map(piece, rows)))) for rows, data in some)
        return found
