"""Claude Code: a file for each session and each sub-agent, with a line for each block of a reply."""

import re
from pathlib import PurePath

from witty_insight.dialects import anthropic, common
from witty_insight.lineage.profile import Profile
from witty_insight.model.call import Usage
from witty_insight.model.json_text import Json, as_count, as_dict, as_dicts, as_str, loads_start
from witty_insight.model.message import Message, Text
from witty_insight.model.step import CallError
from witty_insight.model.transcript import Identity
from witty_insight.transcripts.log import (
    UUID,
    AgentLog,
    LoggedCall,
    LoggedThread,
    RecordTree,
    Setup,
    time_of,
    without,
)

NAME = "claude-code"
LACKS = "the requests as they were sent, the calls' durations, and side calls such as those for titles"

_READ = {"user", "assistant", "system", "attachment", "progress", "api-request-shape", "queue-operation", ""}
_TITLES = {"summary": "summary", "ai-title": "aiTitle", "custom-title": "customTitle"}
_BOOKKEEPING = {
    *("api-request", "api-request-blob", "api-request-route", "atis-latch", "cost-state", "tools-used"),
    *("file-history-snapshot", "attribution-snapshot", "last-prompt", "mode", "tag"),
    *("permission-mode", "agent-name", "agent-color", "agent-setting", "worktree-state", "pr-link"),
}
_SIDE_AGENT = re.compile(r"model-calls|a(prompt_suggestion|compact|side_question)-")
_COMMAND = re.compile(r"<command-(name|args)>(.*?)</command-\1>", re.DOTALL)
_PROVISIONAL = "The agent wrote down its output tokens before the reply had ended, so they may be too low."


def companion(path: PurePath) -> PurePath | None:
    return path.with_suffix(".meta.json") if path.name.startswith("agent-") else None


def identify(opening: list[Json], path: PurePath) -> Identity | None:
    first = next((one for one in opening if as_str(one.get("sessionId")) and "parentUuid" in one), None)
    if first is None:
        return None
    part, name = as_str(first.get("agentId")), path.name.partition(".")[0]
    # A resumed session's file may open with the lines of the one before it.
    session = name if not part and UUID.fullmatch(name) else first["sessionId"]
    return Identity(agent=NAME, session=session, part=part, folder=as_str(first.get("cwd")))


def keep(record: Json) -> Json | None:
    match as_str(record.get("type")):
        case "user":
            if agent := as_str(as_dict(record.pop("toolUseResult", None)).get("agentId")):
                record["toolUseResult"] = {"agentId": agent}
        case "assistant":
            for block in as_dicts(as_dict(record.get("message")).get("content")):
                block.pop("signature", None)
        case "progress":
            data = without(as_dict(record.get("data")), "normalizedMessages")
            if data.get("type") != "agent_progress" or not keep(as_dict(data.get("message"))):
                return None
        case "attachment":
            attachment = as_dict(record.get("attachment"))
            if attachment.get("type") == "prompt_snapshot" or "rendered" in record:
                kept = ("type", "prompt", "commandMode", "isMeta", "origin")
                record["attachment"] = {name: attachment[name] for name in kept if name in attachment}
        case kind if kind in _BOOKKEEPING:
            return None
    return record


def unknown_kind(record: Json) -> str:
    kind = as_str(record.get("type"))
    return "" if kind in _READ or kind in _TITLES else kind


