"""Which sessions have changed. Each stage of deriving, and each follower, asks here for what is new to it."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

from witty_insight.store.database import Database

SCHEMA = (
    """CREATE TABLE derived_sessions (
        session TEXT PRIMARY KEY, touched INTEGER, layout INTEGER, revision INTEGER, rewritten INTEGER
    ) WITHOUT ROWID""",
    "CREATE INDEX derived_sessions_touched ON derived_sessions (session) WHERE touched",
    "CREATE INDEX derived_sessions_by_revision ON derived_sessions (revision)",
    """CREATE TABLE derived_subjects (
        session TEXT, subject TEXT, until_ns INTEGER, PRIMARY KEY (session, subject)
    ) WITHOUT ROWID""",
    "CREATE INDEX derived_subjects_by_subject ON derived_subjects (subject, until_ns)",
)


class State(NamedTuple):
    touched: int = 0
    """How many changes its stored steps lack."""
    layout: int = 0
    """A random number that stays the same for as long as calls are only added to the session."""
    revision: int = 0
    """It grows whenever its steps are written. No two sessions have the same one."""
    rewritten: int = 0
    """The last revision at which all its steps were replaced."""


class Revisions:
    """Every method runs inside a transaction of the caller's."""

    def __init__(self, database: Database) -> None:
        self._database, self._execute = database, database.execute

    def state(self, session: str) -> State:
        query = "SELECT touched, layout, revision, rewritten FROM derived_sessions WHERE session = ?"
        return State(*self._execute(query, (session,)).fetchone() or ())

    def touch(self, sessions: Iterable[str], *, is_rearranged: bool = False) -> None:
        self._database.executemany(
            "INSERT INTO derived_sessions VALUES (?1, 1, random(), 0, 0) ON CONFLICT DO UPDATE"
            " SET touched = touched + 1, layout = CASE WHEN ?2 THEN random() ELSE layout END",
            ((session, is_rearranged) for session in sessions),
        )

    def touched(self) -> list[str]:
        query = "SELECT session FROM derived_sessions INDEXED BY derived_sessions_touched WHERE touched"
        return [session for (session,) in self._execute(query)]

    def settle(self, session: str, changes: int, *, is_rewritten: bool) -> int:
        """Notes that the steps are being written with this many of the changes. Returns the new revision."""
        self._database.set_state("revisions", revision := self.latest() + 1)
        self._execute(
            "UPDATE derived_sessions SET touched = touched - ?1, revision = ?2,"
            " rewritten = CASE WHEN ?3 THEN ?2 ELSE rewritten END WHERE session = ?4",
            (changes, revision, is_rewritten, session),
        )
        return revision

    def latest(self) -> int:
        """It outlasts a rebuild, so that a shipper can tell what it has sent."""
        return self._database.state("revisions") or 0

    def after(self, revision: int, limit: int) -> list[tuple[str, int]]:
        """Sessions with their revisions. One that has become part of another is among them."""
        query = "SELECT session, revision FROM derived_sessions WHERE revision > ? ORDER BY revision LIMIT ?"
        return self._execute(query, (revision, limit)).fetchall()

    def subscribe(self, session: str, subjects: Mapping[str, int]) -> None:
        """Notes that a later fact about one of these subjects changes the session, if it is from before that time."""
        rows = ((session, *subject) for subject in subjects.items())
        self._database.executemany("INSERT OR REPLACE INTO derived_subjects VALUES (?, ?, ?)", rows)

    def subscribers(self, subject: str, at_ns: int) -> list[str]:
        query = "SELECT session FROM derived_subjects WHERE subject = ? AND until_ns >= ?"
        return [session for (session,) in self._execute(query, (subject, at_ns))]

    def subjects(self, session: str) -> list[str]:
        query = "SELECT subject FROM derived_subjects WHERE session = ?"
        return [subject for (subject,) in self._execute(query, (session,))]
