"""One step of a trajectory. Recorded calls and imported ATIF both become steps, and everything else reads those."""

from collections.abc import Iterable
from datetime import datetime
from typing import Any, Literal

from msgspec import Struct
from msgspec.structs import replace

from witty_insight.model.call import Billing, Thread, TokenIds, Usage
from witty_insight.model.effect import Effect
from witty_insight.model.files import FileDiff
from witty_insight.model.json_text import Json, dumps
from witty_insight.model.message import Citation, Text
from witty_insight.model.plans import QuotaReading

COST_DIGITS = 10


class ImageSource(Struct, frozen=True):
    media_type: str
    path: str


class ImagePart(Struct, frozen=True, tag="image"):
    source: ImageSource


Body = str | list[Text | ImagePart]
"""It is a plain string unless it has an image."""


class ToolUse(Struct, frozen=True, omit_defaults=True):
    """A tool call with its result. A result that answers no known call has no id and no name."""

    id: str = ""
    name: str = ""
    arguments: Json = {}
    result: Body | None = None
    is_error: bool = False
    """The wire or the imported file says that the tool failed."""
    on_server: bool = False

    @property
    def call_text(self) -> str:
        return f"{self.name}({dumps(self.arguments)})" if self.name else "a tool called in text"


class Metrics(Struct, frozen=True, omit_defaults=True):
    usage: Usage = Usage()
    billing: Billing = Billing()
    billed_model: str = ""
    """The name that the price follows, where that is not the name in the reply."""
    cost_usd: float | None = None
    cost_lacks: tuple[str, ...] = ()
    """What the cost could not take into account."""


class CallError(Struct, frozen=True, omit_defaults=True):
    status: int
    message: str
    history_lapsed: bool = False


class PromptChange(Struct, frozen=True):
    """The first place at which a prompt differs from the one before it."""

    where: Literal["tools", "system", "history"]
    before: str
    after: str


