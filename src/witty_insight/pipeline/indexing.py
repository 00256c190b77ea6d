"""Brings the index of one set of prices up to the stored steps."""

import sqlite3
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

from msgspec.structs import replace

from witty_insight.errors import WittyError, fault
from witty_insight.insights.examination import Examination
from witty_insight.model.counts import Indexed, Listed
from witty_insight.model.group import Group
from witty_insight.model.trajectory import OutOfOrder
from witty_insight.pipeline.kept import Kept, bulk_of
from witty_insight.pipeline.progress import Progress
from witty_insight.pipeline.sessions import SessionReader
from witty_insight.store.database import Database
from witty_insight.store.derived import Derived
from witty_insight.store.index import Index
from witty_insight.store.revisions import Revisions
from witty_insight.trajectory.assembly import Followed

# Sessions are indexed until this many of their calls have been read, and then committed.
_BATCH_CALLS = 300


@dataclass
class _Work:
    followed: Followed
    examination: Examination
    bulk: int
    is_whole: bool = True
    """Whether the index has yet to be given any of it."""


class Indexer:
    def __init__(self, database: Database, reader: SessionReader) -> None:
        self._database, self.reader, self.prices = database, reader, reader.prices
        self._derived, self._revisions = Derived(database), Revisions(database)
        self.index = Index(database, reader.prices.stamp)
        self.kept = Kept[_Work]()

    def catch_up(self) -> None:
        """Goes as far as the steps go now. It needs no write access if there is nothing to do."""
        with self._database.reading():
            first, goal = self.index.cursor() or 0, self._revisions.latest()
        progress = Progress("adding up sessions", goal - first)
        while (reached := self.index_some()) is not None and reached < goal:
            progress.report(reached - first)

    def index_some(self) -> int | None:
        """Returns the revision that the index has reached, or None if there was nothing to do."""
        done, calls = [], 0
        self.reader.forget()
        with self._database.reading():
            cursor = reached = self.index.cursor()
            for id, revision in (
                self._revisions.after(cursor or 0, _BATCH_CALLS) if cursor is not None else ()
            ):
                work, changes = self._changes(id)
                done.append((id, work, changes))
                if changes and (not work or work.is_whole):
                    calls += changes.groups[0].group.calls + (work.bulk if work else 0)
                else:
                    calls += 1
                reached = revision
                if calls >= _BATCH_CALLS:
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
            for id, work, changes in done:
                if work is None or work.is_whole:
                    self.index.remove(id)
                if changes:
                    self.index.update(changes)
            self.index.advance(reached or 0)
        for work in filter(None, (work for _, work, _ in done)):
            work.is_whole = False
            work.examination.forget_changes()
        return reached or 0

    def whole(self, id: str) -> Indexed | None:
        """All that an index would hold of a session. It runs inside a transaction of the caller's."""
        return self._changes(id, keep=False)[1]

    def _changes(self, id: str, *, keep: bool = True) -> tuple[_Work | None, Indexed | None]:
        work, group = self.kept.take(id), self._derived.group(id)
        if group is None:
            return None, None
        try:
            work = self._advanced(work if keep and self.index.group(id) else None, group)
        except (WittyError, sqlite3.Error):
            raise
        except Exception as error:
            # A fault of ours on one session must not take every list with it. Its count of findings stays unknown.
            fault(error)
            groups = [replace(one, complete=False) for one in self._derived.groups_of(id)]
            return None, Indexed([Listed(one, {one.model}, True) for one in groups], [], {})
        if keep and work.followed.assembly and not work.followed.trajectory.has_ended:
            self.kept.keep(group, work, work.bulk)
        return work, work.examination.changes(partial(self._derived.group_in, id))

    def _advanced(self, work: _Work | None, group: Group) -> _Work:
        if work:
            with suppress(OutOfOrder):
                if change := self.reader.advance(work.followed):
                    work.bulk += bulk_of(change.added + change.answered)
                    try:
                        work.examination.add(change)
                    except OutOfOrder:
                        return self._examined(work.followed)
                return work
        return self._examined(self.reader.follow(group))

    def _examined(self, followed: Followed) -> _Work:
        profile = self.reader.profiles().named(followed.trajectory.agent)
        return _Work(
            followed,
            Examination(followed.trajectory, self.prices, profile),
            bulk_of(followed.trajectory.steps),
        )
