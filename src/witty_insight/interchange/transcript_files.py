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
from typing import IO, Any, NamedTuple

import zstandard
from msgspec.structs import replace

from witty_insight import transcripts
from witty_insight.interchange import transcript_tables
from witty_insight.locations import is_agents_own, journals_of
from witty_insight.model.json_text import Json, as_dicts
from witty_insight.model.transcript import Identity, StoredLines
from witty_insight.pipeline.secret_sources import SecretSources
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


class Intake:
    """How records become fit to store."""

    def __init__(self, redactor: Redactor, sieve: Sieve) -> None:
        self.redactor, self.sieve = redactor, sieve
        self._secrets, self._roots = SecretSources(redactor.known.add, is_agents_own), dict[str, str]()

    def visit(self, folder: str) -> str:
        """Learns the secrets in a session's folder, as a recorder would have. Returns its repository's root."""
        if folder not in self._roots:
            self._roots[folder] = root = project_of(folder).root
            if searched := folder if os.path.isabs(folder) and os.path.isdir(folder) else root:  # noqa: PTH112, PTH117
                self._secrets.search(searched, "")
        return self._roots[folder]


class NewRecords(NamedTuple):
    identity: Identity
    chunks: list[StoredLines]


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
    kept_out: int = 0
    """The transcripts of which the sieve let nothing through."""
    broken_lines: int = 0
    unknown_kinds: Counter[str] = field(default_factory=Counter)
    error: str = ""


def stamp_of(path: Path) -> str:
    """Raises OSError."""
    files = [path, *journals_of(path)]
    return " ".join(f"{status.st_size} {status.st_mtime_ns}" for status in map(os.stat, files))


def harvest(path: Path, before: Bookmark, intake: Intake) -> Harvest:
    found = Harvest(path, before, before)
    try:
        found.after = before._replace(stamp=stamp_of(path))
        if tables := transcript_tables.reader_of(path):
            found.is_transcript = True
            for identity, records in tables(path, before.offset):
                _add(found, identity, records, intake)
            found.after = found.after._replace(offset=transcript_tables.offset_after(found.after.stamp))
        else:
            with _opened(path) as file:
                _read_lines(found, file, intake)
    except (OSError, EOFError, zlib.error, zstandard.ZstdError, sqlite3.Error) as error:
        cause = getattr(error, "strerror", None) or error
        found.error, found.transcripts = f"cannot read {path}: {cause}", []
    return found


@contextmanager
def _opened(path: Path) -> Iterator[IO[bytes]]:
    with path.open("rb", buffering=1 << 18) as file:
        if path.suffix == ".zst":
            yield io.BufferedReader(_Unpacked(file))
        else:
            yield gzip.GzipFile(fileobj=file) if path.suffix == ".gz" else file  # type: ignore[misc]


class _Unpacked(io.RawIOBase):
    """The library's own reader takes a file that was cut short for a whole one."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file, self._frame, self._rest = (
            file,
            zstandard.ZstdDecompressor().decompressobj(),
            memoryview(b""),
        )

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        while not self._rest:
            if not (packed := self._frame.unused_data or self._file.read(1 << 12)):
                if not self._frame.eof:
                    raise EOFError("it ends in the middle; copy it again")
                return 0
            if self._frame.eof:
                self._frame = zstandard.ZstdDecompressor().decompressobj()
            self._rest = memoryview(self._frame.decompress(packed))
        size = min(len(buffer), len(self._rest))
        buffer[:size], self._rest = self._rest[:size], self._rest[size:]
        return size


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


def _read_lines(found: Harvest, file: IO[bytes], intake: Intake) -> None:
    path, lines = found.path, _Lines(file, found)
    records = _spread(file) if ".json" in path.suffixes else iter(lines)
    opening = list(islice(records, 2))
    while not (identity := transcripts.identify(opening, path)):
        if lines.offset > _OPENING_BYTES or not (more := list(islice(records, len(opening)))):
            if found.broken_lines and is_agents_own(str(path)):
                found.error = (
                    f"cannot read {path}: no line of it says whose transcript it is; mend or move it"
                )
            return
        opening += more
    reader, found.is_transcript = transcripts.READERS[identity.agent], True
    opening = [*_companion(reader.companion(path)), *opening]
    identity = reader.identify(opening, path) or identity
    if found.before.offset and found.before.transcript == identity.id and path.suffix not in (".zst", ".gz"):
        found.broken_lines, found.is_unfinished, found.may_repeat = 0, False, not lines.resume(found.before)
        opening, records = [], iter(lines)
    if _add(found, identity, chain(opening, records), intake) or not found.may_repeat:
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


def _add(found: Harvest, identity: Identity, records: Iterable[Json], intake: Intake) -> bool:
    """Returns whether the sieve let anything through."""
    reader, pack, redactor = transcripts.READERS[identity.agent], Blobs().pack, intake.redactor
    chunks: list[StoredLines] = []
    lines: list[bytes] = []
    size = noted = 0

    def flush() -> None:
        nonlocal size, noted
        intake.visit(identity.folder)
        chunks.append(StoredLines(pack(redactor.json(b"\n".join(lines))), found.broken_lines - noted))
        size, noted = 0, found.broken_lines
        lines.clear()

    for record in intake.sieve(identity, filter(None, map(reader.keep, records))):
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
        folder, project = map(redactor.note, (identity.folder, intake.visit(identity.folder)))
        found.transcripts.append(NewRecords(replace(identity, folder=folder, project=project), chunks))
    found.kept_out += not chunks and found.may_repeat and not identity.part
    return bool(chunks)
