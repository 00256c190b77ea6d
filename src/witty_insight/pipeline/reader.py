"""A SQLite store, as `query.Queries` reads it."""

import re
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec.structs import replace

from witty_insight import dialects
from witty_insight.effects.session import owners_of
from witty_insight.errors import Unwritable, WittyError
from witty_insight.model.call import Call, Kind
from witty_insight.model.counts import ByTag, Counts, Dimension, Totals
from witty_insight.model.effect import Effect
from witty_insight.model.exchange import ALL_TIME, NEAR_NS, Exchange, Workspace, subject_of
from witty_insight.model.filters import Filters
from witty_insight.model.finding import Finding
from witty_insight.model.group import Group, session_id_of
from witty_insight.model.message import images_in
from witty_insight.model.placement import parse_id
from witty_insight.model.plans import PlanCall
from witty_insight.model.recording import Recording
from witty_insight.model.run_figures import RunFigures
from witty_insight.model.step import Step
from witty_insight.model.trajectory import Change, Trajectory
from witty_insight.pipeline.deriving import Deriver
from witty_insight.pipeline.housekeeping import housekeeping
from witty_insight.pipeline.indexing import Examined, Indexer
from witty_insight.pipeline.requests import LazyEntries
from witty_insight.pipeline.searching import index_words_of_new
from witty_insight.pipeline.sessions import SessionReader
from witty_insight.pricing.cost import window_of
from witty_insight.pricing.prices import Prices
from witty_insight.store.copies import private_copy
from witty_insight.store.database import Database
from witty_insight.store.derived import Derived
from witty_insight.store.documents import Documents
from witty_insight.store.facts import Facts
from witty_insight.store.processes import Processes
from witty_insight.store.revisions import Revisions
from witty_insight.store.ties import Ties
from witty_insight.trajectory.assembly import Followed
from witty_insight.trajectory.content import image_file
from witty_insight.trajectory.entry import Entry

if TYPE_CHECKING:
    from witty_insight.atif.bundle import Bundle
    from witty_insight.pipeline.workspaces import Workspaces


