"""Writes the steps, groups and searchable words of the sessions that have changed.

The slow work is done without the write lock. Its result is written only if nobody has written the session or moved
its calls meanwhile.
"""

import sqlite3
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field

from witty_insight.errors import WittyError, fault
from witty_insight.insights.search import index_words, searched
from witty_insight.lineage.groups import Groups
from witty_insight.lineage.labels import Labels
from witty_insight.lineage.profile import Profiles
from witty_insight.lineage.split_calls import whole_calls
from witty_insight.model.exchange import ALL_TIME, Activity, Process, Tagging, subject_of
from witty_insight.model.group import Group, timestamp
from witty_insight.model.trajectory import OutOfOrder
from witty_insight.pipeline.bundles import Bundles
from witty_insight.pipeline.kept import Kept, bulk_of
from witty_insight.pipeline.live_session import LiveSession
from witty_insight.pipeline.progress import Progress
from witty_insight.store.database import Database
from witty_insight.store.derived import Derived, Member
from witty_insight.store.facts import Facts
from witty_insight.store.processes import Processes
from witty_insight.store.revisions import Revisions, State
from witty_insight.store.steps import Packed, Steps
from witty_insight.store.words import Words
from witty_insight.trajectory.processes import ANYONES_NEAR_NS
from witty_insight.trajectory.session_effects import topics_of

_BATCH_CALLS = 300


@dataclass
class _Unwritten:
    is_whole: bool
    bulk: int = 0
    steps: dict[int, Packed] = field(default_factory=dict)
    groups: dict[str, Group] = field(default_factory=dict)
    texts: set[str] = field(default_factory=set)
    subjects: dict[str, int] = field(default_factory=dict)


@dataclass
class _Work:
    layout: int
    session: LiveSession | None
    """None after a fault of ours. The session then has groups, and no stored steps."""
    groups: Groups = field(default_factory=Groups)
    labels: Labels = field(default_factory=Labels)
    bulk: int = 0
    last_row: int = 0
    last_process: Process | None = None
    unwritten: _Unwritten = field(default_factory=lambda: _Unwritten(is_whole=True))


class Stepper:
    def __init__(self, database: Database, facts: Facts, profiles: Callable[[], Profiles]) -> None:
        self._database, self._facts, self._profiles = database, facts, profiles
        self._derived, self._revisions = Derived(database), Revisions(database)
        self._processes, self._steps = Processes(database), Steps(database, facts)
        self.kept = Kept[_Work]()

    def catch_up(self) -> None:
        """Does the sessions that are waiting now, since a busy recorder would otherwise keep a reader here."""
        waiting = self._waiting(-1)
        progress = Progress("writing steps", total := len(waiting))
        while waiting:
            self._step(waiting, _BATCH_CALLS)
            progress.report(total - len(waiting))

    def step_some(self, calls: int) -> bool:
        """Returns whether more sessions may be waiting."""
        if waiting := self._waiting(calls + 1):
            self._step(waiting, calls)
        return bool(waiting)

    def _waiting(self, limit: int) -> deque[str]:
        with self._database.reading():
            if self._processes.version() == self._database.state("derived_annotations_to"):
                return deque(self._revisions.touched(limit))
        with self._database.writing():
            self._touch_annotated()
            return deque(self._revisions.touched(limit))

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
                span = timestamp(fact.at_ns - ANYONES_NEAR_NS), timestamp(fact.at_ns + ANYONES_NEAR_NS)
                sessions.update(self._derived.sessions_during(*span))
        for subject, at_ns in earliest.items():
            sessions.update(self._revisions.subscribers(subject, at_ns))
        self._revisions.touch(sessions)
        members = map(self._derived.member, filter(None, map(self._facts.row_of, tagged)))
        self._revisions.touch({member.session for member in members if member}, is_rearranged=True)
        Bundles(self._database).derive_again(tagged)
        self._database.set_state("derived_annotations_to", self._processes.version())

    def _step(self, waiting: deque[str], calls: int) -> None:
        """Takes sessions from `waiting` until they have this many new steps."""
        done, profiles = [], self._profiles()
        with self._database.reading():
            while waiting and calls > 0:
                if (state := self._revisions.state(id := waiting.popleft())).touched:
                    done.append((id, state, work := self._worked(id, state, profiles)))
                    calls -= len(work.unwritten.steps) + work.unwritten.bulk or 1
                    has_ended = work.last_process and self._processes.exit_of(work.last_process)
                    if work.session and not has_ended and (group := work.groups.get(id)):
                        self.kept.keep(group, work, work.bulk)
        if not done:
            return
        with self._database.writing():
            written = [(id, work, self._write(id, state, work.unwritten)) for id, state, work in done]
        for id, work, is_written in written:
            if is_written:
                work.unwritten = _Unwritten(is_whole=False)
            else:
                waiting.append(id)

    def _worked(self, id: str, state: State, profiles: Profiles) -> _Work:
        try:
            if (work := self.kept.take(id)) and work.layout == state.layout:
                with suppress(OutOfOrder):
                    return self._added(work, self._derived.members(id, work.last_row), profiles)
            return self._added(
                _Work(state.layout, LiveSession(self._database)), self._derived.members(id), profiles
            )
        except (WittyError, sqlite3.Error):
            raise
        except Exception as error:
            # A fault of ours on one session must not stop the others. Reading that session shows the fault again.
            fault(error)
            return self._added(_Work(state.layout, None), self._derived.members(id), profiles)

    def _added(self, work: _Work, members: list[Member], profiles: Profiles) -> _Work:
        unwritten, places = work.unwritten, {member.call.id: member.placement for member in members}
        placed = (
            (call, place) for call in whole_calls(one.call for one in members) if (place := places[call.id])
        )
        for _, _, call, place in members:
            is_main = place is not None and place.thread == "main"
            work.labels.add(call, self._processes.tag_changes([call.id]), is_main=is_main)
        for group in work.groups.add(placed):
            unwritten.groups[group.id] = work.labels.applied_to(group) if group.kind == "session" else group
        work.last_row = max([work.last_row, *(member.row for member in members)])
        if session := work.session:
            for entry in sorted(session.add(members, profiles), key=lambda one: session.rows[one.call.id]):
                steps, row = session.steps_of(entry), session.rows[entry.call.id]
                unwritten.steps[row] = self._steps.packed(row, steps, session.sources_of(entry, steps))
                unwritten.texts |= searched([*steps.inputs, steps.step]) | {steps.system_prompt or ""} - {""}
                bulk = bulk_of([*steps.inputs, steps.step])
                work.bulk, unwritten.bulk = work.bulk + bulk, unwritten.bulk + bulk
                if process := entry.call.exchange.process:
                    unwritten.subjects[subject_of(process)] = ALL_TIME[1]
                    work.last_process = process if entry.place.thread == "main" else work.last_process
            unwritten.subjects |= session.effects.take_topics()
        return work

    def _write(self, id: str, seen: State, new: _Unwritten) -> bool:
        now = self._revisions.state(id)
        if (now.layout, now.revision) != (seen.layout, seen.revision):
            return False
        revision, words = (
            self._revisions.settle(id, seen.touched, is_rewritten=new.is_whole),
            Words(self._database),
        )
        self._steps.write(id, revision, new.steps.values(), is_whole=new.is_whole)
        self._derived.replace_groups([id] * new.is_whole, new.groups.values())
        (words.replace if new.is_whole else words.add)(id, new.texts, index_words)
        self._revisions.subscribe(id, new.subjects)
        return True
