"""Gemini's generateContent, also on Vertex and inside Code Assist's wrapper."""

import re
from collections.abc import Iterator
from itertools import groupby
from typing import Any

from msgspec.structs import replace

from witty_insight.dialects import common
from witty_insight.dialects.events import Events
from witty_insight.dialects.gemini_arguments import with_whole_calls
from witty_insight.dialects.gemini_grounding import Grounding, billable_searches
from witty_insight.dialects.unknown_events import unknown_events
from witty_insight.model.call import Billing, Reply, Request, Usage, total
from witty_insight.model.json_text import Json, as_count, as_dict, as_dicts, as_str, dumps
from witty_insight.model.message import (
    Content,
    History,
    Message,
    Part,
    Reasoning,
    Role,
    Text,
    ToolCall,
    ToolResult,
)

NAME = "gemini"
PATH = re.compile(r":(streamG|g)enerateContent$")

_CODE_TOOL = "code_execution"
_NOT_CONTENT = re.compile(r"^thought|^media|Metadata$")
_RESULT_WRAPPERS = {"output", "result", "error", "content", "return_value"}
# What a client sends in place of a signature that it does not have.
_NO_SIGNATURE = "skip_thought_signature_validator"

_EVENT_FIELDS = {"candidates", "usageMetadata", "promptFeedback", "responseId", "modelVersion", "modelStatus"}
_REFUSALS = re.compile(r"SAFETY|RECITATION|BLOCKLIST|PROHIBITED_CONTENT|SPII|MODEL_ARMOR")


def is_request(fields: Json) -> bool:
    return "contents" in _unwrapped(fields, "request")


def is_event(event: Json) -> bool:
    return bool(_unwrapped(event, "response").keys() & {"candidates", "usageMetadata", "promptFeedback"})


def _unwrapped(value: Json, key: str) -> Json:
    return as_dict(value.get(key)) or value


def _camel(value: Any) -> Json:
    """An object with its keys in camel case. The API accepts its field names in snake case too."""
    return {
        re.sub(r"_(.)", lambda found: found[1].upper(), key) if "_" in key else key: item
        for key, item in as_dict(value).items()
    }


def _objects(value: Any) -> list[Json]:
    """A value as a list of objects. The API accepts one object in place of a list."""
    return [_camel(item) for item in ([value] if isinstance(value, dict) else as_dicts(value))]


def read_request(path: str, fields: Json) -> Request:
    request = _camel(_unwrapped(fields, "request"))
    in_path = re.search(r"/([^/:]+):\w+$", path)
    contents, system = request.get("contents"), request.get("systemInstruction")
    history = common.read_history([contents] if isinstance(contents, dict) else contents, _read_content)
    settings = _camel(request.get("generationConfig"))
    resumes = request.get("continuationToken") or settings.get("continuationToken")
    return Request(
        model=as_str(fields.get("model")).removeprefix("models/") or (in_path[1] if in_path else ""),
        system=common.system_field(
            [*common.texts(system), *read_parts("system", as_dict(system).get("parts")).parts]
        ),
        tools=tuple(_read_tools(request.get("tools"))),
        history=resumed(history) if resumes else history,
        reasoning_effort=as_str(_camel(settings.get("thinkingConfig")).get("thinkingLevel")).lower(),
    )


def resumed(history: History) -> History:
    """Adds an empty reply for the one that a continuation token resumes, so that the query is not new again."""
    return History(history, Message("assistant", ()))


def _read_tools(tools: Any) -> Iterator[Json]:
    for tool in _objects(tools):
        for spec in _objects(tool.get("functionDeclarations")):
            schema = spec.get("parametersJsonSchema") or _json_schema(spec.get("parameters"))
            yield common.function_tool(spec.get("name"), spec.get("description"), schema)
        yield from (common.function_tool(name, None, None) for name in tool if name != "functionDeclarations")


def _json_schema(schema: Any) -> Any:
    """Converts one of Gemini's own schemas, which write types in capitals, to JSON Schema."""
    if isinstance(schema, list):
        return [_json_schema(item) for item in schema]
    if not isinstance(schema, dict):
        return schema
    return {
        key: value.lower() if key == "type" and isinstance(value, str) else _json_schema(value)
        for key, value in schema.items()
    }


