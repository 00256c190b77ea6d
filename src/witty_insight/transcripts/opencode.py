"""opencode: the rows of its database, or the JSON files of older versions, each as a record with a `table`.

A row is given again whenever it has changed, and the last copy stands.
"""

from collections import defaultdict
from pathlib import PurePath

from witty_insight.dialects import common
from witty_insight.lineage.profile import Profile
from witty_insight.model.call import Usage, total
from witty_insight.model.json_text import Json, as_count, as_dict, as_dicts, as_str
from witty_insight.model.message import Content, Reasoning, ToolCall, ToolResult, digest
from witty_insight.model.step import CallError
from witty_insight.model.transcript import Identity
from witty_insight.transcripts.log import AgentLog, LoggedThread, RecordTree, time_of, without

NAME = "opencode"
LACKS = "the requests as they were sent, the system prompt, and the calls for titles"

_READ = {"text", "reasoning", "tool", "file", "compaction", "subtask", "agent", "retry", ""}
_BOOKKEEPING = {"step-start", "step-finish", "snapshot", "patch"}


def companion(path: PurePath) -> PurePath | None:
    return None


def identify(opening: list[Json], path: PurePath) -> Identity | None:
    row = next((one for one in opening[:1] if one.get("table") == "session"), {})
    if not (id := as_str(row.get("id"))):
        return None
    parent = as_str(row.get("parentID"))
    return Identity(
        agent=NAME, session=parent or id, part=id * bool(parent), folder=as_str(row.get("directory"))
    )


def keep(record: Json) -> Json | None:
    state = as_dict(record.get("state"))
    if agent := as_str(as_dict(state.pop("metadata", None)).get("sessionId")):
        state["metadata"] = {"sessionId": agent}
    if isinstance(record.get("summary"), dict):
        del record["summary"]
    return None if as_str(record.get("type")) in _BOOKKEEPING else without(record, "metadata")


def unknown_kind(record: Json) -> str:
    return "" if as_str(record.get("type")) in _READ else as_str(record.get("type"))


def read(records: list[Json], identity: Identity, profile: Profile) -> AgentLog:
    thread, tree = LoggedThread(identity.part, "subagent" if identity.part else "main"), RecordTree()
    log, session, keys = AgentLog([thread]), Json(), dict[str, str]()
    messages, parts = list[Json](), defaultdict[str, list[Json]](list)
    for _, row in sorted({as_str(one.get("id")): one for one in records}.items()):
        if row.get("table") == "session":
            session = row
        else:
            (parts[as_str(row.get("messageID"))] if row.get("table") == "part" else messages).append(row)
    for message in sorted(messages, key=_created):
        id = as_str(message.get("id"))
        # A fork gives the messages new ids, and keeps their times.
        said = (
            as_str(part.get("text")) + as_str(part.get("callID"))
            for part in parts[id]
            if "synthetic" not in part
        )
        keys[id] = key = (
            f"{_created(message)} {digest(*said) if message.get('role') == 'user' else _parent(message, keys)}"
        )
        tree.add(key, keys.get(as_str(message.get("after")), "" if message.get("after") == "" else None))
        if message.get("role") == "user":
            _add_input(thread, key, _created(message), parts[id])
        else:
            _add_call(log, key, message, parts[id])
    tree.abandon_branches(thread)
    reverted = keys.get(as_str(as_dict(session.get("revert")).get("messageID")))
    thread.abandon(
        next((at for at, one in enumerate(thread.events) if one.key == reverted), len(thread.events))
    )
    log.version, title = as_str(session.get("version")), as_str(session.get("title"))
    log.title, log.other_names = title * (not title.startswith("New session - ")), {identity.part}
    return log


def _created(message: Json) -> int:
    return time_of(as_dict(message.get("time")).get("created"))


def _parent(message: Json, keys: dict[str, str]) -> str:
    return keys.get(as_str(message.get("parentID")), "")


