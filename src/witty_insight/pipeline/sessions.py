"""Reads a derived session back as documents."""

from typing import TYPE_CHECKING

from witty_insight.model.group import Group
from witty_insight.model.json_text import Json
from witty_insight.pipeline.bundles import Bundles
from witty_insight.pipeline.deriving import Deriver
from witty_insight.pricing.cost import add_costs
from witty_insight.pricing.prices import Prices
from witty_insight.store.database import Database
from witty_insight.store.derived import Derived
from witty_insight.store.facts import Facts
from witty_insight.store.processes import Processes
from witty_insight.trajectory.convert import Session
from witty_insight.trajectory.entries import read_entries
from witty_insight.trajectory.processes import add_process_facts
from witty_insight.trajectory.roles import add_roles

if TYPE_CHECKING:
    from witty_insight.atif.bundle import Bundle


class SessionReader:
    """Every method runs inside a transaction of the caller's."""

    def __init__(self, database: Database, facts: Facts, deriver: Deriver, prices: Prices) -> None:
        self.prices = prices
        self.bundles = Bundles(database)
        self._derived = Derived(database)
        self._processes = Processes(database)
        self._facts = facts
        self._deriver = deriver

    def session(self, id: str, first_calls: int | None = None) -> "Session | Bundle":
        if bundle := self.bundles.bundle(id):
            return bundle
        self._facts.trim()
        profiles = self._deriver.profiles
        recorded = [
            (self._deriver.call(member.row), member.placement, profiles.named(member.call.profile))
            for member in self._derived.members(id, first_calls)
            if not (member.placement and member.placement.is_copy)
        ]
        entries = read_entries(recorded)
        add_roles(entries, {call.id: profile for call, _, profile in recorded})
        add_process_facts(entries, self._processes)
        return Session(entries)

    def document(self, group: Group, session: "Session | Bundle") -> Json:
        document = session.convert(group)
        add_costs(document, self.prices)
        return document
