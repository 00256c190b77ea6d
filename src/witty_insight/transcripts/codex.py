"""Codex: a "rollout" file for each thread, with the items of the Responses API and events about them."""

import re
from pathlib import PurePath

from witty_insight.dialects import common
from witty_insight.dialects.openai_items import read_item
from witty_insight.dialects.rate_limits import codex_readings
from witty_insight.lineage.profile import Profile
from witty_insight.lineage.user_text import summary_content
from witty_insight.model.call import Thread, Usage
from witty_insight.model.json_text import Json, as_count, as_dict, as_dicts, as_str
from witty_insight.model.message import Content, Message, Part, Summary, Text, ToolResult, digest
from witty_insight.model.step import CallError
from witty_insight.model.transcript import Identity
from witty_insight.transcripts.log import (
    AgentLog,
    LoggedCall,
    LoggedThread,
    Remark,
    Setup,
    id_in_name,
    time_of,
    without,
)

NAME = "codex"
TITLES = "titles"
"""The part of a session that holds its title, which Codex keeps in another file."""
LACKS = (
    "the requests as they were sent, the tools on offer, the calls' durations, and attempts that were retried"
)

_READ = {
    "session_meta",
    "turn_context",
    "response_item",
    "event_msg",
    "token_usage_record",
    "compacted",
    "title",
}
_REPEATING_EVENT = re.compile(r"agent_\w+|item_\w+|\w+_(begin|end|delta)|thread_settings_applied|turn_diff")
_ORIGINS = ("parent_thread_id", "forked_from_id")
_FOLDER = re.compile(r"<cwd>(.*?)</cwd>")
_SIDE_SOURCE = re.compile(r"compact|memory|guardian|title")


def companion(path: PurePath) -> PurePath | None:
    return None


def identify(opening: list[Json], path: PurePath) -> Identity | None:
    first = next((one for one in map(_enveloped, opening) if one.get("type") == "session_meta"), {})
    meta = as_dict(first.get("payload"))
    has_lost_header = path.name.startswith("rollout-") and any("payload" in one for one in opening)
    if not (id := as_str(meta.get("id")) or id_in_name(path) * has_lost_header):
        return None
    parent = as_str((_spawn_of(meta) | meta).get("parent_thread_id"))
    session = as_str(meta.get("session_id")) or parent or id
    return Identity(agent=NAME, session=session, part=id * (id != session), folder=as_str(meta.get("cwd")))


def _spawn_of(meta: Json) -> Json:
    return as_dict(as_dict(as_dict(meta.get("source")).get("subagent")).get("thread_spawn"))


def _enveloped(record: Json) -> Json:
    """The first versions wrote the header and the items bare."""
    if "payload" in record:
        return record
    if "type" in record:
        return {"type": "response_item", "payload": record}
    is_header = "instructions" in record and "timestamp" in record
    return {"type": "session_meta", "timestamp": record["timestamp"], "payload": record} if is_header else {}


def keep(record: Json) -> Json | None:
    record = without(_enveloped(record), "metadata")
    payload = as_dict(record.get("payload"))
    match record.get("type"):
        case None | "world_state":
            return None
        case "event_msg" if as_dict(payload.get("item")).get("type") != "UserMessage":
            return None if _REPEATING_EVENT.fullmatch(as_str(payload.get("type"))) else record
        case "response_item" if payload.get("type") == "ghost_snapshot":
            return None
        case "response_item" if payload.get("type") == "reasoning":
            without(payload, "encrypted_content")
        case "compacted":
            record["payload"] = {"message": payload.get("message")}
        case "turn_context":
            without(payload, "user_instructions", "developer_instructions", "collaboration_mode")
    return record


def unknown_kind(record: Json) -> str:
    return "" if as_str(record.get("type")) in _READ else as_str(record.get("type"))


def read(records: list[Json], identity: Identity, profile: Profile) -> AgentLog:
    events = (as_dict(one.get("payload")).get("type") for one in records)
    rollout = _Rollout(identity, profile, any(kind in ("user_message", "item_completed") for kind in events))
    for record in records:
        rollout.add(record)
    return rollout.log


def _usage(counts: Json) -> Usage:
    return Usage(
        prompt_tokens=as_count(counts.get("input_tokens")),
        completion_tokens=as_count(counts.get("output_tokens")),
        cached_tokens=as_count(counts.get("cached_input_tokens")),
        cache_write_tokens=as_count(counts.get("cache_write_input_tokens")) or None,
        reasoning_tokens=as_count(counts.get("reasoning_output_tokens")),
    )


