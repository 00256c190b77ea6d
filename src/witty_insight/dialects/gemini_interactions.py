"""Gemini's Interactions, where a reply is a list of steps and the server may keep the history."""

import re
from typing import Any

from witty_insight.dialects import common, gemini
from witty_insight.dialects.events import Events
from witty_insight.dialects.gemini_grounding import billable_searches
from witty_insight.dialects.gemini_steps import CONTENT_TYPES, StreamedStep, read_step, read_tools
from witty_insight.dialects.unknown_events import unknown_events
from witty_insight.model.call import Billing, Reply, Request, Usage, total
from witty_insight.model.json_text import Json, as_count, as_dict, as_dicts, as_str
from witty_insight.model.message import History, Message, Part

NAME = "gemini-interactions"
PATH = re.compile(r"/v1\w*(/projects/[^/]+/locations/[^/]+)?/interactions$")

_EVENTS = (
    "interaction.created",
    "interaction.status_update",
    "interaction.completed",
    "step.start",
    "step.delta",
    "step.stop",
)
_UNDER_WAY = ("", "in_progress", "queued")
_IN_BACKGROUND = "It went on in the background, and its reply is not in this response."
_OLDER_REPLY = "Its reply is in `outputs`, a retired form that this release does not read."


def is_request(fields: Json) -> bool:
    return bool(fields.keys() & {"model", "agent"} and fields.keys() & {"input", "continuation_token"})


def is_event(event: Json) -> bool:
    if "event_type" in event:
        return event["event_type"] in _EVENTS
    return event.get("object") == "interaction" or ("status" in event and "steps" in event and "id" in event)


def _is_known(event: Json) -> bool:
    return is_event(event) if "event_type" in event else "status" in event


def read_request(path: str, fields: Json) -> Request:
    history = _read_input(fields.get("input"))
    return Request(
        model=as_str(fields.get("model") or fields.get("agent")).removeprefix("models/"),
        system=common.system_field(common.texts(fields.get("system_instruction"))),
        tools=read_tools(fields.get("tools")),
        history=gemini.resumed(history) if fields.get("continuation_token") else history,
        previous_response_id=as_str(fields.get("previous_interaction_id")),
        reasoning_effort=as_str(as_dict(fields.get("generation_config")).get("thinking_level")),
    )


def _read_input(sent: Any) -> History:
    """Reads `input`, which is a text, a list of steps, or the blocks of one message."""
    if isinstance(sent, str):
        sent = {"type": "text", "text": sent}
    items = [sent] if isinstance(sent, dict) else sent
    history = common.read_history(items, read_step)
    return _as_one_message(history) if common.last_item(items).get("type") in CONTENT_TYPES else history


def _as_one_message(blocks: History) -> History:
    parts: tuple[Part, ...] = ()
    node = blocks
    while node.previous and node.message:
        parts, node = node.message.parts + parts, node.previous
    return History(History(), Message("user", parts))


def read_reply(events: Events, fields: Json) -> Reply:
    interaction: Json = {}
    streamed: dict[int | None, StreamedStep] = {}
    unknown: list[Part] = [*unknown_events(events.items, _is_known, "event_type")]
    usage: Json = {}
    errors = [event["error"] for event in events.items if event.get("error")]
    for event in filter(_is_known, events.items):
        index, delta = as_count(event.get("index")), as_dict(event.get("delta"))
        match event.get("event_type"):
            case "step.start":
                streamed[index] = StreamedStep(as_dict(event.get("step")))
            case "step.delta":
                if index not in streamed or not streamed[index].add(delta):
                    unknown.append(common.unknown("delta", delta.get("type"), event))
                common.merge_usage(usage, as_dict(event.get("metadata")).get("total_usage"))
            case _:
                report = as_dict(event.get("interaction")) or event
                interaction |= {name: value for name, value in report.items() if value}
                common.merge_usage(usage, report.get("usage"))
    steps = [step.whole() for step in streamed.values()] or as_dicts(interaction.get("steps"))
    steps = _after_input(steps)
    messages = list(map(read_step, steps))
    status = as_str(interaction.get("status"))
    errors += as_dicts(interaction.get("errors")) if status == "failed" else []
    errors += [step["error"] for step in steps if step.get("type") == "model_output" and step.get("error")]
    errors += ["The interaction failed."] if status == "failed" else []
    is_pending = status in _UNDER_WAY[1:] and fields.get("background") is True and not streamed
    problems = [_IN_BACKGROUND] * is_pending + [_OLDER_REPLY] * ("outputs" in interaction and not steps)
    model = as_str(interaction.get("model")).removeprefix("models/")
    searches = _sum(usage.get("grounding_tool_count"), "count", type="google_search") or 0
    return Reply(
        id=as_str(interaction.get("id") or interaction.get("interaction_id")),
        model=model,
        message=Message(
            "assistant",
            (*(part for message in messages for part in message.parts), *unknown),
            tuple(signature for message in messages for signature in message.signatures),
        ),
        finish_reason="" if status in _UNDER_WAY else status,
        usage=_read_usage(usage),
        billing=Billing(
            service_tier=as_str(interaction.get("service_tier")),
            web_searches=billable_searches(model or as_str(fields.get("model")), searches),
        ),
        error=common.error_message(errors[0]) if errors else None,
        finished=is_pending or status not in _UNDER_WAY,
        problems=tuple(problems),
    )


def _after_input(steps: list[Json]) -> list[Json]:
    """The steps of the reply alone, since an interaction may list its input before them."""
    sent = [at for at, step in enumerate(steps) if step.get("type") in ("user_input", "function_result")]
    return steps[sent[-1] + 1 :] if sent else steps


def _sum(entries: Any, field: str, **wanted: str) -> int | None:
    matching = [entry for entry in as_dicts(entries) if all(entry.get(k) == v for k, v in wanted.items())]
    return total(*(as_count(entry.get(field)) for entry in matching))


def _read_usage(usage: Json) -> Usage:
    def count(*names: str) -> int | None:
        return total(*(as_count(usage.get(f"total_{name}_tokens")) for name in names))

    def audio(*names: str) -> int | None:
        lists = (usage.get(f"{name}_tokens_by_modality") for name in names)
        return total(*(_sum(entries, "tokens", modality="audio") for entries in lists))

    return Usage(
        prompt_tokens=count("input", "tool_use"),
        completion_tokens=count("output", "thought"),
        cached_tokens=count("cached"),
        reasoning_tokens=count("thought"),
        input_audio_tokens=audio("input", "tool_use"),
        cached_audio_tokens=audio("cached"),
        output_audio_tokens=audio("output"),
        output_image_tokens=_sum(usage.get("output_tokens_by_modality"), "tokens", modality="image"),
    )