def _content(part: Json) -> list[Content]:
    if part.get("type") == "file":
        return [
            common.at_url(
                as_str(part.get("mime")) or "file", as_str(part.get("url")), as_str(part.get("filename"))
            )
        ]
    return [*common.texts(part.get("text") or part.get("prompt"))]


def _add_input(thread: LoggedThread, key: str, at_ns: int, parts: list[Json]) -> None:
    shown = [part for part in parts if not part.get("ignored")]
    thread.say(
        key, at_ns, "query", [one for part in shown if not part.get("synthetic") for one in _content(part)]
    )
    thread.say(
        key, at_ns, "context", [one for part in shown if part.get("synthetic") for one in _content(part)]
    )


def _usage(tokens: Json) -> Usage:
    """opencode writes zeros where it got no counts. Only its later versions count reasoning apart from output."""
    cache, stated = as_dict(tokens.get("cache")), as_count(tokens.get("total"))
    reads, writes = as_count(cache.get("read")), as_count(cache.get("write"))
    output, reasoning = as_count(tokens.get("output")), as_count(tokens.get("reasoning"))
    if not (prompt := total(as_count(tokens.get("input")), reads, writes)):
        return Usage()
    is_apart = stated == total(prompt, output, reasoning) or (reasoning or 0) > (output or 0)
    return Usage(
        prompt_tokens=prompt,
        completion_tokens=total(output, reasoning) if is_apart else output,
        cached_tokens=reads,
        cache_write_tokens=writes,
        reasoning_tokens=reasoning or None,
    )


def _add_call(log: AgentLog, key: str, message: Json, parts: list[Json]) -> None:
    thread, error, usage = (
        log.threads[0],
        as_dict(message.get("error")),
        _usage(as_dict(message.get("tokens"))),
    )
    if (
        usage == Usage()
        and not error
        and not message.get("finish")
        and all(one.get("type") == "tool" for one in parts)
    ):
        # It has yet to begin, or it only holds a shell command that the user ran.
        return
    written = (as_dict(as_dict(one.get("state") or one).get("time")) for one in parts)
    ends = [
        time_of(one.get("start" if part.get("state") else "end"))
        for part, one in zip(parts, written, strict=True)
    ]
    call = thread.call(key, max([_created(message), *ends]))
    call.model, call.usage, call.finish_reason = (
        as_str(message.get("modelID")),
        usage,
        as_str(message.get("finish")),
    )
    call.is_side, call.is_stopped = message.get("summary") is True, error.get("name") == "MessageAbortedError"
    if error and not call.is_stopped:
        data = as_dict(error.get("data"))
        call.error = CallError(
            as_count(data.get("statusCode")) or 0, as_str(data.get("message") or error.get("name"))
        )
    for part in parts:
        if part.get("type") == "reasoning":
            call.parts += (Reasoning(one.text) for one in common.texts(part.get("text")))
        elif part.get("type") != "tool":
            call.parts += _content(part)
        else:
            id, state = as_str(part.get("callID")), as_dict(part.get("state"))
            call.parts.append(ToolCall(id, as_str(part.get("tool")), common.arguments_of(state.get("input"))))
            _add_result(log, key, id, state)
    if call.is_side:
        thread.say(key, call.at_ns, "summary", call.parts)


def _add_result(log: AgentLog, key: str, id: str, state: Json) -> None:
    if agent := as_str(as_dict(state.get("metadata")).get("sessionId")):
        log.subagents.setdefault(agent, id)
    if state.get("status") in ("completed", "error"):
        content: list[Content] = [*common.texts(state.get("output") or state.get("error"))]
        content += (one for file in as_dicts(state.get("attachments")) for one in _content(file))
        result = ToolResult(id, tuple(content), is_error=state["status"] == "error")
        log.threads[0].answer(key, time_of(as_dict(state.get("time")).get("end")), [result])
