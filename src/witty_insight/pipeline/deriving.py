"""Brings the derived tables up to the facts. Recording, importing and rebuilding all run this code."""

import time
from typing import NamedTuple

from witty_insight import dialects
from witty_insight.errors import Superseded, WittyError
from witty_insight.lineage.fingerprint import fingerprint, prompt_texts
from witty_insight.lineage.profile import Profile, Profiles, current_profiles
from witty_insight.model.call import Call
from witty_insight.model.fingerprint import Fingerprint
from witty_insight.model.message import images_in
from witty_insight.pipeline.bundles import Bundles
from witty_insight.pipeline.code_stamp import code_stamp
from witty_insight.pipeline.kept import Kept
from witty_insight.pipeline.linking import Linker
from witty_insight.pipeline.progress import Progress
from witty_insight.pipeline.stepping import Stepper
from witty_insight.render.terminal import say
from witty_insight.store.database import Database
from witty_insight.store.derived import Derived
from witty_insight.store.facts import Facts
from witty_insight.trajectory.content import image_file

BATCH = 500
# A recorder derives a call well within this time of its end.
_FRESH_NS = 3 * 10**9


class _Reading(NamedTuple):
    row: int
    call: Fingerprint
    dialect: str
    reply: bytes
    images: list[str]


class Deriver:
    def __init__(self, database: Database, facts: Facts, profiles: Profiles | None = None) -> None:
        """`profiles` are used if the current ones are not valid."""
        self._database = database
        self._facts = facts
        self._derived = Derived(database)
        self._stamped = False
        self._profiles = profiles
        self._complaint = ""
        self.stepper = Stepper(database, facts, self.profiles)
        self._linker = Linker(database, self._read_prompt)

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
            self._derived.reset(code_stamp())

    def catch_up(self) -> None:
        """Needs no write access if there is nothing to do."""
        self._check_stamp()
        with self._database.reading():
            first = self._derived.cursor()
            progress = Progress("reading calls", self._facts.last_row() - first)
        while row := self._link_some(BATCH):
            progress.report(row - first)
        self.stepper.catch_up()
        bundles = Bundles(self._database)
        with self._database.reading():
            is_behind = bundles.is_behind()
        if is_behind:
            with self._database.writing():
                bundles.catch_up()

    def derive_some(self, most: int) -> bool:
        """Returns whether more may be waiting."""
        return bool(self._link_some(most)) or self.stepper.step_some(most)

    def is_left_to_recorder(self) -> bool:
        """Whether what may be waiting is so recent that its recorder is about to derive it, at less cost."""
        with self._database.reading():
            if self._derived.stamp() != code_stamp():
                return False
            cursor = self._derived.cursor()
            rows = self._facts.rows_after(cursor, 1) or self._facts.rows_after(cursor - 1, 1)
            return any(
                0 <= time.time_ns() - (self._facts.head(row).ended_ns or 0) < _FRESH_NS for row in rows
            )

    def _link_some(self, most: int) -> int:
        """Returns the row that it reached if more exchanges may be waiting, and otherwise 0."""
        self._check_stamp()
        while True:
            # Reading is the slow part, and holds no lock.
            with self._database.reading():
                cursor = self._derived.cursor()
                if not (rows := self._facts.rows_after(cursor, most)):
                    return 0
                profiles = self.profiles()
                readings = [self._read(row, profiles) for row in rows]
            with self._database.writing():
                # Otherwise another process was quicker.
                if (self._derived.stamp(), self._derived.cursor()) == (code_stamp(), cursor):
                    self._place(readings, first=cursor == 0)
                    self._derived.advance(readings[-1].row)
                    return rows[-1] if len(rows) == most else 0
            self._check_stamp()

    def forget(self) -> None:
        self.stepper.kept = Kept()
        self._linker.forget()

    def call(self, row: int) -> Call:
        """A call that has been derived."""
        return dialects.recall(*self._facts.fact(row), *self._derived.reply(row))

    def _check_stamp(self) -> None:
        with self._database.reading():
            current = self._derived.stamp() == code_stamp()
        if not current and self._stamped:
            # Taking the tables back would have the two releases rebuild them in turn, for ever.
            raise Superseded(
                f"another release now keeps the store {self._database.path}; start this command again"
            )
        if not current:
            with self._database.writing():
                if self._derived.stamp() != code_stamp():
                    self._derived.reset(code_stamp())
        self._stamped = True

    def _read(self, row: int, profiles: Profiles) -> _Reading:
        self._facts.trim()
        fact = self._facts.fact(row)
        call = dialects.read_call(*fact, self._facts.response_body(row))
        try:
            return self._reading(row, call, profiles.of(call))
        except Exception as error:
            return self._reading(row, dialects.unread_call(fact.id, fact.exchange, error), profiles.default)

    def _reading(self, row: int, call: Call, profile: Profile) -> _Reading:
        files = map(image_file, (*call.request.history.images, *images_in(call.reply.message.parts)))
        mark, reply = fingerprint(call, profile), self._derived.packed(call.reply)
        return _Reading(row, mark, call.dialect, reply, [file.name for file in files if file])

    def _read_prompt(self, id: str) -> dict[int, str]:
        self._facts.trim()
        row = self._facts.row_of(id)
        assert row is not None
        return prompt_texts(self.call(row))

    def _place(self, readings: list[_Reading], *, first: bool) -> None:
        for reading in readings:
            self._derived.add_reply(reading.row, reading.dialect, reading.reply)
        self._linker.place({reading.row: reading.call for reading in readings}, first=first)
        for reading in readings:
            self._derived.add_images(reading.row, reading.images)
