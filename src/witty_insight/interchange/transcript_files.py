"""Reads what is new in one of an agent's files, and makes it fit to store. It writes nothing, and uses no store."""

import gzip
import io
import os
import sqlite3
import zlib
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import chain, islice
from pathlib import Path
from typing import IO, NamedTuple

import zstandard
from msgspec.structs import replace

from witty_insight import transcripts
from witty_insight.interchange import transcript_tables
from witty_insight.model.json_text import Json, as_dicts
from witty_insight.model.transcript import Chunk, Identity
from witty_insight.projects import project_of
from witty_insight.redact import Redactor
from witty_insight.store.blobs import Blobs
from witty_insight.store.transcripts import Bookmark
from witty_insight.transcripts.lines import line_of, records_of

LONGEST_LINE = 256 << 20
_CHUNK_BYTES = 4 << 20
_OPENING_BYTES = 4 << 20
_CHECKED_BYTES = 256
_LONGEST_COMPANION = 1 << 16

Sieve = Callable[[Identity, Iterator[Json]], Iterator[Json]]
"""Lets those records of a transcript through that are to be stored."""


class NewRecords(NamedTuple):
    identity: Identity
    chunks: list[Chunk]


@dataclass
class Harvest:
    """What one file gave."""

    path: Path
    before: Bookmark
    after: Bookmark
    transcripts: list[NewRecords] = field(default_factory=list)
    is_transcript: bool = False
    may_repeat: bool = True
    """False if it surely holds only what was added to the file."""
    is_unfinished: bool = False
    """Its last line has no end yet."""
    broken_lines: int = 0
    unknown_kinds: Counter[str] = field(default_factory=Counter)
    error: str = ""


def stamp_of(path: Path) -> str:
    """Raises OSError."""
    files = [path, *transcript_tables.journals_of(path)]
    return " ".join(f"{status.st_size} {status.st_mtime_ns}" for status in map(os.stat, files))


def harvest(path: Path, before: Bookmark, redactor: Redactor, sieve: Sieve) -> Harvest:
    found = Harvest(path, before, before)
    try:
        found.after = before._replace(stamp=stamp_of(path))
        if tables := transcript_tables.reader_of(path):
            found.is_transcript = True
            for identity, records in tables(path, before.offset):
                _add(found, identity, records, redactor, sieve)
            found.after = found.after._replace(offset=transcript_tables.offset_after(found.after.stamp))
        else:
            with _opened(path) as file:
                _read_lines(found, file, redactor, sieve)
    except (OSError, EOFError, zlib.error, zstandard.ZstdError, sqlite3.Error) as error:
        cause = getattr(error, "strerror", None) or error
        found.error, found.transcripts = f"cannot read {path}: {cause}", []
    return found


@contextmanager
def _opened(path: Path) -> Iterator[IO[bytes]]:
    with path.open("rb", buffering=1 << 18) as file:
        if path.suffix == ".zst":
            yield io.BufferedReader(zstandard.ZstdDecompressor().stream_reader(file, read_across_frames=True))
        else:
            yield gzip.GzipFile(fileobj=file) if path.suffix == ".gz" else file  # type: ignore[misc]


class _Lines:
    """A file's records, and the place after the last line that was whole."""

    def __init__(self, file: IO[bytes], found: Harvest) -> None:
        self._file, self._found = file, found
        self.offset, self.tail = 0, b""

    def __iter__(self) -> Iterator[Json]:
        while line := self._file.readline(LONGEST_LINE):
            records, is_broken = records_of(line)
            if is_broken and not line.endswith(b"\n") and len(line) < LONGEST_LINE:
                self._found.is_unfinished = True
                return
            self._found.broken_lines += is_broken
            self.offset, self.tail = (
                self.offset + len(line),
                (self.tail + line[-_CHECKED_BYTES:])[-_CHECKED_BYTES:],
            )
            yield from records

    def resume(self, before: Bookmark) -> bool:
        """Goes to where an earlier reading ended, or to the start if the file is no longer what that one read."""
        self._file.seek(max(0, before.offset - _CHECKED_BYTES))
        self.offset, self.tail = before.offset, self._file.read(min(before.offset, _CHECKED_BYTES))
        if is_same := (self._file.tell(), self.checksum) == (before.offset, before.checksum):
            return is_same
        self.offset, self.tail = self._file.seek(0), b""
        return False

    @property
    def checksum(self) -> int:
        return zlib.crc32(self.tail) & 0xFFFF


def _read_lines(found: Harvest, file: IO[bytes], redactor: Redactor, sieve: Sieve) -> None:
    path, lines = found.path, _Lines(file, found)
    records = _spread(file) if ".json" in path.suffixes else iter(lines)
    opening = list(islice(records, 2))
    while not (identity := transcripts.identify(opening, path)):
        if lines.offset > _OPENING_BYTES or not (more := list(islice(records, len(opening)))):
            return
        opening += more
    reader, found.is_transcript = transcripts.READERS[identity.agent], True
    opening = [*_companion(reader.companion(path)), *opening]
    identity = reader.identify(opening, path) or identity
    if found.before.offset and found.before.transcript == identity.id and path.suffix not in (".zst", ".gz"):
        found.broken_lines, found.is_unfinished, found.may_repeat = 0, False, not lines.resume(found.before)
        opening, records = [], iter(lines)
    if _add(found, identity, chain(opening, records), redactor, sieve) or not found.may_repeat:
        found.after = Bookmark(found.after.stamp, lines.offset, lines.checksum, identity.id)


def _spread(file: IO[bytes]) -> Iterator[Json]:
    """An older Gemini CLI writes one object, with the messages in a list."""
    start = file.read(_LONGEST_COMPANION)
    for whole in records_of(start + file.read())[0] if b'"projectHash"' in start else ():
        messages = as_dicts(whole.pop("messages", None))
        yield from (whole, *messages)


def _companion(named: "os.PathLike[str] | None") -> list[Json]:
    """A link is not followed, since it could lead to a login."""
    if named is None or not (path := Path(named)).is_file() or path.is_symlink():
        return []
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        return [{"companion": file.read(_LONGEST_COMPANION)}]


def _add(
    found: Harvest, identity: Identity, records: Iterable[Json], redactor: Redactor, sieve: Sieve
) -> bool:
    """Returns whether the sieve let anything through."""
    reader, pack = transcripts.READERS[identity.agent], Blobs().pack
    chunks: list[Chunk] = []
    lines: list[bytes] = []
    size = noted = 0

    def flush() -> None:
        nonlocal size, noted
        chunks.append(Chunk(pack(redactor.json_lines(lines)), found.broken_lines - noted))
        size, noted = 0, found.broken_lines
        lines.clear()

    for record in sieve(identity, filter(None, map(reader.keep, records))):
        if kind := reader.unknown_kind(record):
            found.unknown_kinds[redactor.note(kind[:80])] += 1
        if (line := line_of(record)) is None:
            found.broken_lines += 1
            continue
        lines.append(line)
        if (size := size + len(line)) >= _CHUNK_BYTES:
            flush()
    if lines or (found.broken_lines > noted and not found.may_repeat):
        flush()
    if chunks:
        folder, project = map(redactor.note, (identity.folder, project_of(identity.folder).root))
        found.transcripts.append(NewRecords(replace(identity, folder=folder, project=project), chunks))
    return bool(chunks)
