"""Reads sessions back as trajectories, whole or from a revision on."""

import sqlite3
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import lru_cache
from typing import TYPE_CHECKING

from witty_insight import dialects
from witty_insight.errors import WittyError
from witty_insight.lineage.fingerprint import Reading
from witty_insight.lineage.profile import Profiles
from witty_insight.model.group import Group, session_id_of
from witty_insight.model.trajectory import CallSteps, Change, OutOfOrder
from witty_insight.pipeline.bundles import Bundles
from witty_insight.pipeline.session import DerivedSession
from witty_insight.pricing.cost import add_costs
from witty_insight.pricing.prices import Prices
from witty_insight.store.blobs import Damaged
from witty_insight.store.database import Database
from witty_insight.store.derived import Derived
from witty_insight.store.facts import Facts
from witty_insight.store.index import Index
from witty_insight.store.processes import Processes
from witty_insight.store.revisions import Revisions
from witty_insight.store.steps import Steps
from witty_insight.store.ties import Ties
from witty_insight.store.transcripts import Transcripts
from witty_insight.trajectory.assembly import Followed, Setups, assemble

if TYPE_CHECKING:
    from witty_insight.pipeline.logged import LoggedSession
    from witty_insight.pipeline.workspaces import Workspaces


def read_call(facts: Facts, row: int, profiles: Profiles) -> Reading:
    """A call that we fail to read is kept and marked, and blocks no other."""
    facts.trim()
    id, exchange, request = facts.fact(row)
    try:
        return Reading(dialects.read_call(id, exchange, request, facts.response_body(row)), request, profiles)
    except (WittyError, sqlite3.Error):
        raise
    except Exception as error:
        return Reading(dialects.unread_call(id, exchange, error), request, profiles)


class SessionReader:
    """Every method runs inside a transaction of the caller's, and `forget` is called before each transaction."""

    def __init__(
        self, database: Database, facts: Facts, profiles: Callable[[], Profiles], prices: Prices
    ) -> None:
        self.prices, self._database, self.profiles = prices, database, profiles
        self._derived, self._revisions = Derived(database), Revisions(database)
        self._processes, self._steps = Processes(database), Steps(database, facts)
        self._ties = Ties(database)
        # Exports ask for the traces and conversations of one session one after another.
        self.bundle = lru_cache(maxsize=8)(Bundles(database).bundle)
        self.costs = lru_cache(maxsize=8)(Index(database, prices.stamp).costs)
        self._calls = lru_cache(maxsize=8)(self._read_calls)

    def forget(self) -> None:
        self.bundle.cache_clear()
        self.costs.cache_clear()
        self._calls.cache_clear()

    def follow(self, group: Group, first_calls: int | None = None) -> Followed:
        id = session_id_of(group)
        revision = self._revisions.state(id).revision
        if bundle := self.bundle(id):
            followed = Followed(bundle.trajectory(group, self.prices), revision, self.prices.stamp)
        else:
            calls, setups = self._calls(id, first_calls)
            assembly = assemble(group, calls)
            assembly.add_callers(self._processes)
            followed = Followed(assembly.trajectory, revision, self.prices.stamp, assembly, setups, calls)
        followed.trajectory.label(self._derived.group(id))
        add_costs(followed.trajectory.steps, self.prices, None if bundle else self.costs(id))
        return followed

    def advance(self, followed: Followed) -> Change | None:
        """Adds what was written after its revision. None if nothing was; OutOfOrder if it must be read anew."""
        known, assembly, setups = followed.trajectory, followed.assembly, followed.setups
        state, group = (
            self._revisions.state(known.session_id),
            self._derived.group_in(known.session_id, known.id),
        )
        if group is None or followed.pricing != self.prices.stamp:
            raise OutOfOrder
        if state.revision == followed.revision:
            return None
        is_relabelled = known.label(self._derived.group(known.session_id))
        if not (assembly and setups and assembly.is_named_like(group)) or is_relabelled:
            raise OutOfOrder
        if state.rewritten > followed.revision:
            raise OutOfOrder
        try:
            followed.last_read = setups.filled(self._steps.read(known.session_id, followed.revision))
        except Damaged as error:
            raise OutOfOrder from error
        change = assembly.add(followed.last_read)
        assembly.add_callers(self._processes)
        add_costs(change.added, self.prices)
        followed.revision = state.revision
        return change

    def workspaces(self) -> "Workspaces":
        from witty_insight.pipeline.workspaces import Workspaces

        return Workspaces(self._database, lambda session: self.follow(session).trajectory)

    def from_facts(self, id: str) -> DerivedSession:
        facts, profiles = Facts(self._database), self.profiles()
        session = DerivedSession(id, self._processes, profiles)
        session.add(self._derived.members(id), lambda row: read_call(facts, row, profiles))
        return session

    def logged(self, id: str, wire: Sequence[CallSteps] = ()) -> "LoggedSession":
        from witty_insight.pipeline.logged import LoggedSession, Wire

        transcripts = list(map(Transcripts(self._database).get, self._ties.transcripts_of(id)))
        return LoggedSession(id, transcripts, self.profiles(), Wire(wire))

    def _read_calls(self, id: str, first_calls: int | None) -> tuple[list[CallSteps], Setups]:
        calls, setups, is_logged = [], Setups(), bool(self._ties.transcripts_of(id))
        # Steps that are made again from the facts have notes on whatever is damaged there.
        with suppress(Damaged):
            calls = self._steps.read(id, first=None if is_logged else first_calls)
        calls = setups.filled(calls or self.from_facts(id).steps.values())
        return self.logged(id, calls).calls if is_logged else calls, setups