class CallDetails(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """Exports have these under the same names and in this order. docs/trajectories.md describes each."""

    call_id: str = ""
    pid: int | None = None
    host: str = ""
    port: int | None = None
    path: str = ""
    role: str = ""
    linked_by: str = ""
    doubts: list[str] = []
    origin_call_id: str = ""
    origin_tool: int | None = None
    compacted: bool = False
    prompt_change: PromptChange | None = None
    cache_miss: str = ""
    quota: tuple[QuotaReading, ...] = ()
    finish_reason: str = ""
    finish_detail: str = ""
    refused: bool = False
    response_id: str = ""
    duration_ms: int | None = None
    time_to_first_token_ms: int | None = None
    tools: list[str] | None = None
    """The names of the tools on offer, if the conversation's last call offered others."""
    sampling: Json = {}
    unknown: list[Any] = []
    error: CallError | None = None
    cancelled: bool = False
    """The user stopped it."""
    recorded_through: str = ""
    replay_of: str = ""
    replayed: bool = False
    """`replay` answered it, so it cost nothing."""
    llm_call_count: int = 1
    in_later_totals: bool = False
    """An imported file gave only totals, and a later step holds them."""

    @property
    def url(self) -> str:
        """Without its scheme and port."""
        return self.host + self.path


class NamedCall(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """A tool call that is only reported: one from before the recording, or in a reply that was not chosen."""

    choice: int = 0
    function_name: str
    arguments: Json


class Asides(Struct, frozen=True, omit_defaults=True):
    """What a reply holds besides its text, reasoning and tool calls."""

    other_choices: list[Body] = []
    other_choices_tool_calls: list[NamedCall] = []
    cited_sources: list[Citation] = []
    summary: Body = ""


class Step(Struct, kw_only=True, omit_defaults=True):
    number: int = 0
    """Its place in its trajectory. It grows when a sub-agent's later call is put before this step."""
    timestamp: str
    source: Literal["system", "user", "agent"]
    thread: Thread
    conversation: str
    trace: str
    kind: str = ""
    """What a system step holds, such as the system prompt or injected context."""
    message: Body
    is_copied: bool = False
    """It repeats something from before the recording, so it is not counted."""
    is_abandoned: bool = False
    """A rewind or an edited query took it back."""
    copied_calls: list[NamedCall] = []
    model_name: str = ""
    reasoning_effort: str = ""
    reasoning: str = ""
    tools: list[ToolUse] = []
    loose_results: list[Body] = []
    effects: dict[int, list[Effect]] = {}
    """By the position of the tool call that caused them, or under `IN_TEXT`."""
    changes: list[FileDiff] = []
    """What it did to the files. It is filled in only to show or to search a session, and is never exported."""
    metrics: Metrics = Metrics()
    metrics_before_error: Metrics = Metrics()
    token_ids: TokenIds | None = None
    """They are large, so a stored step has an empty one in their place, which an export fills from the response."""
    call: CallDetails = CallDetails()
    asides: Asides = Asides()
    subagents: list[tuple[str, int | None]] = []
    """In a conversation's trajectory: each conversation that it started, with the tool call that did so."""
    notes: list[str] = []
    """What the recording lacks here, a sentence each."""

    @property
    def is_call(self) -> bool:
        return bool(self.call.call_id)

    @property
    def has_message(self) -> bool:
        """The message of a call that ended before its reply only says so."""
        return bool(self.message) and self.kind not in ("failed_call", "cancelled_call")

    @property
    def model(self) -> str:
        return self.model_name or "unknown"

    @property
    def time(self) -> datetime:
        return datetime.fromisoformat(self.timestamp)

    @property
    def usage(self) -> Usage:
        return self.metrics.usage

    @property
    def tokens(self) -> int:
        return (self.usage.prompt_tokens or 0) + (self.usage.completion_tokens or 0)

    @property
    def uses(self) -> list[ToolUse]:
        return self.tools + [ToolUse(result=result) for result in self.loose_results]

    @property
    def is_uncounted(self) -> bool:
        """Whether the totals of tokens lack this call. A failed call is counted as failed instead."""
        return self._is_billable and None in (self.usage.prompt_tokens, self.usage.completion_tokens)

    @property
    def is_unpriced(self) -> bool:
        """Whether its cost is unknown, or known only in part."""
        return self._is_billable and (self.metrics.cost_usd is None or bool(self.metrics.cost_lacks))

    @property
    def _is_billable(self) -> bool:
        call = self.call
        was_made = (self.source == "agent" or self.kind == "unread_call") and call.llm_call_count != 0
        return was_made and not (self.is_copied or call.error or call.in_later_totals or call.replayed)

    def effects_in(self, session: str) -> dict[str, list[Effect]]:
        """Its effects, each saying where it belongs, by the id of the tool call. For `IN_TEXT` that is empty."""
        ids = {at: use.id for at, use in enumerate(self.tools)}
        return {
            ids.get(at, ""): [
                replace(one, session_id=session, step_id=self.number, tool_call_id=ids.get(at))
                for one in effects
            ]
            for at, effects in self.effects.items()
        }

    def process_of(self, use: ToolUse) -> Effect | None:
        """The command that a tool call ran and waited for."""
        own = (effects for at, effects in self.effects.items() if at >= 0 and self.tools[at].id == use.id)
        return next((one for one in next(own, ()) if one.is_tool), None)

    def tool_ms(self, use: ToolUse, following: "Step") -> float | None:
        """Without a process, it is the pause before the next call, unless a command or a compaction was in it."""
        if process := self.process_of(use):
            return process.duration_ms
        return (
            None
            if following.call.compacted or any(map(self.process_of, self.tools))
            else self.pause_ms(following)
        )

    def pause_ms(self, following: "Step") -> float:
        """The time from the end of this call to the start of a later one."""
        return max(0.0, (following.time - self.time).total_seconds() * 1000 - (self.call.duration_ms or 0))


def text_of(body: Body | None) -> str:
    if isinstance(body, list):
        return "\n".join(part.text if isinstance(part, Text) else "[image]" for part in body)
    return body or ""


def images_of(body: Body | None) -> list[str]:
    return (
        [part.source.path for part in body if isinstance(part, ImagePart)] if isinstance(body, list) else []
    )


def total_cost(steps: Iterable[Step]) -> float | None:
    costs = [step.metrics.cost_usd for step in steps if step.metrics.cost_usd is not None]
    return round(sum(costs), COST_DIGITS) if costs else None
