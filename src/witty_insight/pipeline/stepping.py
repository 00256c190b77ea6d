"""Brings the sessions that have changed up to date in the store.

The slow work is done without the write lock. Its result is written only if nobody has written the session or moved
its calls meanwhile.
"""

import sqlite3
from collections import OrderedDict
from collections.abc import Callable, Container, Iterator
from itertools import islice
from typing import Any, NamedTuple

from witty_insight.effects.session import topics_of
from witty_insight.errors import WittyError, fault
from witty_insight.lineage.fingerprint import Reading
from witty_insight.lineage.labels import Labels
from witty_insight.lineage.profile import Profiles
from witty_insight.model.exchange import NEAR_NS, Activity, Tagging, subject_of
from witty_insight.model.group import timestamp
from witty_insight.model.placement import group_id
from witty_insight.model.step import CallDetails, Metrics, Step
from witty_insight.pipeline.bundles import Bundles
from witty_insight.pipeline.indexing import unexamined
from witty_insight.pipeline.regrouping import Regrouping
from witty_insight.pipeline.session import DerivedSession, Unwritten
from witty_insight.pipeline.workers import mapped
from witty_insight.pricing.prices import Prices
from witty_insight.render.terminal import say
from witty_insight.store.database import Database
from witty_insight.store.derived import Derived, Member
from witty_insight.store.facts import Facts
from witty_insight.store.index import Index
from witty_insight.store.processes import Processes
from witty_insight.store.revisions import Revisions, State
from witty_insight.store.steps import Steps
from witty_insight.store.ties import Ties
from witty_insight.store.transcripts import StoredTranscript, Transcripts
from witty_insight.trajectory.assembly import Setups
from witty_insight.trajectory.groups import Groups
from witty_insight.trajectory.processes import ANYONES_NEAR_NS

KEPT_CALLS = 10_000
_WORTH_WORKERS, _SESSIONS_A_COMMIT = 16, 20
_IDLE_NS = 600 * 10**9


class _Kept(NamedTuple):
    session: DerivedSession
    layout: int
    weight: int
    active_ns: int


