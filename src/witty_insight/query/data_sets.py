"""Chooses the dialogues that go into a data set, and counts what is left out."""

from collections.abc import Collection, Iterator
from typing import Literal, get_args

from witty_insight.model.group import Group
from witty_insight.model.json_text import Json
from witty_insight.model.step import Step
from witty_insight.pipeline.reader import LocalReader
from witty_insight.query.ids import find
from witty_insight.query.reader import Reader
from witty_insight.render.chat import chat_line
from witty_insight.trajectory.dialogues import from_steps, from_wire

Doubtful = Literal["side", "failed", "cancelled", "abandoned", "incomplete"]
DOUBTFUL: tuple[Doubtful, ...] = get_args(Doubtful)


class DataSet:
    def __init__(self, included: Collection[str]) -> None:
        self._included = included
        self.left_out: dict[Doubtful, set[str]] = {name: set() for name in DOUBTFUL}
        """The ids of calls, and under `incomplete` those of sessions."""

    def lines(self, reader: Reader, group: Group) -> Iterator[Json]:
        trajectory = reader.follow(group).trajectory
        if trajectory.notes and not self._takes("incomplete", trajectory.session_id):
            return
        steps = list(filter(self._takes_step, trajectory.steps))
        has_requests = not trajectory.is_imported and trajectory.recorded_through != "transcript"
        if isinstance(reader, LocalReader) and has_requests:
            ids = {step.call.call_id for step in steps}
            entries = {
                one.call.id: one for one in reader.entries(find(reader, trajectory.session_id, "session"))
            }
            dialogues = from_wire((entry for id, entry in entries.items() if id in ids), entries)
        else:
            dialogues = from_steps(trajectory, steps, reader.file)
        yield from map(chat_line, dialogues)

    def _takes_step(self, step: Step) -> bool:
        if not step.is_call:
            return not step.is_abandoned or "abandoned" in self._included
        applies: dict[Doubtful, bool] = {
            "side": step.thread == "side",
            "abandoned": step.is_abandoned,
            "failed": step.call.error is not None,
            "cancelled": step.call.cancelled,
        }
        return all(self._takes(doubt, step.call.call_id) for doubt in applies if applies[doubt])

    def _takes(self, doubt: Doubtful, id: str) -> bool:
        if doubt not in self._included:
            self.left_out[doubt].add(id)
        return doubt in self._included
