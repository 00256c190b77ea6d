"""Entries as ATIF steps."""

import re
from collections import defaultdict
from collections.abc import Sequence

from msgspec.structs import asdict

from witty_insight.lineage.user_text import summary_content
from witty_insight.model.call import Usage
from witty_insight.model.group import timestamp
from witty_insight.model.json_text import Json, loads
from witty_insight.model.message import Citation, Content, Message, Reasoning, Summary, ToolResult, Unknown
from witty_insight.trajectory.content import Renderer
from witty_insight.trajectory.entry import Entry, Input
from witty_insight.trajectory.metrics import metrics_of

_HOST = re.compile(r"\w+://(\[[^]/]*]|[^:/?]+)(?::(\d{1,5}))?")
_CUT_SHORT = "The response ended before it was complete."
_UNKNOWN = "It holds the {}, which this release does not know; it is kept as it came, in `extra.unknown`."


class Steps:
    """The steps of one document, with the notes on what they lack."""

    def __init__(self, entries: Sequence[Entry], subagents: dict[str, list[Entry]]) -> None:
        """`subagents` has, for a call's id, the first calls of the sub-agents that its step should refer to."""
        self.items: list[Json] = []
        self.notes: dict[str, list[int]] = defaultdict(list)
        self.renderer = Renderer()
        self._subagents = subagents
        self._tool_ids = _unique_tool_ids(entries)
        self._system_prompts: dict[str, str] = {}
        self._tools: dict[str, list[str]] = {}

    def add_inputs(self, entry: Entry, time_ns: int) -> None:
        if entry.system and self._system_prompts.get(entry.place.conversation) != entry.stable_system:
            self._system_prompts[entry.place.conversation] = entry.stable_system
            self._add(
                entry, time_ns, {"source": "system", "message": entry.system}, {"kind": "system_prompt"}
            )
        for new in entry.inputs:
            self._add_input(entry, time_ns, new)

    def add_call(self, entry: Entry) -> None:
        reply = entry.call.reply
        notes = list(entry.notes)
        extra = _call_details(entry)
        tools = [tool["function"]["name"] for tool in entry.tools]
        if tools != self._tools.get(entry.place.conversation, []):
            extra["tools"] = self._tools[entry.place.conversation] = tools
        if entry.unknown:
            extra["unknown"] = [loads(part.json.encode()) for part in entry.unknown]
            notes += (_UNKNOWN.format(part.kind) for part in entry.unknown)
        if entry.place.failed:
            extra["error"] = {"status": entry.call.exchange.status or 0, "message": reply.error or _CUT_SHORT}
            extra["error"] |= {"history_lapsed": True} if reply.history_lapsed else {}
            # Counts from before a failure are provisional, so they stay out of the totals.
            if usage := metrics_of(entry.call):
                extra["usage_before_error"] = usage
        if not reply.finished and reply.error is None and not notes:
            notes.append(_CUT_SHORT if entry.place.failed else "The recording lacks the end of its response.")
        answered = (reply.finished and entry.call.dialect and not reply.problems) or reply.usage != Usage()
        has_output = not all(isinstance(part, Unknown) for part in reply.message.parts)
        if has_output or (answered and not entry.place.failed):
            step = self._agent_step(entry, extra)
        elif entry.place.failed:
            step = {"source": "system", "message": f"The call failed: {extra['error']['message']}"}
            extra["kind"] = "failed_call"
        else:
            step = {"source": "system", "message": "A call was made, but its reply could not be read."}
            extra["kind"] = "unread_call"
        if step["source"] == "system" and (model := entry.call.request.model or reply.model):
            extra["model"] = model
        self._add(entry, entry.call.exchange.started_ns, step, extra, notes)

    def _add(self, entry: Entry, time_ns: int, step: Json, extra: Json, notes: Sequence[str] = ()) -> None:
        place = entry.place
        step_id = len(self.items) + 1
        where = {"thread": place.thread, "conversation_id": place.conversation, "trace_id": place.trace}
        self.items.append(
            {"step_id": step_id, "timestamp": timestamp(time_ns), **step, "extra": where | extra}
        )
        for note in dict.fromkeys([*notes, *self.renderer.left_out]):
            self.items[-1]["extra"].setdefault("notes", []).append(note)
            self.notes[note].append(step_id)
        self.renderer.left_out.clear()

    def _add_input(self, entry: Entry, time_ns: int, new: Input) -> None:
        step: Json = {
            "source": "user" if new.kind == "query" else "system",
            "message": self.renderer.content(new.parts),
        }
        extra: Json = {} if new.kind == "query" else {"kind": new.kind}
        if new.results:
            step["observation"] = {
                "results": [{"content": self.renderer.content(r.content)} for r in new.results]
            }
        if new.tool_calls:
            extra["tool_calls"] = [
                {"function_name": call.name, "arguments": call.arguments} for call in new.tool_calls
            ]
        if new.kind in ("earlier_query", "earlier_reply"):
            step["is_copied_context"] = True
        self._add(entry, time_ns, step, extra)

    def _agent_step(self, entry: Entry, extra: Json) -> Json:
        reply = entry.call.reply
        parts = reply.message.parts
        ids = [self._tool_ids[entry, at] for at in range(len(entry.tool_calls))]
        results = [self._result(found, ids[at]) for at, found in sorted(entry.results.items())] + [
            self._result([result], None) for result in entry.loose_results
        ]
        self._refer_to_subagents(entry, ids, results)
        text = self._reply_text(reply.message)
        summary = self.renderer.content([summary_content(p) for p in parts if isinstance(p, Summary)])
        step = {
            "model_name": reply.model or entry.call.request.model or "unknown",
            "reasoning_effort": entry.call.request.reasoning_effort,
            "message": text or summary,
            "reasoning_content": "\n\n".join(part.text for part in parts if isinstance(part, Reasoning)),
            "tool_calls": [
                {"tool_call_id": id, "function_name": call.name, "arguments": call.arguments}
                for id, call in zip(ids, entry.tool_calls, strict=True)
            ],
            "observation": {"results": results} if results else None,
            "metrics": None if entry.place.failed else metrics_of(entry.call),
        }
        details = {
            "failed_tool_calls": [
                ids[at] for at, found in sorted(entry.results.items()) if any(r.is_error for r in found)
            ],
            "unanswered_tool_calls": [] if entry.loose_results else [ids[at] for at in entry.unanswered()],
            "server_tool_calls": [
                id for id, call in zip(ids, entry.tool_calls, strict=True) if call.on_server
            ],
            "other_choices": [self._reply_text(message) for message in reply.alternatives],
            "other_choices_tool_calls": [
                {"choice": choice, "function_name": call.name, "arguments": call.arguments}
                for choice, message in enumerate(reply.alternatives, 1)
                for call in message.tool_calls
            ],
            "cited_sources": [
                _cited(part) for part in dict.fromkeys(p for p in parts if isinstance(p, Citation))
            ],
            "summary": text and summary,
        }
        extra |= {name: value for name, value in details.items() if value}
        return {
            "source": "agent",
            **{name: value for name, value in step.items() if value or name == "message"},
        }

    def _reply_text(self, message: Message) -> str | list[Json]:
        return self.renderer.content([part for part in message.parts if isinstance(part, Content)])

    def _result(self, results: list[ToolResult], call_id: str | None) -> Json:
        content = self.renderer.content([part for result in results for part in result.content])
        return {"source_call_id": call_id, "content": content} if call_id else {"content": content}

    def _refer_to_subagents(self, entry: Entry, ids: list[str], results: list[Json]) -> None:
        for first in self._subagents.get(entry.call.id, []):
            call_id = None if first.place.origin_tool is None else ids[first.place.origin_tool]
            result = next(
                (found for found in results if call_id and found.get("source_call_id") == call_id), None
            )
            if result is None:
                result = {"source_call_id": call_id} if call_id else {}
                results.append(result)
            reference = {
                "session_id": first.place.conversation,
                "trajectory_path": f"{first.place.conversation}.json",
            }
            result.setdefault("subagent_trajectory_ref", []).append(reference)


