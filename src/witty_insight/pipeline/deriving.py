"""Brings the derived tables up to the facts. Recording, importing and rebuilding all run this code."""

import gc
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, nullcontext

from witty_insight.errors import Superseded, WittyError
from witty_insight.lineage.fingerprint import Reading
from witty_insight.lineage.profile import Profiles, current_profiles
from witty_insight.pipeline import sharding
from witty_insight.pipeline.bundles import Bundles
from witty_insight.pipeline.linking import Linker
from witty_insight.pipeline.progress import Progress
from witty_insight.pipeline.regrouping import Regrouping
from witty_insight.pipeline.sessions import read_call
from witty_insight.pipeline.stepping import Stepper
from witty_insight.pipeline.workers import worker_count
from witty_insight.pricing.prices import Prices
from witty_insight.render.terminal import say
from witty_insight.store.database import Database
from witty_insight.store.derived import Derived
from witty_insight.store.facts import Facts
from witty_insight.store.index import Index
from witty_insight.store.processes import Processes
from witty_insight.store.revisions import Revisions
from witty_insight.store.shards import attached, has_index, merge
from witty_insight.store.transcripts import Transcripts

BATCH, _FEW = 500, 50
FIRST_CALLS, FIRST_TRANSCRIPTS = 1200, 60
"""After an upgrade, this many of the latest are derived before the others."""
_LATEST, _SKIPPED, _SKIPPED_TRANSCRIPTS = "derived_to", "derived_skipped_from", "derived_skipped_transcripts"
# A recorder derives a call well within this time of its end.
_FRESH_NS = 3 * 10**9


@contextmanager
def _collecting_seldom() -> Iterator[None]:
    """Nearly all that deriving makes stays in use for a whole batch, so frequent collections would find nothing."""
    thresholds = gc.get_threshold()
    gc.set_threshold(200_000, 10, 10)
    try:
        yield
    finally:
        gc.set_threshold(*thresholds)