class LocalReader:
    def __init__(self, path: Path, prices: Prices, *, may_copy: bool = False) -> None:
        """Reading may have to derive first. With `may_copy`, a store that cannot be written is read from a copy."""
        self.path, self.prices, self._may_copy = path, prices, may_copy
        self.takes_latest = False
        """If set, older sessions may be missing after an upgrade, and `has_skipped` must be asked."""
        self._opened = ExitStack()
        try:
            self._open(path)
        except Unwritable as error:
            self._open_copy(error)

    def _open_copy(self, cause: Unwritable) -> None:
        if not self._may_copy:
            raise cause
        self._may_copy = False
        self._opened.close()
        self._open(self._opened.enter_context(private_copy(self.path)))

    def _open(self, path: Path) -> None:
        self.database = self._opened.enter_context(closing(Database(path, create=False)))
        self._facts = Facts(self.database)
        self._derived = Derived(self.database)
        self._deriver = Deriver(self.database, self._facts, lambda: self.prices)
        self._sessions = SessionReader(self.database, self._facts, self._deriver.profiles, self.prices)
        self._indexer = Indexer(self.database, self._sessions)
        self._index = self._indexer.index

    @contextmanager
    def reading(
        self, *, indexed: bool = False, polling: bool = False, searching: bool = False
    ) -> Iterator[None]:
        try:
            if not (polling and self._deriver.is_left_to_recorder()):
                self._catch_up(indexed, searching)
        except Unwritable as error:
            self._open_copy(error)
            self._catch_up(indexed, searching)
        self._sessions.forget()
        with self.database.reading():
            yield

    def _catch_up(self, indexed: bool, searching: bool) -> None:
        self._deriver.catch_up(is_whole=not self.takes_latest)
        if indexed:
            self._indexer.catch_up()
        if searching:
            index_words_of_new(self.database, self._sessions)

    def has_skipped(self) -> bool:
        with self.database.reading():
            return self._deriver.has_skipped()

    def close(self) -> None:
        self._opened.close()

    def version(self) -> object:
        with self.database.reading():
            return self.database.execute("PRAGMA data_version").fetchone()[0]

    def exact(self, id: str, kind: Kind) -> Group | None:
        parsed = parse_id(id)
        if parsed and (group := self._derived.group(id)):
            return group
        if parsed and (renamed := self._derived.aliased(id, id, parsed[0], 1)):
            return self._derived.group(renamed[0])
        row = parsed and self._facts.row_of(parsed[1])
        member = self._derived.member(row) if row else None
        if member and member.linked.link.original:
            return self.exact(f"{id[:2]}{member.linked.link.original}", kind)
        if parsed and member and member.placement and (now := getattr(member.placement, parsed[0])) != id:
            return self.exact(now, kind)
        if parsed and (session := self._derived.group(Ties(self.database).with_call(parsed[1]))):
            for step in (
                one for one in self.follow(session).trajectory.calls if one.call.call_id == parsed[1]
            ):
                return session if parsed[0] == "session" else self._derived.group(getattr(step, parsed[0]))
        named = [*(self._derived.sessions_named(id, id, 1)), *self._derived.aliased(id, id, kind, 1)]
        return self._derived.group(named[0] if named else id)

    def starting_with(self, prefix: str, kind: Kind, limit: int) -> list[str]:
        ours = prefix if re.match("[stc]-", prefix) else f"{kind[0]}-{prefix}"
        matches = self._derived.ids_between(ours, ours + "~", limit)
        if kind == "session":
            matches += self._derived.sessions_named(prefix, prefix + "\U0010ffff", limit)
            matches += self._derived.aliased(prefix, prefix + "\U0010ffff", kind, limit)
        return matches

    def last(self, kind: Kind) -> Group | None:
        return self._derived.last(kind)

    def every(self, kind: Kind) -> list[Group]:
        return self._derived.groups(kind)

    def follow(self, group: Group, first_calls: int | None = None) -> Followed:
        return self._sessions.follow(group, first_calls)

    def with_token_ids(self, trajectory: Trajectory) -> Trajectory:
        for step in trajectory.steps:
            if step.token_ids and (row := self._facts.row_of(step.call.call_id)):
                self._facts.trim()
                call = dialects.read_call(*self._facts.fact(row), self._facts.response_body(row))
                step.token_ids = call.reply.token_ids
        return trajectory

    def advance(self, followed: Followed) -> Change | None:
        return self._sessions.advance(followed)

    def revision(self, group: Group) -> int:
        return Revisions(self.database).state(session_id_of(group)).revision

    def entries(self, session: Group) -> list[Entry]:
        if self.bundle(session):
            raise WittyError(f"{session.id} was imported as ATIF, so its steps are where its file put them")
        if not self._derived.has_calls(session.id):
            raise WittyError(
                f"{session.id} comes from its agent's transcript, which says where each call belongs"
            )
        return list(self._sessions.from_facts(session.id).entries.entries.values())

    def requests(self, session: str) -> LazyEntries:
        return LazyEntries(self._derived.placements(session), Facts(self.database), self._deriver.profiles())

    def window(self, session: str, call: Step) -> int | None:
        return window_of(call, self._sessions.costs(session))

    def answered_calls(self, session: Group) -> list[tuple[Call, bytes]]:
        """In time order, each with its response's body. Warm-ups and second records of a call are among them."""
        facts = Facts(self.database)
        bodies = ((row, facts.response_body(row)) for row, *_ in self._derived.members(session.id))
        return [(dialects.read_call(*facts.fact(row), body), body) for row, body in bodies]

    def may_have_effects(self, listed: Group) -> bool:
        """It reads no steps. Nothing is known of a session that could not be examined."""
        facts, subjects = Processes(self.database), Revisions(self.database).subjects(listed.id)
        is_watched = any(facts.find(Workspace, one, *ALL_TIME) for one in subjects)
        return is_watched or listed.findings is None or bool(self.bundle(listed))

    def housekeeping(self, session: Group) -> list[Effect]:
        if self.bundle(session):
            return []
        return housekeeping(self.database, self._sessions, session)

    def workspaces(self) -> "Workspaces":
        return self._sessions.workspaces()

    def bundle(self, group: Group) -> "Bundle | None":
        return self._sessions.bundle(session_id_of(group))

    def file(self, name: str) -> bytes | None:
        row = self._derived.row_with_image(name)
        if row is None and (session := Ties(self.database).with_image(name)):
            return self._sessions.logged(session).image(name)
        if row is None:
            return Documents(self.database).file(name)
        call = dialects.read_call(*self._facts.fact(row), self._facts.response_body(row))
        images = (*images_in(call.reply.message.parts), *reversed(call.request.history.images))
        return next((file.data for file in map(image_file, images) if file and file.name == name), None)

    def exchange(self, call_id: str) -> Exchange | None:
        row = self._facts.row_of(call_id)
        return None if row is None else self._whole(row)

    def recording(self, group: Group) -> Recording:
        members = self._derived.members(session_id_of(group))
        if group.session_id:
            own = {step.call.call_id for step in self.follow(group).trajectory.calls}
            members = [member for member in members if member.linked.call.id in own]
        if not members:
            return Recording([], [])
        found = [process for member in members if (process := self._facts.head(member.row).process)]
        processes, calls = dict.fromkeys(map(subject_of, found)), [one.linked.call for one in members]
        subjects = [*processes, *([subject_of(None)] if processes else []), *(call.id for call in calls)]
        span = calls[0].started_ns - NEAR_NS, max(call.ended_ns for call in calls) + NEAR_NS
        facts, others = Processes(self.database), set().union(*map(owners_of, found)) - set(processes)
        annotations = [*facts.about(subjects, *span), *facts.activities_of(others, *span)]
        return Recording((self._whole(member.row) for member in members), annotations)

    def groups(
        self, kind: Kind, filters: Filters, after: Group | None, limit: int | None, *, newest_first: bool
    ) -> list[Group]:
        return self._index.groups(kind, filters, after, limit, newest_first=newest_first)

    def figures(self, filters: Filters) -> list[RunFigures | Group]:
        return self._index.figures(filters)

    def plan_calls(self, seconds: int) -> list[PlanCall]:
        return self._index.plan_calls(seconds)

    def has_plan_calls(self, filters: Filters) -> bool:
        return self._index.has_plan_calls(filters)

    def listed(self, group: Group) -> Group:
        return self._index.group(group.id) or group

    def counts(self, by: Dimension | ByTag, filters: Filters) -> list[tuple[str, Counts]]:
        return self._index.usage(by, filters)

    def findings(self, filters: Filters) -> list[Finding]:
        return self._index.findings(filters)

    def sessions_with(self, words: list[str], filters: Filters) -> Iterator[Group]:
        listed = self._index.sessions_with(words, filters)
        return filter(None, (self._derived.group(session.id) for session in listed))

    def sessions_in(self, projects: list[str]) -> list[Group]:
        return self._index.sessions_in(projects)

    def totals(self) -> Totals:
        misses = Processes(self.database).count_misses()
        return Totals(self._index.usage_by_agent_and_model(), *self._index.totals(), misses)

    def examined(self, session: str) -> Examined:
        """For a shipper, which then reads that session's documents in the same transaction."""
        return self._indexer.whole(session)

    def _whole(self, row: int) -> Exchange:
        self._facts.trim()
        id, exchange, request = self._facts.fact(row)
        return replace(
            exchange, id=id, request_body=request.join(), response_body=self._facts.response_body(row)
        )
