"""Copies of a store on another disk, for when its own is read-only or full."""

import fcntl
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from witty_insight.errors import StoreError, Unwritable
from witty_insight.store.database import Database

# The bytes that SQLite locks. Each connection to a store in WAL mode holds some of them for as long as it is open.
_LOCKED_BYTES, _LOCKED_FROM = 512, 0x40000000


@contextmanager
def private_copy(path: Path) -> Iterator[Path]:
    """What is written to it is lost at the end."""
    with tempfile.TemporaryDirectory(prefix="witty-insight-", dir=_room_for(path)) as folder:
        copy = Path(folder) / path.name
        try:
            with closing(Database(path, create=False, upgrade=False)) as database:
                database.copy_to(copy)
        except Unwritable:
            # Nobody can have it open, or we could too. So its files are at rest.
            _copy_files(path, copy)
        yield copy


@contextmanager
def shrinking_copy(path: Path) -> Iterator[Path]:
    """A copy that replaces the store at the end. If that is interrupted, the copy is left where it is."""
    with path.open("r+b") as store:
        try:
            fcntl.lockf(store, fcntl.LOCK_EX | fcntl.LOCK_NB, _LOCKED_BYTES, _LOCKED_FROM)
        except OSError:
            raise StoreError(
                f"the disk of {path} is full, and another process has the store open; stop it and try again"
            ) from None
        copy = Path(tempfile.mkdtemp(prefix="witty-insight-", dir=_room_for(path))) / path.name
        try:
            # Closing any other descriptor of the file would drop the lock.
            with copy.open("wb") as target:
                shutil.copyfileobj(store, target)
            _copy_files(path, copy, suffixes=("-wal",))
            yield copy
            if _size(copy) > _size(path) or _beside(copy, "-wal").exists():
                raise StoreError(
                    f"the disk of {path} is full, and this would not free any of it; delete more"
                )
        except BaseException:
            shutil.rmtree(copy.parent)
            raise
        for suffix in ("-wal", "-shm"):
            _beside(path, suffix).unlink(missing_ok=True)
        store.seek(0)
        with copy.open("rb") as source:
            shutil.copyfileobj(source, store)
        store.truncate()
        os.fsync(store.fileno())
    shutil.rmtree(copy.parent)


def _beside(path: Path, suffix: str) -> Path:
    return path.with_name(path.name + suffix)


def _size(path: Path) -> int:
    return sum(file.stat().st_size for file in (path, _beside(path, "-wal")) if file.exists())


def _copy_files(path: Path, copy: Path, suffixes: tuple[str, ...] = ("", "-wal")) -> None:
    try:
        for suffix in suffixes:
            if _beside(path, suffix).exists():
                shutil.copyfile(_beside(path, suffix), _beside(copy, suffix))
    except OSError as error:
        raise StoreError(f"cannot use the store {path}: {error.strerror}; check its permissions") from None


def _room_for(path: Path) -> Path:
    """Deriving and rewriting need as much again, and the temporary folder may be on the full disk too."""
    needed = 3 * _size(path) + (8 << 20)
    for folder in (Path(os.environ.get("TMPDIR") or "/tmp"), Path("/dev/shm")):
        if os.access(folder, os.W_OK) and shutil.disk_usage(folder).free >= needed:
            return folder
    raise StoreError(
        f"the store {path} cannot be written, and no room was found for a copy; "
        f"set TMPDIR to a folder with {needed >> 20:,} MB free"
    )
