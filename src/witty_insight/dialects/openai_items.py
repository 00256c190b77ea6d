"""The items that OpenAI's Responses and Realtime dialogues are made of."""

from collections.abc import Iterator
from typing import Any

from witty_insight.dialects import common
from witty_insight.model.json_text import Json, as_dict, as_dicts, as_str, dumps
from witty_insight.model.message import (
    Attachment,
    Citation,
    Content,
    Image,
    Message,
    Part,
    Reasoning,
    Text,
    ToolCall,
    ToolResult,
)

_RUN_BY_CLIENT = (
    "computer_call",
    "local_shell_call",
    "shell_call",
    "apply_patch_call",
    "mcp_approval_request",
)
_RUN_BY_SERVER = (
    *("web_search_call", "file_search_call", "code_interpreter_call", "image_generation_call"),
    *("mcp_call", "mcp_list_tools", "tool_search_call", "program", "multi_agent_call"),
)
_SERVER_RESULTS = ("program_output", "multi_agent_call_output")
_RESULTS = (
    *("function_call_output", "custom_tool_call_output", "computer_call_output", "local_shell_call_output"),
    *("shell_call_output", "apply_patch_call_output", "tool_search_output", "mcp_approval_response"),
    *_SERVER_RESULTS,
)
_NOT_ARGUMENTS = (
    *("type", "role", "id", "call_id", "status", "execution", "error", "output", "outputs", "result"),
    *("results", "caller", "created_by", "fingerprint", "pending_safety_checks"),
)
_TEXTS = (
    "",
    "text",
    "input_text",
    "output_text",
    "summary_text",
    "reasoning_text",
    "refusal",
    "encrypted_content",
)


def read_tools(tools: Any) -> Iterator[Json]:
    for tool in as_dicts(tools):
        if tool.get("type") == "namespace":
            yield from read_tools(tool.get("tools"))
        else:
            spec = as_dict(tool.get("function")) or tool
            name = spec.get("name") or spec.get("server_label") or tool.get("type")
            yield common.function_tool(name, spec.get("description"), spec.get("parameters"), tool)


def effort_of(settings: Json) -> str:
    return as_str(as_dict(settings.get("reasoning")).get("effort"))


def read_item(item: Json) -> Message:
    kind = as_str(item.get("type")) or ("message" if "role" in item else "item_reference")
    # Only the model's own items have an id from the provider, so only they get it as a signature.
    signature = common.signature_of(item.get("id"))
    call_id = as_str(item.get("call_id") or item.get("id"))
    match kind:
        case "message":
            role, parts = common.role_of(item), _read_content(item.get("content"))
            if role != "assistant":
                return Message(role, parts)
            return Message(role, (*common.joined_texts(parts), *_read_annotations(item)), signature)
        case "agent_message":
            return Message("peer", _read_content(item.get("content")))
        case "additional_tools":
            return Message("system", (), tools=tuple(read_tools(item.get("tools"))))
        case "configuration_update":
            return Message("system", (), reasoning_effort=effort_of(item))
        case "current_time_reminder" | "reasoning_deadline":
            # The server's own notes to the model.
            return Message("system", ())
        case "reasoning":
            thoughts = as_dicts(item.get("content")) or as_dicts(item.get("summary"))
            found = common.texts(*(thought.get("text") for thought in thoughts))
            return Message("assistant", tuple(Reasoning(text.text) for text in found))
        case "item_reference":
            return Message("assistant", (), signature, is_reference=bool(signature))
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
        case _ if kind in _RESULTS:
            answered = as_str(item.get("approval_request_id")) or call_id
            result = ToolResult(answered, _read_output(item), is_error=_has_failed(item))
            on_server = item.get("execution") == "server" or kind in _SERVER_RESULTS
            return Message("assistant" if on_server else "user", (result,))
        case _ if kind in _RUN_BY_CLIENT or kind in _RUN_BY_SERVER:
            return Message("assistant", _read_built_in_call(kind, call_id, item), signature)
        case _:
            return Message("system", (common.unknown("item", kind, item),))


def _has_failed(item: Json) -> bool:
    outcomes = (as_dict(chunk.get("outcome")) for chunk in as_dicts(item.get("output")))
    command_failed = any(ending.get("exit_code") or ending.get("type") == "timeout" for ending in outcomes)
    return bool(item.get("error")) or item.get("status") == "failed" or command_failed


def _read_built_in_call(kind: str, call_id: str, item: Json) -> tuple[Part, ...]:
    """A call of a tool that OpenAI defines. If the server ran it, the item has the result too."""
    on_server = kind in _RUN_BY_SERVER and item.get("execution") != "client"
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
        (item[name] for name in ("error", "output", "outputs", "results", "tools") if item.get(name)), ""
    )
    if not on_server or not (outcome or _has_failed(item)):
        return (call,)
    content = common.texts(outcome if isinstance(outcome, str) else dumps(outcome))
    return call, ToolResult(call_id, tuple(content), is_error=_has_failed(item))


def _read_output(item: Json) -> tuple[Content, ...]:
    others = {name: value for name, value in item.items() if name in ("tools", "approve", "reason")}
    output = item.get("output", item.get("result", others))
    chunks = [output] if isinstance(output, dict) else as_dicts(output)
    if isinstance(output, str) or (chunks and all("type" in chunk for chunk in chunks)):
        return common.contents(_read_content(output if isinstance(output, str) else chunks))
    return (Text(dumps(output)),) if output else ()


def _read_content(content: Any) -> tuple[Part, ...]:
    parts: list[Part] = [*common.texts(content)]
    for chunk in as_dicts(content):
        kind = as_str(chunk.get("type"))
        name = as_str(chunk.get("filename") or chunk.get("file_id"))
        if kind in ("input_image", "computer_screenshot"):
            parts.append(common.at_url("image", as_str(chunk.get("image_url")), name))
        elif kind == "input_file":
            parts.append(common.at_url("file", as_str(chunk.get("file_url") or chunk.get("file_data")), name))
        elif kind in ("input_audio", "output_audio", "audio"):
            parts += common.texts(chunk.get("transcript")) or [Attachment("audio")]
        elif kind in _TEXTS and (kind or "text" in chunk):
            parts += common.texts(chunk.get("text"), chunk.get("refusal"), chunk.get("encrypted_content"))
        else:
            parts.append(common.unknown("content part", kind, chunk))
    return tuple(parts)


def _read_annotations(item: Json) -> Iterator[Part]:
    for chunk in as_dicts(item.get("content")):
        for note in as_dicts(chunk.get("annotations")):
            if note.get("type") == "url_citation":
                yield Citation(url=as_str(note.get("url")), title=as_str(note.get("title")))
            elif note.get("type") in ("file_citation", "container_file_citation", "file_path"):
                yield Citation(title=as_str(note.get("filename") or note.get("file_id")))
            else:
                yield common.unknown("annotation", note.get("type"), note)
