"""Imported ATIF documents, the paths between them, and their media. These are facts, like exchanges."""

import hashlib
from collections.abc import Iterable

import msgspec

from witty_insight.atif.imported_steps import time_of
from witty_insight.model.imported import Imported
from witty_insight.model.json_text import Json, as_dict
from witty_insight.store.blobs import Blobs, Damaged, checked
from witty_insight.store.database import Database


def _digest(value: object) -> str:
    return hashlib.sha256(msgspec.json.encode(value, order="sorted")).hexdigest()[:20]


def _story(document: Json) -> list[object]:
    """What all copies of a run share. Stored documents are looked up by it, so it must not change."""
    return [
        [
            step["source"],
            step.get("timestamp") and time_of(step),
            step["message"] if isinstance(step["message"], str) else None,
        ]
        + [call["arguments"] for call in step.get("tool_calls") or []]
        for step in document["steps"]
    ]


def opening_of(document: Json, name: str) -> str:
    """The digest by which the copies of a run are looked up."""
    steps = document["steps"]
    acted = next((at for at, step in enumerate(steps) if step["source"] == "agent"), len(steps))
    return _digest([name, _story({"steps": steps[: acted + 1]})])


def _results(document: Json) -> list[object]:
    observations = (as_dict(step.get("observation")).get("results", []) for step in document["steps"])
    return [
        [result.get("content") for result in results if isinstance(result.get("content"), str)]
        for results in observations
    ]


def _document(stored: bytes) -> Json:
    try:
        document: Json = checked(msgspec.json.decode)(Blobs().unpack(stored))
    except Damaged:
        note = "This imported file is damaged in the store; import it again."
        return {
            "schema_version": "ATIF-v1.6",
            "session_id": "",
            "agent": {"name": "unknown", "version": "unknown"},
            "steps": [{"step_id": 1, "source": "system", "message": note}],
            "notes": note,
            "extra": {"complete": False},
        }
    return document


