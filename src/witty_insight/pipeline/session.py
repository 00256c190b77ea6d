"""One session in memory, from its calls to its steps, costs, sums and findings.

A new call is added to what is there. When that would change something earlier, the session is done again.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import islice
from typing import TYPE_CHECKING

from witty_insight.effects.session import SessionEffects
from witty_insight.insights.examination import Examination
from witty_insight.lineage.fingerprint import Reading
from witty_insight.lineage.labels import Labels
from witty_insight.lineage.placing import Placer
from witty_insight.lineage.profile import Profiles
from witty_insight.model.counts import Indexed
from witty_insight.model.exchange import ALL_TIME, subject_of
from witty_insight.model.group import Group, timestamp
from witty_insight.model.pieces import HISTORY_KEYS, Chain, Piece, SplitBody
from witty_insight.model.step import Step, text_of
from witty_insight.model.trajectory import CallSteps, Change, OutOfOrder
from witty_insight.pricing.cost import add_costs
from witty_insight.pricing.prices import Prices
from witty_insight.store.derived import Member
from witty_insight.store.processes import Processes
from witty_insight.store.steps import Packed, pack
from witty_insight.trajectory.assembly import Assembly, Setups
from witty_insight.trajectory.entries import Entries
from witty_insight.trajectory.entry import Entry
from witty_insight.trajectory.groups import Groups
from witty_insight.trajectory.processes import Misses
from witty_insight.trajectory.steps import call_steps

if TYPE_CHECKING:
    from witty_insight.pipeline.logged import LoggedSums

# A system prompt may be among this many first messages of a history.
_OPENING_MESSAGES = 2
_LONG_TEXT = 64 << 10


@dataclass
class Unwritten:
    """What the store lacks of a session."""

    is_whole: bool
    steps: dict[int, Packed] = field(default_factory=dict)
    groups: list[Group] = field(default_factory=list)
    subjects: dict[str, int] = field(default_factory=dict)
    """The processes whose later facts may change the session, each up to a time."""
    indexed: Indexed | None = None
    is_index_whole: bool = True
    logged: "LoggedSums | None" = None


class DerivedSession:
    """Every method runs inside a transaction of the caller's."""

    def __init__(self, id: str, facts: Processes, profiles: Profiles) -> None:
        self.id, self._facts, self._profiles = id, facts, profiles
        self._members: dict[str, Member] = {}
        self._readings: dict[str, Reading] = {}
        self.labels = Labels()
        self.last_row = 0
        self._begin()

    def _begin(self) -> None:
        self._placer, self._groups, self._misses = Placer(self.id), Groups(self.id), Misses()
        self.entries, self.effects = Entries(), SessionEffects()
        self.steps: dict[str, CallSteps] = {}
        self.weight = 0
        """Its memory, in ordinary calls."""
        self._changed: dict[Entry, None] = {}
        self._seen: set[tuple[bool, int | None]] = set()
        self._sources: dict[Entry, list[Piece]] = defaultdict(list)
        self._setup_sources: dict[tuple[str, int], list[Piece]] = {}
        self._examined: tuple[Assembly, Setups, Examination] | None = None
        self._is_whole = True

    def add(self, members: list[Member], read: Callable[[int], Reading]) -> None:
        for member in members:
            id, self.last_row = member.linked.call.id, max(self.last_row, member.row)
            self._members[id], self._readings[id] = member, read(member.row)
        try:
            self._append(members, self._place(members))
        except OutOfOrder:
            self._begin()
            everyone = list(self._members.values())
            self._append(everyone, self._place(everyone))

    def _place(self, members: list[Member]) -> list[str]:
        """Placing is cheap beside making steps, so it is done again first, to see whether earlier places stand."""
        with suppress(OutOfOrder):
            return self._placer.add(member.linked for member in members)
        self._placer, known = Placer(self.id), self.entries.entries
        placed = self._placer.add(member.linked for member in self._members.values())
        now = islice(self._placer.places.items(), len(known))
        if list(now) != [(id, entry.place) for id, entry in known.items()]:
            raise OutOfOrder
        return placed[len(known) :]

    def _append(self, members: list[Member], placed: list[str]) -> None:
        ids = {member.linked.call.id for member in members}
        self.entries.add_parts(self._readings[id].call for id in ids.difference(placed))
        for id in placed:
            reading = self._readings[id]
            changed = self.entries.add(reading, self._placer.places[id])
            entry, pieces = self.entries.entries[id], self._new_pieces(reading)
            # A request holds the reply before it, and the results of earlier tool calls.
            for one in changed | {entry.previous or entry}:
                self._sources[one] += pieces
            self._changed |= dict.fromkeys(changed)
            self._misses.add(entry)
            self.effects.add(entry, reading.profile.name)
        self._changed |= dict.fromkeys(self._misses.update(self._facts) | self.effects.update(self._facts))
        for entry in sorted(self._changed, key=lambda entry: entry.number):
            is_new, steps = entry.call.id not in self.steps, call_steps(entry)
            self.steps[entry.call.id] = steps
            if is_new:
                self._count(entry, steps)
        if self._is_whole:
            self.labels, ids = Labels(), set(self._members)
        self.labels.change(self._facts.tag_changes(ids))
        for id in ids:
            place = self._placer.places.get(id)
            self.labels.add(self._readings[id], is_main=place is not None and place.thread == "main")

    def _count(self, entry: Entry, steps: CallSteps) -> None:
        call, exchange = self._members[entry.call.id].linked.call, entry.call.exchange
        ended = timestamp(exchange.ended_ns or exchange.started_ns)
        self._groups.add_call(steps, (call.agent, call.agent_version), ended)
        self.weight += (
            1 + _bulk_of(steps.inputs) + sum(len(piece.data) >> 16 for piece in self._sources[entry]) * 64
        )

    def group(self, id: str) -> Group | None:
        group = self._groups.get(id)
        return self.labels.applied_to(group) if group and id == self.id else group

    @property
    def has_ended(self) -> bool:
        return bool(self._examined and self._examined[0].trajectory.has_ended)

    def take_unwritten(self) -> tuple[Unwritten, list[CallSteps]]:
        """Also gives the steps that changed, for `examine`."""
        self._groups.changed[self.id] = None
        groups = [
            self.group(self.id) or one if one.id == self.id else one for one in self._groups.take_changed()
        ]
        new = Unwritten(self._is_whole, groups=groups, subjects=self.effects.take_topics())
        changed = [
            self.steps[entry.call.id] for entry in sorted(self._changed, key=lambda entry: entry.number)
        ]
        for steps in changed:
            entry, row = self.entries.entries[steps.id], self._members[steps.id].row
            new.steps[row] = pack(row, entry.place, steps, self._sources_of(entry, steps))
            if process := entry.call.exchange.process:
                new.subjects[subject_of(process)] = ALL_TIME[1]
        self._changed, self._is_whole = {}, False
        return new, changed

    def examine(self, changed: list[CallSteps], prices: Prices) -> tuple[Indexed | None, bool]:
        """Returns what has changed of its costs, sums and findings, and whether that is all of them."""
        if (group := self.group(self.id)) is None:
            return None, True
        is_whole = True
        with suppress(OutOfOrder):
            self._extend(changed, group, prices)
            is_whole = False
        if is_whole:
            assembly, setups = Assembly(group), Setups()
            self._assemble(assembly, setups.filled(self.steps.values()), group, prices)
            examination = Examination(assembly.trajectory, prices, self._profiles.named(group.agent))
            self._examined = assembly, setups, examination
        assert self._examined
        return self._examined[2].take_changes(self.group), is_whole

    def _extend(self, changed: list[CallSteps], group: Group, prices: Prices) -> None:
        examined, self._examined = self._examined, None
        if not examined or examined[2].prices.stamp != prices.stamp or not examined[0].is_named_like(group):
            raise OutOfOrder
        assembly, setups, examination = examined
        examination.add(self._assemble(assembly, setups.filled(changed), group, prices))
        self._examined = examined

    def _assemble(self, assembly: Assembly, calls: list[CallSteps], group: Group, prices: Prices) -> Change:
        change = assembly.add(calls)
        assembly.add_callers(self._facts)
        assembly.trajectory.label(group)
        add_costs(change.added, prices)
        return change

    def _sources_of(self, entry: Entry, steps: CallSteps) -> list[Piece]:
        """The pieces of requests that are likely to hold the text of its steps."""
        if not (steps.system_prompt or steps.tools):
            return self._sources[entry]
        if (setup := (entry.system, len(entry.tools))) not in self._setup_sources:
            self._setup_sources[setup] = list(_setup_pieces(self._readings[steps.id].request))
        return self._sources[entry] + self._setup_sources[setup]

    def _new_pieces(self, reading: Reading) -> list[Piece]:
        pieces = []
        for hole in reading.request.holes:
            for node in hole.content.backwards() if isinstance(hole.content, Chain) else [hole.content]:
                if (name := (isinstance(node, Chain), node.row)) in self._seen:
                    break
                piece = node.piece if isinstance(node, Chain) else node
                pieces += [piece] * ((False, piece.row) not in self._seen)
                self._seen.update((name, (False, piece.row)))
        return pieces[::-1]


def _setup_pieces(request: SplitBody) -> Iterator[Piece]:
    """Those that may hold the system prompt and the tools."""
    for hole in request.holes:
        pieces = hole.content.pieces() if isinstance(hole.content, Chain) else [hole.content]
        yield from pieces[:_OPENING_MESSAGES] if HISTORY_KEYS.intersection(hole.keys) else pieces


def _bulk_of(steps: Iterable[Step]) -> int:
    """A very long text takes as much memory as one ordinary call for each of its kilobytes."""
    return sum(size >> 10 for step in steps if (size := len(text_of(step.message))) > _LONG_TEXT)
