"""Exchanges and documents in; facts and derived rows out.

The code that derives is imported where it is used, so that a recorded command need not wait for it.
"""

import sqlite3
import sys
from array import array
from collections import deque
from collections.abc import Iterable, Iterator, MutableSequence, Sequence
from contextlib import suppress
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from msgspec.structs import replace

from witty_insight import dialects
from witty_insight.errors import StoreError, Superseded, WittyError, fault
from witty_insight.lineage.profile import Profiles, current_profiles, has_user_profiles
from witty_insight.model.exchange import Annotation, Exchange, Exit, Fact, subject_of
from witty_insight.model.exchange_id import exchange_id
from witty_insight.model.files import FileFacts
from witty_insight.model.finding import Finding
from witty_insight.model.group import Group
from witty_insight.model.json_text import Json
from witty_insight.model.pieces import SplitBody
from witty_insight.model.transcript import Identity, StoredLines
from witty_insight.pipeline.transcript_secrets import hidden_as_before, hide_in_stored
from witty_insight.redact import Redactor
from witty_insight.store.database import Database
from witty_insight.store.documents import Documents
from witty_insight.store.facts import Facts, SplitExchange
from witty_insight.store.processes import Processes
from witty_insight.store.revisions import Revisions
from witty_insight.store.split import Splitter
from witty_insight.store.ties import Ties
from witty_insight.store.trackings import Trackings
from witty_insight.store.transcripts import Bookmark, Transcripts

if TYPE_CHECKING:
    from witty_insight.pipeline.deriving import Deriver
    from witty_insight.pipeline.indexing import Indexer
    from witty_insight.pipeline.news import News
    from witty_insight.pipeline.spend import Spend
    from witty_insight.pipeline.summary import IngestSummary
    from witty_insight.pricing.prices import Prices

_EXITS_HELD = 1024
_ROWS_REMEMBERED = 1000
_READ_AT_ONCE = 20
_LONG_SESSION = 200


class Callers:
    """The processes whose exits are worth keeping."""

    def __init__(self) -> None:
        self.running: set[str] = set()
        self.held_exits: deque[Exit] = deque(maxlen=_EXITS_HELD)
        """Of processes with no call so far: one that was still open at the exit may yet be added."""


def is_call(exchange: Exchange, request: SplitBody | None = None) -> bool:
    """One that we fail to read counts."""
    try:
        return dialects.is_model_traffic(exchange, request or Splitter().split(exchange.request_body))
    except Exception as error:
        fault(error)
        return True


