"""Indexes the sessions that deriving has not: imported ones, and all of them for another set of prices."""

import sqlite3
from collections.abc import Iterable
from functools import partial
from typing import NamedTuple

from msgspec.structs import replace

from witty_insight.errors import WittyError, fault
from witty_insight.insights.examination import Examination
from witty_insight.model.counts import Indexed, Listed
from witty_insight.model.group import Group
from witty_insight.pipeline.progress import Progress
from witty_insight.pipeline.sessions import SessionReader
from witty_insight.store.database import Database
from witty_insight.store.derived import Derived
from witty_insight.store.index import Index
from witty_insight.store.revisions import Revisions
from witty_insight.trajectory.assembly import Followed

# Sessions are indexed until this many of their calls have been read, and then committed.
_BATCH_CALLS = 300


class Examined(NamedTuple):
    indexed: Indexed | None
    followed: Followed | None = None
    examination: Examination | None = None


class Indexer:
    def __init__(self, database: Database, reader: SessionReader) -> None:
        self._database, self.reader, self.prices = database, reader, reader.prices
        self._derived, self._revisions = Derived(database), Revisions(database)
        self.index = Index(database, reader.prices.stamp)

    def catch_up(self) -> None:
        """Goes as far as the steps go now. It needs no write access if there is nothing to do."""
        with self._database.reading():
            first, goal = self.index.cursor() or 0, self._revisions.latest()
        progress = Progress("adding up sessions", goal - first)
        while (reached := self.index_some()) is not None and reached < goal:
            progress.report(reached - first)

    def index_some(self) -> int | None:
        """Returns the revision that the index has reached, or None if there was nothing to do."""
        done, calls = {}, 0
        with self._database.reading():
            cursor = reached = self.index.cursor()
            for id, revision in self._revisions.after(cursor, _BATCH_CALLS) if cursor is not None else ():
                reached, done[id] = revision, (indexed := self.whole(id).indexed)
                if (calls := calls + (indexed.groups[0].group.calls if indexed else 1)) >= _BATCH_CALLS:
                    break
        self.reader.forget()
        if cursor is not None and not done:
            return None
        with self._database.writing():
            # Otherwise another process was quicker, or has begun to derive everything again.
            if self.index.cursor() != cursor:
                return self.index.cursor() or 0
            if cursor is None:
                self.index.create()
            for id, indexed in done.items():
                self.index.remove(id)
                if indexed:
                    self.index.update(indexed)
            self.index.advance(reached or 0)
        return reached or 0

    def whole(self, id: str) -> Examined:
        """All that an index holds of a session. It runs inside a transaction of the caller's."""
        self.reader.forget()
        if (group := self._derived.group(id)) is None:
            return Examined(None)
        try:
            trajectory = (followed := self.reader.follow(group)).trajectory
            examination = Examination(trajectory, self.prices, self.reader.profiles().named(trajectory.agent))
        except (WittyError, sqlite3.Error):
            raise
        except Exception as error:
            fault(error)
            return Examined(unexamined(self._derived.groups_of(id)))
        return Examined(examination.take_changes(partial(self._derived.group_in, id)), followed, examination)


def unexamined(groups: Iterable[Group]) -> Indexed | None:
    """After a fault of ours, a session is still listed. Its count of findings stays unknown."""
    listed = [Listed(replace(one, complete=False), {one.model}, True) for one in groups]
    return Indexed(sorted(listed, key=lambda one: one.group.kind != "session"), [], {}) if listed else None