def read(records: list[Json], identity: Identity, profile: Profile) -> AgentLog:
    log, titles = AgentLog(), dict.fromkeys(_TITLES, "")
    threads = {identity.part: _ClaudeThread(identity.part, log, profile)}
    own, sidechain = threads[identity.part], ""

    def thread(name: str) -> _ClaudeThread:
        return threads.get(name) or threads.setdefault(name, _ClaudeThread(name, log, profile))

    for record in records:
        kind = as_str(record.get("type"))
        if kind in _TITLES:
            titles[kind] = as_str(record.get(_TITLES[kind]))
        elif kind == "progress":
            data, tool = as_dict(record.get("data")), as_str(record.get("parentToolUseID"))
            excerpt = thread(as_str(data.get("agentId")) or tool or kind)
            excerpt.logged.is_excerpt, excerpt.logged.origin_tool_id = True, tool
            excerpt.add({"timestamp": record.get("timestamp")} | as_dict(data.get("message")))
        elif "companion" in record:
            meta = as_dict(loads_start(as_str(record["companion"]).encode()))
            own.logged.role = as_str(meta.get("agentType"))
            own.logged.origin_tool_id = as_str(meta.get("toolUseId"))
        elif record.get("isSidechain") is True and not identity.part:
            # Early versions kept sub-agents in the session's file, each as a chain with a root of its own.
            known = (name for name, one in threads.items() if as_str(record.get("parentUuid")) in one.seen)
            root = sidechain if record.get("parentUuid") else as_str(record.get("uuid"))
            sidechain = as_str(record.get("agentId")) or next(filter(None, known), root or "sidechain")
            thread(sidechain).add(record)
        else:
            own.add(record)
            log.version = log.version or as_str(record.get("version"))
            log.branch = log.branch or _branch_in(record)
            log.other_names.add(as_str(as_dict(record.get("forkedFrom") or record).get("sessionId")))
    own.tree.abandon_branches(own.logged)
    log.threads = [one.logged for one in threads.values()]
    # An early version's summary may be that of another session, and then names a line that is not here.
    leaves = {as_str(one.get("leafUuid")) for one in records if one.get("summary") == titles["summary"]}
    log.title = titles["custom-title"] or titles["ai-title"] or titles["summary"] * bool(leaves & own.seen)
    return log


def _branch_in(record: Json) -> str:
    """It writes HEAD where there is no branch."""
    return "" if record.get("gitBranch") == "HEAD" else as_str(record.get("gitBranch"))


