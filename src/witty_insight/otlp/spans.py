"""A session as spans in OpenTelemetry's GenAI conventions: an agent span for each trace and sub-agent."""

import hashlib
from collections import defaultdict
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

from msgspec import to_builtins

from witty_insight.insights.findings.results import has_failed, profile_of
from witty_insight.model.call import Usage
from witty_insight.model.effect import Effect
from witty_insight.model.json_text import Json, dumps
from witty_insight.model.step import Step, ToolUse, text_of
from witty_insight.model.trajectory import Change, Trajectory

_HTTPS_PORT = 443
_PROVIDERS = {
    "api.openai.com": "openai",
    "chatgpt.com": "openai",
    "anthropic.com": "anthropic",
    "generativelanguage.googleapis.com": "gcp.gemini",
    "aiplatform.googleapis.com": "gcp.vertex_ai",
    "amazonaws.com": "aws.bedrock",
    "openai.azure.com": "azure.ai.openai",
    "deepseek.com": "deepseek",
    "groq.com": "groq",
    "mistral.ai": "mistral_ai",
    "api.x.ai": "x_ai",
    "aliyuncs.com": "dashscope",
}


@dataclass(eq=False)
class Span:
    key: str
    """Its id is made from this, so it is the same whenever and wherever it is sent."""
    trace: str
    parent: "Span | None"
    name: str
    start_ns: int
    end_ns: int
    attributes: dict[str, Any]
    error: str | None = None
    is_final: bool = True
    """False if later calls of its trace could still change it."""
    content: dict[str, str] = field(default_factory=dict)


def number_for(key: str, size: int) -> int:
    return int.from_bytes(hashlib.sha256(key.encode()).digest()[:size]) or 1


