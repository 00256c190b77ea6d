"""The Python API. What `witty_insight` exports from here lasts; docs/api.md describes it."""

import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, Literal, Self

from msgspec import Struct

from witty_insight import query
from witty_insight.interchange.importing import Importer
from witty_insight.model.effect import Effect
from witty_insight.model.files import BlamedLine, Diff
from witty_insight.model.filters import Filters
from witty_insight.model.finding import Finding
from witty_insight.model.group import Group
from witty_insight.model.tags import parse_filter, parse_key, parse_tag
from witty_insight.paths import Place, default_place, own_store, place_of
from witty_insight.pipeline.ingest import Ingest
from witty_insight.query.exports import VERSIONS
from witty_insight.recording.left_aside import store_what_waits


class ImportReport(Struct, frozen=True, kw_only=True):
    session_ids: list[str]
    """Of the sessions that are new or have grown."""
    errors: list[str]
    """One sentence for each file or entry that was refused. The rest went in."""
    warnings: list[str]


class Store:
    """For one thread at a time. Each method sees all that was stored before it was called."""

    def __init__(self, path: Place) -> None:
        self._path = path
        self._open: query.Queries | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        if self._open:
            self._open.__exit__()
        self._open = None

    def sessions(self, *tags: str) -> list[Group]:
        """Oldest first, as are traces and conversations. Each of `tags` is a filter, such as `score>=0.5`."""
        return self._store().groups("session", Filters(tags=tuple(map(parse_filter, tags))))

    def tag(self, id: str, tags: Mapping[str, str | float | None]) -> None:
        """Sets tags of the session that holds whatever the id names. A value of None removes that tag."""
        changes = [
            parse_key(key) if value is None else "=".join(parse_tag(f"{parse_key(key)}={value}"))
            for key, value in tags.items()
        ]
        session = self._store().session_of(id).id
        with Ingest(own_store(self._path)) as ingest:
            ingest.tag([session], changes)

    def traces(self, session: str | None = None) -> list[Group]:
        return self._store().groups("trace", Filters(session=session or ""))

    def conversations(self, session: str | None = None) -> list[Group]:
        return self._store().groups("conversation", Filters(session=session or ""))

    def trajectory(self, id: str, *, version: Literal["1.6", "1.7", "1.8"] = "1.6") -> dict[str, Any]:
        """The ATIF document of a session, trace or conversation. `last` is the latest session."""
        if version not in VERSIONS:
            raise ValueError(f"version must be one of {', '.join(VERSIONS)}")
        return self._store().export(None, id, version)

    def rows(self, *tags: str) -> Iterator[dict[str, Any]]:
        """A row for each step of the sessions that pass the filters, as the store was at the first row."""
        filters = Filters(tags=tuple(map(parse_filter, tags)))
        store_what_waits(self._path)
        # It has a connection of its own, so that the store can be used between rows.
        with query.open_store(self._path) as store, store.rows(None, filters) as rows:
            yield from rows

    def findings(self, id: str | None = None) -> list[Finding]:
        return self._store().findings(id)

    def effects(self, id: str | None = None) -> list[Effect] | None:
        """What tool calls did to the machine, in time order. None means that this was not recorded."""
        return self._store().effects(id)

    def diff(self, id: str, *, step: int | None = None) -> Diff:
        """What a session, or one of its steps, did to the files."""
        return self._store().diff(id, step)

    def blame(self, file: str | os.PathLike[str]) -> list[BlamedLine]:
        """Each line of the file as it is now, with the step that wrote it if that is known."""
        return self._store().blame(Path(file))

    def import_files(self, *paths: str | os.PathLike[str]) -> ImportReport:
        """Takes agents' transcripts, HAR and ATIF files, and folders of them."""
        with Ingest(own_store(self._path)) as ingest:
            importer = Importer(ingest)
            for path in paths:
                importer.add(Path(path))
            importer.apply_tags()
            sessions = ingest.summary().session_ids
            sessions += (group.id for group in ingest.sessions_of(importer.history.grown))
        return ImportReport(
            session_ids=list(dict.fromkeys(sessions)), errors=importer.errors, warnings=importer.warnings
        )

    def _store(self) -> query.Queries:
        store_what_waits(self._path)
        # One that did not exist was read as an empty one in memory.
        if self._open is None or not self._existed:
            self.close()
            self._existed: bool = isinstance(self._path, str) or self._path.exists()
            self._open = query.open_store(self._path)
        return self._open


def open_store(path: str | os.PathLike[str] | None = None) -> Store:
    """With no path, the one that the command line uses. A store that does not exist yet reads as empty."""
    store = Store(default_place() if path is None else place_of(path))
    store._store()
    return store
