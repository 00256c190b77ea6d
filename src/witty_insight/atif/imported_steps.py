"""A step from another system, in the form that our own have, which the insights and the viewer rely on."""

import math
from contextlib import suppress
from datetime import UTC, datetime
from typing import Annotated, Any

import msgspec
from msgspec import Meta, Struct

from witty_insight.atif import walk
from witty_insight.atif.writing import TOKEN_FIELDS
from witty_insight.dialects.common import first_known
from witty_insight.model.call import Thread, Usage
from witty_insight.model.effect import Effect
from witty_insight.model.group import timestamp_of
from witty_insight.model.json_text import Json, as_count, as_dict, as_str
from witty_insight.model.step import PromptChange
from witty_insight.model.trajectory import Caller

_Count = Annotated[int, Meta(ge=0, lt=10**12)]
_CallId = Annotated[str, Meta(pattern=r"^[0-9a-f]{20}\Z")]
# Each count in `metrics.extra`, with the other names that Harbor's converters give it.
_DETAILED_COUNTS = {
    "cache_write_tokens": (
        *("cache_creation_input_tokens", "cache_write_input_tokens"),
        *("input_cache_creation", "cacheWriteTokens"),
    ),
    "cache_write_1h_tokens": ("ephemeral_1h_input_tokens",),
    "reasoning_tokens": ("reasoning_output_tokens", "thoughts_tokens", "thinking_tokens"),
    "cache_write_12h_tokens": (),
    "input_audio_tokens": (),
    "cached_audio_tokens": (),
    "output_audio_tokens": (),
    "output_image_tokens": (),
}
_NESTED_COUNTS = ("cache_creation", "completion_tokens_details", "output_tokens_details")


class _Error(Struct, omit_defaults=True):
    status: _Count
    message: str
    history_lapsed: bool = False


class _OwnExtra(Struct, omit_defaults=True):
    """What our exports put in a step's `extra`. A file may have been edited, so it is checked."""

    thread: Thread
    conversation_id: Annotated[str, Meta(pattern=r"^c-[0-9a-f]{20}\Z")]
    trace_id: Annotated[str, Meta(pattern=r"^t-[0-9a-f]{20}\Z")]
    call_id: _CallId | None = None
    origin_call_id: _CallId | None = None
    kind: str | None = None
    host: str | None = None
    port: _Count | None = None
    response_id: str | None = None
    model: str | None = None
    role: str | None = None
    linked_by: str | None = None
    finish_reason: str | None = None
    finish_detail: str | None = None
    refused: bool | None = None
    recorded_through: str | None = None
    replay_of: str | None = None
    replayed: bool | None = None
    compacted: bool | None = None
    cancelled: bool | None = None
    abandoned: bool | None = None
    pid: _Count | None = None
    duration_ms: _Count | None = None
    time_to_first_token_ms: _Count | None = None
    error: _Error | None = None
    prompt_change: PromptChange | None = None
    tools: list[str] | None = None
    sampling: Json | None = None
    failed_tool_calls: list[str] | None = None
    server_tool_calls: list[str] | None = None
    doubts: list[str] | None = None
    notes: list[str] | None = None
    effects: dict[str, list[Effect]] | None = None


class _Advisor(Usage, frozen=True, kw_only=True):
    model: str


class _OwnBilling(Struct, omit_defaults=True):
    """What our exports put in `metrics.extra`, apart from the counts of tokens."""

    service_tier: str = ""
    speed: str = ""
    region: str = ""
    billed_model: str = ""
    web_searches: _Count = 0
    file_searches: _Count = 0
    billed_tokens: Usage | None = None
    advisor_passes: list[_Advisor] = []
    cost_lacks: list[str] = []


def own_extra(step: Json) -> Json:
    """Empty unless the step is from an export of ours."""
    with suppress(msgspec.ValidationError):
        return dict(msgspec.to_builtins(msgspec.convert(step.get("extra"), _OwnExtra)))
    return {}


def own_calls(document: Json) -> list[str]:
    """The ids of the calls in an export of ours."""
    steps = (step for _, one in walk.family(document) for step in one["steps"])
    return [call for step in steps if (call := own_extra(step).get("call_id"))]


def own_callers(document: Json) -> list[Caller]:
    with suppress(msgspec.ValidationError):
        return msgspec.convert(as_dict(document.get("extra")).get("processes"), list[Caller])
    return []


