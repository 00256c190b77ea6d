"""Gemini CLI: a file for each session and each sub-agent, in which a message is written again as it changes."""

from collections.abc import Iterable, Iterator
from itertools import pairwise
from pathlib import PurePath

from witty_insight.dialects import common, gemini
from witty_insight.lineage.profile import Profile
from witty_insight.model.json_text import Json, as_dict, as_dicts, as_str
from witty_insight.model.message import Message, Part, Reasoning, Role, Text, ToolCall
from witty_insight.model.step import CallError
from witty_insight.model.transcript import Identity
from witty_insight.transcripts.log import AgentLog, LoggedCall, LoggedThread, Remark, time_of, without

NAME = "gemini-cli"
LACKS = "the requests as they were sent, the calls' durations, and the calls that route a query or write a summary"

_READ = {"user", "gemini", "info", "warning", "error", ""}
_COUNTS = {
    "input": "promptTokenCount",
    "output": "candidatesTokenCount",
    "cached": "cachedContentTokenCount",
    "thoughts": "thoughtsTokenCount",
    "tool": "toolUsePromptTokenCount",
    "total": "totalTokenCount",
}
# The messages that a compaction keeps are written again within this time of its summary.
_RESTATING_NS = 50 * 10**6


def companion(path: PurePath) -> PurePath | None:
    chats = next((folder for folder in path.parents[:3] if folder.name == "chats"), None)
    return chats and chats.with_name(".project_root")


def identify(opening: list[Json], path: PurePath) -> Identity | None:
    folder = as_str(opening[0].get("companion")).strip() if opening else ""
    header = next((one for one in opening[:2] if as_str(one.get("sessionId")) and "projectHash" in one), None)
    if header is None:
        has_lost_header = path.name.startswith("session-") and any(
            one.get("type") == "gemini" for one in opening
        )
        return Identity(agent=NAME, session=path.stem, folder=folder) if has_lost_header else None
    session = header["sessionId"]
    if header.get("kind") == "subagent" and path.parent.parent.name == "chats":
        return Identity(agent=NAME, session=path.parent.name, part=session, folder=folder)
    return Identity(agent=NAME, session=session, folder=folder)


def keep(record: Json) -> Json | None:
    if "$set" in record:
        changes = without(as_dict(record["$set"]), "lastUpdated")
        if "messages" in changes:
            # The list repeats the history. Only a summary, or the opening context, is new in it.
            changes["messages"] = [
                one for one in as_dicts(changes["messages"])[:2] if one.get("type") == "user"
            ]
        return record if changes else None
    for tool in as_dicts(record.get("toolCalls")):
        without(tool, "resultDisplay", "description", "displayName", "renderOutputAsMarkdown")
    return None if "$patch" in record else without(record, "lastUpdated")


def unknown_kind(record: Json) -> str:
    return "" if as_str(record.get("type")) in _READ else as_str(record.get("type"))


def read(records: list[Json], identity: Identity, profile: Profile) -> AgentLog:
    thread = LoggedThread(identity.part)
    log, now, summarised_ns = AgentLog([thread]), 0, 0
    latest = {as_str(one.get("id")): one for one in records}
    starts: dict[str, int] = {}
    restated_ids = set(_restated(latest.values()))
    for record in records:
        changes = as_dict(record.get("$set")) or record
        thread.kind = "subagent" if changes.get("kind") == "subagent" else thread.kind
        log.title = as_str(changes.get("summary")) or log.title
        log.other_names.add(as_str(changes.get("sessionId")))
        now = time_of(record.get("timestamp") or record.get("startTime"), now)
        if (target := as_str(record.get("$rewindTo"))) in starts:
            thread.abandon(starts[target])
        for restated in as_dicts(changes.get("messages")):
            if (id := as_str(restated.get("id"))) not in latest and id not in starts:
                starts[id], parts = len(thread.events), _content("user", restated.get("content"))
                at_ns = time_of(restated.get("timestamp"), now)
                thread.say(
                    f"{identity.id} {id}", at_ns, "summary" if _is_summary(parts) else "context", parts.parts
                )
        if not (id := as_str(record.get("id"))) or id in starts:
            continue
        starts[id], record = len(thread.events), latest[id]
        # The opening context has the same id in every session.
        key = f"{id} {now}"
        is_restated = now - summarised_ns < _RESTATING_NS or id in restated_ids
        if record.get("type") == "user":
            _add_input(thread, key, now, record, profile, is_restated=is_restated)
            is_summary = any(
                isinstance(one, Remark) and one.kind == "summary" for one in thread.events[starts[id] :]
            )
            summarised_ns = now if is_summary else summarised_ns
        elif record.get("type") == "gemini" and (record.get("model") or record.get("tokens")):
            _add_call(log, key, now, record)
        elif record.get("type") == "error" and (text := as_str(record.get("content"))).startswith(
            "[API Error"
        ):
            thread.call(key, now).error = CallError(0, text)
        elif record.get("content") == "Request cancelled.":
            thread.stop(key, now)
    return log


