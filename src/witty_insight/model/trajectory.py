"""A session, trace or conversation as its steps."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field
from typing import NamedTuple

from msgspec import Struct

from witty_insight.model.call import Kind, total
from witty_insight.model.exchange import Process
from witty_insight.model.group import Group, Sources
from witty_insight.model.json_text import Json
from witty_insight.model.step import Step
from witty_insight.model.tags import Tags

_STEPS_NAMED = 10


class Caller(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """A process that made calls. Exports have these fields under the same names and in this order."""

    pid: int
    command: list[str]
    cwd: str = ""
    container_id: str | None = None
    pod: str | None = None
    namespace: str | None = None
    started: str = ""
    ended: str = ""
    exit_status: int | None = None
    signal: int | None = None
    effects_recorded: bool = False
    protected_paths: list[str] = []


@dataclass(kw_only=True)
class Trajectory:
    id: str
    kind: Kind
    session_id: str
    agent: str
    agent_version: str
    model: str
    tools: dict[str, Json] = field(default_factory=dict)
    """The definitions by name, in OpenAI's function shape."""
    steps: list[Step] = field(default_factory=list)
    callers: list[Caller] = field(default_factory=list)
    tags: Tags = field(default_factory=dict)
    """This and the next four are its session's."""
    agent_session_id: str = ""
    project: str = ""
    branch: str = ""
    sources: Sources = field(default_factory=dict)
    is_imported: bool = False
    stated_notes: str = ""
    """The notes of the document that it was read from."""
    repeated_prompts: Counter[str] = field(default_factory=Counter)
    """For each trace, how many system prompts the trace's own trajectory would show again."""

    def label(self, session: Group | None) -> bool:
        """Takes over what is its session's. Returns whether that changed anything."""
        old = self.tags, self.agent_session_id, self.project, self.branch
        if session:
            self.tags, self.agent_session_id = session.tags or {}, session.agent_session_id or ""
            self.project, self.branch, self.sources = (
                session.project or "",
                session.branch or "",
                session.sources or {},
            )
        return old != (self.tags, self.agent_session_id, self.project, self.branch)

    @property
    def calls(self) -> list[Step]:
        return [step for step in self.steps if step.is_call]

    @property
    def notes(self) -> str:
        """A line for each thing that is missing. It is empty if the trajectory is complete."""
        numbers: dict[str, list[int]] = defaultdict(list)
        for step in self.steps:
            for note in step.notes:
                numbers[note].append(step.number)
        return self.stated_notes or "\n".join(f"{_named(at)}: {note}" for note, at in numbers.items())

    @property
    def has_ended(self) -> bool:
        """Whether all of its processes were seen to end."""
        return bool(self.callers) and all(caller.ended for caller in self.callers)

    @property
    def replay_of(self) -> str:
        """The id of the session that this one replays, if any."""
        return next((step.call.replay_of for step in self.steps if step.is_call), "")

    @property
    def recorded_through(self) -> str:
        """It is "transcript" or "proxy" if any call came only from there, so that others may be missing unnoticed."""
        return max((step.call.recorded_through for step in self.calls), default="")

    @property
    def has_effects(self) -> bool:
        """Whether effects were recorded at all. If not, a tool call with none may still have done something."""
        return any(caller.effects_recorded for caller in self.callers)

    def tokens(self, name: str) -> int | None:
        """The sum of one field of `Usage`."""
        return total(*(getattr(step.usage, name) for step in self.steps))

    def conversations(self) -> dict[str, list[Step]]:
        """The calls of each conversation, in the order in which the conversations began."""
        found: dict[str, list[Step]] = defaultdict(list)
        for step in self.steps:
            found[step.conversation] += [step] * step.is_call
        return found


class CallSteps(Struct, kw_only=True, omit_defaults=True):
    """What one recorded call adds to any trajectory that holds it. The store keeps these.

    Of the last three fields, None means "the same as for the conversation's call before".
    """

    started_ns: int
    ended_ns: int = 0
    """Only for a call from a transcript: when the last of its reply was written."""
    key: str = ""
    """Set if there is no call: a transcript can hold words that no call followed. `step` is then the last of them."""
    number: int = 0
    """Its place in the order in which the session's calls were read."""
    inputs: list[Step] = []
    step: Step
    prompt_key: int = 0
    """It is equal for system prompts that differ only in volatile parts, and 0 if there is none."""
    system_prompt: str | None = None
    tools: tuple[Json, ...] | None = None
    process: Process | None = None

    @property
    def id(self) -> str:
        return self.step.call.call_id or self.key


class Change(NamedTuple):
    """How a trajectory has grown."""

    added: list[Step]
    answered: list[Step]
    """Earlier steps whose results changed."""
    noted: list[Step]
    """Earlier steps that gained a note."""
    affected: list[Step]
    """Earlier steps whose effects or sub-agents changed."""


class OutOfOrder(Exception):
    """A change cannot simply be added to what was worked out so far. The caller starts over with the whole."""


def _named(numbers: list[int]) -> str:
    more = f" and {len(numbers) - _STEPS_NAMED} more" if len(numbers) > _STEPS_NAMED else ""
    return f"Step{'s' if len(numbers) > 1 else ''} {', '.join(map(str, numbers[:_STEPS_NAMED]))}{more}"
