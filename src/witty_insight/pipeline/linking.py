"""Places new calls in sessions, and moves the stored calls whose place they change."""

from collections.abc import Callable
from functools import lru_cache

from witty_insight.lineage.link import link
from witty_insight.model.fingerprint import Fingerprint
from witty_insight.model.placement import group_id
from witty_insight.pipeline.related import Related
from witty_insight.store.database import Database
from witty_insight.store.derived import Derived, Member


class Linker:
    def __init__(self, database: Database, read_prompt: Callable[[str], dict[int, str]]) -> None:
        self._derived = Derived(database)
        self._related = Related(database)
        self._prompt = lru_cache(maxsize=256)(read_prompt)

    def forget(self) -> None:
        """Frees memory. It is also needed after a rollback, and after another process has derived or pruned."""
        self._prompt.cache_clear()

    def place(self, new: dict[int, Fingerprint], *, first: bool) -> set[str]:
        """Takes calls by their rows, and returns the sessions that changed. It runs in the caller's transaction."""
        sessions = set() if first else set().union(*map(self._related.sessions, new.values()))
        stored = {member.row: member for session in sessions for member in self._derived.members(session)}
        for row, call in new.items():
            self._related.add(row, call)
        calls = {row: member.call for row, member in stored.items()} | new
        placements = link(list(calls.values()), self._prompt)
        warm_ups = {
            id: place.session for place in placements.values() for id in (place.prelude, *place.pieces)
        }
        changed = set()
        for row, call in calls.items():
            place = placements.get(call.id)
            session = place.session if place else warm_ups.get(call.id, group_id("session", call.id))
            member = Member(row, session, call, place)
            if row not in stored:
                self._derived.add_member(member)
                changed.add(session)
            elif (session, place) != (stored[row].session, stored[row].placement):
                self._derived.move_member(member)
                changed |= {session, stored[row].session}
        return changed
