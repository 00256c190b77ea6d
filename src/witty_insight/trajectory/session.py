"""Reads a session's placed calls one after another, and says whose steps each of them changes."""

from collections.abc import Iterable
from typing import NamedTuple

from witty_insight.lineage.profile import Profile
from witty_insight.lineage.split_calls import whole_call
from witty_insight.model.call import Call
from witty_insight.model.placement import Placement
from witty_insight.model.trajectory import CallSteps, OutOfOrder
from witty_insight.trajectory.entries import Entries
from witty_insight.trajectory.entry import Entry
from witty_insight.trajectory.processes import Misses
from witty_insight.trajectory.roles import Roles
from witty_insight.trajectory.session_effects import SessionEffects
from witty_insight.trajectory.steps import call_steps


class Placed(NamedTuple):
    call: Call
    place: Placement | None
    """None for a warm-up, and for a piece of another call."""
    profile: Profile


class SessionSteps:
    def __init__(self) -> None:
        self._entries, self._roles, self.misses = Entries(), Roles(), Misses()
        self.entries, self.effects = self._entries.entries, SessionEffects()
        self._previous: dict[Entry, Entry | None] = {}
        self._latest: dict[str, Entry] = {}
        """The latest call of each conversation, of each thread, and under "" of the whole session."""
        self._openings: dict[str, Entry] = {}
        """The first call of each trace."""

    def add(self, calls: Iterable[Placed]) -> dict[str, set[Entry]]:
        """Takes calls in time order. Returns, for the id of each, the entries that it made or changed."""
        placed = []
        for call, place, profile in calls:
            if place is None:
                self._entries.warm_ups[call.id] = call
            elif not place.is_copy:
                placed.append((call, place, profile))
        return {call.id: self._add(call, place, profile) for call, place, profile in placed}

    def steps_of(self, entry: Entry) -> CallSteps:
        return call_steps(entry, self._previous[entry])

    def _add(self, call: Call, place: Placement, profile: Profile) -> set[Entry]:
        if pieces := [self._entries.warm_ups[id] for id in place.pieces if id in self._entries.warm_ups]:
            call = whole_call(call, pieces)
        is_last = "" not in self._latest or _order(self._latest[""].call) < _order(call)
        if not is_last and not self._was_only_slower(call, place):
            raise OutOfOrder
        changed = self._entries.add(call, place, profile)
        entry = self.entries[call.id]
        self._previous[entry] = self._latest.get(place.conversation)
        self._roles.add(entry, self._previous[entry], profile)
        self.misses.add(entry)
        self.effects.add(entry, profile.name)
        self._latest |= dict.fromkeys([place.conversation, place.thread, *[""] * is_last], entry)
        self._openings.setdefault(place.trace, entry)
        return changed

    def _was_only_slower(self, call: Call, place: Placement) -> bool:
        """Calls are stored as they end. One that others overtook can still be added, if it shares nothing with them."""
        sources = (
            self.entries.get(id) for id in (place.parent, place.origin if place.thread == "side" else "")
        )
        shared = [place.conversation, *(source.place.conversation for source in sources if source)]
        shared += ["main"] * (place.thread == "main")
        before = [self._latest[name] for name in shared if name in self._latest]
        return (
            place.trace in self._openings
            and all(_order(entry.call) < _order(call) for entry in (*before, self._openings[place.trace]))
            and (call.exchange.ended_ns or 0) >= self._latest[""].call.exchange.started_ns
            and not self._entries.unknown
        )


def _order(call: Call) -> tuple[int, str]:
    return call.exchange.started_ns, call.id
