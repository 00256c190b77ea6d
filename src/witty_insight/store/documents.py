"""Imported ATIF documents, the paths between them, and their media. These are facts, like exchanges."""

from collections.abc import Iterable

import msgspec

from witty_insight.model.imported import Imported
from witty_insight.model.json_text import Json, as_dict
from witty_insight.store.blobs import Blobs, Damaged, checked
from witty_insight.store.database import Database


class Documents:
    """Every method runs inside a transaction of the caller's."""

    def __init__(self, database: Database) -> None:
        self._execute = database.execute

    def candidates(self, opening: str, id: str) -> list[tuple[str, str]]:
        """The id and the opening of each document that has either, the oldest first."""
        query = "SELECT id, opening FROM documents WHERE opening = ? OR id = ? ORDER BY row"
        return self._execute(query, (opening, id)).fetchall()

    def content(self, id: str) -> Json:
        """It is empty if the document is missing or damaged."""
        found = self._execute("SELECT data FROM documents WHERE id = ?", (id,)).fetchone()
        try:
            return as_dict(checked(msgspec.json.decode)(Blobs().unpack(found[0]))) if found else {}
        except Damaged:
            return {}

    def put(self, id: str, opening: str, at_ns: int, document: Json, calls: list[str]) -> bool:
        """Stores nothing, and returns False, if the document only repeats calls that the store has."""
        if calls and not any(self._is_new_call(call, id) for call in calls):
            return False
        data = Blobs().pack(msgspec.json.encode(document))
        self._execute(
            "INSERT OR REPLACE INTO documents VALUES (NULL, ?, ?, ?, ?)", (id, opening, at_ns, data)
        )
        for call in calls:
            self._execute(
                "INSERT OR IGNORE INTO document_calls VALUES (?, ?, ?)",
                (id, call, self._is_new_call(call, id)),
            )
        return True

    def link(self, id: str, path: str, target: str) -> None:
        self._execute("INSERT OR IGNORE INTO document_links VALUES (NULL, ?, ?, ?)", (id, path, target))

    def add_file(self, name: str, data: bytes) -> None:
        self._execute("INSERT OR IGNORE INTO files VALUES (?, ?)", (name, data))

    def file(self, name: str) -> bytes | None:
        found = self._execute("SELECT data FROM files WHERE name = ?", (name,)).fetchone()
        return found[0] if found else None

    def get(self, id: str) -> Imported:
        (at_ns,) = self._execute("SELECT at_ns FROM documents WHERE id = ?", (id,)).fetchone()
        repeated = (
            "SELECT call FROM document_calls WHERE document = ?"
            " AND (NOT is_first OR call IN (SELECT id FROM exchanges) OR call IN (SELECT id FROM derived_marks))"
        )
        return Imported(
            id=id,
            document=self.content(id),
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
            "SELECT 1 FROM exchanges WHERE id = ?1 UNION ALL SELECT 1 FROM derived_marks WHERE id = ?1 UNION ALL"
            " SELECT 1 FROM document_calls WHERE call = ?1 AND is_first AND document != ?2"
        )
        return self._execute(query, (call, document)).fetchone() is None
