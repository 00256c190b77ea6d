"""Exchanges and documents in; facts and derived rows out."""

from array import array
from collections import deque
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple, Self

from msgspec.structs import replace

from witty_insight import dialects
from witty_insight.atif import walk
from witty_insight.errors import StoreError
from witty_insight.lineage.split_calls import whole_calls
from witty_insight.model.call import total
from witty_insight.model.exchange import Exchange, Exit, Miss
from witty_insight.model.exchange_id import exchange_id
from witty_insight.model.json_text import Json
from witty_insight.redact import Redactor
from witty_insight.store.bundles import Bundles
from witty_insight.store.database import Database
from witty_insight.store.derived import Derived
from witty_insight.store.deriving import Deriver, Superseded, code_stamp
from witty_insight.store.documents import Documents
from witty_insight.store.facts import Fact, Facts
from witty_insight.store.processes import Processes
from witty_insight.store.split import Splitter

_EXITS_HELD = 1024


class NotStored(StoreError):
    def __init__(self, message: str, calls: list[Exchange]) -> None:
        super().__init__(message)
        self.calls = calls


class Summary(NamedTuple):
    """Of the calls that one Ingest added."""

    calls: int
    failed_calls: int
    incomplete_calls: int
    prompt_tokens: int | None
    completion_tokens: int | None
    uncounted_calls: int
    """Those that did not fail, and whose tokens the totals lack."""
    session_ids: list[str]
    documents: int
    known: int
    """Exchanges and documents that the store already had."""
    other_exchanges: int
    """Those that were not model calls, and were not stored."""


