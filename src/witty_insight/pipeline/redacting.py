"""Applies today's redaction to the facts in a store. Each row keeps its place, and so every id holds."""

import hashlib
import json
import re
from collections import Counter
from collections.abc import Callable
from itertools import accumulate, pairwise
from typing import Any

import msgspec
from msgspec.structs import replace

from witty_insight.model.transcript import Identity
from witty_insight.redact import Redactor
from witty_insight.store.blobs import Blobs, Damaged, checked
from witty_insight.store.contents import Contents
from witty_insight.store.database import Database
from witty_insight.store.derived import Derived
from witty_insight.store.facts import Facts, read_head
from witty_insight.store.processes import Processes
from witty_insight.store.shipped import retire_all_parts

_BATCH_BYTES, _BATCH_CALLS = 4 << 20, 200
_SCALAR = re.compile(rb"true|false|null|[\d.eE+-]+")

Columns = dict[str, Any]


class _WouldBreak(Exception):
    """Only a user's pattern can take out what a trajectory needs, such as a time."""


class Redaction:
    """Can be cut off anywhere: a change to the facts is committed with the end of all that was derived from them."""

    def __init__(self, database: Database, redactor: Redactor) -> None:
        self._database, self._redactor, self._blobs = database, redactor, Blobs()
        self.changed: Counter[str] = Counter()
        self.damaged = 0
        self.unredactable = 0
        """Imported documents that would no longer be valid."""

    def run(self, sweep: Callable[[Database], None]) -> bool:
        """Returns whether the WAL could be emptied. The store is then still to be derived.

        `sweep` deletes the pieces that no call needs any more.
        """
        self._rewrite("message", "pieces", "data", self._piece)
        self._rewrite("request head", "exchanges", "head", self._head)
        self._rewrite("response", "exchanges", "response", self._response)
        self._drop_token_ids()
        sweep(self._database)
        self._rewrite("imported document", "documents", "data", self._document)
        self._rewrite("part of a transcript", "transcript_chunks", "data", self._chunk)
        self._rewrite("transcript's folder", "transcripts", "identity", self._identity)
        self._rewrite("imported path", "document_links", "path", self._path)
        self._rewrite_files()
        # Also when nothing changed, since that may be thanks to a run that was cut off.
        with self._database.writing():
            self._rewrite_annotations()
            retire_all_parts(self._database)
            self._drop_derived()
        return self._database.shrink(rewrite=True)

    def _drop_token_ids(self) -> None:
        facts, rows = Facts(self._database), [0]
        while rows:
            with self._database.writing():
                facts.forget()
                rows = facts.rows_after(rows[-1], _BATCH_CALLS)
                self.changed["prompt's token list"] += sum(map(facts.drop_telling_ids, rows))

    def _rewrite(self, noun: str, table: str, column: str, change: Callable[[Any], Columns]) -> None:
        """The slow part holds no lock, so a row is written only if it is still what was read."""
        after: int | None = 0
        while after is not None:
            changes, after = self._next_changes(table, column, change, after)
            if not changes:
                continue
            with self._database.writing():
                for row, old, new in changes:
                    self.changed[noun] += self._update(table, column, row, old, new)
                self._drop_derived()

    def _next_changes(
        self, table: str, column: str, change: Callable[[Any], Columns], after: int
    ) -> tuple[list[tuple[int, Any, Columns]], int | None]:
        changes, size = [], 0
        with self._database.reading():
            query = f"SELECT rowid, {column} FROM {table} WHERE rowid > ? ORDER BY rowid"
            for row, old in self._database.execute(query, (after,)):
                try:
                    changes += [(row, old, new)] if (new := change(old)) else []
                    size += len(old)
                except Damaged:
                    self.damaged += 1
                except _WouldBreak:
                    self.unredactable += 1
                if size >= _BATCH_BYTES:
                    return changes, row
        return changes, None

    def _update(self, table: str, column: str, row: int, old: Any, new: Columns) -> int:
        execute = self._database.execute
        # Two pieces may now be the same. Both stay, as calls refer to them, but only one can have the hash.
        if "hash" in new and execute("SELECT 1 FROM pieces WHERE hash = ?", (new["hash"],)).fetchone():
            new = new | {"hash": b"row %d" % row}
        settings = ", ".join(f"{name} = ?" for name in new)
        update = f"UPDATE OR REPLACE {table} SET {settings} WHERE rowid = ? AND {column} = ?"
        return execute(update, (*new.values(), row, old)).rowcount

    def _drop_derived(self) -> None:
        Derived(self._database).reset()
        # Tells recorders to forget the pieces that they hold.
        self._database.set_state("sweeps", (self._database.state("sweeps") or 0) + 1)

    def _piece(self, stored: bytes) -> Columns:
        old = self._blobs.unpack(stored)
        new = old if _SCALAR.fullmatch(old) else self._redactor.body(old)
        return (
            {} if new == old else {"data": self._blobs.pack(new), "hash": hashlib.sha256(new).digest()[:16]}
        )

    def _head(self, stored: bytes) -> Columns:
        old = read_head(self._blobs.unpack(stored))
        cuts = [0, *(hole.offset for hole in old.holes), len(old.skeleton)]
        stretches = [self._redactor.json(old.skeleton[start:end]) for start, end in pairwise(cuts)]
        holes = [
            replace(hole, offset=offset, keys=tuple(self._redactor.document(hole.keys)))
            for hole, offset in zip(old.holes, accumulate(map(len, stretches)), strict=False)
        ]
        new = replace(
            old, exchange=self._redactor.exchange(old.exchange), skeleton=b"".join(stretches), holes=holes
        )
        return {} if new == old else {"head": self._blobs.pack(msgspec.msgpack.encode(new))}

    def _response(self, stored: bytes) -> Columns:
        new = self._redactor.response(old := self._blobs.unpack(stored))
        return {} if new == old else {"response": self._blobs.pack(new)}

    def _document(self, stored: bytes) -> Columns:
        from witty_insight.atif import validation
        from witty_insight.atif.bundle import own_name
        from witty_insight.pipeline.documents import opening_of

        new = self._redactor.json(old := self._blobs.unpack(stored))
        if new == old:
            return {}
        document = checked(msgspec.json.decode)(new)
        try:
            validation.read(document)
        except validation.Invalid:
            raise _WouldBreak from None
        return {"data": self._blobs.pack(new), "opening": opening_of(document, own_name(document))}

    def _chunk(self, stored: bytes) -> Columns:
        new = self._redactor.json(old := self._blobs.unpack(stored))
        return {} if new == old else {"data": self._blobs.pack(new)}

    def _identity(self, stored: bytes) -> Columns:
        old = checked(msgspec.json.Decoder(Identity).decode)(stored)
        new = replace(old, folder=self._redactor.note(old.folder), project=self._redactor.note(old.project))
        return {} if new == old else {"identity": msgspec.json.encode(new)}

    def _path(self, old: str) -> Columns:
        new = self._redactor.document(old)
        return {} if new == old else {"path": new}

    def _rewrite_files(self) -> None:
        def hidden(column: str) -> Callable[[bytes], Columns]:
            return lambda old: {} if (new := self._redactor.file(old)) == old else {column: new}

        self._rewrite("file's name", "file_changes", "path", hidden("path"))
        self._rewrite("workspace's name", "trackings", "folder", hidden("folder"))
        self._rewrite("starting point", "trackings", "start", self._start)
        with self._database.reading():
            hashes = (contents := Contents(self._database)).hashes()
        for hash in hashes:
            with self._database.writing():
                self.changed["file"] += contents.rewrite(hash, self._redactor.file)

    def _start(self, old: str) -> Columns:
        start = json.loads(old)
        new = start | {"command": list(self._redactor.command(tuple(start.get("command", ()))))}
        text = self._redactor.json(json.dumps({name: new[name] for name in start}).encode()).decode()
        return {} if text == old else {"start": text}

    def _rewrite_annotations(self) -> None:
        table = Processes(self._database)
        for row, old in table.where("TRUE").items():
            if (new := self._redactor.annotation(old)) != old:
                self._database.execute("DELETE FROM annotations WHERE row = ?", (row,))
                table.add(new)
                self.changed["note"] += 1
