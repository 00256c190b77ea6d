"""A session as spans in OpenTelemetry's GenAI conventions: an agent span for each trace and sub-agent."""

import hashlib
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any

from witty_insight.insights.findings.results import has_failed, profile_of
from witty_insight.insights.steps import (
    ToolUse,
    conversations,
    is_call,
    model_of,
    text_of,
    time_of,
    tool_uses,
)
from witty_insight.lineage.profile import Profile
from witty_insight.model.json_text import Json, dumps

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


def spans_of(document: Json) -> list[Span]:
    """Parents first. Only model spans have token counts, so that no sum counts them twice."""
    common = {"gen_ai.conversation.id": document["session_id"], "session.id": document["session_id"]}
    profile = profile_of(document)
    next_call = {
        step["step_id"]: following
        for steps in conversations(document).values()
        for step, following in pairwise(filter(is_call, steps))
    }
    spans: list[Span] = []
    agents: dict[tuple[str, str], Span] = {}
    of_call: dict[str, list[Span]] = {}
    inputs: dict[str, list[Json]] = defaultdict(list)
    for step in document["steps"]:
        extra = step["extra"]
        trace, conversation = extra["trace_id"], extra["conversation_id"]
        if is_call(step):
            for home in ("", conversation) if extra["thread"] == "subagent" else ("",):
                if (trace, home) not in agents:
                    parent = _starter(of_call, extra) or agents[trace, ""] if home else None
                    spans.append(_agent(document, step, home, parent, inputs[conversation]))
                    agents[trace, home] = spans[-1]
            agent = agents[trace, home]
            model = [_model(step, agent, inputs.pop(conversation, []))] * (extra.get("llm_call_count") != 0)
            tools = list(_tools(step, agent, next_call.get(step["step_id"]), profile))
            of_call[extra["call_id"]] = tools
            spans += model + tools
            if extra["thread"] != "side" and (answer := text_of(step["message"])):
                agent.content |= _messages("output", [_answer([_text(answer)], extra)])
        inputs[conversation] += _as_inputs(step)
    for span in reversed(spans):
        span.attributes = {
            name: value for name, value in (span.attributes | common).items() if value is not None
        }
        if span.parent:
            span.parent.start_ns = min(span.parent.start_ns, span.start_ns)
            span.parent.end_ns = max(span.parent.end_ns, span.end_ns)
    return spans


def _starter(of_call: dict[str, list[Span]], extra: Json) -> Span | None:
    """The tool call that started a sub-agent."""
    tools, at = of_call.get(extra.get("origin_call_id", ""), []), extra.get("origin_tool", 0)
    return tools[at] if at < len(tools) and tools[at].trace == extra["trace_id"] else None


def _times(step: Json) -> tuple[int, int]:
    start_ms = round(time_of(step).timestamp() * 1000)
    return start_ms * 10**6, (start_ms + step["extra"].get("duration_ms", 0)) * 10**6


def _agent(document: Json, step: Json, conversation: str, parent: Span | None, inputs: list[Json]) -> Span:
    name, trace = document["agent"]["name"], step["extra"]["trace_id"]
    attributes = {
        "gen_ai.operation.name": "invoke_agent",
        "gen_ai.provider.name": _provider(step),
        "gen_ai.agent.name": name,
        "gen_ai.agent.version": document["agent"]["version"],
        "witty_insight.trace_id": trace,
    }
    queries = [message for message in inputs if message["role"] == "user"]
    content = _messages("input", queries) if queries else {}
    key = f"{trace} {conversation}"
    return Span(key, trace, parent, f"invoke_agent {name}", *_times(step), attributes, None, False, content)


def _provider(step: Json) -> str:
    host: str = step["extra"].get("host", "")
    return next((name for ending, name in _PROVIDERS.items() if host.endswith(ending)), host or "unknown")


