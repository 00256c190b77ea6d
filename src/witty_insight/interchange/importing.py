"""Files into a store: HAR, ATIF and agents' transcripts. A bad file does not keep the others out."""

import time
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

from witty_insight.errors import StoreError, WittyError
from witty_insight.interchange import files
from witty_insight.interchange.har import HarFile
from witty_insight.interchange.history import HistoryImport, Progress
from witty_insight.interchange.json_stream import JsonStream
from witty_insight.locations import own_transcripts, transcripts_at_home, unreadable_folders
from witty_insight.model.exchange import Exchange
from witty_insight.model.tags import Tags, written
from witty_insight.pipeline.ingest import Ingest

if TYPE_CHECKING:
    from witty_insight.interchange.harbor_jobs import Trial

_BATCH_BYTES = 8 << 20
_FAULTS_NAMED = 3
_NEITHER = (
    "is neither a HAR (it has no log.entries), ATIF (it has no agent and steps) nor a transcript that we know"
)


class Importer:
    def __init__(
        self,
        ingest: Ingest,
        progress: files.Progress = lambda _: None,
        tags: Tags | None = None,
        transcript_progress: Progress = lambda *_: None,
    ) -> None:
        self.history, self._transcript_progress = HistoryImport(ingest), transcript_progress
        self._ingest = ingest
        self._tags = tags or {}
        self._to_tag: dict[tuple[str, ...], list[str]] = defaultdict(list)
        """For each set of tags, the ids of the calls and documents that are to get them."""
        self._progress = progress
        self._seen: dict[Path, str | None] = {}
        """ATIF files, with the ids of their documents."""
        self._trials: set[Path] = set()
        """The folders of Harbor's trials that have a document."""
        self.errors: list[str] = []
        self.warnings: list[str] = []
        self.has_read = False

    def add(self, path: Path) -> None:
        if path == files.STDIN or not path.is_dir():
            if not (files.may_be_transcript(path) and self.add_transcripts([path])):
                self._add_file(path, None if path == files.STDIN else path.parent, is_named=True)
            return
        if self.add_transcripts(transcripts_at_home(path)):
            return
        try:
            inside = files.files_in(path)
        except WittyError as error:
            self.errors.append(str(error))
            return
        # Harbor keeps an agent's own files beside the trajectory that it made of them.
        told = {file.parent for file in inside if file.name == "trajectory.json"}
        logged = self.add_transcripts(
            [one for one in inside if files.may_be_transcript(one) and told.isdisjoint(one.parents)]
        )
        documents = (file for file in inside if file not in logged and files.may_be_document(file))
        count = sum(self._add_file(file, path, is_named=False) for file in documents)
        for file in inside:
            is_left = file.name == "result.json" and file.resolve().parent not in self._trials
            if is_left and (trial := self._trial_of(file, path)):
                self._add_family(str(file), trial.stand_in(), file, path)
                count += 1
        if not count and not logged:
            self.errors.append(f"{path} holds no HAR, ATIF file or transcript; name a folder that does")

    def add_own_transcripts(self, *, checks_folders: bool = True) -> set[Path]:
        for error in unreadable_folders() if checks_folders else ():
            self.errors.append(f"cannot read {error.filename}: {error.strerror}")
        return self.add_transcripts(own_transcripts())

    def add_transcripts(self, paths: list[Path]) -> set[Path]:
        """Returns those of the files that are transcripts."""
        found = self.history.add(paths, self._transcript_progress) if paths else set()
        self.errors += self.history.take_errors()
        return found

    def apply_tags(self) -> None:
        """Comes last, since only all the files together show which sessions there are."""
        holding = {tags: self._ingest.sessions_holding(ids) for tags, ids in self._to_tag.items()}
        for tags, sessions in holding.items():
            self._ingest.tag(sessions, tags)
        if self._tags and self.history.seen:
            self._ingest.tag(
                [one.id for one in self._ingest.sessions_of(self.history.seen)], written(self._tags)
            )

    def _note_tags(self, ids: Iterable[str], own: Tags) -> None:
        if tags := written(own | self._tags):
            self._to_tag[tags] += ids

    def _add_file(self, path: Path, boundary: Path | None, *, is_named: bool) -> bool:
        """Returns whether it is HAR or ATIF. A folder also holds other JSON, which is passed over."""
        is_ours = is_named or ".har" in path.suffixes or path.name.startswith("trajectory")
        try:
            with files.opened(path, self._progress) as stream:
                is_ours |= '"ATIF-v' in stream.ahead(1 << 16) or files.is_har(stream)
                if files.is_har(stream):
                    self._add_har(path, stream)
                elif boundary is None or path.resolve() not in self._seen:
                    is_ours = self._add_trajectories(path, stream, boundary, is_named, is_ours)
        except StoreError:  # The next file would meet it too.
            raise
        except WittyError as error:
            self.errors += [str(error)] if is_ours else []
        return is_ours

    def _add_har(self, path: Path, stream: JsonStream) -> None:
        har = HarFile(stream)
        for batch in _batches(har.exchanges()):
            self._note_tags(self._ingest.add(batch), {})
        self._ingest.add(har.annotations)
        self.has_read = True
        if har.faults:
            self.errors.append(
                f"{files.name_of(path)}: {len(har.faults):,} of its entries could not be read "
                f"({'; '.join(har.faults[:_FAULTS_NAMED])}); mend them and import it again"
            )

    def _add_trajectories(
        self, path: Path, stream: JsonStream, boundary: Path | None, is_named: bool, is_ours: bool
    ) -> bool:
        from witty_insight.interchange.atif_files import looks_like_atif

        for number, value in enumerate(files.values(stream), 1):
            name = files.name_of(path) + (f", document {number:,}," if number > 1 else "")
            if looks_like_atif(value):
                is_ours = True
                self._add_family(name, value, path, boundary)
            elif isinstance(value, ValueError) and is_ours:
                self.errors.append(f"{name} {value}")
            elif is_named:
                self.errors.append(f"{name} {_NEITHER}")
            if not is_ours or (
                number == 1 and not stream.ahead(1).startswith("{") and not looks_like_atif(value)
            ):
                break
        return is_ours

    def _add_family(self, name: str, value: Any, path: Path, boundary: Path | None) -> None:
        """A document, and all that it leads to."""
        from witty_insight.atif.imported_steps import own_calls
        from witty_insight.interchange import atif_files

        links: list[tuple[str, str, Path | str]] = []
        waiting = [(name, value, path)]
        for name, value, path in waiting:
            trial = self._trial_of(path, boundary) if isinstance(value, dict) else None
            id, document = self._add_document(name, trial.marked(value, path) if trial else value, path)
            if document:
                self._note_tags([id] if id else own_calls(document), trial.tags if trial else {})
                self._trials.update([trial.folder] if trial else ())
            for reference, target, problem in atif_files.follow(document, path, boundary) if id else ():
                assert id
                try:
                    if target is None:
                        self.warnings.append(f"{name}: {problem}")
                    elif reference.kind == "media":
                        links.append(
                            (id, reference.path, self._ingest.add_file(*atif_files.read_media(target)))
                        )
                    else:
                        if target not in self._seen:
                            self._seen[target] = None
                            waiting.append((str(target), atif_files.read_one(target), target))
                        links.append((id, reference.path, target))
                except StoreError:
                    raise
                except WittyError as error:
                    self.errors.append(str(error))
        targets = ((id, way, self._seen[to] if isinstance(to, Path) else to) for id, way, to in links)
        self._ingest.add_links([(id, way, to) for id, way, to in targets if to])

    def _trial_of(self, path: Path, boundary: Path | None) -> "Trial | None":
        from witty_insight.interchange.harbor_jobs import trial_of

        try:
            return trial_of(path, boundary) if boundary else None
        except WittyError as error:
            problem = f"{error}; its trial's task and rewards were not imported"
            self.errors += [problem] * (problem not in self.errors)
            return None

    def _add_document(self, name: str, value: Any, path: Path) -> tuple[str | None, Any]:
        from witty_insight.atif.validation import Invalid
        from witty_insight.interchange import atif_files

        self._seen[path.resolve()] = None
        try:
            document = self._ingest.redacted(atif_files.in_order(value))
            tidy = atif_files.tidy(document)
        except Invalid as error:
            self.errors.append(f"{name} is not valid ATIF: {error}")
            return None, None
        at_ns = time.time_ns() if path == files.STDIN else max(0, path.stat().st_mtime_ns)
        self._seen[path.resolve()] = id = self._ingest.add_document(document, tidy, at_ns)
        self.has_read = True
        return id, tidy


def _batches(exchanges: Iterable[Exchange]) -> Iterator[list[Exchange]]:
    """What was read before an error is given first."""
    batch: list[Exchange] = []
    size = 0
    try:
        for exchange in exchanges:
            batch.append(exchange)
            size += len(exchange.request_body) + len(exchange.response_body) + 4096
            if size >= _BATCH_BYTES:
                yield batch
                batch, size = [], 0
    except Exception:
        yield batch
        raise
    yield batch