class Ingest:
    """For one thread at a time. Leaving it as a context manager derives what is pending."""

    def __init__(
        self,
        path: Path,
        *,
        summarise: bool = True,
        redactor: Redactor | None = None,
        busy_seconds: float | None = None,
        callers: Callers | None = None,
    ) -> None:
        """Without `summarise`, memory does not grow with the calls, and `summary` knows only the latest.

        `busy_seconds` is for a caller that cannot wait: it bounds the wait for a lock, and nothing is derived unasked.
        """
        self.added = 0
        self.has_written = False
        self._can_wait = busy_seconds is None
        self.redactor = redactor = redactor or Redactor()
        self._database = Database(path, create=True, busy_seconds=busy_seconds)
        self._real_path = path.resolve()
        self._facts = Facts(self._database, lambda: Splitter(redactor.json, redactor.body))
        self._rows: MutableSequence[int] = array("q") if summarise else deque(maxlen=_ROWS_REMEMBERED)
        self._documents: list[str] = []
        self._indexer: Indexer | None = None
        self._known = self._other = self._told = 0
        self._callers = callers or Callers()
        try:
            # A store that cannot be written, or a broken profile, is refused before anything is recorded.
            self._first_profiles = current_profiles() if has_user_profiles() else None
            self._database.check_writable()
            self._files = self._files_now()
            if self._can_wait:
                self._catch_up()
        except BaseException:
            self._database.close()
            raise

    @cached_property
    def _deriver(self) -> "Deriver":
        from witty_insight.pipeline.deriving import Deriver

        return Deriver(self._database, self._facts, self._prices, self._first_profiles or Profiles())

    def _catch_up(self) -> None:
        """A recorder needs only its own calls, and must not make its command wait for a whole store."""
        self._deriver.catch_up(is_whole=self._can_wait)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        try:
            # After an error the facts are safe, and whoever opens the store next derives them.
            if error_type is None:
                with suppress(StoreError):
                    self.derive()
        finally:
            self.close()

    def close(self) -> None:
        if not self.is_in_place():
            # A file that was moved without its WAL would lack commits, and another put in its place would gain them.
            with suppress(sqlite3.Error):
                self._database.execute("PRAGMA wal_checkpoint(TRUNCATE)")
        self._database.close()

    def is_in_place(self) -> bool:
        """Whether the store's path still leads to the files that are open."""
        return self._files_now() == self._files

    def _files_now(self) -> list[tuple[int, int]]:
        found = []
        for file in (self._database.path, Path(f"{self._real_path}-wal")):
            with suppress(OSError):
                status = file.stat()
                found.append((status.st_dev, status.st_ino))
        return found

    def used_bytes(self) -> int:
        with self._database.reading():
            return self._database.used_bytes()

    def add(self, facts: Iterable[Fact]) -> list[str]:
        """Commits all or none. Of exchanges it keeps the model calls, and of exits those of their callers.

        Returns the ids of the calls, whether or not the store had them.
        """
        self._facts.trim()
        calls, annotations = [], list[Annotation | FileFacts](self._callers.held_exits)
        for fact in facts:
            if isinstance(fact, FileFacts):
                annotations.append(fact)  # Their recorder has redacted them.
            elif not isinstance(fact, Exchange):
                annotations.append(self.redactor.annotation(fact))
            elif call := dialects.may_be_call(fact.method, fact.url) and self._prepare(fact):
                calls.append(call)
            else:
                self._other += 1
        running, held = self._callers.running, self._callers.held_exits
        running.update(subject_of(call.exchange.process) for call in calls)
        exits = [one for one in annotations if isinstance(one, Exit)]
        early = dict.fromkeys(end for end in exits if end.subject not in running)
        self._commit(calls, [one for one in annotations if not (isinstance(one, Exit) and one in early)])
        held.clear()
        held.extend(early)
        running -= {end.subject for end in exits}
        return [call.id for call in calls]

    def restore(self, facts: Sequence[Fact]) -> None:
        """Takes what another store has `read_back`. Its calls count as added even if this one has them."""
        self._facts.trim()
        calls = [
            SplitExchange(one.id, one, self._facts.split(one.request_body))
            for one in facts
            if isinstance(one, Exchange)
        ]
        self._commit(calls, [one for one in facts if not isinstance(one, Exchange)], count_known=True)

    def _commit(
        self,
        calls: list[SplitExchange],
        others: Sequence[Annotation | FileFacts],
        *,
        count_known: bool = False,
    ) -> None:
        if not (calls or others):
            return
        rows = []
        try:
            with self._database.writing():
                if self._facts.forget_if_swept():
                    calls = [call._replace(request=self._facts.split(call.request.join())) for call in calls]
                for call in calls:
                    if (row := self._facts.row_of(call.id)) is None or count_known:
                        rows.append(row or self._facts.add(*call))
                for other in others:
                    if isinstance(other, FileFacts):
                        Trackings(self._database).add(other)
                    else:
                        Processes(self._database).add(other)
        except BaseException:
            self._facts.forget()
            raise
        self.has_written = True
        self.added += len(rows)
        self._rows.extend(rows)
        self._known += len(calls) - len(rows)

    def adopt(self) -> None:
        """Makes `read_back` give all the calls in the store, whoever added them."""
        with self._database.reading():
            self._rows = self._facts.rows_after(0, sys.maxsize)

    def read_back(self, *, skip: int = 0, since_ns: int = 0) -> Iterator[Sequence[Fact]]:
        """As they are stored, in batches: the calls added after the first `skip`, then other facts since a time."""
        rows = list(self._rows)
        for start in range(skip, len(rows), _READ_AT_ONCE):
            with self._database.reading():
                self._facts.forget_if_swept()
                self._facts.trim()
                calls = [
                    self._whole(row) for row in rows[start : start + _READ_AT_ONCE] if self._facts.has(row)
                ]
            yield calls
        with self._database.reading():
            others = Processes(self._database).where("at_ns >= ?", since_ns)
        yield list(others.values())
        files = Trackings(self._database).read_back(since_ns)
        while True:
            with self._database.reading():
                if not (some := list(islice(files, 1))):
                    return
            yield some

    def _whole(self, row: int) -> Exchange:
        id, exchange, request = self._facts.fact(row)
        return replace(
            exchange, id=id, request_body=request.join(), response_body=self._facts.response_body(row)
        )

    def _prepare(self, exchange: Exchange) -> SplitExchange | None:
        """None if it is no model call. A fault of ours must cost no other exchange, and let no secret through."""
        try:
            redacted = self.redactor.exchange(exchange)
            gained, request = self.redactor.known.gained, self._facts.split(redacted.request_body)
            if (
                self.redactor.known.gained > gained
            ):  # The reply may repeat a password that the request showed.
                redacted = self.redactor.exchange(redacted)
        except Exception as error:
            loss = f"Its bodies could not be redacted ({fault(error)}), so they were not stored."
            bare = replace(exchange, request_body=b"", response_body=b"", losses=(*exchange.losses, loss))
            return SplitExchange(exchange_id(exchange), self.redactor.exchange(bare), self._facts.split(b""))
        return SplitExchange(exchange_id(exchange), redacted, request) if is_call(redacted, request) else None

    def tag(self, sessions: Iterable[str], changes: Sequence[str]) -> None:
        """Each change is KEY=VALUE, or a key alone to remove that tag. The sessions must have been derived."""
        from witty_insight.pipeline.tagging import taggings

        redacted = list(map(self.redactor.note, changes))
        with self._database.reading():
            facts = [fact for id in sessions for fact in taggings(self._database, id, redacted)]
        self.add(facts)

    def sessions_holding(self, ids: Iterable[str]) -> set[str]:
        """Takes the ids of calls and documents, and passes over those that the store lacks."""
        from witty_insight.pipeline.bundles import Bundles
        from witty_insight.store.derived import Derived

        self._catch_up()
        with self._database.reading():
            derived, bundles = Derived(self._database), Bundles(self._database)
            found = ((id, (row := self._facts.row_of(id)) and derived.member(row)) for id in ids)
            return {member.session if member else bundles.session_of(id) for id, member in found} - {""}

    def bookmarks(self) -> dict[str, Bookmark]:
        with self._database.reading():
            return Transcripts(self._database).bookmarks()

    def pruned_names(self) -> dict[str, int]:
        with self._database.reading():
            return Transcripts(self._database).pruned()

    def names_of_calls(self, since_ns: int | None) -> set[str]:
        """Those by which transcripts are known: of the calls that were added, or of all that began since a time."""
        from witty_insight.pipeline.sieves import names_of_calls
        from witty_insight.store.derived import Derived

        self._catch_up()
        with self._database.reading():
            derived = Derived(self._database)
            members = filter(
                None, map(derived.member, self._rows if since_ns is None else derived.rows_since(since_ns))
            )
            return set(names_of_calls(member.linked.call for member in members))

    def add_transcripts(
        self,
        file: str,
        before: Bookmark,
        after: Bookmark,
        found: Iterable[tuple[Identity, list[StoredLines]]],
        *,
        may_repeat: bool,
    ) -> set[str]:
        """Takes what one file gave, redacted. Returns the ids of the transcripts that gained anything."""
        with self._database.writing():
            transcripts = Transcripts(self._database)
            # Another process may have read the same lines meanwhile.
            may_repeat |= transcripts.bookmark(file) != before
            grown = set()
            for identity, chunks in found:
                if is_again := may_repeat or transcripts.has_other_file(identity.id, file):
                    chunks = hidden_as_before(chunks, transcripts.chunks(identity.id), self.redactor)
                if transcripts.add(identity, chunks, may_repeat=is_again):
                    grown.add(identity.id)
            transcripts.set_bookmark(file, after)
        self.has_written |= bool(grown)
        return grown

    def hide_in_transcripts(self) -> None:
        """Applies the secrets that were learned here to the transcripts of the calls that were added."""
        from witty_insight.store.derived import Derived

        self._catch_up()
        with self._database.writing():
            members = filter(None, map(Derived(self._database).member, self._rows))
            for session in {member.session for member in members}:
                ids = Ties(self._database).transcripts_of(session)
                if hide_in_stored(Transcripts(self._database), ids, self.redactor):
                    Revisions(self._database).touch([session], is_rearranged=True)

    def sessions_of(self, transcripts: Iterable[str]) -> list[Group]:
        from witty_insight.store.derived import Derived

        self._catch_up()
        with self._database.reading():
            ids = dict.fromkeys(map(Ties(self._database).session_of, transcripts))
            return list(filter(None, map(Derived(self._database).group, ids)))

    def redacted(self, document: Any) -> Any:
        return self.redactor.document(document)

    def add_document(self, document: Json, tidy: Json, at_ns: int) -> str | None:
        """Takes valid ATIF that is `redacted`. It has no id if the store had all its calls already."""
        from witty_insight.atif.bundle import own_name
        from witty_insight.atif.imported_steps import own_calls
        from witty_insight.pipeline.documents import add_document

        calls = own_calls(tidy)
        with self._database.writing():
            id, is_new = add_document(Documents(self._database), document, own_name(document), at_ns, calls)
        self._documents += [id] if id and is_new else []
        self._known += not is_new
        return id

    def add_file(self, name: str, data: bytes) -> str:
        with self._database.writing():
            Documents(self._database).add_file(name, data)
        return name

    def add_links(self, links: Iterable[tuple[str, str, str]]) -> None:
        """Each is a document's id, a path in it, and the id or file name that this leads to."""
        with self._database.writing():
            for link in links:
                Documents(self._database).link(*link)

    def derive(self) -> None:
        """Makes what was added ready to export and to list."""
        # The release that took over derives these facts when it next reads the store.
        with suppress(Superseded):
            self._catch_up()
            if indexer := self._current_indexer():
                indexer.catch_up()

    def derive_some(self, most: int) -> bool:
        """Returns whether more is waiting. A backlog of the index alone is left for later calls and for readers."""
        with suppress(Superseded):
            if self._deriver.derive_some(most):
                return True
            if indexer := self._current_indexer():
                indexer.index_some()
        return False

    def tell(self, news: "News", most: int) -> list[Finding] | None:
        """Gives `news` what was added, and returns the new findings. None means that more must be derived first."""
        if self._deriver.derive_some(most):
            return None
        if (indexer := self._current_indexer()) is None:
            raise WittyError("the price file is not valid, as `witty-insight usage` explains")
        with self._database.reading():
            goal = Revisions(self._database).latest()
        if (reached := indexer.index_some()) is not None and reached < goal:
            return None
        untold = islice(reversed(self._rows), self.added - self._told)
        with self._database.reading():
            found = news.read(self._database, indexer.index, untold)
        self._told = self.added
        return found

    def spend(self) -> "Spend":
        """On the calls that were added. It is empty while the price file is not valid."""
        from witty_insight.pipeline.spend import Spend, spend_on

        indexer = self._current_indexer()
        with self._database.reading():
            return spend_on(self._database, indexer, self._rows) if indexer else Spend()

    def _prices(self) -> "Prices | None":
        indexer = self._current_indexer()
        return indexer.prices if indexer else None

    def _current_indexer(self) -> "Indexer | None":
        """None while the price file is not valid. That must not end a recording, and every reader reports it."""
        from witty_insight.pipeline.indexing import Indexer
        from witty_insight.pipeline.sessions import SessionReader
        from witty_insight.pricing.prices import Prices

        try:
            prices = Prices()
        except WittyError:
            return None
        if self._indexer is None or self._indexer.prices.stamp != prices.stamp:
            reader = SessionReader(self._database, self._facts, self._deriver.profiles, prices)
            self._indexer = Indexer(self._database, reader)
        return self._indexer

    def release_memory(self) -> None:
        """The next call then reads its session once more, so nothing is released while a long session runs."""
        if any(kept.weight >= _LONG_SESSION for kept in self._deriver.stepper.kept.values()):
            return
        self._indexer = None
        self._facts.forget()
        self._deriver.stepper.forget()
        self._database.execute("PRAGMA shrink_memory")

    def summary(self) -> "IngestSummary":
        from witty_insight.pipeline.summary import summary_of

        self._catch_up()
        summary = summary_of(self._database, self._rows, self._documents)
        return summary._replace(known=self._known, other_exchanges=self._other)
