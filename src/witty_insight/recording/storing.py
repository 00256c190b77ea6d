"""A recorder's use of its store, which may be locked, full or gone at any moment."""

import math
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from witty_insight.errors import StoreError, StoreLocked, WittyError
from witty_insight.model.exchange import Exchange, Fact, Miss, Process, subject_of
from witty_insight.model.finding import Finding
from witty_insight.paths import aside_folders
from witty_insight.pipeline.ingest import Callers, Ingest, is_call
from witty_insight.pipeline.news import News
from witty_insight.recording.aside import Aside
from witty_insight.redact import Redactor
from witty_insight.render.terminal import counted, say

if TYPE_CHECKING:
    from witty_insight.pipeline.summary import IngestSummary

LOCK_SECONDS = 30
"""How long a recorder that is ending waits for a lock."""
_BUSY_SECONDS = 0.1
_RETRY_SECONDS = 0.5
_SLICE_SECONDS = 0.2
_SILENT_SECONDS = 1.5
"""Other recorders hold the lock for moments all the time, which is not worth a word."""
_SETTLING_SECONDS = 1
_DERIVED_AT_ONCE = 300
_UNTOLD_KEPT = 10_000
_NOT_STORED = (
    "Calls from here on were lost while the store could not be written; keep free space on its disk."
)

_Write = Callable[[Ingest, Sequence[Fact]], object]


