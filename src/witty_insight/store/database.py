"""Opening a store: its mode, its format version, and transactions."""

import os
import sqlite3
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Any

from witty_insight.errors import DiskFull, StoreError, StoreLocked, Unwritable, WittyError
from witty_insight.paths import this_host
from witty_insight.store.blobs import Blobs
from witty_insight.store.migrations import MIGRATIONS

APPLICATION_ID = int.from_bytes(b"WiIn")
BUSY_SECONDS = 60
_CHECKPOINT_SECONDS = 3

_REMEDIES = {
    sqlite3.SQLITE_FULL: "free some space on its disk",
    sqlite3.SQLITE_IOERR: "check that its disk is sound and has free space",
    sqlite3.SQLITE_BUSY: "another process holds it; try again",
    sqlite3.SQLITE_NOTADB: "name a Witty-Insight store or a new file with --db",
    sqlite3.SQLITE_CORRUPT: "restore it from a backup, or name another store with --db",
}
# SQLite gives an I/O error where it has no room for the index of its WAL.
_ERRORS = {
    sqlite3.SQLITE_BUSY: StoreLocked,
    sqlite3.SQLITE_FULL: DiskFull,
    sqlite3.SQLITE_IOERR: DiskFull,
    sqlite3.SQLITE_READONLY: Unwritable,
    sqlite3.SQLITE_CANTOPEN: Unwritable,
}
_CHECK_ACCESS = "check the permissions of it and its folder, or name another store with --db"


