"""What ties a transcript to other transcripts and to recorded calls."""

from collections.abc import Iterable

from witty_insight.model.transcript import CallMark
from witty_insight.store.database import Database

SCHEMA = (
    "CREATE TABLE derived_transcripts (id TEXT PRIMARY KEY, session TEXT, root TEXT) WITHOUT ROWID",
    "CREATE INDEX derived_transcripts_by_session ON derived_transcripts (session)",
    """CREATE TABLE derived_transcript_names (
        name TEXT, transcript TEXT, PRIMARY KEY (name, transcript)
    ) WITHOUT ROWID""",
    "CREATE INDEX derived_names_by_transcript ON derived_transcript_names (transcript)",
    """CREATE TABLE derived_marks (
        transcript TEXT, id TEXT, at_ns INTEGER, prompt_tokens INTEGER, completion_tokens INTEGER,
        response_id INTEGER, PRIMARY KEY (transcript, id)
    ) WITHOUT ROWID""",
    "CREATE TABLE derived_transcript_images (name TEXT, transcript TEXT, PRIMARY KEY (name, transcript)) WITHOUT ROWID",
    "CREATE INDEX derived_marks_by_id ON derived_marks (id)",
    "CREATE INDEX derived_marks_by_tokens ON derived_marks (prompt_tokens, at_ns)",
)
_MARK = "marks.id, at_ns, marks.prompt_tokens, completion_tokens, response_id"
_LONGEST_CALL_NS = 3600 * 10**9


class Ties:
    """Every method runs inside a transaction of the caller's."""

    def __init__(self, database: Database) -> None:
        self._execute, self._executemany = database.execute, database.executemany

    def is_empty(self) -> bool:
        return not self._execute("SELECT 1 FROM derived_transcripts").fetchone()

    def add(self, transcript: str, session: str, root: str) -> None:
        """`root` is the id of the transcript that holds its session's main thread."""
        self._execute(
            "INSERT OR IGNORE INTO derived_transcripts VALUES (?, ?, ?)", (transcript, session, root)
        )

    def note(
        self,
        transcript: str,
        names: Iterable[str],
        marks: Iterable[CallMark] = (),
        images: Iterable[str] = (),
    ) -> None:
        self._executemany(
            "INSERT OR IGNORE INTO derived_transcript_images VALUES (?, ?)",
            ((name, transcript) for name in images),
        )
        self._executemany(
            "INSERT OR IGNORE INTO derived_transcript_names VALUES (?, ?)",
            ((name, transcript) for name in names),
        )
        self._executemany(
            "INSERT OR REPLACE INTO derived_marks VALUES (?, ?, ?, ?, ?, ?)",
            ((transcript, *mark) for mark in marks),
        )

    def move(self, sessions: Iterable[tuple[str, str]]) -> None:
        """Takes transcripts, each with its new session."""
        self._executemany("UPDATE derived_transcripts SET session = ?2 WHERE id = ?1", sessions)

    def delete(self, session: str) -> None:
        for table in ("derived_transcript_names", "derived_marks", "derived_transcript_images"):
            own = "SELECT id FROM derived_transcripts WHERE session = ?"
            self._execute(f"DELETE FROM {table} WHERE transcript IN ({own})", (session,))
        self._execute("DELETE FROM derived_transcripts WHERE session = ?", (session,))

    def session_of(self, transcript: str) -> str:
        """It is empty if there is no such transcript."""
        found = self._execute(
            "SELECT session FROM derived_transcripts WHERE id = ?", (transcript,)
        ).fetchone()
        return found[0] if found else ""

    def transcripts_of(self, session: str) -> dict[str, str]:
        """Each with its root."""
        return dict(
            self._execute(
                "SELECT id, root FROM derived_transcripts WHERE session = ? ORDER BY id", (session,)
            )
        )

    def with_call(self, id: str) -> str:
        """The session that has a logged call, or an empty string."""
        found = self._execute("SELECT transcript FROM derived_marks WHERE id = ?", (id,)).fetchone()
        return self.session_of(found[0]) if found else ""

    def with_image(self, name: str) -> str:
        """The session that has an image, or an empty string."""
        found = self._execute(
            "SELECT transcript FROM derived_transcript_images WHERE name = ?", (name,)
        ).fetchone()
        return self.session_of(found[0]) if found else ""

    def names_of(self, transcript: str) -> list[str]:
        query = "SELECT name FROM derived_transcript_names WHERE transcript = ?"
        return [name for (name,) in self._execute(query, (transcript,))]

    def calls_of(self, transcript: str) -> list[str]:
        return [
            id for (id,) in self._execute("SELECT id FROM derived_marks WHERE transcript = ?", (transcript,))
        ]

    def named(self, name: str) -> str | None:
        """The first transcript that has a name. It stands for all of them."""
        query = "SELECT min(transcript) FROM derived_transcript_names WHERE name = ?"
        return self._execute(query, (name,)).fetchone()[0]  # type: ignore[no-any-return]

    def all_named(self, name: str) -> list[str]:
        query = "SELECT transcript FROM derived_transcript_names WHERE name = ?"
        return [id for (id,) in self._execute(query, (name,))]

    def row_named(self, name: str) -> int | None:
        """That of a recorded call."""
        found = self._execute("SELECT row FROM derived_names WHERE name = ?", (name,)).fetchone()
        return found[0] if found else None

    def sharing_calls(self, transcript: str) -> list[str]:
        query = (
            "SELECT DISTINCT other.transcript FROM derived_marks AS own JOIN derived_marks AS other USING (id)"
            " WHERE own.transcript = ?1 AND other.transcript != ?1"
        )
        return [id for (id,) in self._execute(query, (transcript,))]

    def rows_like(self, transcript: str) -> list[tuple[CallMark, int]]:
        """Its calls, each with any recorded call that has no session's name and as many prompt tokens."""
        query = (
            f"SELECT {_MARK}, row FROM derived_marks AS marks JOIN derived_calls AS calls"
            " ON calls.prompt_tokens = marks.prompt_tokens AND started_ns BETWEEN at_ns - ? AND at_ns"
            " WHERE transcript = ? ORDER BY at_ns"
        )
        found = self._execute(query, (_LONGEST_CALL_NS, transcript))
        return [(CallMark(*columns), row) for *columns, row in found]

    def marks_like(self, prompt_tokens: int, start_ns: int, end_ns: int) -> list[tuple[CallMark, str]]:
        """The logged calls with that prompt in a span of time, each with its transcript."""
        query = (
            f"SELECT {_MARK}, transcript FROM derived_marks AS marks"
            " WHERE prompt_tokens = ? AND at_ns BETWEEN ? AND ? ORDER BY at_ns, transcript"
        )
        found = self._execute(query, (prompt_tokens, start_ns, end_ns))
        return [(CallMark(*columns), transcript) for *columns, transcript in found]