class Stepper:
    def __init__(self, database: Database, facts: Facts, read: Callable[[int], Reading]) -> None:
        self._database, self._facts, self._read = database, facts, read
        self._derived, self._revisions = Derived(database), Revisions(database)
        self._processes, self._steps, self._ties = Processes(database), Steps(database, facts), Ties(database)
        self.kept: OrderedDict[str, _Kept] = OrderedDict()
        """The sessions that may go on, the latest last."""
        self._weight = 0

    def forget(self) -> None:
        self.kept, self._weight = OrderedDict(), 0

    def waiting(self) -> list[str]:
        with self._database.reading():
            if self._processes.version() == self._database.state("derived_annotations_to"):
                return self._revisions.touched()
        with self._database.writing():
            self._touch_annotated()
            return self._revisions.touched()

    def _touch_annotated(self) -> None:
        """An exit, a miss, an effect or a tag changes a session without adding a call to it."""
        # One that is being worked on may not have named its processes yet.
        sessions = set(self._revisions.touched())
        earliest: dict[str, int] = {}
        tagged = set()
        for fact in self._processes.after(self._database.state("derived_annotations_to")):
            if isinstance(fact, Tagging):
                tagged.add(fact.subject)
            for subject in topics_of(fact) if isinstance(fact, Activity) else [fact.subject]:
                earliest[subject] = min(fact.at_ns, earliest.get(subject, fact.at_ns))
            if fact.subject == subject_of(None):
                span = timestamp(fact.at_ns - NEAR_NS), timestamp(fact.at_ns + ANYONES_NEAR_NS)
                sessions.update(self._derived.sessions_during(*span))
        for subject, at_ns in earliest.items():
            sessions.update(self._revisions.subscribers(subject, at_ns))
        self._revisions.touch(sessions)
        members = map(self._derived.member, filter(None, map(self._facts.row_of, tagged)))
        self._revisions.touch({member.session for member in members if member}, is_rearranged=True)
        self._revisions.touch(set(map(self._ties.session_of, tagged)) - {""}, is_rearranged=True)
        Bundles(self._database).derive_again(tagged)
        self._database.set_state("derived_annotations_to", self._processes.version())

    def is_cheap(self, id: str, rows_read: Container[int]) -> bool:
        """Whether a session can be brought up to date without reading its earlier calls again."""
        return id in self.kept or self._facts.row_of(id[2:]) in rows_read

    def step(self, waiting: list[str], calls: int, profiles: Profiles, prices: Prices | None) -> None:
        """Takes sessions from the end of `waiting` until they have this many new steps."""
        done = []
        with self._database.reading():
            while waiting and calls > 0:
                if (state := self._revisions.state(id := waiting.pop())).touched:
                    done.append((id, state, new := self._derive(id, state, profiles, prices)))
                    calls -= len(new.steps) or 1
        if done:
            waiting += self._commit(done, prices)

    def step_logged(self, waiting: list[str], profiles: Profiles, prices: Prices | None) -> Iterator[None]:
        """Takes from `waiting` the sessions that have only transcripts, and yields for each. It uses all cores."""
        with self._database.reading():
            if self._ties.is_empty():
                return
            logged = dict.fromkeys(
                id for id in waiting if self._ties.transcripts_of(id) and not self._derived.has_calls(id)
            )
        waiting[:] = [id for id in waiting if id not in logged]

        def job(id: str) -> tuple[str, State, list[StoredTranscript], Labels]:
            with self._database.reading():
                return id, self._revisions.state(id), *self._logged(id, Labels())

        def work(job: tuple[str, State, list[StoredTranscript], Labels]) -> tuple[str, State, Unwritten]:
            id, state, transcripts, labels = job
            return (
                id,
                state,
                _with_transcripts(Unwritten(is_whole=True), id, transcripts, labels, profiles, prices),
            )

        results = mapped(work, map(job, logged), is_long=len(logged) >= _WORTH_WORKERS)
        while done := list(islice(results, _SESSIONS_A_COMMIT)):
            waiting += self._commit(done, prices)
            yield from [None] * len(done)

    def _logged(self, id: str, labels: Labels) -> tuple[list[StoredTranscript], Labels]:
        ids = self._ties.transcripts_of(id)
        labels.change(self._processes.tag_changes(ids) if ids else ())
        return list(map(Transcripts(self._database).get, ids)), labels

    def _commit(self, done: list[tuple[str, State, Unwritten]], prices: Prices | None) -> set[str]:
        """Returns the sessions that must be done again."""
        overtaken = {id for id, _, _ in done}
        try:
            with self._database.writing():
                regrouped = {other for id, _, new in done for other in self._note_ties(id, new)}
                index = (
                    Index(self._database, prices.stamp).if_current(self._revisions.latest())
                    if prices
                    else None
                )
                unwritten = {id for id, state, new in done if not self._write(id, state, new, index)}
                if index:
                    index.advance(self._revisions.latest())
            return regrouped | (overtaken := unwritten)
        finally:
            for id in overtaken:
                self._take(id)

    def _note_ties(self, id: str, new: Unwritten) -> set[str]:
        """Only a transcript's calls show that it is a fork, or which recorded calls are its own."""
        if not new.logged or not (own := self._ties.transcripts_of(id).keys() & new.logged.ties.keys()):
            return set()
        for transcript in own:
            self._ties.note(transcript, *new.logged.ties[transcript])
        return Regrouping(self._database).check(own, id)

    def _derive(self, id: str, state: State, profiles: Profiles, prices: Prices | None) -> Unwritten:
        """A fault of ours on one session must not stop the others. Reading that session shows the fault again."""
        kept, new = self._take(id), None
        is_current = kept and kept.layout == state.layout
        session = kept.session if kept and is_current else DerivedSession(id, self._processes, profiles)
        members = self._derived.members(id, session.last_row)
        try:
            session.add(members, self._read)
            new, changed = session.take_unwritten()
            transcripts, labels = self._logged(id, session.labels)
            if transcripts:
                wire = Setups().filled(session.steps.values()), session.group, self._processes
                _with_transcripts(new, id, transcripts, labels, profiles, prices, *wire)
            elif prices:
                new.indexed, new.is_index_whole = session.examine(changed, prices)
        except (WittyError, sqlite3.Error):
            raise
        except Exception as error:
            fault(error)
            new = new or _without_steps(id, self._derived.members(id))
            groups = {
                one.id: one for one in (*([] if new.is_whole else self._derived.groups_of(id)), *new.groups)
            }
            new.indexed = unexamined(groups.values())
            return new
        if prices and not session.has_ended:
            active_ns = max(
                (one.linked.call.ended_ns for one in members), default=kept.active_ns if kept else 0
            )
            self._keep(_Kept(session, state.layout, session.weight, active_ns))
        return new

    def _take(self, id: str) -> _Kept | None:
        kept = self.kept.pop(id, None)
        self._weight -= kept.weight if kept else 0
        return kept

    def _keep(self, new: _Kept) -> None:
        """The latest session stays, however long it is."""
        self.kept[new.session.id], self._weight = new, self._weight + new.weight
        while (oldest := next(iter(self.kept.values()))) is not new and (
            self._weight > KEPT_CALLS or new.active_ns - oldest.active_ns > _IDLE_NS
        ):
            self._take(oldest.session.id)

    def _write(self, id: str, seen: State, new: Unwritten, index: Index | None) -> bool:
        now = self._revisions.state(id)
        if (now.layout, now.revision) != (seen.layout, seen.revision):
            return False
        revision = self._revisions.settle(id, seen.touched, is_rewritten=new.is_whole or bool(new.logged))
        has_rows = new.is_whole and bool(seen.revision)
        self._steps.write(id, revision, new.steps.values(), replaces=has_rows)
        self._derived.replace_groups([id] * bool(has_rows or new.logged), new.groups)
        if has_rows or new.logged:
            self._derived.replace_aliases([id], id, new.logged.aliases if new.logged else {})
        self._revisions.subscribe(id, new.subjects)
        if index and new.is_index_whole and seen.revision:
            index.remove(id)
        if index and new.indexed:
            index.update(new.indexed)
        return True


