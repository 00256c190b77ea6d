"""The words by which a search finds its sessions."""

import hashlib
from collections.abc import Callable, Iterable

from witty_insight.store.database import Database

_WordsOf = Callable[[str], Iterable[str]]

SCHEMA = (
    "CREATE TABLE derived_texts (row INTEGER PRIMARY KEY AUTOINCREMENT, session TEXT, hash BLOB)",
    "CREATE INDEX derived_texts_by_session ON derived_texts (session, hash)",
    # Only which text has a word is kept: the steps confirm a hit and give its snippet.
    "CREATE VIRTUAL TABLE derived_words USING fts5 (words, content='', detail=none, columnsize=0, tokenize=ascii)",
    "CREATE VIRTUAL TABLE derived_vocabulary USING fts5vocab (derived_words, instance)",
)


class Words:
    """Every method runs inside a transaction of the caller's."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._execute = database.execute

    def replace(self, session: str, texts: Iterable[str], words_of: _WordsOf) -> None:
        """The words of a text that has gone lead nowhere, until a prune takes them out."""
        kept = self.add(session, texts, words_of)
        rows = self._execute("SELECT row FROM derived_texts WHERE session = ?", (session,)).fetchall()
        self._database.executemany(
            "DELETE FROM derived_texts WHERE row = ?", (row for row in rows if row[0] not in kept)
        )

    def add(self, session: str, texts: Iterable[str], words_of: _WordsOf) -> set[int]:
        """Indexes the texts that are new to the session, and returns the rows of all."""
        rows = set()
        for text in texts:
            key = session, hashlib.sha256(text.encode()).digest()[:10]
            found = self._execute(
                "SELECT row FROM derived_texts WHERE session = ? AND hash = ?", key
            ).fetchone()
            row = (
                found[0]
                if found
                else self._execute("INSERT INTO derived_texts VALUES (NULL, ?, ?)", key).lastrowid or 0
            )
            if not found:
                self._execute(
                    "INSERT INTO derived_words (rowid, words) VALUES (?, ?)", (row, " ".join(words_of(text)))
                )
            rows.add(row)
        return rows

    def version(self) -> object:
        """Changes when `orphaned` no longer holds."""
        return self._execute("PRAGMA schema_version").fetchone(), self._database.state("purges")

    def orphaned(self) -> list[tuple[int, str]]:
        """Those of the texts that have gone. A row can be taken out of the search index only by naming its words."""
        query = (
            "SELECT doc, group_concat(term, ' ') FROM derived_vocabulary"
            " WHERE doc NOT IN (SELECT row FROM derived_texts) GROUP BY doc"
        )
        return self._execute(query).fetchall()

    def purge(self, orphaned: list[tuple[int, str]]) -> None:
        delete = "INSERT INTO derived_words (derived_words, rowid, words) VALUES ('delete', ?, ?)"
        self._database.executemany(delete, orphaned)
        # Until they are merged away, the marks of deletion hold the words too.
        self._execute("INSERT INTO derived_words (derived_words) VALUES ('optimize')")
        self._database.set_state("purges", (self._database.state("purges") or 0) + 1)