def _text(part: Part) -> str:
    return part.text if isinstance(part, Text) else ""


def _kind_of(meta: Json) -> Thread:
    source = as_dict(meta.get("source")).get("subagent") or meta.get("thread_source")
    if _spawn_of(meta) or meta.get("parent_thread_id") or source == "review":
        return "side" if not _spawn_of(meta) and _SIDE_SOURCE.search(str(source)) else "subagent"
    return "side" if _SIDE_SOURCE.search(str(source)) else "main"


class _Rollout:
    """A call is a run of the model's items. Its counts come before the results of its tools, or after them."""

    def __init__(self, identity: Identity, profile: Profile, has_query_events: bool) -> None:
        self._id, self._profile = identity.part or identity.session, profile
        self._has_query_events = has_query_events
        self._thread = LoggedThread(identity.part)
        self.log = AgentLog([self._thread])
        self._now = self._in_turn = 0
        self._turn, self._model, self._effort, self._setup = self._id, "", "", Setup()
        self._call: LoggedCall | None = None
        self._is_open = self._has_records = self._has_base = self._has_turn_ids = self._ends_review = False
        self._total: object = None
        self._ordinals: list[tuple[int, int]] = []
        self._announced = ""
        """A query whose item is yet to come."""
        self._unconfirmed: list[Remark] = []
        """What read as a query. Where the file has events for the user's words, only those decide."""

    def _key(self) -> str:
        """A fork copies its parent with new times, so events are known by their turn and their place in it."""
        self._in_turn += 1
        return f"{self._turn} {self._in_turn}"

    def add(self, record: Json) -> None:
        self._now, payload = time_of(record.get("timestamp"), self._now), as_dict(record.get("payload"))
        if (ordinal := as_count(record.get("ordinal"))) is not None:
            self._ordinals.append((ordinal, len(self._thread.events)))
        match record.get("type"):
            case "session_meta":
                self._add_header(payload)
            case "turn_context":
                self._model, self._effort = as_str(payload.get("model")), as_str(payload.get("effort"))
                self._is_open &= bool(self._call and self._call.usage == Usage())
            case "response_item":
                self._add_item(read_item(payload))
            case "event_msg":
                self._add_event(payload)
            case "token_usage_record":
                call, self._has_records = self._counted(as_dict(payload.get("usage"))), True
                call.response_id, self._is_open = as_str(payload.get("response_id")), False
                call.model = as_str(payload.get("model")) or call.model
            case "compacted":
                self._add_summary(as_str(payload.get("message")))
            case "title":
                self.log.title = as_str(payload.get("name"))

    def _add_header(self, meta: Json) -> None:
        id, base = as_str(meta.get("id")), as_dict(meta.get("history_base"))
        if id != self._id:
            # A fork's copy of its parent begins here.
            self._turn, self._in_turn = id, 0
            return
        self._turn = as_str(meta.get("forked_from_id")) or self._turn
        log, self._has_base, self._total = self.log, bool(base), None
        log.version, log.branch = (
            as_str(meta.get("cli_version")),
            as_str(as_dict(meta.get("git")).get("branch")),
        )
        self._thread.kind, self._thread.role = (
            _kind_of(meta),
            as_str((_spawn_of(meta) | meta).get("agent_role")),
        )
        log.other_names |= {id, *(as_str((_spawn_of(meta) | meta).get(name)) for name in _ORIGINS)}
        self._setup = Setup(
            common.system_field(common.texts(as_dict(meta.get("base_instructions")).get("text")))
        )
        # A rewind starts a new file, which keeps the old one's records up to a number.
        if (end := as_count(base.get("end_ordinal_exclusive"))) is not None:
            self._thread.abandon(next((at for n, at in self._ordinals if n >= end), len(self._thread.events)))
            self._ordinals = [(ordinal, at) for ordinal, at in self._ordinals if ordinal < end]

    def _add_item(self, message: Message) -> None:
        follows_review, self._ends_review = self._ends_review, message.text.startswith("<user_action>")
        if message.role == "assistant" and follows_review:
            # It repeats what the reviewer said in a thread of its own.
            self._thread.say(self._key(), self._now, "context", message.parts)
            return
        if message.role == "assistant":
            call = self._call if self._call and self._is_open else self._begin()
            call.parts += message.parts
            call.at_ns = self._now
            return
        # A tool may start, and end, while the model still writes. Counts that are yet to come say so.
        is_result = any(isinstance(part, ToolResult) for part in message.parts)
        self._is_open &= is_result and self._has_records
        if not self.log.folder and (found := _FOLDER.search(message.text)):
            self.log.folder = found[1]
        known = len(self._thread.events)
        self._thread.hear(self._key(), self._now, message, self._profile)
        asked = [
            one for one in self._thread.events[known:] if isinstance(one, Remark) and one.kind == "query"
        ]
        for remark in asked if self._has_query_events and message.role == "user" else ():
            if self._announced and self._announced in message.text:
                self._thread.events.remove(remark)
            else:
                remark.kind = "context"
                self._unconfirmed.append(remark)
            self._announced = ""

    def _begin(self) -> LoggedCall:
        call = self._call = self._thread.call(self._key(), self._now)
        call.model, call.reasoning_effort, call.setup = self._model, self._effort, self._setup
        self._is_open, self._unconfirmed, self._announced = True, [], ""
        return call

    def _counted(self, counts: Json) -> LoggedCall:
        call = self._call if self._call and self._call.usage == Usage() else self._begin()
        # Early versions wrote the counts before the items.
        call.usage, self._is_open = _usage(counts), not call.parts
        return call

    def _add_event(self, event: Json) -> None:
        match event.get("type"):
            case "task_started" | "turn_started" if turn := as_str(event.get("turn_id")):
                self._turn, self._in_turn, self._has_turn_ids = turn, 0, True
                self._call, self._unconfirmed = None, []
            case "user_message":
                self._add_query(as_str(event.get("message")))
            case "item_completed":
                typed = as_dicts(as_dict(event.get("item")).get("content"))
                self._add_query("".join(as_str(part.get("text")) for part in typed))
            case "token_count":
                self._add_count(as_dict(event.get("info")))
                # A turn may open with an event that repeats the limits of the turn before.
                if self._call and (
                    quota := tuple(codex_readings(as_dict(event.get("rate_limits")), self._now))
                ):
                    self._call.quota = tuple({one.window: one for one in self._call.quota + quota}.values())
            case "turn_aborted":
                if self._call and self._call.usage == Usage() and not self._call.tool_calls:
                    self._call.is_stopped = True
                self._call = None
                self._thread.stop("", self._now)
            case "error" | "task_complete" if cause := event.get("error") or event.get("message"):
                if not (self._call and self._call.error):
                    self._begin().error, self._is_open = CallError(0, common.error_message(cause)), False
            case "thread_rolled_back":
                live = [at for at in self._thread.queries() if not self._thread.events[at].is_abandoned]
                if live and (turns := as_count(event.get("num_turns"))):
                    self._thread.abandon(live[-turns:][0])

    def _add_query(self, typed: str) -> None:
        """The item with the same words comes just before its event, or just after it."""
        if not self._has_turn_ids:
            self._turn, self._in_turn = str(digest(self._turn, typed)), 0
        said = (one for one in self._unconfirmed if any(typed.strip() in _text(part) for part in one.parts))
        if remark := next(said, None):
            self._unconfirmed.remove(remark)
            others: list[Content] = [part for part in remark.parts if not isinstance(part, Text)]
            remark.kind, remark.parts = "query", [*common.texts(typed), *others] or remark.parts
        else:
            self._thread.say(self._key(), self._now, "query", common.texts(typed))
            self._announced = typed
        self._call = None

    def _add_count(self, info: Json) -> None:
        """Older files repeat these events, so one counts only if the running total has moved."""
        total, last = info.get("total_token_usage"), as_dict(info.get("last_token_usage"))
        is_repeat = total == self._total or (self._total is None and self._has_base and not self._call)
        if total and not (is_repeat or self._has_records) and last.get("input_tokens"):
            self._counted(last)
        self._total = total or self._total

    def _add_summary(self, text: str) -> None:
        """The call that wrote it is the last one, if that said these words or nothing that the file shows."""
        call = self._call
        said = "".join(map(_text, call.parts)).strip() if call else ""
        if call and not call.tool_calls and (said in text if said else not call.parts):
            call.is_side = True
        summary = [summary_content(Summary(text))]
        self._thread.say(self._key(), self._now, "summary", summary)
        self._call = None