class Spans:
    """Makes spans as steps come. Only model spans have token counts, so that no sum counts them twice."""

    def __init__(self, trajectory: Trajectory) -> None:
        self._trajectory, self._profile = trajectory, profile_of(trajectory)
        self.waiting: list[Span] = []
        """Those that have not been taken, parents first."""
        self.end_ns = 0
        self._agents: dict[tuple[str, str], Span] = {}
        self._tools: dict[str, list[Span]] = {}
        self._since_call: dict[str, list[Step]] = defaultdict(list)
        """For each conversation, its latest call and the steps after that."""
        self.add(Change(trajectory.steps, [], [], []))

    def add(self, change: Change) -> None:
        for step in change.added:
            if step.is_call:
                self._add_call(step, self._since_call.pop(step.conversation, []))
            self._since_call[step.conversation].append(step)
        for step in (step for step in change.added + change.answered + change.affected if step.is_call):
            effects = step.effects_in(self._trajectory.session_id)
            for span, use in zip(self._tools[step.call.call_id], step.tools, strict=True):
                _answer_tool(span, use, failed=has_failed(step, use, self._profile))
                self._add_effects(span, effects.get(use.id, []), step.process_of(use))
        noted = {step.call.call_id for step in change.noted}
        for span in (span for span in self.waiting if span.key in noted):
            span.attributes["witty_insight.complete"] = False

    def take(self, open_trace: str) -> list[Span]:
        """Leaves only those that a later call of the open trace could change."""
        ready = [span for span in self.waiting if span.is_final or span.trace != open_trace]
        self.waiting = [span for span in self.waiting if not span.is_final and span.trace == open_trace]
        common = dict.fromkeys(("gen_ai.conversation.id", "session.id"), self._trajectory.id)
        common |= {f"witty_insight.tag.{key}": value for key, value in self._trajectory.tags.items()}
        for span in ready:
            span.attributes = {
                name: value for name, value in (span.attributes | common).items() if value is not None
            }
        return ready

    def _add_call(self, step: Step, before: list[Step]) -> None:
        call, trace, (start_ns, end_ns) = step.call, step.trace, _times(step)
        inputs = [message for earlier in before for message in _as_inputs(earlier)]
        for home in ("", step.conversation) if step.thread == "subagent" else ("",):
            if (trace, home) not in self._agents:
                parent = self._starter(step) or self._agents[trace, ""] if home else None
                self._agents[trace, home] = _agent(self._trajectory, step, home, parent, inputs)
                self.waiting.append(self._agents[trace, home])
        agent = self._agents[trace, home]
        self._widen(agent, start_ns, end_ns)
        # Without its process, the wire shows only that a tool ran between two calls.
        if before and before[0].trace == trace and not any(map(before[0].process_of, before[0].tools)):
            for tool in self._tools.get(before[0].call.call_id, ()):
                self._widen(tool, tool.start_ns, start_ns)
        self._tools[call.call_id] = [
            _tool(use, f"{call.call_id} {at}", agent, end_ns) for at, use in enumerate(step.tools)
        ]
        self.waiting += [_model(step, agent, inputs)] * (call.llm_call_count != 0)
        self.waiting += (
            span for span, use in zip(self._tools[call.call_id], step.tools, strict=True) if use.name
        )
        if step.thread != "side" and (answer := text_of(step.message)):
            agent.content |= _messages("output", [_answer([_text(answer)], step)])

    def _add_effects(self, span: Span, effects: list[Effect], process: Effect | None) -> None:
        if effects:
            span.attributes["witty_insight.effect_count"] = sum(one.count or 1 for one in effects)
            span.content["witty_insight.effects"] = dumps(to_builtins(effects))
        if process and span.is_final:
            span.attributes |= {"process.pid": process.pid, "process.exit.code": process.exit_status}
            span.start_ns = round(datetime.fromisoformat(process.time).timestamp() * 1000) * 10**6
            self._widen(span, span.start_ns, span.start_ns + (process.duration_ms or 0) * 10**6)

    def _starter(self, step: Step) -> Span | None:
        """The tool call that started a sub-agent."""
        tools, at = self._tools.get(step.call.origin_call_id, []), step.call.origin_tool or 0
        return tools[at] if at < len(tools) and tools[at].trace == step.trace else None

    def _widen(self, span: Span | None, start_ns: int, end_ns: int) -> None:
        self.end_ns = max(self.end_ns, end_ns)
        while span:
            span.start_ns, span.end_ns = min(span.start_ns, start_ns), max(span.end_ns, end_ns)
            span = span.parent


def _times(step: Step) -> tuple[int, int]:
    start_ms = round(step.time.timestamp() * 1000)
    return start_ms * 10**6, (start_ms + (step.call.duration_ms or 0)) * 10**6


def _agent(
    trajectory: Trajectory, step: Step, conversation: str, parent: Span | None, inputs: list[Json]
) -> Span:
    attributes = {
        "gen_ai.operation.name": "invoke_agent",
        "gen_ai.provider.name": _provider(step.call.host),
        "gen_ai.agent.name": trajectory.agent,
        "gen_ai.agent.version": trajectory.agent_version,
        "witty_insight.trace_id": step.trace,
    }
    queries = [message for message in inputs if message["role"] == "user"]
    content = _messages("input", queries) if queries else {}
    key, name = f"{step.trace} {conversation}", f"invoke_agent {trajectory.agent}"
    return Span(key, step.trace, parent, name, *_times(step), attributes, None, False, content)


def _provider(host: str) -> str:
    return next((name for ending, name in _PROVIDERS.items() if host.endswith(ending)), host or "unknown")


