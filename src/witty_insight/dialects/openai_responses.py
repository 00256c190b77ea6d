"""OpenAI Responses: whole, as server-sent events, or on a WebSocket."""

import re
from collections.abc import Iterator
from typing import Any

from msgspec.structs import replace

from witty_insight.dialects import common
from witty_insight.dialects.framing import Events
from witty_insight.dialects.openai_usage import read_billing, read_usage
from witty_insight.model.call import Billing, Reply, Request
from witty_insight.model.json_text import Json, as_count, as_dict, as_dicts, as_str, dumps
from witty_insight.model.message import (
    Attachment,
    Content,
    History,
    Image,
    Message,
    Part,
    Reasoning,
    Text,
    ToolCall,
    ToolResult,
)

NAME = "openai-responses"
PATH = re.compile(r"/responses(/compact)?$")

_RUN_BY_CLIENT = ("computer_call", "local_shell_call", "shell_call", "apply_patch_call")
_NOT_ARGUMENTS = (
    "type",
    "role",
    "id",
    "call_id",
    "status",
    "execution",
    "error",
    "output",
    "outputs",
    "result",
    "results",
    "caller",
    "created_by",
    "fingerprint",
    "pending_safety_checks",
)
_LAST_EVENTS = ("response.completed", "response.incomplete", "response.failed", "response.done")
# Where each kind of delta belongs in its item: a field, or a list of texts with the event's index into it.
_DELTAS = {
    "response.output_text.delta": ("message", "content", "content_index"),
    "response.refusal.delta": ("message", "content", "content_index"),
    "response.reasoning_text.delta": ("reasoning", "content", "content_index"),
    "response.reasoning.delta": ("reasoning", "content", "content_index"),
    "response.reasoning_summary_text.delta": ("reasoning", "summary", "summary_index"),
    "response.function_call_arguments.delta": ("function_call", "arguments", ""),
    "response.mcp_call_arguments.delta": ("mcp_call", "arguments", ""),
    "response.code_interpreter_call_code.delta": ("code_interpreter_call", "code", ""),
    "response.custom_tool_call_input.delta": ("custom_tool_call", "input", ""),
}


def is_request(fields: Json) -> bool:
    fields = _unwrapped(fields)
    has_input = "input" in fields and not isinstance(fields["input"], dict)
    has_input = has_input or "id" in as_dict(fields.get("prompt"))
    return has_input or "previous_response_id" in fields or fields.get("type") == "response.create"


def is_event(event: Json) -> bool:
    return as_str(event.get("type")).startswith("response.") or as_str(event.get("object")).startswith(
        "response"
    )


def _unwrapped(fields: Json) -> Json:
    return as_dict(fields.get("response")) or fields


def read_request(path: str, fields: Json) -> Request:
    fields = _unwrapped(fields)
    sent, conversation = fields.get("input"), fields.get("conversation")
    if isinstance(sent, str):
        history = History(History(), Message("user", tuple(common.texts(sent))))
    else:
        history = common.read_history(sent, _read_item)
    return Request(
        model=as_str(fields.get("model")),
        system=common.system_field(common.texts(fields.get("instructions"))),
        tools=tuple(_read_tools(fields.get("tools"))),
        history=history,
        previous_response_id=as_str(fields.get("previous_response_id")),
        server_conversation=as_str(as_dict(conversation).get("id") or conversation),
        generates=fields.get("generate") is not False,
        compacts=path.endswith("/compact") or common.last_item(sent).get("type") == "compaction_trigger",
        reasoning_effort=history.reasoning_effort or _effort_of(fields),
    )


def _effort_of(settings: Json) -> str:
    return as_str(as_dict(settings.get("reasoning")).get("effort"))


def _read_tools(tools: Any) -> Iterator[Json]:
    for tool in as_dicts(tools):
        if tool.get("type") == "namespace":
            yield from _read_tools(tool.get("tools"))
        else:
            spec = as_dict(tool.get("function")) or tool
            name = spec.get("name") or spec.get("server_label") or tool.get("type")
            yield common.function_tool(name, spec.get("description"), spec.get("parameters"))


