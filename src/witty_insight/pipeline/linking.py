"""Places new calls in sessions, and moves the stored calls whose place they change.

Linked calls stay in memory, so that the next call costs the same however long its session is. They are only
some of the store's: whole sessions, each loaded when a call that is being placed relates to it.
"""

import gc
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import lru_cache

from witty_insight.lineage.link import Lineage
from witty_insight.model.fingerprint import Fingerprint
from witty_insight.pipeline.related import Related
from witty_insight.store.database import Database
from witty_insight.store.derived import Derived, Member

# Beyond this many calls, memory is kept only if most of them are in sessions that are going on.
KEPT_CALLS = 500
KEPT_WHEN_IDLE = 2500
# A session is going on if it has one of this many latest calls.
_RECENT_CALLS = 64


@dataclass
class _Memory:
    lineage: Lineage
    version: object
    """It changes when the store is pruned or its derived tables are made anew."""
    last_row: int
    calls: dict[int, Fingerprint] = field(default_factory=dict)
    rows: dict[str, int] = field(default_factory=dict)
    sessions: dict[int, str] = field(default_factory=dict)
    limit: int = KEPT_CALLS
    """It is twice what has proved to be needed, so that no session is loaded over and over."""

    def leads_up_to(self, row: int, version: object) -> bool:
        """After a rollback the same rows come again. After a long gap, catching up costs more than it saves."""
        return self.version == version and self.last_row < row <= self.last_row + self.limit

    def is_mostly_in_use(self) -> bool:
        recent = {self.sessions.get(self.last_row - back) for back in range(_RECENT_CALLS)}
        return 2 * sum(session in recent for session in self.sessions.values()) > len(self.sessions)


class Linker:
    def __init__(self, database: Database, read_prompt: Callable[[str], dict[int, str]]) -> None:
        self._database = database
        self._derived = Derived(database)
        self._related = Related(database)
        self._prompt = lru_cache(maxsize=256)(read_prompt)
        self._memory: _Memory | None = None

    def forget(self) -> None:
        """Frees what the next call is unlikely to need. Changes to the store are noticed without this."""
        self._prompt.cache_clear()
        if self._memory and (len(self._memory.calls) > KEPT_WHEN_IDLE or not self._memory.is_mostly_in_use()):
            self._memory = None

    def place(self, new: dict[int, Fingerprint], *, first: bool) -> set[str]:
        """Takes calls by their rows, and returns the sessions that changed. It runs in the caller's transaction."""
        version = self._database.execute("PRAGMA schema_version").fetchone(), self._database.state("prunes")
        # It is put back only at the end, so that a failure cannot leave it half changed.
        memory, self._memory = self._memory, None
        if not (memory and memory.leads_up_to(min(new), version)):
            self.forget()
            memory = _Memory(Lineage(self._prompt), version, last_row=min(new))
        placed_by_others = self._stored(self._related.rows_after(memory.last_row))
        calls = new | {row: member.call for row, member in placed_by_others.items()}
        # A call whose parent is among the new ones then looks no further, among calls that are merely alike.
        for row, call in new.items():
            self._related.add(row, call)
        changed = set()
        for member, stored in self._link(memory, calls, is_everything=first):
            if stored:
                self._derived.move_member(member)
            else:
                self._derived.add_member(member)
            changed |= {member.session, (stored or member).session}
        memory.last_row = max(new)
        if len(memory.calls) > memory.limit and memory.is_mostly_in_use():
            memory.limit = 2 * len(memory.calls)
        # After an import or an upgrade, most of what was linked is in sessions that have ended.
        if len(memory.calls) <= memory.limit and (len(new) < KEPT_CALLS or memory.is_mostly_in_use()):
            self._memory = memory
        else:
            # Linked calls refer to each other, and Python seldom looks for such garbage among old objects.
            del memory
            gc.collect()
        return changed

    def _link(
        self, memory: _Memory, calls: dict[int, Fingerprint], *, is_everything: bool
    ) -> list[tuple[Member, Member | None]]:
        """Returns each member that is new or has moved, with what is stored of it.

        A stored call may seem to move only because the calls around it are not in memory. So no change counts
        until everything that relates to that call has been loaded.
        """
        changes: dict[int, tuple[Member, Member | None]] = {}
        unchecked, checked = set(calls), set[int]()
        memory.calls |= calls
        while unchecked:
            loaded = {} if is_everything else self._load_related(memory, unchecked)
            calls = calls | {row: member.call for row, member in loaded.items()}
            memory.calls |= calls
            memory.rows |= {call.id: row for row, call in calls.items()}
            for id, (session, place) in memory.lineage.add(calls.values()).items():
                row = memory.rows[id]
                memory.sessions[row] = session
                member = Member(row, session, memory.calls[row], place)
                stored = loaded.get(row) or self._derived.member(row)
                changes.pop(row, None)
                if member != stored:
                    changes[row] = member, stored
            checked |= unchecked
            calls, unchecked = {}, changes.keys() - checked
        return [changes[row] for row in sorted(changes)]

    def _load_related(self, memory: _Memory, rows: set[int]) -> dict[int, Member]:
        related = {other for row in rows for other in self._related.rows(memory.calls[row])}
        sessions = self._related.whole_sessions([row for row in related if row not in memory.calls])
        loaded = self._stored([row for row in sessions if row not in memory.calls])
        memory.limit = max(memory.limit, 2 * len(loaded))
        return loaded

    def _stored(self, rows: list[int]) -> dict[int, Member]:
        return {member.row: member for member in map(self._derived.member, rows) if member}
