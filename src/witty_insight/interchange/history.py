"""Takes what is new in agents' transcripts into a store."""

import os
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from pathlib import Path

from witty_insight.interchange.transcript_files import Harvest, Intake, harvest, stamp_of
from witty_insight.model.json_text import Json
from witty_insight.model.transcript import id_for
from witty_insight.pipeline.ingest import Ingest
from witty_insight.pipeline.sieves import only_named, without_pruned
from witty_insight.pipeline.workers import mapped
from witty_insight.store.transcripts import Bookmark

_WORTH_WORKERS_BYTES = 16 << 20

Progress = Callable[[int, int], None]
"""Takes the bytes that have been read, and those that are to be."""


class HistoryImport:
    def __init__(self, ingest: Ingest) -> None:
        self._ingest = ingest
        self._errors: list[str] = []
        self.grown: set[str] = set()
        """The ids of the transcripts that gained records."""
        self.seen: set[str] = set()
        """Those of all that were among the files."""
        self.unchanged = self.unfinished = self.broken_lines = self.pruned = 0
        self.unknown_kinds: Counter[str] = Counter()

    def add(self, paths: Iterable[Path], progress: Progress = lambda *_: None) -> set[Path]:
        """Returns those of the files that are transcripts."""
        return self._add(paths, without_pruned, progress)

    def take_errors(self) -> list[str]:
        errors, self._errors = self._errors, []
        return errors

    def add_named(self, paths: Iterable[Path], names: set[str]) -> None:
        """Takes only the transcripts that have one of these names, as `pipeline.sieves` makes them."""
        if names:
            self._add(paths, partial(only_named, names), lambda *_: None, is_choosy=True)

    def _add(
        self,
        paths: Iterable[Path],
        sieve: Callable[..., Iterator[Json]],
        progress: Progress,
        *,
        is_choosy: bool = False,
    ) -> set[Path]:
        known: set[Path] = set()
        jobs = list(self._changed(paths, known))
        total, done = sum(size for *_, size in jobs), 0
        intake = Intake(self._ingest.redactor, partial(sieve, self._ingest.pruned_names() if jobs else {}))

        def work(job: tuple[Path, Bookmark, int]) -> Harvest:
            return harvest(job[0], job[1], intake)

        for found, (*_, size) in zip(
            mapped(work, jobs, is_long=total > _WORTH_WORKERS_BYTES), jobs, strict=True
        ):
            known |= {found.path} if found.is_transcript or found.error else set()
            if found.error:
                self._errors.append(found.error)
            elif found.is_transcript:
                self._store(found, is_choosy=is_choosy)
            progress(done := done + size, total)
        return known

    def _changed(self, paths: Iterable[Path], known: set[Path]) -> Iterator[tuple[Path, Bookmark, int]]:
        bookmarks = self._ingest.bookmarks()
        for path in paths:
            before = bookmarks.get(_name_of(path), Bookmark())
            try:
                stamp = stamp_of(path)
            except FileNotFoundError:  # The agent has just cleared it away.
                continue
            except OSError as error:
                self._errors.append(f"cannot read {path}: {error.strerror}")
                continue
            if stamp == before.stamp:
                self.unchanged += 1
                self.seen.add(before.transcript)
                known.add(path)
            elif path.is_file():
                yield path, before, max(0, int(stamp.split()[0]) - before.offset)

    def _store(self, found: Harvest, *, is_choosy: bool) -> None:
        # What was passed over now must be read by a later import.
        is_partial = is_choosy and not (found.transcripts and found.after.transcript)
        after = found.before if is_partial else found.after
        new = self._ingest.add_transcripts(
            _name_of(found.path), found.before, after, found.transcripts, may_repeat=found.may_repeat
        )
        self.grown |= new
        self.seen.update(one.identity.id for one in found.transcripts)
        self.unchanged += bool(found.transcripts) and not new
        self.pruned += found.kept_out
        self.unfinished += found.is_unfinished
        if new:
            self.broken_lines += found.broken_lines
            self.unknown_kinds += found.unknown_kinds


def _name_of(path: Path) -> str:
    """A path holds a project's name, which must not outlast the pruning of its sessions."""
    return id_for(os.path.abspath(path))  # noqa: PTH100 - it also takes out each `..`
