"""Calls that failed or were cut short, and agents that died."""

import re
import signal
from collections.abc import Iterator

from witty_insight.model.finding import Finding, finding
from witty_insight.model.printable import shortened
from witty_insight.model.step import CallError, Step, text_of
from witty_insight.model.trajectory import Caller

STORM_FAILURES = 3

_OVERFLOW = re.compile(
    r"context[ _](?:length|window|size|limit)|maximum context|(?:prompt|input|request) is too long"
    r"|exceeds the maximum number of tokens|range of input length|maximum prompt length|too many input tokens",
    re.IGNORECASE,
)
_OUT_OF_TOKENS = ("length", "max_tokens", "max_output_tokens")
_OUT_OF_CONTEXT = ("model_context_window_exceeded", "model_length")
_SHRINK = "Compact the history sooner, or find its largest parts with `witty-insight usage SESSION`."
# How a user, a terminal or a supervisor ends a program.
_ASKED_TO_END = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGPIPE)


def storm(failed: list[Step]) -> Iterator[Finding]:
    """Takes calls that failed in a row."""
    if len(failed) >= STORM_FAILURES:
        statuses = ", ".join(str(step.call.error.status) for step in failed[:100] if step.call.error)
        yield finding(
            "retry_storm",
            failed[0],
            f"{len(failed)} calls in a row failed, over {failed[0].pause_ms(failed[-1]) / 1000:.1f} s",
            f"Statuses: {shortened(statuses, 200)}",
            "Back off further between tries, honour Retry-After, and do not retry a 4xx other than 429.",
        )


def _failure(step: Step, error: CallError) -> Finding:
    status, message = error.status, error.message
    evidence = shortened(message, 300)
    if status != 429 and _OVERFLOW.search(message):
        return finding(
            "context_overflow", step, "The prompt did not fit the model's context", evidence, _SHRINK
        )
    if status in (401, 403):
        advice = "Check the key, and that it may use this model."
    elif status == 429:
        advice = "Send fewer calls or tokens a minute, or raise the quota."
    elif 400 <= status < 500:
        advice = "The request itself is at fault, so sending it again will not help."
    else:
        advice = "The provider or the network failed; retry with a delay, or fall back on another model."
    how = f"with status {status}" if status >= 400 else "midway" if status else "with no response"
    return finding("llm_error", step, f"A call failed {how}", evidence, advice)


def was_cut(step: Step) -> bool:
    return step.call.finish_reason.lower() in _OUT_OF_TOKENS + _OUT_OF_CONTEXT


def endings(step: Step) -> Iterator[Finding]:
    """What is wrong with the way in which one call ended."""
    # A provider forgets an idle history by design, and the client then sends it again.
    if step.call.error and not step.call.error.history_lapsed:
        yield _failure(step, step.call.error)
    reason, length = step.call.finish_reason, step.usage.completion_tokens
    evidence = f"Finish reason {reason}, after: {shortened(text_of(step.message)[-120:], 120) or '(no text)'}"
    if reason in _OUT_OF_CONTEXT:
        yield finding("context_overflow", step, "The reply ran out of context", evidence, _SHRINK)
    # Agents ask for one token to test a key or a quota, and for none to fill a cache.
    elif reason.lower() in _OUT_OF_TOKENS and length not in (0, 1):
        summary = "The reply was cut at its token limit" + (f", after {length:,} tokens" if length else "")
        advice = "Raise the limit on output tokens, or ask for less at a time."
        yield finding("truncated", step, summary, evidence, advice, step.tokens, step.metrics.cost_usd)


def crashes(callers: list[Caller], last_calls: dict[int, Step]) -> Iterator[Finding]:
    for process in {caller.pid: caller for caller in callers if caller.pid in last_calls}.values():
        status, number = process.exit_status or 0, process.signal
        if (status or number) and (number or status - 128) not in _ASKED_TO_END:
            name = next((known.name for known in signal.Signals if known == number), f"signal {number}")
            out_of_memory = (
                " SIGKILL is often the kernel's, for lack of memory: see dmesg." if name == "SIGKILL" else ""
            )
            command = shortened(" ".join(process.command), 200)
            yield finding(
                "agent_crash",
                last_calls[process.pid],
                f"The agent was killed by {name}" if number else f"The agent exited with status {status}",
                f"Process {process.pid}, at {process.ended or 'an unknown time'}: {command}",
                f"This was its last call; its own stderr or log has the cause.{out_of_memory}",
            )
