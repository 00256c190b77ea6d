"""The table of annotations, such as how a process ended and what was missed of it."""

from collections.abc import Iterable, Iterator

import msgspec

from witty_insight.model.exchange import (
    ALL_TIME,
    KINDS,
    Activity,
    Annotation,
    Exit,
    Miss,
    Process,
    Tagging,
    Workspace,
    subject_of,
)
from witty_insight.store.database import Database

_DAMAGED = "A fact about a process is damaged in the store, and is left out."


class Processes:
    """Every method runs inside a transaction of the caller's."""

    def __init__(self, database: Database) -> None:
        self._execute = database.execute

    def add(self, fact: Annotation) -> None:
        """Adds nothing if the store has the fact already."""
        same = "kind = ?1 AND subject = ?2" + ("" if fact.is_final else " AND at_ns = ?3 AND data = ?4")
        self._execute(
            "INSERT INTO annotations SELECT NULL, ?1, ?2, ?3, ?4"
            f" WHERE NOT EXISTS (SELECT 1 FROM annotations WHERE {same})",
            (fact.kind, fact.subject, fact.at_ns, msgspec.json.encode(fact).decode()),
        )

    def version(self) -> int:
        """The row of the last fact that was added. Pruning does not lower it."""
        found = self._execute("SELECT seq FROM sqlite_sequence WHERE name = 'annotations'").fetchone()
        return int(found[0]) if found else 0

    def after(self, row: int) -> Iterator[Annotation]:
        """The facts that were added after that version, in the order of adding."""
        return (fact for _, fact in self._rows("row > ? ORDER BY row", row))

    def about(self, subjects: Iterable[str], start_ns: int, end_ns: int) -> list[Annotation]:
        """The facts in a span of time. A final one or a tagging counts whatever its time is."""
        return [
            fact
            for subject in subjects
            for kind in KINDS.values()
            for fact in self.find(
                kind, subject, *(ALL_TIME if kind.is_final or kind is Tagging else (start_ns, end_ns))
            )
        ]

    def find(self, kind: type[Annotation], subject: str, start_ns: int, end_ns: int) -> list[Annotation]:
        """The earliest comes first."""
        condition = "kind = ? AND subject = ? AND at_ns BETWEEN ? AND ? ORDER BY at_ns, data"
        return list(self.where(condition, kind.kind, subject, start_ns, end_ns).values())

    def exit_of(self, process: Process) -> Exit | None:
        found = self.find(Exit, subject_of(process), *ALL_TIME)
        return next((fact for fact in found if isinstance(fact, Exit)), None)

    def workspace_of(self, process: Process) -> Workspace | None:
        found = self.find(Workspace, subject_of(process), *ALL_TIME)
        return next((fact for fact in found if isinstance(fact, Workspace)), None)

    def activities_of(self, owners: Iterable[str], start_ns: int, end_ns: int) -> list[Activity]:
        """The earliest comes first."""
        found = (fact for owner in sorted(owners) for fact in self.find(Activity, owner, start_ns, end_ns))
        return sorted((fact for fact in found if isinstance(fact, Activity)), key=lambda fact: fact.at_ns)

    def earliest_activities(self, after: int) -> dict[str, int]:
        """For each owner, the time of the earliest activity that was added after a version."""
        query = (
            "SELECT subject, min(at_ns) FROM annotations NOT INDEXED WHERE row > ? AND kind = ? GROUP BY 1"
        )
        return dict(self._execute(query, (after, Activity.kind)))

    def misses_of(self, process: Process | None, start_ns: int, end_ns: int) -> list[Miss]:
        """With no process, it gives those that could be any process's."""
        found = self.find(Miss, subject_of(process), start_ns, end_ns)
        return [fact for fact in found if isinstance(fact, Miss)]

    def tag_changes(self, subjects: Iterable[str]) -> list[tuple[int, str]]:
        """The changes made to the tags of these calls or documents, each with its time, the earliest first."""
        listed = msgspec.json.encode(list(subjects)).decode()
        found = self.where(
            "kind = ? AND subject IN (SELECT value FROM json_each(?))", Tagging.kind, listed
        ).values()
        return sorted((fact.at_ns, fact.change) for fact in found if isinstance(fact, Tagging))

    def count_misses(self) -> int:
        query = "SELECT count(*) FROM annotations WHERE kind = ?"
        return int(self._execute(query, (Miss.kind,)).fetchone()[0])

    def delete_activities(self, owner: str, start_ns: int, end_ns: int) -> None:
        query = "DELETE FROM annotations WHERE kind = ? AND subject = ? AND at_ns BETWEEN ? AND ?"
        self._execute(query, (Activity.kind, owner, start_ns, end_ns))

    def prune(self, before_ns: int) -> None:
        """Deletes the facts about processes from before a time, and those whose subject is gone."""
        self._execute(
            "DELETE FROM annotations WHERE CASE WHEN subject = '' OR instr(subject, '@') THEN at_ns < ?"
            " ELSE subject NOT IN (SELECT id FROM exchanges) AND subject NOT IN (SELECT id FROM documents)"
            " AND subject NOT IN (SELECT id FROM transcripts) END",
            (before_ns,),
        )

    def where(self, condition: str, *values: object) -> dict[int, Annotation]:
        """The facts by row. A damaged one reads as a miss, and a kind from a later release is passed over."""
        return dict(self._rows(condition, *values))

    def _rows(self, condition: str, *values: object) -> Iterator[tuple[int, Annotation]]:
        query = f"SELECT row, kind, at_ns, CAST(data AS BLOB) FROM annotations WHERE {condition}"
        rows = self._execute(query, values)
        return ((row, _decoded(KINDS[kind], at_ns, data)) for row, kind, at_ns, data in rows if kind in KINDS)


def _decoded(kind: type[Annotation], at_ns: int, data: bytes) -> Annotation:
    try:
        return msgspec.json.decode(data, type=kind)
    except (msgspec.DecodeError, UnicodeDecodeError):
        return Miss(at_ns=at_ns, note=_DAMAGED)
