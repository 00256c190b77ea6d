"""What `run` says at its end."""

import shlex
from collections.abc import Iterator

from witty_insight.capture.source import Source
from witty_insight.model.exchange import Miss
from witty_insight.pipeline.ingest import Summary
from witty_insight.recording.storing import Storing
from witty_insight.redact import redact_note
from witty_insight.render.terminal import counted
from witty_insight.wire.traffic import Traffic

_SESSIONS_NAMED = 3
_MISSES_NAMED = 3
_NONE_AMONG_TRAFFIC = (
    "its traffic held none, so the command made no call, or uses an API that is not known here"
)


class WireMisses:
    """Traffic that was captured but could not be read: the first few notes, and a count of the rest."""

    def __init__(self) -> None:
        self._notes: list[str] = []
        self._others = 0

    def add(self, misses: list[Miss]) -> None:
        for note in (redact_note(miss.note) for miss in misses):
            if note not in self._notes and len(self._notes) < _MISSES_NAMED:
                self._notes.append(note)
            else:
                self._others += 1

    def lines(self) -> Iterator[str]:
        yield from self._notes
        if self._others:
            yield f"and traffic could not be read {counted(self._others, 'more time')}"


def call_lines(
    summary: Summary | None, storing: Storing, means: str, source: Source, db: str | None
) -> Iterator[str]:
    flag = f" --db {shlex.quote(db)}" if db else ""
    if summary and summary.calls:
        yield f"{_totals(summary)}, through {means}"
        for session in summary.session_ids[:_SESSIONS_NAMED]:
            yield f"session {session}; export it with: witty-insight export session {session}{flag}"
        if more := summary.session_ids[_SESSIONS_NAMED:]:
            yield f"and {counted(len(more), 'other session')}: witty-insight list sessions{flag}"
    elif storing.stored and not summary:
        yield f"recorded {counted(storing.stored, 'call')} through {means}; see: witty-insight list sessions{flag}"
    elif storing.is_whole:
        yield f"no model call was seen through {means}: {source.why_no_calls() or _NONE_AMONG_TRAFFIC}"
    yield from storing.shortfall()


def loss_lines(source: Source, traffic: Traffic, missed: WireMisses) -> Iterator[str]:
    if traffic.lost_bytes:
        yield f"lost {counted(traffic.lost_bytes, 'byte')} of traffic, so calls may be partial or missing"
    yield from missed.lines()
    yield from source.remarks()


def _totals(summary: Summary) -> str:
    troubles = {"failed": summary.failed_calls, "incomplete": summary.incomplete_calls}
    tokens = {"prompt": summary.prompt_tokens, "completion": summary.completion_tokens}
    remarks = ", ".join(f"{count:,} {name}" for name, count in troubles.items() if count)
    counts = " and ".join(f"{count:,} {name}" for name, count in tokens.items() if count is not None)
    calls = counted(summary.calls, "call") + (f" ({remarks})" if remarks else "")
    if not counts:
        return f"recorded {calls}, with no token counts on the wire"
    lacking = f" (without {counted(summary.uncounted_calls, 'call')} that gave no counts)"
    return f"recorded {calls}, {counts} tokens" + lacking * bool(summary.uncounted_calls)
