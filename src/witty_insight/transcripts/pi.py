"""Pi: a file for each session, whose entries form a tree."""

from pathlib import PurePath

from witty_insight.dialects import common
from witty_insight.lineage.profile import Profile
from witty_insight.model.call import Usage, total
from witty_insight.model.json_text import Json, as_count, as_dict, as_dicts, as_str
from witty_insight.model.message import Part, Reasoning, Text, ToolCall, ToolResult
from witty_insight.model.step import CallError
from witty_insight.model.transcript import Identity
from witty_insight.transcripts.log import (
    AgentLog,
    LoggedCall,
    LoggedResult,
    LoggedThread,
    RecordTree,
    Stop,
    id_in_name,
    time_of,
    without,
)

NAME = "pi"
LACKS = (
    "the requests as they were sent, the system prompt, and in older versions the calls that write a summary"
)

_READ = {
    *("session", "session_info", "message", "compaction", "branch_summary", "custom_message"),
    *("model_change", "thinking_level_change", "custom", "label"),
}


def companion(path: PurePath) -> PurePath | None:
    return None


def identify(opening: list[Json], path: PurePath) -> Identity | None:
    header = next((one for one in opening[:1] if one.get("type") == "session" and "cwd" in one), {})
    session = as_str(header.get("id"))
    if not session and any("parentId" in one and as_str(one.get("type")) in _READ for one in opening):
        session = id_in_name(path)
    return Identity(agent=NAME, session=session, folder=as_str(header.get("cwd"))) if session else None


def keep(record: Json) -> Json | None:
    for block in as_dicts(without(as_dict(record.get("message")), "details").get("content")):
        without(block, "textSignature", "thinkingSignature", "thoughtSignature")
    return record


def unknown_kind(record: Json) -> str:
    return "" if as_str(record.get("type")) in _READ else as_str(record.get("type"))


def read(records: list[Json], identity: Identity, profile: Profile) -> AgentLog:
    thread, tree, now, effort, model = LoggedThread(), RecordTree(), 0, "", ""
    log, times = AgentLog([thread]), dict[str, int]()
    for number, record in enumerate(records):
        now, id = time_of(record.get("timestamp"), now), as_str(record.get("id")) or str(number)
        if id in times:
            continue
        # An entry's id has only eight digits, so its time is part of its key.
        key, parent, times[id] = f"{id} {now}", as_str(record.get("parentId")), now
        tree.add(key, parent and f"{parent} {times.get(parent)}" if "parentId" in record else None)
        message = as_dict(record.get("message"))
        match message.get("role") or record.get("type"):
            case "user":
                thread.say(key, now, "query", _parts(message.get("content")))
            case "assistant":
                before = thread.events[-1] if thread.events else None
                _fill(call := thread.call(key, now), message)
                call.reasoning_effort, model = effort, call.model
                # After a tool was stopped, Pi writes an empty reply and makes no call.
                was_stopped = isinstance(before, LoggedResult) and before.result.is_error and call.is_stopped
                if was_stopped and not call.parts and call.usage == Usage():
                    thread.events[-1] = Stop(key, now)
            case "toolResult":
                content, has_failed = (
                    common.contents(_parts(message.get("content"))),
                    message.get("isError") is True,
                )
                thread.answer(
                    key, now, [ToolResult(_tool_id(message.get("toolCallId")), content, "", has_failed)]
                )
            case "bashExecution" if not message.get("excludeFromContext"):
                ran = f"$ {as_str(message.get('command'))}\n{as_str(message.get('output'))}"
                thread.say(key, now, "context", [Text(ran)])
            case "custom_message":
                thread.say(key, now, "context", _parts(record.get("content")))
            case "compaction" | "branch_summary" as kind:
                if "usage" in record:
                    side = thread.call(key, now)
                    side.usage, side.is_side, side.model = _usage(as_dict(record["usage"])), True, model
                summary = common.texts(record.get("summary"))
                thread.say(key, now, "summary" if kind == "compaction" else "context", summary)
            case "thinking_level_change":
                effort = as_str(record.get("thinkingLevel"))
            case "session_info":
                log.title = as_str(record.get("name"))
    tree.abandon_branches(thread)
    return log


def _tool_id(value: object) -> str:
    """For OpenAI's Responses, Pi joins the id of the call to that of its item."""
    return as_str(value).partition("|")[0]


def _parts(content: object) -> list[Part]:
    parts: list[Part] = [*common.texts(content)]
    for block in as_dicts(content):
        match block.get("type"):
            case "text":
                parts += common.texts(block.get("text"))
            case "thinking":
                parts += (Reasoning(one.text) for one in common.texts(block.get("thinking")))
            case "image":
                parts.append(common.embedded(as_str(block.get("mimeType")), as_str(block.get("data"))))
            case "toolCall":
                arguments = common.arguments_of(block.get("arguments"))
                parts.append(ToolCall(_tool_id(block.get("id")), as_str(block.get("name")), arguments))
            case kind:
                parts.append(common.unknown("block", kind, block))
    return parts


def _usage(counts: Json) -> Usage:
    """Pi writes zeros where it got no counts."""
    fresh, reads, writes = (as_count(counts.get(name)) for name in ("input", "cacheRead", "cacheWrite"))
    if not (prompt := total(fresh, reads, writes)):
        return Usage()
    output = as_count(counts.get("output"))
    return Usage(
        prompt_tokens=prompt, completion_tokens=output, cached_tokens=reads, cache_write_tokens=writes or None
    )


def _fill(call: LoggedCall, message: Json) -> None:
    call.model, call.response_id = as_str(message.get("model")), as_str(message.get("responseId"))
    call.parts, call.usage = _parts(message.get("content")), _usage(as_dict(message.get("usage")))
    call.started_ns, call.finish_reason = time_of(message.get("timestamp")), as_str(message.get("stopReason"))
    call.is_stopped = call.finish_reason == "aborted"
    if call.finish_reason == "error":
        call.error = CallError(0, as_str(message.get("errorMessage")))
