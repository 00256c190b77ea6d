"""What a destination has acknowledged, so that nothing is sent to it twice."""

from collections.abc import Iterable

from witty_insight.store.database import Database


class SentSpans:
    """Items are kept by the id of their session or trace. Each method is a transaction of its own."""

    def __init__(self, database: Database, destination: str) -> None:
        self._database = database
        self._destination = destination

    def has(self, owner: str, item: str) -> bool:
        query = "SELECT 1 FROM sent WHERE destination = ? AND owner = ? AND item = ?"
        with self._database.reading():
            return self._database.execute(query, (self._destination, owner, item)).fetchone() is not None

    def add(self, items: Iterable[tuple[str, str]]) -> None:
        with self._database.writing():
            self._insert(items)

    def replace(self, owner: str, items: Iterable[str]) -> None:
        with self._database.writing():
            self._database.execute(
                "DELETE FROM sent WHERE destination = ? AND owner = ?", (self._destination, owner)
            )
            self._insert((owner, item) for item in items)

    def forget(self) -> None:
        with self._database.writing():
            self._database.execute("DELETE FROM sent WHERE destination = ?", (self._destination,))

    def _insert(self, items: Iterable[tuple[str, str]]) -> None:
        rows = ((self._destination, *item) for item in items)
        self._database.executemany(
            "INSERT OR IGNORE INTO sent (destination, owner, item) VALUES (?, ?, ?)", rows
        )