def _read_item(item: Json) -> Message:
    kind = as_str(item.get("type")) or ("message" if "role" in item else "item_reference")
    # An item's id is the provider's only where the item is the model's.
    signature = common.signature_of(item.get("id"))
    call_id = as_str(item.get("call_id") or item.get("id"))
    match kind:
        case "message":
            role = common.role_of(item)
            return Message(role, _read_content(item.get("content")), signature if role == "assistant" else ())
        case "agent_message":
            return Message("peer", _read_content(item.get("content")))
        case "additional_tools":
            return Message("system", (), tools=tuple(_read_tools(item.get("tools"))))
        case "configuration_update":
            return Message("system", (), reasoning_effort=_effort_of(item))
        case "reasoning":
            thoughts = as_dicts(item.get("content")) or as_dicts(item.get("summary"))
            found = common.texts(*(thought.get("text") for thought in thoughts))
            return Message("assistant", tuple(Reasoning(text.text) for text in found))
        case "item_reference":
            return Message("assistant", (), signature)
        case "compaction" | "compaction_summary":
            return Message("user", (common.summary(None, item.get("encrypted_content")),))
        case "compaction_trigger":
            return Message("user", ())
        case "function_call":
            call = ToolCall(call_id, as_str(item.get("name")), common.arguments_of(item.get("arguments")))
            return Message("assistant", (call,), signature)
        case "custom_tool_call":
            call = ToolCall(call_id, as_str(item.get("name")), {"input": as_str(item.get("input"))})
            return Message("assistant", (call,), signature)
        case _ if kind.endswith("_output") or kind == "mcp_approval_response":
            result = ToolResult(
                as_str(item.get("approval_request_id")) or call_id,
                _read_output(item),
                is_error=item.get("status") == "failed",
            )
            on_server = item.get("execution") == "server" or kind == "program_output"
            return Message("assistant" if on_server else "user", (result,))
        case _:
            return Message("assistant", _read_built_in_call(kind, call_id, item), signature)


def _read_built_in_call(kind: str, call_id: str, item: Json) -> tuple[Part, ...]:
    """A call of a tool that OpenAI defines. If the server ran it, the item has the result too."""
    on_server = kind not in (*_RUN_BY_CLIENT, "mcp_approval_request") and item.get("execution") != "client"
    on_server = on_server or as_str(as_dict(item.get("environment")).get("type")).startswith("container")
    if "arguments" in item:
        arguments = common.arguments_of(item["arguments"])
    else:
        others = {
            name: value for name, value in item.items() if name not in _NOT_ARGUMENTS and value is not None
        }
        arguments = as_dict(item.get("action") or item.get("operation")) or others
    call = ToolCall(call_id, as_str(item.get("name")) or kind.removesuffix("_call"), arguments, on_server)
    if kind == "image_generation_call" and item.get("result"):
        return call, ToolResult(call_id, (Image("", as_str(item["result"])),))
    outcome = next(
        (item[name] for name in ("error", "output", "outputs", "results", "tools") if item.get(name)), None
    )
    if not on_server or outcome is None:
        return (call,)
    failed = bool(item.get("error")) or item.get("status") == "failed"
    return call, ToolResult(
        call_id, (Text(outcome if isinstance(outcome, str) else dumps(outcome)),), is_error=failed
    )


def _read_output(item: Json) -> tuple[Content, ...]:
    others = {name: value for name, value in item.items() if name in ("tools", "approve", "reason")}
    output = item.get("output", item.get("result", others))
    chunks = [output] if isinstance(output, dict) else as_dicts(output)
    if isinstance(output, str) or (chunks and all("type" in chunk for chunk in chunks)):
        return _read_content(output if isinstance(output, str) else chunks)
    return (Text(dumps(output)),) if output else ()


def _read_content(content: Any) -> tuple[Content, ...]:
    parts: list[Content] = [*common.texts(content)]
    for chunk in as_dicts(content):
        kind = as_str(chunk.get("type"))
        name = as_str(chunk.get("filename") or chunk.get("file_id"))
        if kind in ("input_image", "computer_screenshot"):
            parts.append(common.linked("image", as_str(chunk.get("image_url")), name))
        elif kind == "input_file":
            parts.append(common.linked("file", as_str(chunk.get("file_url") or chunk.get("file_data")), name))
        elif chunk.keys() & {"text", "refusal", "encrypted_content"}:
            parts += common.texts(chunk.get("text"), chunk.get("refusal"), chunk.get("encrypted_content"))
        else:
            parts.append(Attachment(kind or "content"))
    return tuple(parts)


