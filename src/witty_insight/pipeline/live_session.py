"""Reads a session's calls from the store and makes their steps, each call once."""

from collections import defaultdict
from itertools import islice

from witty_insight import dialects
from witty_insight.lineage.profile import Profiles
from witty_insight.model.pieces import HISTORY_KEYS, Chain, Piece, SplitBody
from witty_insight.model.trajectory import CallSteps
from witty_insight.store.database import Database
from witty_insight.store.derived import Derived, Member
from witty_insight.store.facts import Facts
from witty_insight.store.processes import Processes
from witty_insight.trajectory.entry import Entry
from witty_insight.trajectory.session import Placed, SessionSteps

# A system prompt may be among this many first messages of a history.
_OPENING_MESSAGES = 2


class LiveSession:
    """Every method runs inside a transaction of the caller's."""

    def __init__(self, database: Database) -> None:
        # Its calls keep their histories in memory. A shared cache that is emptied would give them second copies.
        self._facts = Facts(database)
        self._derived, self._processes = Derived(database), Processes(database)
        self._steps = SessionSteps()
        self.entries, self.effects = self._steps.entries, self._steps.effects
        self.rows: dict[str, int] = {}
        self._requests: dict[str, SplitBody] = {}
        self._seen: set[Piece | Chain] = set()
        self._sources: dict[Entry, list[Piece]] = defaultdict(list)

    def add(self, members: list[Member], profiles: Profiles) -> set[Entry]:
        """Takes members in time order, and returns the entries that are new or have changed."""
        placed = []
        for row, _, mark, place in members:
            fact = self._facts.fact(row)
            self.rows[mark.id], self._requests[mark.id] = row, fact.request
            placed.append(
                Placed(dialects.recall(*fact, *self._derived.reply(row)), place, profiles.named(mark.profile))
            )
        changed = self._steps.add(placed)
        for id, entries in changed.items():
            new = self._new_pieces(self._requests[id])
            for entry in entries:
                self._sources[entry] += new
        missed, affected = self._steps.misses.update(self._processes), self.effects.update(self._processes)
        return missed.union(affected, *changed.values())

    def steps_of(self, entry: Entry) -> CallSteps:
        return self._steps.steps_of(entry)

    def sources_of(self, entry: Entry, steps: CallSteps) -> list[Piece]:
        """The pieces of requests that are likely to hold the text of its steps."""
        setup: list[Piece] = []
        for hole in self._requests[entry.call.id].holes if steps.system_prompt or steps.tools else ():
            most = _OPENING_MESSAGES if HISTORY_KEYS.intersection(hole.keys) else None
            setup += islice(
                hole.content.pieces() if isinstance(hole.content, Chain) else [hole.content], most
            )
        return self._sources[entry] + setup

    def _new_pieces(self, request: SplitBody) -> list[Piece]:
        pieces = []
        for hole in request.holes:
            for node in hole.content.backwards() if isinstance(hole.content, Chain) else [hole.content]:
                if node in self._seen:
                    break
                piece = node.piece if isinstance(node, Chain) else node
                pieces += [piece] * (piece not in self._seen)
                self._seen.update((node, piece))
        return pieces[::-1]
