"""Keeps the documents of a growing session packed: its own, and one for each of its traces and conversations."""

from collections import defaultdict
from dataclasses import replace as changed

from msgspec.structs import replace

from witty_insight.fleet.parts import Packer
from witty_insight.model.counts import KnownCosts
from witty_insight.model.step import Step, images_of
from witty_insight.model.trajectory import CallSteps, Change, OutOfOrder, Trajectory
from witty_insight.pipeline.reader import LocalReader
from witty_insight.pricing.cost import add_costs
from witty_insight.store.derived import Derived
from witty_insight.store.processes import Processes
from witty_insight.trajectory.assembly import Assembly, Followed


class PackedDocuments:
    """Every method runs while the reader is reading."""

    def __init__(self, reader: LocalReader, followed: Followed, packer: Packer) -> None:
        self._reader, self.followed, self._packer = reader, followed, packer
        self._callers = list(followed.trajectory.callers)
        self._assemblies: dict[str, Assembly] = {}
        self._conversation_of: dict[str, str] = {}

    def add(self, change: Change, costs: KnownCosts | None) -> None:
        """Takes the session's last change. Raises OutOfOrder if all must be packed anew."""
        session, known = self.followed.trajectory, self._callers
        self._callers = list(session.callers)
        is_inserted = change.added and change.added[0].number + len(change.added) <= len(session.steps)
        # A document lists tools and processes in the order of its steps, not in that of their coming.
        if is_inserted and (len(self._callers) > len(known) or any(step.call.tools for step in change.added)):
            raise OutOfOrder
        for step in self._pack(session, change):
            for body in (step.message, *(use.result for use in step.uses)):
                for path in images_of(body):
                    self._packer.file(path.removeprefix("images/"), self._reader.file)
        due = self._calls_by_group()
        # A process that has ended shows in every document that names it.
        for id in due.keys() | (() if self._callers[: len(known)] == known else self._assemblies):
            assembly = self._assembly(id)
            own = assembly.add(due[id])
            assembly.add_callers(Processes(self._reader.database))
            add_costs(own.added, self._reader.prices, costs)
            self._pack(assembly.trajectory, own)

    def _calls_by_group(self) -> dict[str, list[CallSteps]]:
        calls, found = self.followed.last_read, defaultdict(list)
        self._conversation_of.update((call.id, call.step.conversation) for call in calls)
        for call in calls:
            ids = {call.step.trace, call.step.conversation}
            # A conversation names the sub-agents that it has started.
            ids.add(self._conversation_of.get(call.step.call.origin_call_id, call.step.conversation))
            for id in ids:
                # An assembly changes the calls that it holds.
                found[id].append(replace(call))
        return found

    def _assembly(self, id: str) -> Assembly:
        derived = Derived(self._reader.database)
        group = derived.group_in(self.followed.trajectory.id, id)
        assert group
        if id not in self._assemblies:
            self._assemblies[id] = Assembly(group)
            self._assemblies[id].trajectory.label(derived.group(self.followed.trajectory.id))
        if not self._assemblies[id].is_named_like(group):
            raise OutOfOrder
        return self._assemblies[id]

    def _pack(self, trajectory: Trajectory, change: Change) -> list[Step]:
        """Returns the steps that it has packed."""
        # All that follow an added step have moved.
        moved = trajectory.steps[min(step.number for step in change.added) - 1 :] if change.added else []
        numbered = {step.number: step for step in (*change.answered, *change.noted, *change.affected, *moved)}
        # Token ids are large, so only copies get them.
        steps = [replace(step) for step in numbered.values()]
        self._packer.document(trajectory, self._reader.with_token_ids(changed(trajectory, steps=steps)))
        return steps
