"""Reads what is kept of a workspace's files together with the sessions that worked there."""

from collections.abc import Callable
from functools import cache

from witty_insight.effects.session import owners_in
from witty_insight.model.exchange import ALL_TIME
from witty_insight.model.files import FileChange, FileVersion, Tracking
from witty_insight.model.group import Group, timestamp
from witty_insight.model.trajectory import Trajectory
from witty_insight.store.database import Database
from witty_insight.store.derived import Derived
from witty_insight.store.processes import Processes
from witty_insight.store.revisions import Revisions
from witty_insight.store.ties import Ties
from witty_insight.store.trackings import Trackings
from witty_insight.store.transcripts import Transcripts
from witty_insight.workspace.diffs import SessionFiles
from witty_insight.workspace.timeline import PlacedChange, StepTimes

_AROUND_NS = 600 * 10**9


class Workspaces:
    """For one transaction of the caller's."""

    def __init__(self, database: Database, read_session: Callable[[Group], Trajectory]) -> None:
        self._database, self._derived = database, Derived(database)
        self.trackings = Trackings(database)
        self.session, self._timeline = cache(read_session), cache(self._read_timeline)
        self.session_named = cache(self._named)

    def read(self, version: FileVersion) -> bytes | None:
        return self.trackings.contents.get(version.hash) if version.hash else None

    def files_of(self, session: Group) -> SessionFiles | None:
        """None if no recorder followed its files."""
        if not (trackings := self.trackings.of_session(session.id)):
            return None
        timeline = self._timeline(self._sessions_in(trackings, session.started, session.ended) | {session})
        changes = [
            one
            for tracking in trackings
            for one in timeline.place_all(tracking, self.trackings.changes(tracking))
        ]
        return SessionFiles(self.session(session), trackings, timeline, changes, self.read)

    def with_changes(self, session: Group, part: Trajectory | None = None) -> Trajectory:
        """Gives the session, or a part of it that has been read, with the changed files on its steps."""
        trajectory = part or self.session(session)
        if files := self.files_of(session):
            files.put_on(trajectory)
        return trajectory

    def _named(self, id: str) -> Trajectory | None:
        return self.session(group) if (group := self._derived.group(id)) else None

    def folder_of(self, session: Trajectory) -> str:
        """Where its agent worked."""
        logged = map(Transcripts(self._database).identity, Ties(self._database).transcripts_of(session.id))
        folders = [*(one.folder for one in logged), *(one.cwd for one in session.callers)]
        return next(filter(None, folders), session.project)

    def was_followed(self, session: str, start: str, end: str) -> bool:
        """Whether its files were, for all of that time."""
        followed = (one for one in self.trackings.of_session(session) if not one.start.refusal)
        return any(timestamp(one.started_ns) <= start and end <= timestamp(one.looked_ns) for one in followed)

    def place(self, tracking: Tracking, change: FileChange) -> PlacedChange:
        span = timestamp(change.since_ns - _AROUND_NS), timestamp(change.until_ns)
        sessions = self._sessions_in([tracking], *span)
        return (
            self._timeline(sessions).place(tracking, change) if sessions else PlacedChange(tracking, change)
        )

    def _sessions_in(self, trackings: list[Tracking], start: str, end: str) -> frozenset[Group]:
        ids = self.trackings.sessions_during({one.folder for one in trackings}, start, end)
        return frozenset(filter(None, map(self._derived.group, ids)))

    def _read_timeline(self, sessions: frozenset[Group]) -> StepTimes:
        subjects = [one for session in sessions for one in Revisions(self._database).subjects(session.id)]
        activities = Processes(self._database).activities_of(set(owners_in(subjects).values()), *ALL_TIME)
        looked_ns = {
            one.id: max(own.looked_ns for own in self.trackings.of_session(one.id)) for one in sessions
        }
        return StepTimes(list(map(self.session, sessions)), activities, looked_ns)