def _restated(messages: Iterable[Json]) -> Iterator[str]:
    """A compaction or a checkpoint writes a history again at one instant, with replies that name no model."""
    for one, following in pairwise(messages):
        is_copy = following.get("type") == "gemini" and not (
            following.get("model") or following.get("tokens")
        )
        if is_copy and time_of(following.get("timestamp")) - time_of(one.get("timestamp")) < _RESTATING_NS:
            yield as_str(one.get("id"))


def _content(role: Role, content: object) -> Message:
    listed = content if isinstance(content, list) else [content]
    return gemini.read_parts(role, [{"text": part} if isinstance(part, str) else part for part in listed])


def _is_summary(message: Message) -> bool:
    return message.text.startswith(("<state_snapshot>", "<scratchpad>"))


def _add_input(
    thread: LoggedThread, key: str, at_ns: int, record: Json, profile: Profile, *, is_restated: bool
) -> None:
    message, typed = _content("user", record.get("content")), _content("user", record.get("displayContent"))
    if _is_summary(message) or (is_restated and "<state_snapshot>" in message.text):
        thread.say(key, at_ns, "summary", message.parts)
    elif is_restated:
        asked = {tool.id for one in thread.events if isinstance(one, LoggedCall) for tool in one.tool_calls}
        thread.answer(key, at_ns, [one for one in message.parts if getattr(one, "call_id", "") in asked])
    elif typed.parts:
        thread.say(key, at_ns, "query", typed.parts)
        thread.say(key, at_ns, "context", [part for part in message.parts if part not in typed.parts])
    elif message.text.startswith("/"):
        thread.say(key, at_ns, "command", message.parts)
    else:
        thread.hear(key, at_ns, message, profile)


def _add_call(log: AgentLog, key: str, at_ns: int, record: Json) -> None:
    thread, tokens, tools = log.threads[0], as_dict(record.get("tokens")), as_dicts(record.get("toolCalls"))
    call = thread.call(key, at_ns)
    call.model = as_str(record.get("model"))
    call.usage = gemini.read_usage(
        {_COUNTS[name]: count for name, count in tokens.items() if name in _COUNTS}
    )
    thoughts = (
        common.texts(one.get("subject"), one.get("description")) for one in as_dicts(record.get("thoughts"))
    )
    parts: list[Part] = [Reasoning("\n".join(part.text for part in one)) for one in thoughts if one]
    parts += (part for part in _content("assistant", record.get("content")).parts if isinstance(part, Text))
    call.parts = parts + [
        ToolCall(as_str(tool.get("id")), as_str(tool.get("name")), common.arguments_of(tool.get("args")))
        for tool in tools
    ]
    for tool in tools:
        ended_ns = time_of(tool.get("timestamp"), at_ns)
        thread.answer(key, ended_ns, _content("user", tool.get("result")).parts)
        if agent := as_str(tool.get("agentId")):
            log.subagents[agent] = as_str(tool.get("id"))