def _with_transcripts(
    new: Unwritten,
    id: str,
    transcripts: list[StoredTranscript],
    labels: Labels,
    profiles: Profiles,
    prices: Prices | None,
    *wire: Any,
) -> Unwritten:
    """Replaces what the wire alone gave. After a fault of ours that stands, and reading the session shows the fault."""
    from witty_insight.pipeline.logged import LoggedSession, Wire

    try:
        new.logged = LoggedSession(id, transcripts, profiles, Wire(*wire)).sums(labels, prices)
        new.groups, new.indexed = new.logged.groups, new.logged.indexed
    except (WittyError, sqlite3.Error):
        raise
    except Exception as error:
        say(
            f"the transcript of {transcripts[0].identity.session} is stored, but could not be read ({fault(error)})"
        )
        new.indexed = unexamined(new.groups)
    return new


def _without_steps(id: str, members: list[Member]) -> Unwritten:
    """Only lists the session, with its calls and tokens."""
    groups, trace, conversation = Groups(id), group_id("trace", id[2:]), group_id("conversation", id[2:])
    for call in (
        one.linked.call for one in members if one.linked.call.is_call and not one.linked.link.original
    ):
        step = Step(
            timestamp=timestamp(call.started_ns),
            source="agent",
            thread="main",
            message="",
            trace=trace,
            conversation=conversation,
        )
        step.model_name, step.metrics, step.call = (
            call.model,
            Metrics(call.usage),
            CallDetails(call_id=call.id),
        )
        groups.add(step, (call.agent, call.agent_version), timestamp(call.ended_ns))
    return Unwritten(is_whole=True, groups=groups.take_changed())