class _Draft:
    """An output item. Its deltas count only if the stream never gives it whole."""

    def __init__(self, item: Json) -> None:
        self.item = item
        self.is_done = False
        self._fragments: dict[tuple[str, int | None], list[str]] = {}

    def add(self, field: str, index: int | None, fragment: str) -> None:
        self._fragments.setdefault((field, index), []).append(fragment)

    def whole(self) -> Json:
        item = dict(self.item)
        lists: dict[str, list[Json]] = {}
        for (field, index), fragments in self._fragments.items():
            if self.is_done and self.item.get(field):
                continue
            if index is None:
                item[field] = "".join(fragments)
            else:
                lists.setdefault(field, []).append({"text": "".join(fragments)})
        return item | lists


def read_reply(events: Events, fields: Json) -> Reply:
    response: Json = {}
    usage: Json = {}
    drafts: list[_Draft] = []
    by_key: dict[object, _Draft] = {}
    error = None
    finished = False

    def draft_for(event: Json, item: Json, item_id: Any) -> _Draft:
        """Servers name an item by its id or its index, and some keep neither steady."""
        keys = [
            key for key in (as_str(item_id), as_count(event.get("output_index"))) if key not in ("", None)
        ]
        draft = next((by_key[key] for key in keys if key in by_key), None)
        if draft is None and not keys and drafts:
            draft = drafts[-1]
        is_same = (
            draft
            and draft.item.get("type") == item.get("type")
            and (not draft.is_done or (keys and keys[0] == draft.item.get("id")))
        )
        if draft is None or not is_same or event["type"] == "response.output_item.added":
            draft = _Draft(item)
            drafts.append(draft)
        by_key.update(dict.fromkeys(keys, draft))
        return draft

    for event in events.items:
        kind = as_str(event.get("type"))
        if kind in _DELTAS:
            item_type, field, index = _DELTAS[kind]
            draft = draft_for(event, {"type": item_type, "role": "assistant"}, event.get("item_id"))
            draft.add(field, (as_count(event.get(index)) or 0) if index else None, as_str(event.get("delta")))
        elif kind in ("response.output_item.added", "response.output_item.done"):
            item = as_dict(event.get("item"))
            draft = draft_for(event, item, item.get("id"))
            draft.item, draft.is_done = item, kind.endswith(".done")
        elif snapshot := as_dict(event.get("response")) or (event if "output" in event else {}):
            response |= {name: value for name, value in snapshot.items() if value}
            common.merge_usage(usage, snapshot.get("usage"))
            finished = finished or kind in _LAST_EVENTS or (snapshot is event and events.done)
            if snapshot.get("error") or snapshot.get("status") == "failed" or kind == "response.failed":
                error = common.error_message(snapshot.get("error") or error or "The response failed.")
        elif kind == "error" or event.get("error"):
            error = common.error_message(event)
    # Some servers close with an empty or a shortened list of items.
    listed = as_dicts(response.get("output"))
    is_all = not drafts or (finished and len(listed) >= len(drafts))
    items = listed if is_all else [draft.whole() for draft in drafts]
    if response.get("object") == "response.compaction":
        items = [item for item in items if item.get("type") != "message"]
    messages = [_read_item({"role": "assistant", **item}) for item in items]
    is_queued = response.get("status") in ("queued", "in_progress") and events.done and len(events.items) == 1
    return Reply(
        id=as_str(response.get("id")),
        model=as_str(response.get("model")),
        message=Message(
            "assistant",
            tuple(part for message in messages for part in message.parts),
            tuple(signature for message in messages for signature in message.signatures),
        ),
        finish_reason=as_str(
            as_dict(response.get("incomplete_details")).get("reason") or (finished and response.get("status"))
        ),
        usage=read_usage(usage),
        billing=_with_searches(read_billing(usage, response.get("service_tier")), items),
        error=error,
        finished=finished,
        problems=("It ran in the background, and the reply that the agent fetched later is not recorded.",)
        if is_queued
        else (),
    )


def _with_searches(billing: Billing, items: list[Json]) -> Billing:
    """Opening a page, or looking through one, is no search and has no fee."""
    kinds = [
        item.get("type")
        for item in items
        if item.get("status") != "failed" and as_dict(item.get("action")).get("type") in (None, "search")
    ]
    return replace(
        billing,
        web_searches=billing.web_searches or kinds.count("web_search_call"),
        file_searches=billing.file_searches or kinds.count("file_search_call"),
    )
