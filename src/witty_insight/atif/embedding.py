"""Parts a trajectory into a tree of sub-agents, as ATIF has them from v1.7 on."""

from collections.abc import Callable
from dataclasses import replace as changed
from typing import NamedTuple

from msgspec.structs import replace

from witty_insight.model.step import Step
from witty_insight.model.trajectory import Trajectory

_DEEPEST = 32
"""Sub-agents below this stay as steps of the one above, since readers limit how deep JSON may nest."""


class Tree(NamedTuple):
    trajectory: Trajectory
    children: list["Tree"]

    def steps_below(self) -> list[Step]:
        return [step for child in self.children for step in child.trajectory.steps + child.steps_below()]


def tree_of(whole: Trajectory, conversation: Callable[[str], Trajectory], depth: int = 0) -> Tree:
    if whole.kind == "conversation":
        ids = dict.fromkeys(id for step in whole.steps for id, _ in step.subagents if depth < _DEEPEST)
        return Tree(whole, [tree_of(conversation(id), conversation, depth + 1) for id in ids])
    steps = [replace(step) for step in whole.steps]
    calls = {step.call.call_id: step for step in steps if step.is_call}
    has_main = any(step.thread == "main" for step in steps)
    root = Tree(changed(whole, steps=[]), [])
    homes: dict[str, Tree] = {}
    depths = {whole.id: 0}
    for step in calls.values():
        id, origin = step.conversation, calls.get(step.call.origin_call_id)
        parent = homes.get(origin.conversation, root) if origin else root
        if id not in homes:
            # A side call goes with the conversation that it serves.
            homes[id] = root if step.thread == "main" else parent
            if step.thread == "subagent" and has_main and depths[parent.trajectory.id] < _DEEPEST:
                homes[id] = Tree(changed(whole, id=id, kind="conversation", steps=[], callers=[]), [])
                parent.children.append(homes[id])
                depths[id] = depths[parent.trajectory.id] + 1
        if origin and any(child.trajectory.id == id for child in parent.children):
            origin.subagents = [*origin.subagents, (id, step.call.origin_tool)]
    for step in steps:
        homes[step.conversation].trajectory.steps.append(step)
    for subagent in (homes[id].trajectory for id in depths.keys() - {whole.id}):
        offered = {name for step in subagent.steps for name in step.call.tools or ()}
        subagent.tools = {name: tool for name, tool in whole.tools.items() if name in offered}
        subagent.model = next((step.model_name for step in subagent.steps if step.source == "agent"), "")
    return root
