"""Agents' own transcripts, as far as they have been read. These are facts, like exchanges."""

from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import NamedTuple

import msgspec

from witty_insight.model.transcript import Identity, StoredLines
from witty_insight.store.blobs import Blobs, Damaged, checked
from witty_insight.store.database import Database

_read_identity = checked(msgspec.json.Decoder(Identity).decode)


class Bookmark(NamedTuple):
    """How far a file has been read."""

    stamp: str = ""
    """It changes whenever the file does."""
    offset: int = 0
    checksum: int = 0
    """Of the bytes before the offset, to notice a file that was rewritten. It is too short to betray a secret."""
    transcript: str = ""


class StoredTranscript(NamedTuple):
    identity: Identity
    chunks: list[StoredLines]


class Transcripts:
    """Every method runs inside a transaction of the caller's. A file is known by a hash of its path."""

    def __init__(self, database: Database) -> None:
        self._execute, self._executemany = database.execute, database.executemany

    def bookmarks(self) -> dict[str, Bookmark]:
        return {file: Bookmark(*rest) for file, *rest in self._execute("SELECT * FROM transcript_files")}

    def bookmark(self, file: str) -> Bookmark:
        found = self._execute("SELECT * FROM transcript_files WHERE file = ?", (file,)).fetchone()
        return Bookmark(*found[1:]) if found else Bookmark()

    def set_bookmark(self, file: str, bookmark: Bookmark) -> None:
        self._execute("INSERT OR REPLACE INTO transcript_files VALUES (?, ?, ?, ?, ?)", (file, *bookmark))

    def has_other_file(self, id: str, file: str) -> bool:
        query = "SELECT 1 FROM transcript_files WHERE transcript = ? AND file != ?"
        return bool(self._execute(query, (id, file)).fetchone())

    def add(self, identity: Identity, chunks: list[StoredLines], *, may_repeat: bool) -> bool:
        """Returns whether anything was new."""
        if may_repeat and (stored := self.chunks(identity.id)):
            chunks = list(_unstored(chunks, stored))
        if chunks:
            self._execute(
                "INSERT OR IGNORE INTO transcripts VALUES (NULL, ?, ?)",
                (identity.id, msgspec.json.encode(identity)),
            )
        rows = ((identity.id, chunk.broken_lines, chunk.data) for chunk in chunks)
        self._executemany("INSERT INTO transcript_chunks VALUES (NULL, ?, ?, ?)", rows)
        return bool(chunks)

    def replace(self, id: str, old: StoredLines, new: StoredLines) -> None:
        query = "UPDATE transcript_chunks SET data = ? WHERE transcript = ? AND data = ?"
        self._execute(query, (new.data, id, old.data))

    def identity(self, id: str) -> Identity:
        return _read_identity(
            self._execute("SELECT identity FROM transcripts WHERE id = ?", (id,)).fetchone()[0]
        )

    def chunks(self, id: str) -> list[StoredLines]:
        query = "SELECT data, broken_lines FROM transcript_chunks WHERE transcript = ? ORDER BY row"
        return [StoredLines(*row) for row in self._execute(query, (id,))]

    def get(self, id: str) -> StoredTranscript:
        return StoredTranscript(self.identity(id), self.chunks(id))

    def size(self, id: str) -> int:
        query = "SELECT total(length(data)) FROM transcript_chunks WHERE transcript = ?"
        return int(self._execute(query, (id,)).fetchone()[0])

    def grown_after(self, row: int) -> dict[str, int]:
        """The transcripts that have a later chunk, each with its last row."""
        return dict(
            self._execute("SELECT transcript, row FROM transcript_chunks WHERE row > ? ORDER BY row", (row,))
        )

    def ids(self) -> list[str]:
        """The one whose file was written last comes first."""
        query = "SELECT id, stamp FROM transcripts LEFT JOIN transcript_files ON transcript = id"
        written = {id: int((stamp or "0").split()[-1]) for id, stamp in self._execute(query)}
        return sorted(written, key=written.__getitem__, reverse=True)

    def delete(self, ids: list[str]) -> None:
        """Their bookmarks stay, so that their files are not read again."""
        self._executemany("DELETE FROM transcript_chunks WHERE transcript = ?", ((id,) for id in ids))
        self._executemany("DELETE FROM transcripts WHERE id = ?", ((id,) for id in ids))

    def forget_files(self, ids: list[str]) -> None:
        self._executemany("DELETE FROM transcript_files WHERE transcript = ?", ((id,) for id in ids))

    def pruned(self) -> dict[str, int]:
        """For the hashed names of pruned sessions, the time up to which their transcripts stay out."""
        return dict(self._execute("SELECT name, until_ns FROM pruned_names"))

    def add_pruned(self, names: Iterable[str], until_ns: int) -> None:
        self._executemany(
            "INSERT INTO pruned_names VALUES (?, ?)"
            " ON CONFLICT DO UPDATE SET until_ns = max(until_ns, excluded.until_ns)",
            ((name, until_ns) for name in names),
        )


def lines_in(chunks: list[StoredLines]) -> Iterator[bytes]:
    for chunk in chunks:
        # Reading the file again then mends it.
        with suppress(Damaged):
            yield from Blobs().unpack(chunk.data).split(b"\n")


def _unstored(chunks: list[StoredLines], stored: list[StoredLines]) -> Iterator[StoredLines]:
    blobs, known, broken = (
        Blobs(),
        Counter(map(hash, lines_in(stored))),
        sum(one.broken_lines for one in stored),
    )
    for chunk in chunks:
        lines = []
        for line in blobs.unpack(chunk.data).split(b"\n"):
            known[hash(line)] -= 1
            lines += [line] * (known[hash(line)] < 0)
        broken -= chunk.broken_lines
        if lines or broken < 0:
            yield StoredLines(blobs.pack(b"\n".join(lines)), max(0, -broken))
        broken = max(0, broken)