def _model(step: Json, agent: Span, inputs: list[Json]) -> Span:
    extra, metrics = step["extra"], step.get("metrics", {})
    details, error, first_ms = (
        metrics.get("extra", {}),
        extra.get("error"),
        extra.get("time_to_first_token_ms"),
    )
    attributes = {
        "gen_ai.operation.name": "chat",
        "gen_ai.provider.name": _provider(step),
        "gen_ai.request.model": model_of(step),
        "gen_ai.response.id": extra.get("response_id"),
        "gen_ai.response.model": step.get("model_name"),
        "gen_ai.response.finish_reasons": [extra["finish_reason"]] if "finish_reason" in extra else None,
        "gen_ai.response.time_to_first_chunk": None if first_ms is None else first_ms / 1000,
        "gen_ai.usage.input_tokens": metrics.get("prompt_tokens"),
        "gen_ai.usage.output_tokens": metrics.get("completion_tokens"),
        "gen_ai.usage.cache_read.input_tokens": metrics.get("cached_tokens"),
        "gen_ai.usage.cache_write.input_tokens": details.get("cache_write_tokens"),
        "gen_ai.usage.cache_creation.input_tokens": details.get("cache_write_tokens"),
        "gen_ai.usage.reasoning.output_tokens": details.get("reasoning_tokens"),
        "server.address": extra.get("host"),
        "server.port": extra.get("port", _HTTPS_PORT) if "host" in extra else None,
        "error.type": error and (str(error["status"]) if error["status"] >= 400 else "_OTHER"),
        "witty_insight.call_id": extra["call_id"],
        "witty_insight.thread": extra["thread"],
        "witty_insight.cost_usd": metrics.get("cost_usd"),
        "witty_insight.complete": "notes" not in extra,
    }
    parts = (
        [{"type": "reasoning", "content": step["reasoning_content"]}] if "reasoning_content" in step else []
    )
    parts += [_text(text_of(step["message"]))] if step["message"] and step["source"] == "agent" else []
    parts += [
        {"type": "tool_call", "id": use.id, "name": use.name, "arguments": use.arguments}
        for use in tool_uses(step)
        if use.name
    ]
    content = _messages("input", inputs) | _messages("output", [_answer(parts, extra)])
    name = f"chat {model_of(step)}"
    return Span(
        extra["call_id"],
        agent.trace,
        agent,
        name,
        *_times(step),
        attributes,
        error and error["message"],
        True,
        content,
    )


def _tools(step: Json, agent: Span, following: Json | None, profile: Profile) -> Iterator[Span]:
    """The wire shows only that a tool ran between two calls."""
    start_ns = end_ns = _times(step)[1]
    if following and following["extra"]["trace_id"] == agent.trace:
        end_ns = max(start_ns, _times(following)[0])
    for at, use in enumerate(tool_uses(step)):
        if use.name:
            yield _tool(use, f"{step['extra']['call_id']} {at}", agent, start_ns, end_ns, profile)


def _tool(use: ToolUse, key: str, agent: Span, start_ns: int, end_ns: int, profile: Profile) -> Span:
    failed, answered = has_failed(use, profile), use.content is not None
    attributes = {
        "gen_ai.operation.name": "execute_tool",
        "gen_ai.tool.name": use.name,
        "gen_ai.tool.call.id": use.id,
        "gen_ai.tool.type": "function",
        "error.type": "tool_error" if failed else None,
    }
    content = {"gen_ai.tool.call.arguments": dumps(use.arguments)} | _shown("input", use.arguments)
    content |= {"gen_ai.tool.call.result": text_of(use.content)} if answered else {}
    error = text_of(use.content) if failed else None
    return Span(
        key,
        agent.trace,
        agent,
        f"execute_tool {use.name}",
        start_ns,
        end_ns,
        attributes,
        error,
        answered,
        content,
    )


def _as_inputs(step: Json) -> list[Json]:
    """What a step adds to the next prompt. A span has only that, or a long run's spans would grow without end."""
    said = [] if is_call(step) else [{"role": step["source"], "parts": [_text(text_of(step["message"]))]}]
    return said + [
        {
            "role": "tool",
            "parts": [{"type": "tool_call_response", "id": use.id, "response": text_of(use.content)}],
        }
        for use in tool_uses(step)
        if use.content is not None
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


def _answer(parts: list[Json], extra: Json) -> Json:
    return {"role": "assistant", "parts": parts, "finish_reason": extra.get("finish_reason", "")}
