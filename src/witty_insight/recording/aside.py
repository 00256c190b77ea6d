"""Facts that wait elsewhere for a store that could not take them.

They wait in a small store of their own, so they are redacted, private and versioned as in any other.
"""

import fcntl
import os
import shutil
import tempfile
from collections.abc import Callable
from contextlib import closing, suppress
from pathlib import Path

from witty_insight.errors import StoreError
from witty_insight.model.exchange import Exchange
from witty_insight.paths import aside_prefix, is_private
from witty_insight.pipeline.ingest import Ingest

MOST_BYTES = 256 << 20
"""For all that waits in one folder for one store."""
_FILE = "facts.db"
_BUSY_SECONDS = 2


class Aside:
    """Its folder is locked while a process uses it, so that no other takes it over."""

    def __init__(self, folder: Path, open_store: Callable[[Path], Ingest]) -> None:
        """Raises BlockingIOError if it is in use."""
        self.folder = folder
        self.room = MOST_BYTES
        self._lock = os.open(folder, os.O_RDONLY)
        try:
            fcntl.flock(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            self.facts = open_store(folder / _FILE)
        except BaseException:
            os.close(self._lock)
            raise
        self._moved = 0
        """Calls that the store has by now."""

    @classmethod
    def make(cls, parent: Path, store: Path, open_store: Callable[[Path], Ingest]) -> "Aside":
        """Raises OSError or WittyError."""
        parent.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        parent.mkdir(mode=0o700, exist_ok=True)
        if not is_private(parent):
            raise PermissionError
        used = sum(file.stat().st_size for file in parent.glob(f"{aside_prefix(store)}*/{_FILE}"))
        folder = Path(tempfile.mkdtemp(prefix=aside_prefix(store), dir=parent))
        try:
            aside = cls(folder, open_store)
        except BaseException:
            shutil.rmtree(folder, ignore_errors=True)
            raise
        aside.room -= used
        return aside

    @property
    def waiting(self) -> int:
        """Of the calls that this process put here."""
        return self.facts.added - self._moved

    def check_room(self) -> None:
        if self.facts.used_bytes() >= self.room:
            raise StoreError(f"{self.folder} is full")

    def move(self, store: Ingest, should_stop: Callable[[], bool]) -> bool:
        """Returns whether the store now has all of it. If so, the caller removes this."""
        for number, facts in enumerate(self.facts.read_back(skip=self._moved)):
            if number and should_stop():
                return False
            store.restore(facts)
            self._moved += sum(isinstance(fact, Exchange) for fact in facts)
        return True

    def close(self, *, remove: bool = False) -> None:
        self.facts.close()
        if remove:
            shutil.rmtree(self.folder, ignore_errors=True)
        os.close(self._lock)


def take_over(folder: Path, store: Path, should_stop: Callable[[], bool] = lambda: False) -> int:
    """Stores what a recorder that has ended left in one of `asides_of(store)`. Returns the number of calls."""
    if not (folder / _FILE).exists():
        return 0
    # Its recorder may still run, or another command may come first.
    with suppress(BlockingIOError, FileNotFoundError):
        aside, is_moved = Aside(folder, _open), False
        try:
            aside.facts.adopt()
            with closing(_open(store)) as ingest:
                is_moved = aside.move(ingest, should_stop)
                return ingest.added
        finally:
            aside.close(remove=is_moved)
    return 0


def _open(path: Path) -> Ingest:
    return Ingest(path, summarise=False, busy_seconds=_BUSY_SECONDS)
