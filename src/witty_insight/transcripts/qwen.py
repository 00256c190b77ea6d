"""Qwen Code: a file for each session. Sub-agents and side calls are only in its telemetry lines."""

import re
from pathlib import PurePath

from witty_insight.dialects import common, gemini
from witty_insight.lineage.profile import Profile
from witty_insight.model.call import Usage
from witty_insight.model.json_text import Json, as_count, as_dict, as_dicts, as_str
from witty_insight.model.message import ToolCall
from witty_insight.model.step import CallError
from witty_insight.model.transcript import Identity
from witty_insight.transcripts.log import AgentLog, LoggedCall, LoggedThread, RecordTree, time_of, without

NAME = "qwen-code"
LACKS = "the requests as they were sent, and the tasks, tool ids and results of sub-agents"

_READ = {"user", "assistant", "tool_result", "system"}
_COUNTS = {
    "input_token_count": "promptTokenCount",
    "output_token_count": "candidatesTokenCount",
    "cached_content_token_count": "cachedContentTokenCount",
    "thoughts_token_count": "thoughtsTokenCount",
    "total_token_count": "totalTokenCount",
}
_SUBAGENT = re.compile(r"[^#]+#([^#]+)#\d+")
_MAIN = "########"
_NO_RESULTS = "The transcript has no results for a sub-agent's tool calls."


def companion(path: PurePath) -> PurePath | None:
    return None


def identify(opening: list[Json], path: PurePath) -> Identity | None:
    for record in opening:
        is_its_own = "parts" in as_dict(record.get("message")) or "systemPayload" in record
        if is_its_own and (session := as_str(record.get("sessionId"))):
            return Identity(agent=NAME, session=session, folder=as_str(record.get("cwd")))
    return None


def keep(record: Json) -> Json | None:
    payload = as_dict(record.get("systemPayload"))
    without(as_dict(record.get("toolCallResult")), "resultDisplay", "responseParts")
    if record.get("subtype") == "chat_compression":
        payload["compressedHistory"] = as_dicts(payload.get("compressedHistory"))[:1]
    elif record.get("subtype") in ("attribution_snapshot", "file_history_snapshot"):
        payload.clear()
    return record


def unknown_kind(record: Json) -> str:
    return "" if as_str(record.get("type")) in _READ else as_str(record.get("type"))


def read(records: list[Json], identity: Identity, profile: Profile) -> AgentLog:
    main, tree, now = LoggedThread(), RecordTree(), 0
    log, threads, seen = AgentLog(), {"": main}, set[str]()
    reported: list[LoggedCall] = []
    for record in records:
        now = time_of(record.get("timestamp"), now)
        if (key := as_str(record.get("uuid")) or f"{identity.id} {len(seen)}") in seen:
            continue
        seen.add(key)
        tree.add(key, as_str(record.get("parentUuid")))
        log.version = log.version or as_str(record.get("version"))
        log.branch = log.branch or as_str(record.get("gitBranch"))
        payload, parts = as_dict(record.get("systemPayload")), as_dict(record.get("message")).get("parts")
        match record.get("type"), record.get("subtype"):
            case "user" | "tool_result", subtype:
                is_typed = subtype in (None, "mid_turn_user_message")
                main.hear(key, now, gemini.read_parts("user", parts), profile, is_typed=is_typed)
            case "assistant", _:
                usage = gemini.read_usage(as_dict(record.get("usageMetadata")))
                call = _reported_as(usage, reported) or main.call(key, now)
                call.parts, call.is_side = list(gemini.read_parts("assistant", parts).parts), False
                call.model, call.usage = as_str(record.get("model")) or call.model, usage
                reported = []
            case _, "ui_telemetry":
                reported += _add_telemetry(threads, key, now, as_dict(payload.get("uiEvent")))
            case _, "chat_compression":
                summary = common.last_item(payload.get("compressedHistory")).get("parts")
                main.say(key, now, "summary", gemini.read_parts("user", summary).parts)
            case _, "custom_title":
                log.title = as_str(payload.get("customTitle"))
    tree.abandon_branches(main)
    log.threads = list(threads.values())
    return log


def _reported_as(usage: Usage, reported: list[LoggedCall]) -> LoggedCall | None:
    """A main call is reported in the telemetry first, where it looks like a side call."""
    return next((one for one in reversed(reported) if one.usage.prompt_tokens == usage.prompt_tokens), None)


def _add_telemetry(threads: dict[str, LoggedThread], key: str, at_ns: int, event: Json) -> list[LoggedCall]:
    """Returns the call, if it may be a main one."""
    prompt = as_str(event.get("prompt_id"))
    # The turn that follows a background agent's report still bears that agent's name.
    role, named = as_str(event.get("subagent_name")) * (_MAIN not in prompt), _SUBAGENT.fullmatch(prompt)
    if (name := named[1] if named else role) not in threads:
        threads[name] = LoggedThread(name, "side" if name.startswith("managed-") else "subagent", role)
    thread, kind = threads[name], as_str(event.get("event.name")).rpartition(".")[2]
    if kind == "tool_call" and name and thread.events and isinstance(last := thread.events[-1], LoggedCall):
        arguments = common.arguments_of(event.get("function_args"))
        last.parts.append(ToolCall("", as_str(event.get("function_name")), arguments))
        last.notes = (_NO_RESULTS,)
    if kind not in ("api_response", "api_error"):
        return []
    call = thread.call(key, at_ns)
    call.model, call.response_id = as_str(event.get("model")), as_str(event.get("response_id"))
    call.started_ns = max(0, at_ns - (as_count(event.get("duration_ms")) or 0) * 10**6)
    if kind == "api_error":
        cause = as_str(event.get("error_message") or event.get("error"))
        call.error = CallError(as_count(event.get("status_code")) or 0, cause)
        return []
    call.usage = gemini.read_usage({ours: event.get(theirs) for theirs, ours in _COUNTS.items()})
    call.parts, call.is_side = [*common.texts(event.get("response_text"))], not name
    return [] if name else [call]
