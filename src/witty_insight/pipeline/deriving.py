"""Brings the derived tables up to the facts. Recording, importing and rebuilding all run this code."""

import hashlib
from functools import cache, cached_property
from pathlib import Path
from typing import NamedTuple

from witty_insight import dialects
from witty_insight.errors import WittyError
from witty_insight.lineage.fingerprint import fingerprint, prompt_texts
from witty_insight.lineage.groups import summarise
from witty_insight.lineage.profile import Profile, Profiles, user_profile_folder
from witty_insight.lineage.split_calls import whole_calls
from witty_insight.model.call import Call
from witty_insight.model.fingerprint import Fingerprint
from witty_insight.model.message import images_in
from witty_insight.pipeline.bundles import Bundles
from witty_insight.pipeline.linking import Linker
from witty_insight.store.database import Database
from witty_insight.store.derived import Derived
from witty_insight.store.facts import Facts
from witty_insight.trajectory.content import image_file

BATCH = 2000
_DERIVING_CODE = (
    "model/*.py",
    "dialects/*.py",
    "lineage/*.py",
    "lineage/profiles/*.toml",
    "store/*.py",
    "atif/*.py",
    "trajectory/*.py",
    "pipeline/*.py",
)


class _Reading(NamedTuple):
    row: int
    call: Fingerprint
    dialect: str
    reply: bytes
    images: list[str]


@cache
def code_stamp(patterns: tuple[str, ...] = _DERIVING_CODE) -> str:
    """Changes with the code, so that no release can forget to say that it derives differently."""
    package = Path(__file__).parents[1]
    files = sorted(path for pattern in patterns for path in package.glob(pattern))
    return hashlib.sha256(b"".join(path.read_bytes() for path in files)).hexdigest()[:16]


class Deriver:
    def __init__(self, database: Database, facts: Facts) -> None:
        self._database = database
        self._facts = facts
        self._derived = Derived(database)
        self._stamped = False
        self._linker = Linker(database, self._read_prompt)

    @cached_property
    def profiles(self) -> Profiles:
        return Profiles(user_profile_folder())

    def start_over(self) -> None:
        # A profile that is not valid must be refused before anything is dropped.
        _ = self.profiles
        with self._database.writing():
            self._derived.reset(code_stamp())

    def catch_up(self) -> None:
        """Needs no write access if there is nothing to do."""
        while self.derive_some(BATCH):
            pass
        bundles = Bundles(self._database)
        with self._database.reading():
            is_behind = bundles.is_behind()
        if is_behind:
            with self._database.writing():
                bundles.catch_up()

    def derive_some(self, most: int) -> bool:
        """Returns whether more exchanges may be waiting."""
        self._check_stamp()
        while True:
            # Reading is the slow part, and holds no lock.
            with self._database.reading():
                cursor = self._derived.cursor()
                readings = [self._read(row) for row in self._facts.rows_after(cursor, most)]
            if not readings:
                return False
            with self._database.writing():
                # Otherwise another process was quicker.
                if (self._derived.stamp(), self._derived.cursor()) == (code_stamp(), cursor):
                    self._place(readings, first=cursor == 0)
                    self._derived.advance(readings[-1].row)
                    return len(readings) == most
            self._check_stamp()

    def forget(self) -> None:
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

    def _read(self, row: int) -> _Reading:
        self._facts.trim()
        fact = self._facts.fact(row)
        call = dialects.read_call(*fact, self._facts.response_body(row))
        try:
            return self._reading(row, call, self.profiles.of(call))
        except Exception as error:
            return self._reading(
                row, dialects.unread_call(fact.id, fact.exchange, error), self.profiles.default
            )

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
        changed = self._linker.place({reading.row: reading.call for reading in readings}, first=first)
        for reading in readings:
            self._derived.add_images(reading.row, reading.images)
        self._derived.mark_stale(changed)
        members = [member for session in changed for member in self._derived.members(session)]
        places = {member.call.id: member.placement for member in members}
        calls = whole_calls(member.call for member in members)
        self._derived.replace_groups(
            changed, summarise((call, place) for call in calls if (place := places[call.id]))
        )


class Superseded(WittyError):
    """Another release has derived the store since this process opened it."""
