"""Turns an entry into the steps that its call adds."""

import re
from functools import lru_cache

from msgspec.structs import replace

from witty_insight.dialects import path_of
from witty_insight.dialects.sampling import sampling_of
from witty_insight.lineage.user_text import summary_content
from witty_insight.model.call import Billing, Call, Reply, TokenIds, Usage
from witty_insight.model.exchange import Exchange
from witty_insight.model.group import timestamp
from witty_insight.model.json_text import loads
from witty_insight.model.message import (
    Citation,
    Content,
    Message,
    Reasoning,
    Summary,
    ToolResult,
    Unknown,
    digest,
)
from witty_insight.model.step import Asides, Body, CallDetails, CallError, Metrics, NamedCall, Step, ToolUse
from witty_insight.model.trajectory import CallSteps
from witty_insight.trajectory.content import Renderer
from witty_insight.trajectory.entry import Entry, NewInput

_ID_IN_PATH = re.compile(r"(?<=/)(?=[\w-]*\d)(?![a-z\d]{1,12}(?:-[a-z\d]{1,12})+(?:/|$))[\w-]{16,}(?=/|$)")
_HOST = re.compile(r"\w+://(\[[^]/]*]|[^:/?]+)(?::(\d{1,5}))?")
CUT_SHORT = "The response ended before it was complete."
UNKNOWN_PART = "It holds the {}, which this release does not know; it is kept as it came, in `extra.unknown`."
# The providers' words for the ordinary tier, speed and region.
_ORDINARY = ("", "auto", "default", "standard", "on_demand", "unspecified", "global", "not_available")


def call_steps(entry: Entry) -> CallSteps:
    previous = entry.previous
    made = CallSteps(
        number=entry.number,
        started_ns=entry.call.exchange.started_ns,
        inputs=[_input_step(entry, new) for new in entry.inputs],
        step=_call_step(entry),
        prompt_key=digest(entry.stable_system) if entry.system else 0,
    )
    # A trace's own trajectory opens with the system prompt as it was then, volatile parts included.
    if previous is None or _prompt_in_trace(previous) != _prompt_in_trace(entry):
        made.system_prompt = entry.system
    if previous is None or previous.tools != entry.tools:
        made.tools = entry.tools
    if previous is None or previous.call.exchange.process != entry.call.exchange.process:
        made.process = entry.call.exchange.process
    return made


def _prompt_in_trace(entry: Entry) -> tuple[str, bool, str]:
    return entry.place.trace, bool(entry.system), entry.stable_system


def _system_step(entry: Entry, message: Body) -> Step:
    place = entry.place
    return Step(
        timestamp=timestamp(entry.call.exchange.started_ns),
        source="system",
        thread=place.thread,
        conversation=place.conversation,
        trace=place.trace,
        message=message,
        is_abandoned=place.abandoned,
    )


def _input_step(entry: Entry, new: NewInput) -> Step:
    renderer = Renderer()
    step = _system_step(entry, renderer.content(new.parts))
    step.source, step.kind = ("user", "") if new.kind == "query" else ("system", new.kind)
    step.loose_results = [renderer.content(result.content) for result in new.results]
    step.copied_calls = [
        NamedCall(function_name=call.name, arguments=call.arguments) for call in new.tool_calls
    ]
    step.is_copied = new.kind in ("earlier_query", "earlier_reply")
    step.notes = list(dict.fromkeys(renderer.left_out))
    return step


def _call_step(entry: Entry) -> Step:
    reply, model, failed = entry.call.reply, entry.call.request.model, entry.place.failed
    step, renderer = _system_step(entry, ""), Renderer()
    step.call = _details(entry)
    notes = [*entry.notes, *entry.missed, *(UNKNOWN_PART.format(part.kind) for part in entry.unknown)]
    is_cancelled = entry.place.cancelled
    if not reply.finished and reply.error is None and not notes and not is_cancelled:
        notes.append(CUT_SHORT if failed else "The recording lacks the end of its response.")
    answered = (reply.finished and entry.call.dialect and not reply.problems) or reply.usage != Usage()
    has_output = not all(isinstance(part, Unknown) for part in reply.message.parts)
    step.model_name = model or reply.model
    if failed or is_cancelled:
        # Counts from before a failure or a stop are provisional, so they stay out of the totals.
        step.metrics_before_error = metrics_of(entry.call)
    if has_output or (answered and not failed and not is_cancelled):
        step.source, step.model_name = "agent", reply.model or model or "unknown"
        step.metrics = Metrics() if failed or is_cancelled else metrics_of(entry.call)
        step.token_ids = TokenIds() if reply.token_ids and not (failed or is_cancelled) else None
        add_reply(step, reply, entry.results, renderer)
        step.loose_results = [renderer.content(result.content) for result in entry.loose_results]
        step.effects, step.reasoning_effort = entry.effects, entry.call.request.reasoning_effort
    else:
        step.kind, step.message = without_reply(step.call)
    step.notes = list(dict.fromkeys([*notes, *renderer.left_out]))
    return step