def _read_content(item: Json) -> Message:
    return read_parts(common.role_of(item), item.get("parts"))


def read_parts(role: Role, wire_parts: Any) -> Message:
    parts: list[Part] = []
    signatures: tuple[str, ...] = ()
    for part in _objects(wire_parts):
        parts += _read_part(part)
        # Clients drop thoughts, and the signatures that came on them.
        if not part.get("thought") and part.get("thoughtSignature") != _NO_SIGNATURE:
            signatures += common.signature_of(part.get("thoughtSignature"))
    return Message(role, tuple(parts), signatures)


def _read_part(part: Json) -> list[Part]:
    if call := as_dict(part.get("functionCall")):
        return [
            ToolCall(as_str(call.get("id")), as_str(call.get("name")), common.arguments_of(call.get("args")))
        ]
    if result := as_dict(part.get("functionResponse")):
        return [_read_result(result)]
    if code := as_dict(part.get("executableCode")):
        arguments = {name: value for name, value in code.items() if name != "id"}
        return [ToolCall(as_str(code.get("id")), _CODE_TOOL, arguments, on_server=True)]
    if outcome := as_dict(part.get("codeExecutionResult")):
        failed = outcome.get("outcome") not in (None, "OUTCOME_OK")
        output = tuple(common.texts(outcome.get("output")))
        return [ToolResult(as_str(outcome.get("id")), output, _CODE_TOOL, failed)]
    if call := _camel(part.get("toolCall")):
        name = as_str(call.get("toolName")) or as_str(call.get("toolType")).lower()
        return [ToolCall(as_str(call.get("id")), name, common.arguments_of(call.get("args")), on_server=True)]
    if result := as_dict(part.get("toolResponse")):
        return [_read_result(result)]
    if inline := _camel(part.get("inlineData")):
        return [common.embedded(as_str(inline.get("mimeType")), as_str(inline.get("data")))]
    if file := _camel(part.get("fileData")):
        return [common.at_url(as_str(file.get("mimeType")) or "file", as_str(file.get("fileUri")))]
    if "text" in part:
        return [
            Reasoning(found.text) if part.get("thought") else found for found in common.texts(part["text"])
        ]
    if heard := as_dict(part.get("audioTranscription")):
        return [*common.texts(heard.get("text"))]
    names = [name for name, value in part.items() if _is_content(name, value)]
    return [common.unknown("part", names[0], part)] if names else []


def _is_content(name: str, value: Any) -> bool:
    """Some clients write every field of a part, and leave the unused ones empty."""
    return bool(value) and not _NOT_CONTENT.search(name)


def _read_result(result: Json) -> ToolResult:
    """Reads a tool's result. The API demands an object, so clients wrap a tool's text under one key."""
    response = result.get("response")
    values = as_dict(response)
    match list(values.items()):
        case [(key, str(wrapped))] if key in _RESULT_WRAPPERS:
            response = wrapped
    text = response if response is None or isinstance(response, str) else dumps(response)
    content: list[Content] = [*common.texts(text)]
    content += common.contents(read_parts("user", result.get("parts")).parts)
    return ToolResult(
        as_str(result.get("id")), tuple(content), as_str(result.get("name")), bool(values.get("error"))
    )


def read_reply(events: Events, fields: Json) -> Reply:
    items = [_unwrapped(wrapped, "response") for wrapped in events.items]
    candidates: dict[int, list[Json]] = {}
    usage: Json = {}
    feedback: Json = {}
    id = model = ""
    error = None
    for event in items:
        id = id or as_str(event.get("responseId"))
        model = model or as_str(event.get("modelVersion")).removeprefix("models/")
        common.merge_usage(usage, event.get("usageMetadata"))
        feedback |= as_dict(event.get("promptFeedback"))
        if event.get("error"):
            error = common.error_message(event)
        for chunk in as_dicts(event.get("candidates")):
            candidates.setdefault(as_count(chunk.get("index")) or 0, []).append(chunk)
    chunks, *others = [candidates[index] for index in sorted(candidates)] or [[]]
    ending = next((chunk for chunk in reversed(chunks) if _finish_reason(chunk)), {})
    if blocked := as_str(feedback.get("blockReason")):
        error = f"The prompt was blocked: {blocked}"
    message = _read_candidate(chunks)
    unknown = unknown_events(items, lambda event: event.keys() & _EVENT_FIELDS)
    queries = sum(len(Grounding(candidate).queries) for candidate in candidates.values())
    return Reply(
        id=id,
        model=model,
        message=replace(message, parts=(*message.parts, *unknown)),
        alternatives=tuple(map(_read_candidate, others)),
        finish_reason=_finish_reason(ending),
        finish_detail=_finish_detail(ending) or _finish_detail(feedback),
        refused=bool(blocked or _REFUSALS.search(_finish_reason(ending))),
        usage=read_usage(usage),
        billing=Billing(
            service_tier=as_str(usage.get("serviceTier") or usage.get("trafficType")).removeprefix(
                "TRAFFIC_TYPE_"
            ),
            web_searches=billable_searches(model, queries),
        ),
        error=error,
        finished=events.done or bool(ending),
    )