class Deriver:
    def __init__(
        self,
        database: Database,
        facts: Facts,
        prices: Callable[[], Prices | None],
        profiles: Profiles | None = None,
    ) -> None:
        """`profiles` are used if the current ones are not valid. Without prices, no index is kept up."""
        self._database, self._facts, self._derived = database, facts, Derived(database)
        self._prices, self._profiles = prices, profiles
        self._has_checked_version = False
        self._complaint = ""
        self._readings: dict[int, Reading] = {}
        """Those of the batch at hand, so that each call is decoded once."""
        self.stepper = Stepper(database, facts, self._read)

    def profiles(self) -> Profiles:
        """A profile that becomes invalid must not end a recording, which then goes on with those that it had."""
        try:
            self._profiles, self._complaint = current_profiles(), ""
        except WittyError as error:
            if self._profiles is None:
                raise
            if self._complaint != str(error):
                say(f"{error}; the profiles from before stay in use")
            self._complaint = str(error)
        return self._profiles

    def catch_up(self, *, is_whole: bool = True) -> None:
        """Needs no write access if there is nothing to do. It leaves what a busy recorder adds meanwhile.

        Unless it is to be whole, it derives only the latest of a large store that was not derived at all.
        """
        self._check_version(skips_older=not is_whole)
        with self._database.reading():
            (skipped_from, skipped_to), goal = self._derived.skipped(), self._facts.last_row()
            backlog = goal - self._derived.cursor() + (skipped_to - skipped_from) * is_whole
        progress, bundles = Progress("reading calls", backlog), Bundles(self._database)
        with _collecting_seldom() if backlog > _FEW else nullcontext():
            for cursor, last in [(_SKIPPED, skipped_to)] * is_whole + [(_LATEST, goal)]:
                self._derive_to(cursor, last, progress)
        with _collecting_seldom() if self._add_transcripts(is_whole=is_whole) > _FEW else nullcontext():
            self._step(self.stepper.waiting())
        with self._database.reading():
            is_behind = bundles.is_behind() and (is_whole or not self.has_skipped())
        if is_behind:
            with self._database.writing():
                bundles.catch_up()

    def has_skipped(self) -> bool:
        """Whether older facts are still to be derived. It runs inside a transaction of the caller's."""
        after, last = self._derived.skipped()
        return after < last or bool(self._database.state(_SKIPPED_TRANSCRIPTS))

    def _derive_to(self, cursor: str, last: int, progress: Progress) -> None:
        """`cursor` names the state that holds the last row which has been derived."""
        with self._database.reading():
            reached = self._database.state(cursor) or 0
        if last - reached >= 2 * sharding.SMALLEST_SHARD and not self._database.is_in_memory:
            reached = self._derive_in_shards(cursor, reached, last, progress)
        while reached < last and (row := self._link_some(BATCH, cursor, last)):
            if row < last or cursor == _SKIPPED:
                self._step(self._cheap_sessions())
            progress.advance(row - reached)
            reached = row

    def _derive_in_shards(self, cursor: str, reached: int, last: int, progress: Progress) -> int:
        """Returns how far it came."""
        database, workers = self._database, worker_count()
        with database.reading():
            sweeps, annotations = database.state("sweeps"), Processes(database).version()
            spans = sharding.spans_of(self._facts, reached, last, workers) if workers > 1 else []
        spans = spans if spans[1:] else []
        with closing(sharding.shards(database.path, spans, workers)) as shards:
            for (after, end), shard in zip(spans, shards, strict=True):
                if not shard:
                    break
                with attached(database, shard), database.writing():
                    # Otherwise another process was quicker, or has changed the facts.
                    if not self._derived.is_current() or (
                        database.state(cursor) or 0,
                        database.state("sweeps"),
                    ) != (after, sweeps):
                        break
                    self._merge()
                    database.set_state(cursor, reached := end)
                    # The shard may have missed the annotations since then.
                    database.set_state(
                        "derived_annotations_to", min(annotations, database.state("derived_annotations_to"))
                    )
                self._readings = {}
                progress.advance(end - after)
        return reached

    def _merge(self) -> None:
        database, prices, revisions = self._database, self._prices(), Revisions(self._database)
        index = (
            Index(database, prices.stamp).if_current(revisions.latest())
            if prices and has_index(database, prices.stamp)
            else None
        )
        rows, crossing = merge(database, with_index=bool(index))
        if index:
            index.advance(revisions.latest())
        Linker(database, self._facts, self._read).adopt(rows, crossing)

    def _skip_older(self) -> None:
        """It runs inside the transaction that has just emptied the derived tables."""
        database, last, transcripts = self._database, self._facts.last_row(), Transcripts(self._database)
        if last > 2 * FIRST_CALLS:
            cut = sharding.quiet_row(self._facts, last - FIRST_CALLS, FIRST_CALLS // 3)
            database.set_state("derived_skipped_to", cut)
            database.set_state(_LATEST, cut)
        if len(ids := transcripts.ids()) > 2 * FIRST_TRANSCRIPTS:
            Regrouping(database).add_transcripts(ids[:FIRST_TRANSCRIPTS])
            database.set_state(_SKIPPED_TRANSCRIPTS, 1)
            database.set_state("derived_chunks_to", max(transcripts.grown_after(0).values()))

    def derive_some(self, most: int) -> bool:
        """Returns whether more may be waiting."""
        self._check_version(skips_older=True)
        self._add_transcripts(is_whole=False)
        is_behind = self._link_some(most) > 0 and len(self._readings) >= most
        if waiting := self._cheap_sessions() if is_behind else self.stepper.waiting():
            self.stepper.step(waiting, 2 * most, self.profiles(), self._prices())
        self._readings = {}
        return is_behind or bool(waiting)

    def is_left_to_recorder(self) -> bool:
        """Whether what may be waiting is so recent that its recorder is about to derive it, at less cost."""
        with self._database.reading():
            if not self._derived.is_current():
                return False
            cursor = self._derived.cursor()
            rows = self._facts.rows_after(cursor, 1) or self._facts.rows_after(cursor - 1, 1)
            return any(
                0 <= time.time_ns() - (self._facts.head(row).ended_ns or 0) < _FRESH_NS for row in rows
            )

    def _cheap_sessions(self) -> list[str]:
        """The others are left until all calls are linked, so that none is read again for each batch."""
        waiting = self.stepper.waiting()
        with self._database.reading():
            return [id for id in waiting if self.stepper.is_cheap(id, self._readings)]

    def _step(self, waiting: list[str]) -> None:
        progress = Progress("writing steps", total := len(waiting))
        for done, _ in enumerate(
            self.stepper.step_logged(waiting, self.profiles(), self._prices()) if waiting else ()
        ):
            progress.report(done)
        while waiting:
            self.stepper.step(waiting, BATCH, self.profiles(), self._prices())
            progress.report(total - len(waiting))
        self._readings = {}

    def _add_transcripts(self, *, is_whole: bool) -> int:
        """Returns how many have grown."""
        database, transcripts = self._database, Transcripts(self._database)

        def cursor() -> int:
            return (
                0
                if is_whole and database.state(_SKIPPED_TRANSCRIPTS)
                else database.state("derived_chunks_to")
            )

        with database.reading():
            if not transcripts.grown_after(cursor()):
                return 0
        with database.writing():
            if grown := transcripts.grown_after(cursor()):
                Regrouping(database).add_transcripts(grown)
                database.set_state("derived_chunks_to", max(grown.values()))
            if is_whole:
                database.set_state(_SKIPPED_TRANSCRIPTS, 0)
        return len(grown)

    def _link_some(self, most: int, cursor: str = _LATEST, last: int = sys.maxsize) -> int:
        """Returns the row that it reached, or 0 if no exchange was waiting."""
        while True:
            self._check_version()
            # Reading is the slow part, and holds no lock.
            with self._database.reading():
                if cursor == _SKIPPED:
                    last = self._derived.skipped()[1]
                after = self._database.state(cursor) or 0
                if not (rows := [row for row in self._facts.rows_after(after, most) if row <= last]):
                    return 0
                self._facts.forget_if_swept()
                profiles = self.profiles()
                self._readings = {row: read_call(self._facts, row, profiles) for row in rows}
            with self._database.writing():
                # Otherwise another process was quicker.
                is_waiting = cursor == _LATEST or self._derived.skipped()[1] == last
                if self._derived.is_current() and is_waiting and (self._database.state(cursor) or 0) == after:
                    Linker(self._database, self._facts, self._read).add(rows)
                    self._database.set_state(cursor, rows[-1])
                    return rows[-1]

    def _read(self, row: int) -> Reading:
        if row not in self._readings:
            self._readings[row] = read_call(self._facts, row, self._profiles or self.profiles())
        return self._readings[row]

    def _check_version(self, *, skips_older: bool = False) -> None:
        with self._database.reading():
            is_current = self._derived.is_current()
        if not is_current and self._has_checked_version:
            # Taking the tables back would have the two releases rebuild them in turn, for ever.
            raise Superseded(
                f"another release now keeps the store {self._database.path}; start this command again"
            )
        if not is_current:
            with self._database.writing():
                if not self._derived.is_current():
                    self._derived.reset()
                    if skips_older:
                        self._skip_older()
        self._has_checked_version = True