class _ClaudeThread:
    def __init__(self, name: str, log: AgentLog, profile: Profile) -> None:
        self.logged = LoggedThread(
            name, "side" if _SIDE_AGENT.match(name) else "subagent" if name else "main"
        )
        self.tree, self.seen = RecordTree(), set[str]()
        self._log, self._profile, self._setup, self._now = log, profile, Setup(), 0
        self._open: dict[tuple[str, str], LoggedCall] = {}
        """The calls that may gain lines, by their response id and request id."""
        self._sent, self._queue = ("", 0), list[object]()
        self._counts = Json(), Usage()
        """Each line of a reply repeats them."""

    def add(self, record: Json) -> None:
        self._now = time_of(record.get("timestamp"), self._now)
        key = as_str(record.get("uuid")) or f"{self.logged.name} {self._now} {len(self.seen)}"
        if key in self.seen:
            return
        self.seen.add(key)
        if "parentUuid" in record:
            is_boundary = record.get("subtype") == "compact_boundary"
            self.tree.add(key, None if is_boundary else as_str(record["parentUuid"]))
        match record.get("type"):
            case "assistant":
                self._add_block(key, record, as_dict(record.get("message")))
            case "user":
                self._add_input(key, record, as_dict(record.get("message")).get("content"))
            case "attachment":
                self._add_attachment(key, record, as_dict(record.get("attachment")))
            case "system" if record.get("subtype") == "api_error":
                error = as_dict(record.get("error"))
                cause = common.error_message(error.get("error") or error.get("cause") or error)
                self.logged.call(key, self._now).error = CallError(as_count(error.get("status")) or 0, cause)
            case "queue-operation":
                self._change_queue(key, record)
            case "api-request-shape":
                request = anthropic.read_request("", as_dict(record.get("shape")))
                self._setup = Setup(request.system, request.tools)

    def _change_queue(self, key: str, record: Json) -> None:
        """Words typed during a tool leave the queue as `remove`. Versions 1 and 2.0 have no other trace of them."""
        operation, content = record.get("operation"), record.get("content")
        if operation == "enqueue":
            self._queue.append(content)
        elif operation == "popAll":
            self._queue.clear()
        elif self._queue:
            words = anthropic.read_blocks("user", self._queue.pop(0))
            if operation == "remove" and self._log.version.startswith(("1.", "2.0.")):
                self.logged.hear(key, self._now, words, self._profile)

    def _add_block(self, key: str, record: Json, message: Json) -> None:
        blocks = anthropic.read_blocks("assistant", message.get("content"))
        if message.get("model") == "<synthetic>":
            self._add_synthetic(key, record, blocks)
            return
        counts, ids = (
            as_dict(message.get("usage")),
            (as_str(message.get("id")), as_str(record.get("requestId"))),
        )
        if counts != self._counts[0]:
            self._counts = counts, anthropic.read_usage(counts)
        usage, call = self._counts[1], self._open.get(ids)
        # A gateway may give every reply the same id.
        if call is None or len({call.usage.prompt_tokens, usage.prompt_tokens} - {0, None}) > 1:
            call = self._open[ids] = self.logged.call(key, self._now)
            call.response_id, call.model, call.setup = ids[0], as_str(message.get("model")), self._setup
            call.reasoning_effort = as_str(record.get("effort"))
        call.parts += [part for part in blocks.parts if part not in call.parts]
        call.at_ns = max(call.at_ns, self._now)
        call.finish_reason = as_str(message.get("stop_reason")) or call.finish_reason
        if usage != call.usage and (usage.completion_tokens or 0) >= (call.usage.completion_tokens or 0):
            call.usage, call.billing = usage, anthropic.read_billing(counts)
        call.notes = (_PROVISIONAL,) if counts and not call.finish_reason else ()

    def _add_synthetic(self, key: str, record: Json, blocks: Message) -> None:
        """Claude Code wrote this line itself: an error, a filler, or the text of a reply that was cut off."""
        if record.get("isApiErrorMessage"):
            status = as_count(record.get("apiErrorStatus")) or 0
            self.logged.call(key, self._now).error = CallError(status, blocks.text)
        elif blocks.text not in ("No response requested.", "(no content)"):
            call = self._unfinished() or self.logged.call(key, self._now)
            call.parts += blocks.parts
            call.is_stopped, call.at_ns = True, self._now

    def _unfinished(self) -> LoggedCall | None:
        last = self.logged.events[-1] if self.logged.events else None
        return last if isinstance(last, LoggedCall) and not (last.finish_reason or last.error) else None

    def _add_input(self, key: str, record: Json, content: object) -> None:
        message = anthropic.read_blocks("user", content)
        text = "".join(part.text for part in message.parts if isinstance(part, Text))
        if agent := as_str(as_dict(record.get("toolUseResult")).get("agentId")):
            self._log.subagents.setdefault(agent, as_str(common.last_item(content).get("tool_use_id")))
        if text.startswith("[Request interrupted by user"):
            if (call := self._unfinished()) and not call.tool_calls:
                call.is_stopped = True
            self.logged.stop(key, self._now)
        elif text == "Warmup" and self.logged.name:
            self.logged.kind = "side"
        if record.get("isCompactSummary"):
            self.logged.say(key, self._now, "summary", message.parts)
        elif text.startswith("<command-") and (said := dict(_COMMAND.findall(text))).get("name"):
            self.logged.say(
                key, self._now, "command", [Text(f"{said['name']} {said.get('args', '')}".strip())]
            )
        else:
            self.logged.hear(key, self._now, message, self._profile, is_typed=_is_typed(record))
        if text and not record.get("isMeta"):
            self._open = {}

    def _add_attachment(self, key: str, record: Json, attachment: Json) -> None:
        if attachment.get("type") == "queued_command":
            is_typed = attachment.get("commandMode", "prompt") == "prompt" and _is_typed(attachment)
            prompt = anthropic.read_blocks("user", attachment.get("prompt"))
            self.logged.hear(key, self._now, prompt, self._profile, is_typed=is_typed)
        elif attachment.get("type") == "model_call" and "sent" in attachment:
            self._sent = as_str(as_dict(attachment["sent"]).get("model")), self._now
        elif attachment.get("type") == "model_call":
            came, call = as_dict(attachment.get("came")), self.logged.call(key, self._now)
            (call.model, call.started_ns), counts = self._sent, as_dict(came.get("usage"))
            call.usage, call.billing = anthropic.read_usage(counts), anthropic.read_billing(counts)
            call.finish_reason, call.is_stopped = (
                as_str(came.get("stop_reason")),
                came.get("isAborted") is True,
            )
            if call.usage == Usage() and came.get("isAnswered") is False and not call.is_stopped:
                call.error = CallError(0, "It got no answer.")
        else:
            shown = (
                anthropic.read_blocks("user", one.get("content")) for one in as_dicts(record.get("rendered"))
            )
            self.logged.say(key, self._now, "context", [part for one in shown for part in one.parts])


def _is_typed(record: Json) -> bool:
    return not record.get("isMeta") and as_dict(record.get("origin")).get("kind", "human") == "human"
