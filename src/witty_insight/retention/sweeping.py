"""Finds the pieces and links that exchanges still need, and deletes the rest."""

from itertools import islice

from witty_insight.store.database import Database
from witty_insight.store.facts import Facts

_BATCH = 20_000
_LINK_BYTES = 32


class Marks:
    """A byte for each row. Every method runs inside a transaction of the caller's."""

    def __init__(self, database: Database) -> None:
        self._execute = database.execute
        self._facts = Facts(database)
        self.links, self.pieces = bytearray(self._last("links") + 1), bytearray(self._last("pieces") + 1)
        self._done = 0

    def keep(self, head: bytes) -> int:
        """Returns the bytes that this exchange is the first to need."""
        size = 0
        for is_chain, row in self._facts.roots(head):
            size += self._keep_chain(row) if is_chain else self._keep_piece(row)
        return size

    def keep_new(self) -> None:
        for row, head in self._execute("SELECT row, head FROM exchanges WHERE row > ?", (self._done,)):
            self.keep(head)
            self._done = row

    def _last(self, table: str) -> int:
        return int(self._execute(f"SELECT coalesce(max(row), 0) FROM {table}").fetchone()[0])

    def _keep_chain(self, row: int | None) -> int:
        size = 0
        while row and _mark(self.links, row):
            found = self._execute("SELECT previous, piece FROM links WHERE row = ?", (row,)).fetchone()
            row, piece = found or (None, 0)
            size += _LINK_BYTES + self._keep_piece(piece)
        return size

    def _keep_piece(self, row: int) -> int:
        query = "SELECT total(length(data)) FROM pieces WHERE row = ?"
        return int(self._execute(query, (row,)).fetchone()[0]) if _mark(self.pieces, row) else 0


def _mark(marks: bytearray, row: int) -> bool:
    marks.extend(bytes(max(0, row + 1 - len(marks))))
    is_new, marks[row] = not marks[row], 1
    return is_new


def sweep(database: Database) -> None:
    """The long search holds no lock. What recorders add meanwhile is marked before each batch is deleted."""
    with database.reading():
        marks = Marks(database)
        marks.keep_new()
    for table, marked in (("links", marks.links), ("pieces", marks.pieces)):
        after, last = 0, len(marked) - 1
        while after < last:
            with database.reading():
                query = f"SELECT row FROM {table} WHERE row > ? AND row <= ?"
                dead = list(
                    islice(
                        (row for (row,) in database.execute(query, (after, last)) if not marked[row]), _BATCH
                    )
                )
            if not dead:
                break
            with database.writing():
                marks.keep_new()
                database.executemany(
                    f"DELETE FROM {table} WHERE row = ?", ((row,) for row in dead if not marked[row])
                )
                database.set_state("sweeps", (database.state("sweeps") or 0) + 1)
            after = dead[-1]
