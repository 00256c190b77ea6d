"""What is wrong with a document: first what makes it invalid ATIF, then what Harbor's validator lets pass."""

import json
import math
import re
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from pydantic import ValidationError

from witty_insight.atif import schema, walk
from witty_insight.model.json_text import Json

IMAGE_TYPES = {"image/png": "png", "image/jpeg": "jpg", "image/gif": "gif", "image/webp": "webp"}
_AUDIO_TYPE = re.compile(
    r"audio/(?:(?:x-)?(?:wav|mpeg|m4a|aac|flac|aiff)|mp3|mp4|mpga|ogg|webm|(?:vnd\.)?wave)", re.IGNORECASE
)
_AGENT_ONLY = ("model_name", "reasoning_effort", "reasoning_content", "tool_calls", "metrics")
_SUMMED = ("prompt_tokens", "completion_tokens", "cached_tokens", "cost_usd")
_WORDS = {"missing": "it is required", "extra_forbidden": "there is no such field in ATIF"}


class Fault(NamedTuple):
    path: str
    cause: str

    def __str__(self) -> str:
        return f"{self.path}: {self.cause}"


class Invalid(Exception):
    def __init__(self, faults: list[Fault]) -> None:
        more = f" (and {len(faults) - 1:,} more; `validate` lists them)" if faults[1:] else ""
        super().__init__(f"{faults[0]}{more}")
        self.faults = faults


def read(document: Any) -> Json:
    """Gives it without nulls, and with each value in its proper type. Raises Invalid."""
    if not isinstance(document, dict):
        raise Invalid([Fault("$", "a trajectory is a JSON object")])
    version = schema.version_of(document)
    try:
        tidy = schema.AtifTrajectory.model_validate(document, context=version).model_dump(exclude_none=True)
    except ValidationError as error:
        raise Invalid([_fault(found) for found in error.errors()]) from None
    if faults := [fault for home, one in walk.family(tidy) for fault in _broken_rules(one, home, version)]:
        raise Invalid(faults)
    return tidy


def _fault(error: Any) -> Fault:
    path = "$"
    for key in error["loc"]:
        if isinstance(key, str) and key.isidentifier():
            path += f".{key}"
        elif key not in (schema.TEXT_TAG, schema.PARTS_TAG):
            path += f"[{json.dumps(key)}]"
    cause = _WORDS.get(error["type"]) or error["msg"].removeprefix("Value error, ").replace("Input ", "it ")
    return Fault(re.sub(r"(?<=reasoning_effort)\.\w+$", "", path), cause[:1].lower() + cause[1:200])


def _broken_rules(document: Json, home: str, version: str) -> Iterator[Fault]:
    if version == "1.6" and "session_id" not in document:
        yield Fault(f"{home}.session_id", "it is required before ATIF v1.7")
    seen: set[str | None] = set()
    for at, child in enumerate(walk.embedded(document)):
        if child.get("trajectory_id") in {None, *seen}:
            yield Fault(f"{home}.subagent_trajectories[{at}].trajectory_id", "each needs one of its own")
        seen.add(child.get("trajectory_id"))
    for at, step in enumerate(document["steps"]):
        where = f"{home}.steps[{at}]"
        if step["step_id"] != at + 1:
            yield Fault(f"{where}.step_id", f"it should be {at + 1}, as steps count from 1")
        yield from _of_step(step, where, version)