class Storing:
    """What the store cannot take is kept aside, and moved in once it can. Only `finish` waits for a lock."""

    def __init__(
        self,
        path: Path,
        *,
        summarise: bool,
        environment: Mapping[str, str] | None = None,
        remake_seconds: float = math.inf,
    ) -> None:
        """A store that vanishes is made again after `remake_seconds`, or by `finish`.

        Not at once, because a new file would make `git stash pop` fail. Raises WittyError for a store that is
        unusable from the start.
        """
        self._path = path.absolute()
        self._summarise = summarise
        self.redactor = Redactor(environment)
        self._remake_seconds = remake_seconds
        self._callers = Callers()
        self._began_ns = time.time_ns()
        self._folders = aside_folders()
        self._asides: dict[Path, Aside] = {}
        self._store: Ingest | None = None
        self._trouble: WittyError | None = None
        self._said: set[str] = set()
        self._troubled_at = self._retry_at = self._remake_at = self._settled_at = 0.0
        self._is_derived = self._is_finishing = False
        self._lost = 0
        self._untold: dict[Process | None, Miss] = {}
        """Notes that nothing could take, for when something can."""
        try:
            self._store = self._open(self._path)
        except StoreLocked as error:
            self._fail(error)

    def reopen(self) -> None:
        """Goes on after `close`, with the secrets and callers that it knows. SQLite's files cannot cross a fork."""
        self._store, self._asides, self._trouble = None, {}, None
        self._is_derived = self._is_finishing = False
        self._began_ns = time.time_ns()
        try:
            self._store = self._open(self._path)
        except WittyError as error:
            self._fail(error)

    @property
    def stored(self) -> int:
        return self._store.added if self._store else 0

    @property
    def usable_store(self) -> Ingest | None:
        return None if self._trouble else self._store

    @property
    def is_whole(self) -> bool:
        """Whether the store has all that was recorded."""
        return not (self._lost or self._asides or self._untold)

    def is_from_caller(self, exchange: Exchange) -> bool:
        return subject_of(exchange.process) in self._callers.running

    def add(self, facts: Sequence[Fact]) -> None:
        self._check_place()
        if facts:
            self._keep(facts, Ingest.add)

    def catch_up(self) -> bool:
        """Does a slice of what is waiting, if it is time to. Returns whether the store may have gained."""
        if not (self._trouble or self._asides or self._untold) or time.monotonic() < self._retry_at:
            return False
        self._move_in()
        self._retry_at = time.monotonic() + _RETRY_SECONDS
        return not self._trouble

    def derive_some(self) -> bool:
        """Returns whether more is waiting."""
        if self._store and not self._trouble:
            # The facts are safe, and whoever reads the store next derives them.
            with suppress(StoreError):
                return self._store.derive_some(_DERIVED_AT_ONCE)
        return False

    def tell(self, news: News) -> list[Finding] | None:
        """Does a slice of `Ingest.tell`. Raises WittyError while the store cannot say."""
        if self._trouble or not self._store:
            raise self._trouble or StoreError("the store is not open")
        return self._store.tell(news, _DERIVED_AT_ONCE)

    def tag_all(self, tag: str) -> None:
        """Tags the sessions of the calls that were stored. Raises WittyError if the store refuses."""
        if self._store:
            self._store.tag(self._store.summary().session_ids, [tag])

    def release_memory(self) -> None:
        if self._store:
            self._store.release_memory()

    def finish(self, is_hurried: Callable[[], bool]) -> None:
        began = time.monotonic()
        self._is_finishing = True
        while waits_for := self._finish_some():
            waited = time.monotonic() - began
            if (is_hurried() and waited > _SILENT_SECONDS) or (self._trouble and waited > LOCK_SECONDS):
                break
            if waited > _SILENT_SECONDS:
                self._say_once(f"waiting {waits_for}; Ctrl-C ends the wait, and loses nothing")
            time.sleep(0.02 if self._trouble else 0)
        if self._untold and self._write(list(self._untold.values()), Ingest.add, needs_room=False):
            self._untold.clear()

    def summary(self) -> "IngestSummary | None":
        """None if the store has none of the calls, or has not placed them in sessions yet."""
        if self._store and self._is_derived:
            try:
                return self._store.summary()._replace(spend=self._store.spend())
            except WittyError as error:
                say(str(error))
        return None

    def close(self) -> None:
        if self._store:
            self._store.close()
        for parent, aside in list(self._asides.items()):
            if not aside.facts.is_in_place():
                self._lost += self._asides.pop(parent).waiting
            aside.close()

    def shortfall(self) -> Iterator[str]:
        """What the store lacks, a sentence each."""
        if self._trouble and not self.is_whole and str(self._trouble) not in self._said:
            yield str(self._trouble)
        for aside in self._asides.values():
            what = counted(aside.waiting, "call") if aside.waiting else "facts about processes"
            yield f"kept {what} aside in {aside.folder}, for the next command on this store to move in"
        if self._lost:
            yield f"lost {counted(self._lost, 'call')} that could be neither stored nor kept aside"
        if self._untold:
            yield "the store has no note of what is missing, so its sessions may pass for complete"

    def _open(self, path: Path) -> Ingest:
        return Ingest(
            path,
            summarise=self._summarise or path != self._path,  # What waits aside must all be read back.
            redactor=self.redactor,
            busy_seconds=_BUSY_SECONDS,
            callers=self._callers,
        )

    def _keep(self, facts: Sequence[Fact], write: _Write) -> None:
        if self._write(facts, write):
            return
        for fact in facts:
            if isinstance(fact, Exchange) and is_call(fact):
                self._say_once("no folder has room to keep calls aside, so they are being lost")
                self._lost += 1
                self._hold(Miss(at_ns=fact.started_ns, process=fact.process, note=_NOT_STORED))
            elif isinstance(fact, Miss):
                self._hold(fact)

    def _write(self, facts: Sequence[Fact], write: _Write, *, needs_room: bool = True) -> bool:
        """To the store, or else aside. Returns whether either took it."""
        if self._store and not self._trouble:
            try:
                write(self._store, facts)
                return True
            except StoreError as error:
                self._fail(error)
        for parent in self._folders:
            try:
                aside = self._asides.get(parent) or Aside.make(parent, self._path, self._open)
            except (OSError, WittyError):
                continue
            try:
                if needs_room:
                    aside.check_room()
                write(aside.facts, facts)
                return True
            except StoreError:
                continue
            finally:
                if aside.facts.has_written:
                    self._asides[parent] = aside
                else:
                    aside.close(remove=True)
        return False

    def _hold(self, miss: Miss) -> None:
        self._untold.setdefault(miss.process if len(self._untold) < _UNTOLD_KEPT else None, miss)

    def _check_place(self) -> None:
        """SQLite goes on writing to a file that was deleted. While it is open, our facts can be taken back."""
        if self._store is None or self._store.is_in_place():
            return
        old, self._store = self._store, None
        self._fail(StoreError(f"the store {self._path} was moved, replaced or deleted"))
        self._remake_at, self._settled_at = time.monotonic() + self._remake_seconds, math.inf
        left = old.added
        try:
            for facts in old.read_back(since_ns=self._began_ns):
                self._keep(facts, Ingest.restore)
                left -= sum(isinstance(fact, Exchange) for fact in facts)
        except StoreError:
            self._lost += left
        else:
            if left:
                say(f"only the old file has {counted(left, 'earlier call')}")
        old.close()

    def _may_open(self) -> bool:
        now = time.monotonic()
        if not self._path.exists():
            self._settled_at = math.inf
            return now >= self._remake_at
        # Whoever puts the file back must have time to put its WAL back too.
        self._settled_at = min(self._settled_at, now + _SETTLING_SECONDS)
        return now >= self._settled_at

    def _move_in(self) -> None:
        if not (self._store or self._is_finishing or self._may_open()):
            return
        until = time.monotonic() + _SLICE_SECONDS
        try:
            self._store = self._store or self._open(self._path)
            for parent, aside in list(self._asides.items()):
                if not aside.move(self._store, lambda: time.monotonic() > until):
                    self._trouble = None
                    return
                self._asides.pop(parent).close(remove=True)
            self._store.add(self._untold.values())
        except WittyError as error:
            self._fail(error)
            return
        self._untold.clear()
        self._trouble = None
        self._said.clear()

    def _finish_some(self) -> str | None:
        """Returns what is left to wait for."""
        self._check_place()
        if self._asides or self._untold:
            self._move_in()
            if not self._trouble:
                return "while the calls that were kept aside are stored"
        elif self._store and self._store.added:
            try:
                self._trouble = None
                self._is_derived = not self._store.derive_some(_DERIVED_AT_ONCE)
                return None if self._is_derived else "while the store's calls are placed in sessions"
            except WittyError as error:
                self._trouble = error
        else:
            return None
        if isinstance(self._trouble, StoreLocked):
            return f"up to {LOCK_SECONDS} s for another process to unlock the store {self._path}"
        return None

    def _fail(self, error: WittyError) -> None:
        now = time.monotonic()
        if not self._trouble:
            self._troubled_at, self._retry_at = now, now + _RETRY_SECONDS
        self._trouble = error
        is_brief = isinstance(error, StoreLocked) and now < self._troubled_at + _SILENT_SECONDS
        if not is_brief and not self._is_finishing and str(error) not in self._said:
            self._said.add(str(error))
            say(f"{error}; the agent goes on, and its calls are kept aside meanwhile")

    def _say_once(self, message: str) -> None:
        if message not in self._said:
            self._said.add(message)
            say(message)
