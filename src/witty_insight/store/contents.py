"""The contents of files, each once by its hash. One is stored as its difference from the version before it."""

from collections import OrderedDict
from collections.abc import Callable

from witty_insight.store.blobs import Damaged, packed_with
from witty_insight.store.database import Database

_LONGEST_CHAIN = 64
_CACHED_BYTES = 16 << 20


class Contents:
    """Every method runs inside a transaction of the caller's."""

    def __init__(self, database: Database) -> None:
        self._execute, self._blobs = database.execute, database.blobs
        self._cache: OrderedDict[str, bytes] = OrderedDict()
        self._cached_bytes = 0

    def add(self, hash: str, content: bytes, base: str = "") -> None:
        if self.get(hash) is None:
            found = self._execute("SELECT depth FROM file_contents WHERE hash = ?", (base,)).fetchone()
            known = self.get(base) if found and found[0] < _LONGEST_CHAIN else None
            self._put(hash, content, *((base, found[0] + 1, known) if known else ()))

    def get(self, hash: str, depth: int = _LONGEST_CHAIN) -> bytes | None:
        """None if it is missing or damaged."""
        if hash in self._cache:
            return self._cache[hash]
        query = "SELECT base, depth, data FROM file_contents WHERE hash = ? AND depth <= ?"
        if not (found := self._execute(query, (hash, depth)).fetchone()):
            return None
        try:
            known = self.get(found[0], found[1] - 1) if found[0] else None
            content = self._cache[hash] = self._blobs.unpack(found[2], known or b"")
        except Damaged:
            return None
        self._cached_bytes += len(content)
        while self._cached_bytes > _CACHED_BYTES:
            self._cached_bytes -= len(self._cache.popitem(last=False)[1])
        return content

    def hashes(self) -> list[str]:
        return [hash for (hash,) in self._execute("SELECT hash FROM file_contents ORDER BY rowid")]

    def rewrite(self, hash: str, change: Callable[[bytes], bytes]) -> bool:
        """Returns whether the content has changed. Its versions then count as redacted."""
        if (old := self.get(hash)) is None or (new := change(old)) == old:
            return False
        self._detach("base = ?", hash)
        self._put(hash, new)
        self._cache[hash] = new
        for side in ("old", "new"):
            self._execute(f"UPDATE file_changes SET {side}_lack = 'redacted' WHERE {side}_hash = ?", (hash,))
        return True

    def sweep(self) -> None:
        """Deletes those that no change has."""
        used = "(SELECT old_hash FROM file_changes UNION SELECT new_hash FROM file_changes)"
        self._detach(f"base != '' AND base NOT IN {used} AND hash IN {used}")
        self._execute(f"DELETE FROM file_contents WHERE hash NOT IN {used}")

    def _detach(self, condition: str, *values: str) -> None:
        for (hash,) in self._execute(f"SELECT hash FROM file_contents WHERE {condition}", values).fetchall():
            if (content := self.get(hash)) is not None:
                self._put(hash, content)

    def _put(self, hash: str, content: bytes, base: str = "", depth: int = 0, known: bytes = b"") -> None:
        packed = packed_with(known, content) if known else self._blobs.pack(content)
        self._execute("REPLACE INTO file_contents VALUES (?, ?, ?, ?)", (hash, base, depth, packed))