def _finish_reason(chunk: Json) -> str:
    reason = as_str(chunk.get("finishReason"))
    return "" if reason == "FINISH_REASON_UNSPECIFIED" else reason


def _finish_detail(ending: Json) -> str:
    """Why a reply was stopped, from a candidate's last chunk or from the feedback on the prompt."""
    harms = [
        as_str(harm.get("category")) for harm in as_dicts(ending.get("safetyRatings")) if harm.get("blocked")
    ]
    return as_str(ending.get("finishMessage") or ending.get("blockReasonMessage")) or ", ".join(harms)


def _read_candidate(chunks: list[Json]) -> Message:
    wire_parts = [part for chunk in chunks for part in as_dicts(as_dict(chunk.get("content")).get("parts"))]
    message, grounding = read_parts("assistant", with_whole_calls(wire_parts)), Grounding(chunks)
    parts = [*_joined(message), *grounding.tool_runs(message.tool_calls), *grounding.citations()]
    return replace(message, parts=tuple(_with_server_ids(parts)))


def _joined(message: Message) -> list[Part]:
    """Joins the texts and thoughts that a stream has cut into one part for each chunk."""
    parts: list[Part] = []
    for kind, run in groupby(message.parts, key=type):
        if kind is Text or kind is Reasoning:
            text = "".join(part.text for part in run if isinstance(part, Text | Reasoning))
            parts.append(Text(text) if kind is Text else Reasoning(text))
        else:
            parts += run
    return parts


def _with_server_ids(parts: list[Part]) -> Iterator[Part]:
    """Gives matching ids to each server tool's call and result, which the wire may pair only by their order."""
    id = ""
    for position, part in enumerate(parts):
        if isinstance(part, ToolCall) and part.on_server:
            id = part.id or f"{part.name}_{position}"
            yield replace(part, id=id)
        elif isinstance(part, ToolResult):
            yield replace(part, call_id=part.call_id or id)
        else:
            yield part


def read_usage(usage: Json) -> Usage:
    prompt = total(as_count(usage.get("promptTokenCount")), as_count(usage.get("toolUsePromptTokenCount")))
    answer, thoughts = as_count(usage.get("candidatesTokenCount")), as_count(usage.get("thoughtsTokenCount"))
    thoughts_are_in = answer is not None and as_count(usage.get("totalTokenCount")) == total(prompt, answer)
    return Usage(
        prompt_tokens=prompt,
        completion_tokens=answer if thoughts_are_in else total(answer, thoughts),
        cached_tokens=as_count(usage.get("cachedContentTokenCount")),
        reasoning_tokens=thoughts,
        input_audio_tokens=_tokens_of("AUDIO", usage, "promptTokensDetails", "toolUsePromptTokensDetails"),
        cached_audio_tokens=_tokens_of("AUDIO", usage, "cacheTokensDetails"),
        output_audio_tokens=_tokens_of("AUDIO", usage, "candidatesTokensDetails"),
        output_image_tokens=_tokens_of("IMAGE", usage, "candidatesTokensDetails"),
    )


def _tokens_of(modality: str, usage: Json, *names: str) -> int | None:
    details = [detail for name in names for detail in as_dicts(usage.get(name))]
    return total(
        *(as_count(detail.get("tokenCount")) for detail in details if detail.get("modality") == modality)
    )