def _unique_tool_ids(entries: Sequence[Entry]) -> dict[tuple[Entry, int], str]:
    """The wire's id goes to the first call that has it, a failed one last. The rest get one from their call's."""
    ids: dict[tuple[Entry, int], str] = {}
    taken = {""}
    for entry in sorted(entries, key=lambda entry: entry.place.failed):
        for at, call in enumerate(entry.tool_calls):
            ids[entry, at] = (
                f"{call.id or 'call'}-{entry.call.id[:12]}-{at + 1}" if call.id in taken else call.id
            )
            taken.add(call.id)
    return ids


def _cited(source: Citation) -> Json:
    return {name: value for name, value in asdict(source).items() if value}


def _port(url: str) -> int | None:
    """None for 443, which is nearly every call's."""
    host = _HOST.match(url)
    return int(host[2]) if host and host[2] else 80 if url.startswith(("http:", "ws:")) else None


def _call_details(entry: Entry) -> Json:
    exchange, reply, place = entry.call.exchange, entry.call.reply, entry.place

    def since_start(time_ns: int | None) -> int | None:
        return None if time_ns is None else max(0, round((time_ns - exchange.started_ns) / 10**6))

    details = {
        "call_id": entry.call.id,
        "pid": exchange.process and exchange.process.pid,
        "host": host[1].lower() if (host := _HOST.match(exchange.url)) else None,
        "port": _port(exchange.url),
        "role": entry.role or None,
        "linked_by": place.evidence,
        "doubts": list(place.doubts) or None,
        "origin_call_id": place.origin or None,
        "origin_tool": place.origin_tool,
        "compacted": place.compacted or None,
        "prompt_change": entry.prompt_change,
        "finish_reason": reply.finish_reason or None,
        "finish_detail": reply.finish_detail or None,
        "refused": reply.refused or None,
        "response_id": reply.id or None,
        "duration_ms": since_start(exchange.ended_ns),
        "time_to_first_token_ms": since_start(exchange.first_byte_ns) if reply.streamed else None,
    }
    return _known(details)


def _known(values: Json) -> Json:
    return {name: value for name, value in values.items() if value is not None}
