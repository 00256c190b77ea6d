"""Shares out what an agent did by itself among the sessions of its process."""

from functools import cache

from witty_insight.lineage.past import started_key
from witty_insight.model.effect import Effect
from witty_insight.model.exchange import subject_of
from witty_insight.model.group import Group
from witty_insight.pipeline.sessions import SessionReader
from witty_insight.store.database import Database
from witty_insight.store.derived import Derived
from witty_insight.store.keys import Keys
from witty_insight.store.processes import Processes
from witty_insight.store.revisions import Revisions


def housekeeping(database: Database, reader: SessionReader, session: Group) -> list[Effect]:
    """An effect belongs to the session of the call before it, unless a tool call of another session has it."""
    derived, keys, own = Derived(database), Keys(database), reader.from_facts(session.id)
    started = {started_key(one.linked.call.process) for one in derived.members(session.id)}
    member = cache(derived.member)

    def is_going_on(at_ns: int) -> bool:
        calls = [call for key in started for call in keys.offering(key, 0, (at_ns, ""), 1)]
        latest = member(max(calls)[1]) if calls else None
        return latest is None or latest.session == session.id

    subjects = {subject_of(entry.call.exchange.process) for entry in own.entries.entries.values()}
    others = {id for subject in subjects for id in Revisions(database).subscribers(subject, 0)} - {session.id}
    beside = map(derived.group, others.intersection(derived.sessions_during(session.started, session.ended)))
    steps = (step for group in beside if group for step in reader.follow(group).trajectory.steps)
    taken = {(one.pid, one.time) for step in steps for found in step.effects.values() for one in found}
    found = own.effects.housekeeping(Processes(database), is_going_on)
    return [one for one in found if (one.pid, one.time) not in taken]