class Ingest:
    """For one thread at a time. Leaving it as a context manager derives what is pending."""

    def __init__(
        self, path: Path, *, summarise: bool = True, environment: Mapping[str, str] | None = None
    ) -> None:
        """Without `summarise`, memory does not grow with the calls, and `summary` knows of none.

        The secrets in `environment` are redacted wherever they appear.
        """
        self._summarise = summarise
        self.added = 0
        self._redactor = redactor = Redactor(environment)
        self._database = Database(path, create=True)
        self._facts = Facts(self._database, lambda: Splitter(redactor.json, redactor.body))
        self._deriver = Deriver(self._database, self._facts)
        self._rows = array("q")
        self._documents: list[str] = []
        self._known = self._other = 0
        self._callers: set[tuple[int, int]] = set()
        self._held_exits: deque[Exit] = deque(maxlen=_EXITS_HELD)
        """Of processes with no call so far: one that was still open at the exit may yet be added."""
        try:
            # A store that cannot be written, or a broken profile, is refused before anything is recorded.
            _ = self._deriver.profiles
            self._database.check_writable()
            self.derive()
        except BaseException:
            self._database.close()
            raise

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        try:
            # After an error the facts are safe, and whoever opens the store next derives them.
            if error_type is None:
                with suppress(StoreError):
                    self.derive()
        finally:
            self._database.close()

    def add(self, exchanges: Iterable[Exchange]) -> None:
        """Commits those that are model calls, all or none."""
        self._facts.trim()
        kept = []
        for exchange in exchanges:
            if fact := dialects.may_be_call(exchange.method, exchange.url) and self._prepare(exchange):
                kept.append(fact)
            else:
                self._other += 1
        if not kept:
            return
        try:
            with self._database.writing():
                if self._facts.forget_if_swept():
                    kept = [fact._replace(request=self._facts.split(fact.request.join())) for fact in kept]
                rows = [self._facts.add(*fact) for fact in kept if self._facts.row_of(fact.id) is None]
        except BaseException as error:
            self._facts.forget()
            if isinstance(error, StoreError):
                raise NotStored(str(error), [fact.exchange for fact in kept]) from error
            raise
        self.added += len(rows)
        self._rows.extend(rows if self._summarise else ())
        self._known += len(kept) - len(rows)
        self._callers.update(
            (fact.process.pid, fact.process.started_ns) for _, fact, _ in kept if fact.process
        )
        with suppress(StoreError):  # They stay held.
            self.add_exits(())

    def correct(self, exchanges: Iterable[Exchange]) -> int:
        """Gives stored calls the bodies of these, which have their ids. Returns how many had others."""
        try:
            with self._database.writing():
                self._facts.forget_if_swept()
                stored = (one for one in exchanges if self._facts.row_of(one.id) is not None)
                corrected = sum(self._facts.correct(*fact) for fact in map(self._prepare, stored) if fact)
                if corrected:
                    Derived(self._database).reset(code_stamp())
        finally:
            self._facts.forget()
            self._deriver.forget()
        return corrected

    def _prepare(self, exchange: Exchange) -> Fact | None:
        """None if it is no model call. A fault of ours must cost no other exchange, and let no secret through."""
        try:
            redacted = self._redactor.exchange(exchange)
            request = self._facts.split(redacted.request_body)
        except Exception as error:
            loss = f"Its bodies could not be redacted ({type(error).__name__}), so they were not stored."
            bare = replace(exchange, request_body=b"", response_body=b"", losses=(*exchange.losses, loss))
            return Fact(exchange_id(exchange), self._redactor.exchange(bare), self._facts.split(b""))
        with suppress(Exception):
            if not dialects.is_model_traffic(redacted, request):
                return None
        return Fact(exchange_id(exchange), redacted, request)

    def add_exits(self, exits: Iterable[Exit]) -> None:
        """Keeps those of the processes that made calls."""
        waiting = [*self._held_exits, *exits]
        of_callers = [end for end in waiting if (end.pid, end.started_ns) in self._callers]
        if of_callers:
            with self._database.writing():
                Processes(self._database).add_exits(of_callers)
        self._held_exits.clear()
        self._held_exits.extend(end for end in waiting if (end.pid, end.started_ns) not in self._callers)
        self._callers -= {(end.pid, end.started_ns) for end in of_callers}

    def add_misses(self, misses: Iterable[Miss]) -> None:
        if redacted := [replace(miss, note=self._redactor.note(miss.note)) for miss in misses]:
            with self._database.writing():
                Processes(self._database).add_misses(redacted)

    def redacted(self, document: Any) -> Any:
        return self._redactor.document(document)

    def add_document(self, document: Json, tidy: Json, at_ns: int) -> str | None:
        """Takes valid ATIF that is `redacted`. It has no id if the store had all its calls already."""
        from witty_insight.atif.bundle import own_name
        from witty_insight.atif.imported_steps import own_extra

        steps = [step for _, one in walk.family(tidy) for step in one["steps"]]
        calls = [call for step in steps if (call := own_extra(step).get("call_id"))]
        with self._database.writing():
            id, is_new = Documents(self._database).add(document, own_name(document), at_ns, calls)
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
        """Makes what was added exportable."""
        # The release that took over derives these facts when it next reads the store.
        with suppress(Superseded):
            self._deriver.catch_up()

    def derive_some(self, most: int) -> bool:
        """Returns whether more is waiting."""
        with suppress(Superseded):
            return self._deriver.derive_some(most)
        return False

    def release_memory(self) -> None:
        """At the cost of reading the next request's history once more."""
        self._facts.forget()
        self._deriver.forget()
        self._database.execute("PRAGMA shrink_memory")

    def rebuild(self) -> None:
        self._deriver.start_over()
        self._deriver.catch_up()

    def summary(self) -> Summary:
        self._deriver.catch_up()
        derived = Derived(self._database)
        calls = failed = incomplete = uncounted = 0
        prompt = completion = None
        sessions: dict[str, int] = {}
        with self._database.reading():
            members = {member.call.id: member for member in filter(None, map(derived.member, self._rows))}
            for call in whole_calls(member.call for member in members.values()):
                place = members[call.id].placement
                if place is None or place.is_copy:
                    continue
                calls, failed, incomplete = (
                    calls + 1,
                    failed + place.failed,
                    incomplete + (call.partial or call.cut_short),
                )
                sessions[place.session] = min(call.started_ns, sessions.get(place.session, call.started_ns))
                if not place.failed:
                    prompt = total(prompt, call.usage.prompt_tokens)
                    completion = total(completion, call.usage.completion_tokens)
                    uncounted += None in (call.usage.prompt_tokens, call.usage.completion_tokens)
            imported = [Bundles(self._database).session_of(id) for id in self._documents]
        return Summary(
            calls=calls,
            failed_calls=failed,
            incomplete_calls=incomplete,
            prompt_tokens=prompt,
            completion_tokens=completion,
            uncounted_calls=uncounted,
            session_ids=list(dict.fromkeys([*sorted(sessions, key=sessions.__getitem__), *imported])),
            documents=len(self._documents),
            known=self._known,
            other_exchanges=self._other,
        )