def _of_step(step: Json, where: str, version: str) -> Iterator[Fault]:
    for name in _AGENT_ONLY:
        if name in step and step["source"] != "agent":
            yield Fault(f"{where}.{name}", "only an agent step may have it")
        elif name in step and name in ("metrics", "reasoning_content") and step.get("llm_call_count") == 0:
            yield Fault(f"{where}.{name}", "a step with an llm_call_count of 0 may not have it")
    calls = {None, *(call["tool_call_id"] for call in step.get("tool_calls", []))}
    for at, result in enumerate(walk.results_of(step)):
        if result.get("source_call_id") not in calls:
            yield Fault(
                f"{where}.observation.results[{at}].source_call_id", "no tool call of this step has it"
            )
    for path, ref in walk.subagent_refs(step, where):
        if version == "1.6" and "session_id" not in ref:
            yield Fault(f"{path}.session_id", "it is required before ATIF v1.7")
        elif version > "1.6" and not {"trajectory_id", "trajectory_path"} & ref.keys():
            yield Fault(path, "it needs a trajectory_id or a trajectory_path")
    for path, part in walk.parts_of(step, where):
        needed, barred = ("text", "source") if part["type"] == "text" else ("source", "text")
        if needed not in part or barred in part:
            yield Fault(path, f"a part of type {part['type']} has `{needed}` and no `{barred}`")
        elif part["type"] == "audio" and not _AUDIO_TYPE.fullmatch(part["source"]["media_type"].strip()):
            yield Fault(f"{path}.source.media_type", "it is no audio type that ATIF knows")
        elif part["type"] == "image" and part["source"]["media_type"] not in IMAGE_TYPES:
            yield Fault(f"{path}.source.media_type", f"it should be one of {', '.join(IMAGE_TYPES)}")
        elif part["type"] == "image" and "duration_sec" in part["source"]:
            yield Fault(f"{path}.source.duration_sec", "an image has none")


def inconsistencies(
    root: Json, subagents: Sequence[Json] = (), earlier: Sequence[Json] = ()
) -> Iterator[Fault]:
    """Takes what `read` gave, with the files of its sub-agents and all that came before its continuation."""
    for home, document in walk.family(root):
        seen: set[str] = set()
        for number, step in enumerate(document["steps"]):
            where, metrics = f"{home}.steps[{number}]", step.get("metrics", {})
            for at, call in enumerate(step.get("tool_calls", [])):
                if call["tool_call_id"] in seen:
                    yield Fault(f"{where}.tool_calls[{at}].tool_call_id", "an earlier tool call has it too")
                seen.add(call["tool_call_id"])
            for name in _SUMMED:
                if not metrics.get(name, 0) >= 0:
                    yield Fault(f"{where}.metrics.{name}", "it should be 0 or more")
            if metrics.get("cached_tokens", 0) > metrics.get("prompt_tokens", math.inf):
                yield Fault(f"{where}.metrics.cached_tokens", "it exceeds prompt_tokens, which includes it")
            for path, ref in walk.subagent_refs(step, where):
                if (
                    "trajectory_id" in ref
                    and "trajectory_path" not in ref
                    and not walk.embedded_target(document, ref)
                ):
                    yield Fault(f"{path}.trajectory_id", "no trajectory in subagent_trajectories has it")
        yield from _wrong_totals(document, home, *((subagents, earlier) if document is root else ((), ())))


def _wrong_totals(
    document: Json, home: str, subagents: Sequence[Json], earlier: Sequence[Json]
) -> Iterator[Fault]:
    """Producers differ on whether the totals cover sub-agents and earlier parts, so each reading is accepted."""
    final = document.get("final_metrics", {})
    with_subagents = [one for root in (document, *subagents) for _, one in walk.family(root)]
    whole = with_subagents + [one for root in earlier for _, one in walk.family(root)]
    for name in _SUMMED:
        own, *others = (_sum(documents, name) for documents in ([document], with_subagents, whole))
        total = final.get(f"total_{name}")
        sums = [found for found in (own, *others) if found is not None]
        if total is not None and sums and all(abs(total - found) > 1e-6 for found in sums if found < 1e300):
            yield Fault(
                f"{home}.final_metrics.total_{name}", f"it is {total}, and the steps add up to {sums[0]}"
            )
    if final.get("total_steps", count := len(document["steps"])) != count and "notes" not in document:
        yield Fault(
            f"{home}.final_metrics.total_steps", f"there are {count} steps, and no notes that explain it"
        )


def _sum(documents: list[Json], name: str) -> float | None:
    steps = (
        step for document in documents for step in document["steps"] if not step.get("is_copied_context")
    )
    values = [step["metrics"][name] for step in steps if name in step.get("metrics", {})]
    return round(sum(values), 10) if values else None
