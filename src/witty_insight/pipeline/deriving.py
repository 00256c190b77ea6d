"""Brings the derived tables up to the facts. Recording, importing and rebuilding all run this code."""

import gc
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext

from witty_insight.errors import Superseded, WittyError
from witty_insight.lineage.fingerprint import Reading
from witty_insight.lineage.profile import Profiles, current_profiles
from witty_insight.pipeline.bundles import Bundles
from witty_insight.pipeline.linking import Linker
from witty_insight.pipeline.progress import Progress
from witty_insight.pipeline.regrouping import Regrouping
from witty_insight.pipeline.sessions import read_call
from witty_insight.pipeline.stepping import Stepper
from witty_insight.pricing.prices import Prices
from witty_insight.render.terminal import say
from witty_insight.store.database import Database
from witty_insight.store.derived import Derived
from witty_insight.store.facts import Facts
from witty_insight.store.transcripts import Transcripts

BATCH, _FEW = 500, 50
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

    def start_over(self) -> None:
        # A profile that is not valid must be refused before anything is dropped.
        self.profiles()
        with self._database.writing():
            self._derived.reset()

    def catch_up(self) -> None:
        """Needs no write access if there is nothing to do. It leaves what a busy recorder adds meanwhile."""
        self._check_version()
        with self._database.reading():
            first, goal = self._derived.cursor(), self._facts.last_row()
        progress = Progress("reading calls", goal - first)
        with _collecting_seldom() if self._add_transcripts() + goal - first > _FEW else nullcontext():
            while (row := self._link_some(BATCH)) and row < goal:
                self._step(self._cheap_sessions())
                progress.report(row - first)
            self._step(self.stepper.waiting())
        bundles = Bundles(self._database)
        with self._database.reading():
            is_behind = bundles.is_behind()
        if is_behind:
            with self._database.writing():
                bundles.catch_up()

    def derive_some(self, most: int) -> bool:
        """Returns whether more may be waiting."""
        self._add_transcripts()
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

    def _add_transcripts(self) -> int:
        """Returns how many have grown."""
        self._check_version()
        transcripts = Transcripts(self._database)
        with self._database.reading():
            if not transcripts.grown_after(self._database.state("derived_chunks_to")):
                return 0
        with self._database.writing():
            if grown := transcripts.grown_after(self._database.state("derived_chunks_to")):
                Regrouping(self._database).add_transcripts(grown)
                self._database.set_state("derived_chunks_to", max(grown.values()))
        return len(grown)

    def _link_some(self, most: int) -> int:
        """Returns the row that it reached, or 0 if no exchange was waiting."""
        while True:
            self._check_version()
            # Reading is the slow part, and holds no lock.
            with self._database.reading():
                cursor = self._derived.cursor()
                if not (rows := self._facts.rows_after(cursor, most)):
                    return 0
                self._facts.forget_if_swept()
                profiles = self.profiles()
                self._readings = {row: read_call(self._facts, row, profiles) for row in rows}
            with self._database.writing():
                # Otherwise another process was quicker.
                if self._derived.is_current() and self._derived.cursor() == cursor:
                    Linker(self._database, self._facts, self._read).add(rows)
                    self._derived.advance(rows[-1])
                    return rows[-1]

    def _read(self, row: int) -> Reading:
        if row not in self._readings:
            self._readings[row] = read_call(self._facts, row, self._profiles or self.profiles())
        return self._readings[row]

    def _check_version(self) -> None:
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
        self._has_checked_version = True