def _model(step: Step, agent: Span, inputs: list[Json]) -> Span:
    call, usage, error, first_ms = step.call, step.usage, step.call.error, step.call.time_to_first_token_ms
    usage = Usage() if call.replayed else usage
    attributes = {
        "gen_ai.operation.name": "chat",
        "gen_ai.provider.name": _provider(call.host),
        "gen_ai.request.model": step.model,
        "gen_ai.response.id": call.response_id or None,
        "gen_ai.response.model": step.model if step.source == "agent" else None,
        "gen_ai.response.finish_reasons": [call.finish_reason] if call.finish_reason else None,
        "gen_ai.response.time_to_first_chunk": None if first_ms is None else first_ms / 1000,
        "gen_ai.usage.input_tokens": usage.prompt_tokens,
        "gen_ai.usage.output_tokens": usage.completion_tokens,
        "gen_ai.usage.cache_read.input_tokens": usage.cached_tokens,
        "gen_ai.usage.cache_write.input_tokens": usage.cache_write_tokens,
        "gen_ai.usage.cache_creation.input_tokens": usage.cache_write_tokens,
        "gen_ai.usage.reasoning.output_tokens": usage.reasoning_tokens,
        "server.address": call.host or None,
        "server.port": call.port or _HTTPS_PORT if call.host else None,
        "error.type": error and (str(error.status) if error.status >= 400 else "_OTHER"),
        "witty_insight.call_id": call.call_id,
        "witty_insight.replay_of": call.replay_of or None,
        "witty_insight.thread": step.thread,
        "witty_insight.cost_usd": step.metrics.cost_usd,
        "witty_insight.complete": not step.notes,
    }
    parts: list[Json] = [{"type": "reasoning", "content": step.reasoning}] if step.reasoning else []
    parts += [_text(text_of(step.message))] if step.message and step.source == "agent" else []
    parts += [
        {"type": "tool_call", "id": use.id, "name": use.name, "arguments": use.arguments}
        for use in step.tools
        if use.name
    ]
    content = _messages("input", inputs) | _messages("output", [_answer(parts, step)])
    name, cause = f"chat {step.model}", error.message if error else None
    return Span(call.call_id, agent.trace, agent, name, *_times(step), attributes, cause, True, content)


def _tool(use: ToolUse, key: str, agent: Span, at_ns: int) -> Span:
    attributes = {
        "gen_ai.operation.name": "execute_tool",
        "gen_ai.tool.name": use.name,
        "gen_ai.tool.call.id": use.id,
        "gen_ai.tool.type": "function",
    }
    content = {"gen_ai.tool.call.arguments": dumps(use.arguments)} | _shown("input", use.arguments)
    return Span(
        key, agent.trace, agent, f"execute_tool {use.name}", at_ns, at_ns, attributes, None, False, content
    )


def _answer_tool(span: Span, use: ToolUse, *, failed: bool) -> None:
    span.is_final, span.error = use.result is not None, text_of(use.result) if failed else None
    span.attributes["error.type"] = "tool_error" if failed else None
    span.content |= {"gen_ai.tool.call.result": text_of(use.result)} if span.is_final else {}


def _as_inputs(step: Step) -> list[Json]:
    """What a step adds to the next prompt. A span has only that, or a long run's spans would grow without end."""
    said: list[Json] = (
        [] if step.is_call else [{"role": step.source, "parts": [_text(text_of(step.message))]}]
    )
    return said + [
        {
            "role": "tool",
            "parts": [{"type": "tool_call_response", "id": use.id, "response": text_of(use.result)}],
        }
        for use in step.uses
        if use.result is not None
    ]


def _messages(side: str, messages: list[Json]) -> dict[str, str]:
    parts = [part for message in messages for part in message["parts"]]
    is_one_text = len(parts) == 1 and parts[0]["type"] == "text"
    return {f"gen_ai.{side}.messages": dumps(messages)} | _shown(
        side, parts[0]["content"] if is_one_text else messages
    )


def _shown(side: str, value: object) -> dict[str, str]:
    """In OpenInference's names, since Phoenix does not make a span's input and output from the GenAI ones."""
    text, media_type = (value, "text/plain") if isinstance(value, str) else (dumps(value), "application/json")
    return {f"{side}.value": text, f"{side}.mime_type": media_type}


def _text(text: str) -> Json:
    return {"type": "text", "content": text}


def _answer(parts: list[Json], step: Step) -> Json:
    return {"role": "assistant", "parts": parts, "finish_reason": step.call.finish_reason}
