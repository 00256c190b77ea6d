"""The transcripts, and titles, that are not files of lines: SQLite databases and folders of small JSON files.

Only the tables that are named here are read. The same databases hold the agents' logins.
"""

import re
import sqlite3
from collections.abc import Callable, Iterator
from contextlib import closing
from pathlib import Path

from witty_insight.locations import journals_of
from witty_insight.model.json_text import Json, as_str
from witty_insight.model.transcript import Identity
from witty_insight.transcripts import codex, opencode
from witty_insight.transcripts.lines import records_of

Tables = Callable[[Path, int], Iterator[tuple[Identity, list[Json]]]]
"""Gives each transcript that has changed since a time in milliseconds, with at least its changed records."""

# A row's time is taken a little before it is committed.
_OVERLAP_MS = 60_000
_SESSION_COLUMNS = {
    "id": "id",
    "parent_id": "parentID",
    "directory": "directory",
    "title": "title",
    "version": "version",
}


def reader_of(path: Path) -> Tables | None:
    if path.suffix == ".db" and (path.name.startswith("opencode") or path.parent.name == "opencode"):
        return _opencode_database
    if path.name.startswith("ses_") and path.parent.parent.name == "session":
        return _opencode_folders
    if re.fullmatch(r"state_\d+\.sqlite", path.name):
        return _codex_titles
    return _codex_names if path.name == "session_index.jsonl" else None


def _connected(path: Path) -> "closing[sqlite3.Connection]":
    """An ordinary reader would make, or write to, the files beside the database."""
    if not journals_of(path) or not Path(f"{path}-wal").stat().st_size:
        mode = "immutable=1"
    elif Path(f"{path}-shm").exists():
        mode = "mode=ro&readonly_shm=1"
    else:
        raise sqlite3.OperationalError(
            "it was copied with its -wal file but not its -shm file; copy that too"
        )
    connection = sqlite3.connect(f"{path.absolute().as_uri()}?{mode}", uri=True, isolation_level=None)
    connection.row_factory, connection.text_factory = (
        sqlite3.Row,
        lambda text: text.decode("utf-8", "replace"),
    )
    return closing(connection)


def _object_in(data: str | bytes | None) -> Json:
    records = records_of(data.encode() if isinstance(data, str) else data or b"")[0]
    return records[0] if records else {}


def _opencode_database(path: Path, since_ms: int) -> Iterator[tuple[Identity, list[Json]]]:
    changed = " UNION ".join(
        f"SELECT {'id' if table == 'session' else 'session_id'} FROM {table} WHERE time_updated >= ?1"
        for table in ("session", "message", "part")
    )
    with _connected(path) as database:
        database.execute("BEGIN")
        for row in database.execute(f"SELECT * FROM session WHERE id IN ({changed})", (since_ms,)).fetchall():
            session = {ours: row[theirs] for theirs, ours in _SESSION_COLUMNS.items()}
            messages = database.execute(
                "SELECT id, data FROM message WHERE session_id = ? ORDER BY time_created, id", (row["id"],)
            )
            parts = database.execute(
                "SELECT id, message_id, data FROM part WHERE session_id = ? ORDER BY id", (row["id"],)
            )
            yield from _opencode_session(
                path,
                # Without its time, a row that went back to an earlier state would pass for one that is stored.
                session | {"revert": _object_in(row["revert"]), "updated": row["time_updated"]},
                [_object_in(data) | {"id": id} for id, data in messages],
                [_object_in(data) | {"id": id, "messageID": message} for id, message, data in parts],
            )


def _opencode_folders(path: Path, _: int) -> Iterator[tuple[Identity, list[Json]]]:
    def objects(folder: Path) -> list[Json]:
        files = (file for file in sorted(folder.glob("*.json")) if not file.is_symlink())
        return [_object_in(file.read_bytes()) | {"id": file.stem} for file in files]

    storage, stored = path.parents[2], _object_in(path.read_bytes())
    messages = objects(storage / "message" / path.stem)
    parts = [part for message in messages for part in objects(storage / "part" / message["id"])]
    session = {name: stored.get(name) for name in (*_SESSION_COLUMNS.values(), "revert", "time")}
    yield from _opencode_session(path, session, messages, parts)


def _opencode_session(
    path: Path, session: Json, messages: list[Json], parts: list[Json]
) -> Iterator[tuple[Identity, list[Json]]]:
    """A rewind deletes messages, so each says which one it came after."""
    records, by_message = [session | {"table": "session"}], dict[str, list[Json]]()
    for part in parts:
        by_message.setdefault(as_str(part.get("messageID")), []).append(part | {"table": "part"})
    for message, before in zip(messages, [{"id": ""}, *messages], strict=False):
        records += [message | {"table": "message", "after": before["id"]}, *by_message.get(message["id"], ())]
    if identity := opencode.identify(records, path):
        yield identity, records


def _title(thread: object, name: object) -> Iterator[tuple[Identity, list[Json]]]:
    if as_str(thread) and as_str(name):
        identity = Identity(agent=codex.NAME, session=as_str(thread), part=codex.TITLES)
        yield identity, [{"type": "title", "payload": {"name": name}}]


def _codex_titles(path: Path, _: int) -> Iterator[tuple[Identity, list[Json]]]:
    with _connected(path) as database:
        for thread in map(dict, database.execute("SELECT * FROM threads").fetchall()):
            is_query = thread.get("title") == thread.get("first_user_message")
            yield from _title(thread.get("id"), thread.get("name") or (not is_query and thread.get("title")))


def _codex_names(path: Path, _: int) -> Iterator[tuple[Identity, list[Json]]]:
    lines = map(_object_in, path.read_bytes().splitlines())
    for thread, name in {as_str(line.get("id")): line.get("thread_name") for line in lines}.items():
        yield from _title(thread, name)


def offset_after(stamp: str) -> int:
    """From when the next reading must look. The stamp has the times at which the files were last written."""
    return max(map(int, stamp.split()[1::2])) // 10**6 - _OVERLAP_MS