class Documents:
    """Every method runs inside a transaction of the caller's."""

    def __init__(self, database: Database) -> None:
        self._execute = database.execute

    def add(self, document: Json, name: str, at_ns: int, calls: list[str]) -> tuple[str | None, bool]:
        """Returns its id, and whether the store gained anything. A longer copy of a run replaces a shorter.

        `calls` are the ids in an export of ours. If all were recorded here, it has no id.
        """
        from witty_insight.atif.copies import has_times, holds

        story = _story(document)
        opening = opening_of(document, name)
        # A document with no name is exported under its id.
        query = "SELECT id, opening FROM documents WHERE opening = ? OR id = ? ORDER BY row"
        earlier = None
        for other in self._execute(query, (opening, name[2:] if name.startswith("s-") else "")).fetchall():
            stored = self.get(other[0]).document
            if holds(stored, document):
                return other[0], False
            if not earlier and holds(document, stored):
                earlier = other
        if earlier:
            id, opening = earlier
        else:
            id = _digest([name, story, _results(document)] if name or has_times(document) else document)
            while self._execute("SELECT 1 FROM documents WHERE id = ?", (id,)).fetchone():
                id = _digest([id, document])
        if calls and not any(self._is_new_call(call, id) for call in calls):
            return None, False
        data = Blobs().pack(msgspec.json.encode(document))
        self._execute(
            "INSERT OR REPLACE INTO documents VALUES (NULL, ?, ?, ?, ?)", (id, opening, at_ns, data)
        )
        for call in calls:
            self._execute(
                "INSERT OR IGNORE INTO document_calls VALUES (?, ?, ?)",
                (id, call, self._is_new_call(call, id)),
            )
        return id, True

    def link(self, id: str, path: str, target: str) -> None:
        self._execute("INSERT OR IGNORE INTO document_links VALUES (NULL, ?, ?, ?)", (id, path, target))

    def add_file(self, name: str, data: bytes) -> None:
        self._execute("INSERT OR IGNORE INTO files VALUES (?, ?)", (name, data))

    def file(self, name: str) -> bytes | None:
        found = self._execute("SELECT data FROM files WHERE name = ?", (name,)).fetchone()
        return found[0] if found else None

    def get(self, id: str) -> Imported:
        at_ns, data = self._execute("SELECT at_ns, data FROM documents WHERE id = ?", (id,)).fetchone()
        repeated = (
            "SELECT call FROM document_calls WHERE document = ?"
            " AND (NOT is_first OR call IN (SELECT id FROM exchanges))"
        )
        return Imported(
            id=id,
            document=_document(data),
            at_ns=at_ns,
            links=dict(self._execute("SELECT path, target FROM document_links WHERE document = ?", (id,))),
            repeated_calls={call for (call,) in self._execute(repeated, (id,))},
        )

    def size(self, id: str) -> int:
        query = (
            "SELECT length(data) + (SELECT total(length(files.data)) FROM document_links JOIN files ON name = target"
            " WHERE document = ?1) FROM documents WHERE id = ?1"
        )
        return int(self._execute(query, (id,)).fetchone()[0])

    def delete(self, ids: set[str]) -> None:
        """A document or a file stays if one that is not among these refers to it."""
        sources = "SELECT document FROM document_links WHERE target = ?"
        while shared := {
            id for id in ids if any(other not in ids for (other,) in self._execute(sources, (id,)))
        }:
            ids = ids - shared
        targets = {target for id in ids for target in self.get(id).links.values()}
        for id in ids:
            self._execute("DELETE FROM documents WHERE id = ?", (id,))
            for table in ("document_links", "document_calls"):
                self._execute(f"DELETE FROM {table} WHERE document = ?", (id,))
        for name in targets:
            self._execute(f"DELETE FROM files WHERE name = ? AND NOT EXISTS ({sources})", (name, name))
        self._execute(
            "UPDATE document_calls SET is_first = 1 WHERE (call, document) IN"
            " (SELECT call, min(document) FROM document_calls GROUP BY call HAVING NOT max(is_first))"
        )

    def changed_after(self, document_row: int, link_row: int) -> tuple[list[str], tuple[int, int]]:
        """The documents that are new or have a new link, and the rows that were looked at."""
        documents = self._execute(
            "SELECT row, id FROM documents WHERE row > ? ORDER BY 1", (document_row,)
        ).fetchall()
        links = self._execute(
            "SELECT row, document FROM document_links WHERE row > ? ORDER BY 1", (link_row,)
        ).fetchall()
        rows = (documents[-1][0] if documents else document_row, links[-1][0] if links else link_row)
        return list(dict.fromkeys(id for _, id in documents + links)), rows

    def family(self, id: str) -> list[str]:
        """The documents of its session, the root first. One that several refer to is the first one's."""
        line = [id]
        while (parent := self._parent(line[-1])) and parent not in line:
            line.append(parent)
        members = [min(line[line.index(parent) :]) if parent else line[-1]]
        query = "SELECT DISTINCT target FROM document_links JOIN documents ON target = id WHERE document = ?"
        for member in members:
            children: Iterable[str] = (child for (child,) in self._execute(query, (member,)).fetchall())
            members += [child for child in children if child not in members and self._parent(child) == member]
        return members

    def _parent(self, id: str) -> str | None:
        query = (
            "SELECT document FROM document_links WHERE target = ?1 AND document != ?1 ORDER BY row LIMIT 1"
        )
        found = self._execute(query, (id,)).fetchone()
        return found[0] if found else None

    def _is_new_call(self, call: str, document: str) -> bool:
        query = (
            "SELECT 1 FROM exchanges WHERE id = ?1 UNION ALL"
            " SELECT 1 FROM document_calls WHERE call = ?1 AND is_first AND document != ?2"
        )
        return self._execute(query, (call, document)).fetchone() is None
