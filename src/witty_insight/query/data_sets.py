"""Chooses the dialogues that go into a data set, and counts what is left out."""

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator
from functools import lru_cache, partial
from typing import Literal, get_args

from witty_insight.insights.findings.calls import was_cut
from witty_insight.lineage.profile import current_profiles
from witty_insight.model.group import Group, session_id_of
from witty_insight.model.json_text import Json
from witty_insight.model.step import Step
from witty_insight.model.trajectory import Trajectory
from witty_insight.pipeline.reader import LocalReader
from witty_insight.query.ids import whole_sessions
from witty_insight.query.reader import Reader
from witty_insight.render.chat import chat_line
from witty_insight.trajectory.dialogues import Dialogue, Dialogues, joined

Doubtful = Literal[
    "side",
    "failed",
    "cancelled",
    "abandoned",
    "incomplete",
    "opaque",
    "transcript",
    "truncated",
    "empty",
    "prefilled",
]
DOUBTFUL: tuple[Doubtful, ...] = get_args(Doubtful)
ADDITIONS = ("reasoning", "tags")


class DataSet:
    def __init__(self, included: Collection[str]) -> None:
        self._included = included
        self.left_out = Counter[Doubtful]()
        """Counts calls, and under `incomplete` sessions, traces or conversations."""
        self.rebuilt_lines = self.context_turns = 0

    def lines(self, reader: Reader, groups: Iterable[Group]) -> Iterator[Json]:
        """The traces of a session follow each other closely, and share its requests."""
        session_of, dialogues = whole_sessions(reader), lru_cache(maxsize=4)(partial(dialogues_of, reader))
        for group in groups:
            yield from self._lines(reader, group, dialogues(session_id_of(group), group.agent), session_of)

    def _lines(
        self, reader: Reader, group: Group, dialogues: Dialogues, session_of: Callable[[Group], Trajectory]
    ) -> Iterator[Json]:
        trajectory = reader.follow(group).trajectory
        if trajectory.notes and not self._takes("incomplete"):
            return
        # A trace's calls saw the traces before it.
        whole = session_of(group) if group.kind == "trace" else trajectory
        conversations: dict[str, list[Step]] = defaultdict(list)
        for step in whole.steps:
            conversations[step.conversation].append(step)
        for id, own in trajectory.conversations().items():
            ids = {step.call.call_id for step in own}
            only = (step for step in conversations[id] if step.call.call_id in ids)
            calls = dialogues.of_calls(whole, conversations[id], reader.file, only)
            chosen = (one for step, one in calls if self._takes_call(step, one))
            with_reasoning = "reasoning" in self._included
            for dialogue in joined(chosen, with_reasoning=with_reasoning):
                line = chat_line(dialogue, with_reasoning=with_reasoning)
                self.rebuilt_lines += bool(dialogue.rebuilt_from)
                self.context_turns += sum("weight" in message for message in line["messages"])
                line |= {"from_transcript": True} if dialogue.rebuilt_from == "transcript" else {}
                yield line | (
                    {"session_id": session_id_of(group), "tags": whole.tags}
                    if "tags" in self._included
                    else {}
                )

    def _takes_call(self, step: Step, dialogue: Dialogue) -> bool:
        applies: dict[Doubtful, bool] = {
            "side": step.thread == "side",
            "abandoned": step.is_abandoned,
            "failed": step.call.error is not None,
            "cancelled": step.call.cancelled,
            "transcript": dialogue.rebuilt_from == "transcript",
            "opaque": dialogue.is_opaque,
            "truncated": was_cut(step),
            "empty": dialogue.is_empty,
            "prefilled": dialogue.is_prefilled,
        }
        return all(self._takes(doubt) for doubt in applies if applies[doubt])

    def _takes(self, doubt: Doubtful) -> bool:
        self.left_out[doubt] += doubt not in self._included
        return doubt in self._included


def dialogues_of(reader: Reader, session: str, agent: str) -> Dialogues:
    """Only a store has the requests, and only those of recorded calls."""
    return Dialogues(
        reader.requests(session) if isinstance(reader, LocalReader) else {},
        current_profiles().named(agent),
    )