def time_of(step: Json) -> str | None:
    """A time with no zone is taken as UTC."""
    with suppress(KeyError, OverflowError):
        moment = datetime.fromisoformat(step["timestamp"].replace("Z", "+00:00"))
        if 1970 <= moment.year < 2200:
            return timestamp_of(moment.replace(tzinfo=moment.tzinfo or UTC))
    return None


def metrics_of(given: Json, prefix: str = "") -> Json:
    extra = as_dict(given.get("extra"))
    cost = given.get(f"{prefix}cost_usd", math.nan)
    counts = {name: count for home in _NESTED_COUNTS for name, count in as_dict(extra.get(home)).items()}
    counts |= {name.removeprefix(prefix): count for name, count in extra.items()}
    details = {
        name: first_known(*(as_count(counts.get(one)) for one in (name, *others)))
        for name, others in _DETAILED_COUNTS.items()
    }
    prompt, completion, cached = (as_count(given.get(prefix + name)) for name in TOKEN_FIELDS)
    # Some converters leave these parts out of their totals, which shows where a part is more than the whole.
    if prompt is not None and (written := details["cache_write_tokens"]) and written > prompt - (cached or 0):
        prompt += written
    if completion is not None and (thought := details["reasoning_tokens"]) and thought > completion:
        completion += thought
    if is_estimate(given) and details["cache_write_1h_tokens"]:
        cost = math.nan  # Harbor prices all cache writes at the rate for five minutes.
    with suppress(msgspec.ValidationError):  # Another producer uses one of the names in its own way.
        details |= msgspec.to_builtins(msgspec.convert(extra, _OwnBilling))
    metrics = {
        **dict(zip(TOKEN_FIELDS, (prompt, completion, cached), strict=True)),
        "cost_usd": cost if 0 <= cost < 10**12 else None,
        "extra": {name: count for name, count in details.items() if count is not None} or None,
    }
    return {name: value for name, value in metrics.items() if value is not None}


def is_estimate(metrics: Json) -> bool:
    return "estimate" in as_str(as_dict(metrics.get("extra")).get("cost_source"))


def body_of(step: Json, links: dict[str, str], notes: list[str]) -> Json:
    """Its message, tool calls and results. Adds to `notes` what is missing of them."""
    body: Json = {"message": _content(step["message"], links, notes)}
    calls = [
        {name: call[name] for name in ("tool_call_id", "function_name", "arguments")}
        for call in step.get("tool_calls", [])
    ]
    given = [result for result in walk.results_of(step) if "content" in result]
    # Some producers never name the call, and with only one there is no doubt.
    only_call = calls[0]["tool_call_id"] if len(calls) == 1 else None
    results: list[Json] = []
    for result in given:
        content = _content(result["content"], links, notes)
        id = result.get("source_call_id", only_call)
        if same := next(
            (found for found in results if id is not None and found.get("source_call_id") == id), None
        ):
            same["content"] = _as_parts(same["content"]) + _as_parts(content)
        else:
            results.append({"content": content} | ({} if id is None else {"source_call_id": id}))
    return (
        body
        | ({"tool_calls": calls} if calls else {})
        | ({"observation": {"results": results}} if results else {})
    )


def failed_tool_calls(step: Json) -> list[str]:
    def is_marked(owner: Json) -> bool:
        extra = as_dict(owner.get("extra"))
        is_flagged = any(extra.get(name) is True for name in ("is_error", "tool_result_is_error"))
        return is_flagged or extra.get("status") == "error" or bool(as_str(extra.get("error")))

    results = (result for result in walk.results_of(step) if "source_call_id" in result)
    return [result["source_call_id"] for result in results if is_marked(result)]


def _as_parts(content: Any) -> list[Json]:
    return content if isinstance(content, list) else [{"type": "text", "text": content}]


def _content(content: Any, links: dict[str, str], notes: list[str]) -> Any:
    if isinstance(content, str):
        return content
    parts = []
    for part in content:
        path = part.get("source", {}).get("path", "")
        if part["type"] == "image" and path in links:
            parts.append(part | {"source": part["source"] | {"path": f"images/{links[path]}"}})
        elif part["type"] == "text":
            parts.append(part)
        else:
            parts.append({"type": "text", "text": f"[{part['type']}: {path[:200]}]"})
            if path not in links and not walk.is_url(path):
                notes.append(f"Its {part['type']} {path[:200]} was not among the imported files.")
    return parts
