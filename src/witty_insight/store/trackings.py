"""The tables that say how the files of each followed workspace changed."""

import json
import os
from collections.abc import Iterable, Iterator
from typing import Any

import msgspec

from witty_insight.model.files import FileChange, FileFacts, FileVersion, StartingPoint, Tracking
from witty_insight.store.blobs import Damaged
from witty_insight.store.contents import Contents
from witty_insight.store.database import Database

_NEAR_NS = 2 * 10**9
_READ_AT_ONCE = 20
_JOINED = "tracked_callers JOIN derived_subjects USING (subject)"


class Trackings:
    """A tracking is known by its start. Every method runs inside a transaction of the caller's."""

    def __init__(self, database: Database) -> None:
        self._execute, self._executemany = database.execute, database.executemany
        self.contents = Contents(database)

    def add(self, facts: FileFacts) -> None:
        """Adds nothing that the store has already."""
        tracking, key = facts.tracking, facts.tracking.started_ns
        # Unlike msgspec's, this JSON can hold a name that is not UTF-8.
        start = json.dumps(msgspec.to_builtins(tracking.start))
        self._execute(
            "INSERT INTO trackings VALUES (?1, ?2, ?3, ?4) ON CONFLICT DO UPDATE SET looked_ns = max(looked_ns, ?3)",
            (key, os.fsencode(tracking.folder), tracking.looked_ns, start),
        )
        self._executemany("REPLACE INTO tracked_callers VALUES (?, ?)", ((one, key) for one in facts.callers))
        for change in facts.changes:
            old, new = (
                msgspec.structs.astuple(one or FileVersion(0)) for one in (change.before, change.after)
            )
            for hash, base in ((old[1], ""), (new[1], old[1])):
                if hash in facts.contents:
                    self.contents.add(hash, facts.contents[hash], base)
            times = change.since_ns, change.written_ns, change.until_ns
            values = key, os.fsencode(change.path), *times, change.is_restore, *old, *new
            self._execute(f"INSERT OR IGNORE INTO file_changes VALUES (NULL{', ?' * len(values)})", values)

    def read_back(self, since_ns: int) -> Iterator[FileFacts]:
        """The trackings that have been at work since a time."""
        for tracking in self._trackings("looked_ns >= ?", since_ns):
            query = "SELECT subject FROM tracked_callers WHERE tracking = ?"
            callers = [subject for (subject,) in self._execute(query, (tracking.started_ns,))]
            changes = self.changes(tracking)
            for at in range(0, len(changes) + 1, _READ_AT_ONCE):
                some = changes[at : at + _READ_AT_ONCE]
                hashes = {version.hash for one in some for version in (one.before, one.after) if version}
                contents = {hash: data for hash in hashes if (data := self.contents.get(hash)) is not None}
                yield FileFacts(tracking, callers, some, contents)

    def of_session(self, session: str) -> list[Tracking]:
        return self._trackings(f"started_ns IN (SELECT tracking FROM {_JOINED} WHERE session = ?)", session)

    def of_folders(self, folders: Iterable[str]) -> list[Tracking]:
        names = list(map(os.fsencode, folders))
        return self._trackings(f"folder IN ({', '.join('?' * len(names))})", *names)

    def elsewhere(self, folder: str, path: str) -> list[Tracking]:
        """Those of other folders in which the same path changed."""
        has_it = "EXISTS (SELECT 1 FROM file_changes WHERE tracking = started_ns AND path = ?)"
        return self._trackings(f"folder != ? AND {has_it}", os.fsencode(folder), os.fsencode(path))

    def last_restored(self) -> str:
        """A session that has the tracking of the last restore, if there was one."""
        query = f"SELECT session FROM file_changes JOIN ({_JOINED}) USING (tracking) WHERE is_restore ORDER BY row DESC"
        return next((session for (session,) in self._execute(f"{query} LIMIT 1")), "")

    def sessions_of(self, tracking: Tracking) -> list[str]:
        query = f"SELECT DISTINCT session FROM {_JOINED} WHERE tracking = ?"
        return [session for (session,) in self._execute(query, (tracking.started_ns,))]

    def sessions_during(self, folders: Iterable[str], start: str, end: str) -> list[str]:
        """Those that worked in these folders at that time, under any recorder."""
        names = list(map(os.fsencode, folders))
        query = (
            "SELECT DISTINCT id FROM derived_groups INDEXED BY derived_sessions_by_end"
            " CROSS JOIN derived_subjects ON derived_subjects.session = id CROSS JOIN tracked_callers USING (subject)"
            " CROSS JOIN trackings ON started_ns = tracking"
            f" WHERE kind = 'session' AND ended >= ? AND started <= ? AND folder IN ({', '.join('?' * len(names))})"
        )
        return [id for (id,) in self._execute(query, (start, end, *names))]

    def changes(self, tracking: Tracking, path: str | None = None) -> list[FileChange]:
        """In the order in which they were found, which for each path is that of time."""
        if path is None:
            return self._changes(tracking, "TRUE")
        return self._changes(tracking, "path = ?", os.fsencode(path))

    def latest_changes(self, tracking: Tracking, most: int) -> list[FileChange]:
        latest = "row IN (SELECT row FROM file_changes WHERE tracking = ?1 ORDER BY until_ns DESC LIMIT ?)"
        return self._changes(tracking, latest, most)

    def possible_sources(self, tracking: Tracking, change: FileChange) -> list[FileChange]:
        """The changes around the same time by which a file may have been moved to this one's path."""
        span = change.until_ns - _NEAR_NS, change.until_ns + _NEAR_NS
        condition = "until_ns BETWEEN ? AND ? AND path != ? AND old_hash != '' AND (old_hash = ? OR ? AND NOT new_mode)"
        new = change.after.hash if change.after else ""
        return self._changes(tracking, condition, *span, os.fsencode(change.path), new, change.before is None)

    def share_of_size(self, tracking: Tracking) -> int:
        """The bytes of its contents, for each of its sessions."""
        own = " UNION ".join(
            f"SELECT {side}_hash FROM file_changes WHERE tracking = ?1" for side in ("old", "new")
        )
        query = f"SELECT total(length(data) + 400) FROM file_contents WHERE hash IN ({own})"
        return int(
            self._execute(query, (tracking.started_ns,)).fetchone()[0] / len(self.sessions_of(tracking))
        )

    def delete_unused(self, trackings: Iterable[Tracking]) -> None:
        """Those of them that no session has."""
        for key in [one.started_ns for one in trackings if not self.sessions_of(one)]:
            self._execute("DELETE FROM trackings WHERE started_ns = ?", (key,))
            for table in ("tracked_callers", "file_changes"):
                self._execute(f"DELETE FROM {table} WHERE tracking = ?", (key,))

    def idle_since(self, at_ns: int) -> list[Tracking]:
        return self._trackings("max(started_ns, looked_ns) < ?", at_ns)

    def _trackings(self, condition: str, *values: object) -> list[Tracking]:
        rows = self._execute(f"SELECT * FROM trackings WHERE {condition} ORDER BY started_ns", values)
        try:
            return [
                Tracking(
                    os.fsdecode(folder),
                    started_ns,
                    msgspec.convert(json.loads(start), StartingPoint),
                    looked_ns,
                )
                for started_ns, folder, looked_ns, start in rows
            ]
        except ValueError as error:
            raise Damaged from error

    def _changes(self, tracking: Tracking, condition: str, *values: object) -> list[FileChange]:
        query = f"SELECT * FROM file_changes WHERE tracking = ? AND {condition} ORDER BY +row"
        return list(map(_change, self._execute(query, (tracking.started_ns, *values))))


def _change(row: tuple[Any, ...]) -> FileChange:
    before, after = (FileVersion(*row[at : at + 3]) if row[at] else None for at in (7, 10))
    return FileChange(os.fsdecode(row[2]), before, after, row[3], row[4], row[5], bool(row[6]))