def without_reply(call: CallDetails) -> tuple[str, str]:
    """The kind and the message of the step of a call that gave nothing."""
    if call.cancelled:
        return "cancelled_call", "The call was stopped before its reply began."
    if call.error:
        return "failed_call", f"The call failed: {call.error.message}"
    return "unread_call", "A call was made, but its reply could not be read."


def add_reply(step: Step, reply: Reply, results: dict[int, list[ToolResult]], renderer: Renderer) -> None:
    """`results` are by the position of their tool call."""

    def joined(results: list[ToolResult]) -> Body:
        return renderer.content([part for result in results for part in result.content])

    def said(message: Message) -> Body:
        return renderer.content([part for part in message.parts if isinstance(part, Content)])

    parts = reply.message.parts
    step.tools = [
        ToolUse(
            call.id,
            call.name,
            call.arguments,
            joined(results[at]) if at in results else None,
            any(result.is_error for result in results.get(at, ())),
            call.on_server,
        )
        for at, call in enumerate(reply.message.tool_calls)
    ]
    text = said(reply.message)
    summary = renderer.content([summary_content(part) for part in parts if isinstance(part, Summary)])
    step.message = text or summary
    step.reasoning = "\n\n".join(part.text for part in parts if isinstance(part, Reasoning))
    if not reply.alternatives and not any(isinstance(part, Citation | Summary) for part in parts):
        return
    step.asides = Asides(
        [said(message) for message in reply.alternatives],
        [
            NamedCall(choice=choice, function_name=call.name, arguments=call.arguments)
            for choice, message in enumerate(reply.alternatives, 1)
            for call in message.tool_calls
        ],
        list(dict.fromkeys(part for part in parts if isinstance(part, Citation))),
        summary if text else "",
    )


def metrics_of(call: Call) -> Metrics:
    reply = call.reply
    if reply.usage == Usage() and reply.billing.stated_cost_usd is None:
        return Metrics()
    if call.exchange.replay and not call.exchange.replay.is_live:
        return Metrics(reply.usage, cost_usd=0.0)
    # Bedrock's price follows the id in the path, of which the reply gives only a part.
    is_renamed = "bedrock-runtime" in call.exchange.url and reply.model not in ("", call.request.model)
    return Metrics(
        reply.usage,
        unusual(reply.billing),
        call.request.model if is_renamed else "",
        reply.billing.stated_cost_usd,
    )


@lru_cache(maxsize=64)
def unusual(billing: Billing) -> Billing:
    """Leaves out the terms that change no price."""
    return replace(
        billing, **{name: "" for name in Billing.TERMS if getattr(billing, name).lower() in _ORDINARY}
    )


def server_of(exchange: Exchange) -> tuple[str, int | None]:
    """The port is left out if it is 443, as it is for nearly every call."""
    host = _HOST.match(exchange.url)
    usual_port = 80 if exchange.url.startswith(("http:", "ws:")) else None
    return host[1].lower() if host else "", int(host[2]) if host and host[2] else usual_port


def plain_path(exchange: Exchange) -> str:
    """Exports are shared, so what may be an account's id or a gateway's key is left out."""
    return _ID_IN_PATH.sub("-", path_of(exchange.url))


def _details(entry: Entry) -> CallDetails:
    exchange, reply, place = entry.call.exchange, entry.call.reply, entry.place
    host, port = server_of(exchange)
    failure = CallError(exchange.status or 0, reply.error or CUT_SHORT, reply.history_lapsed)

    def since_start(time_ns: int | None) -> int | None:
        return None if time_ns is None else max(0, round((time_ns - exchange.started_ns) / 10**6))

    return CallDetails(
        call_id=entry.call.id,
        pid=exchange.process.pid if exchange.process else None,
        host=host,
        port=port,
        path=plain_path(exchange),
        role=entry.role,
        linked_by=place.evidence,
        doubts=list(place.doubts),
        origin_call_id=place.origin,
        origin_tool=place.origin_tool,
        compacted=place.compacted,
        prompt_change=entry.prompt_change,
        cache_miss=reply.cache_miss,
        quota=reply.quota,
        finish_reason=reply.finish_reason,
        finish_detail=reply.finish_detail,
        refused=reply.refused,
        response_id=reply.id,
        duration_ms=since_start(exchange.ended_ns),
        time_to_first_token_ms=since_start(exchange.first_byte_ns) if reply.streamed else None,
        sampling=sampling_of(entry.call.fields),
        unknown=[loads(part.json.encode()) for part in entry.unknown],
        error=failure if place.failed else None,
        cancelled=place.cancelled,
        recorded_through=exchange.recorded_through or "",
        replay_of=exchange.replay.of if exchange.replay else "",
        replayed=bool(exchange.replay and not exchange.replay.is_live),
    )