class Database:
    """One connection, for one thread at a time."""

    def __init__(
        self, path: Path, *, create: bool, busy_seconds: float | None = None, upgrade: bool = True
    ) -> None:
        """A store that does not exist and is not to be created reads as an empty one, in memory.

        Without `upgrade` it keeps an older format, and is then only fit to be copied.
        """
        self.path = path
        self._busy_seconds = busy_seconds or BUSY_SECONDS
        try:
            exists = path.exists()
            if create and not exists:
                path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
                # SQLite gives its WAL the mode of the database.
                os.close(os.open(path, os.O_CREAT | os.O_WRONLY, 0o600))
        except OSError as error:
            raise WittyError(f"cannot use the store {path}: {error.strerror}; {_CHECK_ACCESS}") from None
        self.is_in_memory = not (create or exists)
        with self._explained():
            self._connection = sqlite3.connect(
                ":memory:" if self.is_in_memory else path,
                uri=self.is_in_memory,
                timeout=self._busy_seconds,
                isolation_level=None,
                check_same_thread=False,
            )
        self._connection.create_function("this_host", 0, this_host, deterministic=True)
        self._connection.create_function(
            "casefold", 1, lambda text: text and text.casefold(), deterministic=True
        )
        self.blobs = Blobs()
        self.execute = self._connection.execute
        self.executemany = self._connection.executemany
        try:
            self._migrate(upgrade)
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        self._connection.close()

    @contextmanager
    def writing(self) -> Iterator[None]:
        # Taking the lock at once is what lets several writers wait for each other instead of failing.
        with self._transaction("BEGIN IMMEDIATE"):
            yield

    @contextmanager
    def reading(self) -> Iterator[None]:
        with self._transaction("BEGIN"):
            yield

    def copy_to(self, path: Path) -> None:
        with self._explained(), closing(sqlite3.connect(path)) as copy:
            self._connection.backup(copy)

    def dump(self) -> bytes:
        return self._connection.serialize()

    def load(self, dumped: bytes, schema: str) -> None:
        self._connection.deserialize(dumped, name=schema)

    def check_writable(self) -> None:
        with self.writing():
            self.execute("DELETE FROM state WHERE name = ''")

    def used_bytes(self) -> int:
        query = (
            "SELECT (page_count - freelist_count) * page_size"
            " FROM pragma_page_count, pragma_freelist_count, pragma_page_size"
        )
        return int(self.execute(query).fetchone()[0])

    def empty_bytes(self) -> int:
        """Each table and index has a page even with nothing in it."""
        return int(
            self.execute("SELECT count(*) * page_size FROM sqlite_master, pragma_page_size").fetchone()[0]
        )

    def shrink(self, *, rewrite: bool) -> bool:
        """Gives free pages back. Returns whether the WAL could be emptied too, which a reader can prevent.

        Deleted rows are overwritten anyway, but only a rewrite is sure to leave no earlier copy of one.
        """
        with self._explained():
            self._connection.executescript("VACUUM" if rewrite else "PRAGMA incremental_vacuum")
            # Writers wait for this, so it may not wait long itself.
            self.execute(f"PRAGMA busy_timeout = {_CHECKPOINT_SECONDS * 1000}")
            is_busy, _, _ = self.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()
            self.execute(f"PRAGMA busy_timeout = {self._busy_seconds * 1000:.0f}")
        return not is_busy

    def drop_tables(self, pattern: str) -> None:
        # A virtual table goes first, and takes the tables behind it along.
        query = "SELECT name FROM sqlite_master WHERE type = 'table' AND name GLOB ? ORDER BY rootpage"
        for (table,) in self.execute(query, (pattern,)).fetchall():
            self.execute(f'DROP TABLE IF EXISTS "{table}"')

    def state(self, name: str) -> Any:
        row = self.execute("SELECT value FROM state WHERE name = ?", (name,)).fetchone()
        return row and row[0]

    def set_state(self, name: str, value: str | int) -> None:
        self.execute("INSERT OR REPLACE INTO state VALUES (?, ?)", (name, value))

    @contextmanager
    def _transaction(self, begin: str) -> Iterator[None]:
        with self._explained():
            self.execute(begin)
            try:
                yield
                self.execute("COMMIT")
            finally:
                self._connection.rollback()

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.DatabaseError as error:
            code = getattr(error, "sqlite_errorcode", 0) & 0xFF
            message = f"cannot use the store {self.path}: {error}; {_REMEDIES.get(code, _CHECK_ACCESS)}"
            raise _ERRORS.get(code, StoreError)(message) from error

    def _migrate(self, upgrade: bool) -> None:
        with self.reading():
            version = self._version()
        with self._explained():
            if version == 0:
                # Holds only if it is set before the first table is made; lets pruning give space back.
                self.execute("PRAGMA auto_vacuum = INCREMENTAL")
                # The user may have made the empty file, with any mode.
                with suppress(OSError):
                    if self.path.is_file():
                        self.path.chmod(0o600)
                self._enter_wal()
            self.execute("PRAGMA synchronous = NORMAL")
            self.execute("PRAGMA secure_delete = ON")
        if version == len(MIGRATIONS) or not upgrade:
            return
        with self.writing():
            for migration in MIGRATIONS[self._version() :]:
                for statement in migration:
                    self.execute(statement)
            self.execute(f"PRAGMA application_id = {APPLICATION_ID}")
            self.execute(f"PRAGMA user_version = {len(MIGRATIONS)}")

    def _enter_wal(self) -> None:
        """SQLite does not wait for the lock that this needs, and two processes may create a store at once."""
        deadline = time.monotonic() + self._busy_seconds
        while True:
            try:
                self.execute("PRAGMA journal_mode = WAL")
                return
            except sqlite3.OperationalError as error:
                if error.sqlite_errorcode & 0xFF != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                    raise
                time.sleep(0.01)

    def _version(self) -> int:
        (owner,) = self.execute("PRAGMA application_id").fetchone()
        if owner != APPLICATION_ID:
            if self.execute("SELECT 1 FROM sqlite_master").fetchone():
                raise WittyError(f"{self.path} is another program's database; name another store with --db")
            return 0
        version: int = self.execute("PRAGMA user_version").fetchone()[0]
        if version > len(MIGRATIONS):
            raise WittyError(
                f"the store {self.path} has format {version}, and this release reads up to "
                f"{len(MIGRATIONS)}; upgrade witty-insight"
            )
        return version
