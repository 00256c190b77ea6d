"""The shape of ATIF, v1.0 to v1.8. Reading, validating and writing an older version all go by it.

Validate with the document's version as the context. As in Harbor, versions before 1.6 are read as 1.6.
"""

from dataclasses import dataclass
from datetime import datetime
from typing import Annotated, Any, Literal

from pydantic import (
    AfterValidator,
    BaseModel,
    ConfigDict,
    Discriminator,
    Field,
    GetCoreSchemaHandler,
    Tag,
    ValidationInfo,
)
from pydantic_core import CoreSchema, core_schema

from witty_insight.model.json_text import Json

NEWEST = "1.8"
TEXT_TAG, PARTS_TAG = "<text>", "<parts>"


@dataclass(frozen=True)
class Since:
    """Marks a field that an earlier version does not have."""

    version: str

    def __get_pydantic_core_schema__(self, source: Any, handler: GetCoreSchemaHandler) -> CoreSchema:
        return core_schema.with_info_after_validator_function(self.check, handler(source))

    def check(self, value: Any, info: ValidationInfo) -> Any:
        if (info.context or NEWEST) < self.version:
            raise ValueError(f"it needs ATIF v{self.version}, and the file says an earlier version")
        return value


class Strict(BaseModel):
    model_config = ConfigDict(extra="forbid", defer_build=True)

    @classmethod
    def fields_newer_than(cls, version: str) -> list[str]:
        return [
            name
            for name, field in cls.model_fields.items()
            if any(isinstance(mark, Since) and mark.version > version for mark in field.metadata)
        ]


def _iso_time(text: str) -> str:
    datetime.fromisoformat(text.replace("Z", "+00:00"))
    return text


def _audio_is_new(kind: str, info: ValidationInfo) -> Any:
    return Since("1.8").check(kind, info) if kind == "audio" else kind


def _not_newer(name: str, info: ValidationInfo) -> Any:
    return Since(name.removeprefix("ATIF-v")).check(name, info)


class AtifMedia(Strict):
    media_type: str
    path: str
    duration_sec: Annotated[float | None, Field(ge=0), Since("1.8")] = None


class AtifPart(Strict):
    type: Annotated[Literal["text", "image", "audio"], AfterValidator(_audio_is_new)]
    text: str | None = None
    source: AtifMedia | None = None


Content = Annotated[
    Annotated[str, Tag(TEXT_TAG)] | Annotated[list[AtifPart], Tag(PARTS_TAG)],
    Discriminator(lambda value: PARTS_TAG if isinstance(value, list) else TEXT_TAG),
]


class AtifToolCall(Strict):
    tool_call_id: str
    function_name: str
    arguments: Json
    extra: Annotated[Json | None, Since("1.7")] = None


class AtifSubagentRef(Strict):
    session_id: str | None = None
    trajectory_id: Annotated[str | None, Since("1.7")] = None
    trajectory_path: str | None = None
    extra: Json | None = None


class AtifResult(Strict):
    source_call_id: str | None = None
    content: Content | None = None
    subagent_trajectory_ref: list[AtifSubagentRef] | None = None
    extra: Annotated[Json | None, Since("1.7")] = None


class AtifObservation(Strict):
    results: list[AtifResult]


class AtifMetrics(Strict):
    prompt_tokens: int | None = None
    completion_tokens: int | None = None
    cached_tokens: int | None = None
    cost_usd: float | None = None
    prompt_token_ids: list[int] | None = None
    completion_token_ids: list[int] | None = None
    logprobs: list[float] | None = None
    extra: Json | None = None


class AtifStep(Strict):
    step_id: int
    timestamp: Annotated[str, AfterValidator(_iso_time)] | None = None
    source: Literal["system", "user", "agent"]
    model_name: str | None = None
    reasoning_effort: str | float | None = None
    message: Content
    reasoning_content: str | None = None
    tool_calls: list[AtifToolCall] | None = None
    observation: AtifObservation | None = None
    metrics: AtifMetrics | None = None
    is_copied_context: bool | None = None
    llm_call_count: Annotated[int | None, Field(ge=0), Since("1.7")] = None
    extra: Json | None = None


class AtifAgent(Strict):
    name: str
    version: str
    model_name: str | None = None
    tool_definitions: list[Json] | None = None
    extra: Json | None = None


class AtifTotals(Strict):
    total_prompt_tokens: int | None = None
    total_completion_tokens: int | None = None
    total_cached_tokens: int | None = None
    total_cost_usd: float | None = None
    total_steps: Annotated[int | None, Field(ge=0)] = None
    extra: Json | None = None


Version = Literal[
    "ATIF-v1.0", "ATIF-v1.1", "ATIF-v1.2", "ATIF-v1.3", "ATIF-v1.4", "ATIF-v1.5", "ATIF-v1.6", "ATIF-v1.7", "ATIF-v1.8"
]  # fmt: skip


class AtifTrajectory(Strict):
    schema_version: Annotated[Version, AfterValidator(_not_newer)] = "ATIF-v1.8"
    session_id: str | None = None
    trajectory_id: Annotated[str | None, Since("1.7")] = None
    agent: AtifAgent
    steps: Annotated[list[AtifStep], Field(min_length=1)]
    notes: str | None = None
    final_metrics: AtifTotals | None = None
    continued_trajectory_ref: str | None = None
    subagent_trajectories: Annotated[list["AtifTrajectory"] | None, Since("1.7")] = None
    extra: Json | None = None


def version_of(document: Json) -> str:
    """The version whose rules apply to it."""
    named = str(document.get("schema_version")).removeprefix("ATIF-v")
    return max(named, "1.6") if named in [f"1.{minor}" for minor in range(9)] else NEWEST
