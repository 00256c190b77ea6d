"""What `run` says at its end."""

import shlex
from collections.abc import Iterator
from typing import TYPE_CHECKING

from witty_insight.capture.source import Source
from witty_insight.model.exchange import Miss
from witty_insight.recording.leftovers import PATIENCE_SECONDS, Leftovers
from witty_insight.recording.lookout import Lookout
from witty_insight.recording.storing import Storing
from witty_insight.redact import redact_note
from witty_insight.render.figures import dollars
from witty_insight.render.terminal import counted
from witty_insight.wire.traffic import Traffic

if TYPE_CHECKING:
    from witty_insight.pipeline.spend import Spend
    from witty_insight.pipeline.summary import IngestSummary

_SESSIONS_NAMED = 3
_MISSES_NAMED = 3
_NONE_AMONG_TRAFFIC = (
    "its traffic held none, so the command made no call, left its calls to a daemon that ran already, "
    "or uses an API that is not known here"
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
    summary: "IngestSummary | None",
    storing: Storing,
    means: str,
    why_none: str | None,
    db: str | None,
) -> Iterator[str]:
    flag = _db_flag(db)
    if summary and summary.calls:
        yield f"{_totals(summary)}{_cost(summary.spend)}, through {means}"
    elif storing.stored and not summary:
        yield f"recorded {counted(storing.stored, 'call')} through {means}; see: witty-insight list sessions{flag}"
    elif storing.is_whole:
        yield f"no model call was seen through {means}: {why_none or _NONE_AMONG_TRAFFIC}"


def loss_lines(source: Source, traffic: Traffic, missed: WireMisses) -> Iterator[str]:
    if traffic.lost_bytes:
        yield f"lost {counted(traffic.lost_bytes, 'byte')} of traffic, so calls may be partial or missing"
    yield from missed.lines()
    yield from source.remarks()


def background_line(leftovers: Leftovers, recorder_pid: int) -> str:
    outlived = f"{len(running := leftovers.running()):,} of the command's processes outlived it"
    until = "" if leftovers.agents(running) else f" for {PATIENCE_SECONDS} s, or longer if one calls a model"
    return f"{outlived}; a recorder (pid {recorder_pid}) follows them in the background{until}"


def one_line(calls: list[str], remarks: list[str], summary: "IngestSummary | None", db: str | None) -> str:
    """For a command that the user typed without `run`. It is empty if there is nothing to tell."""
    parts = [*calls, *remarks[:1]]
    if more := remarks[1:]:
        parts.append(f"and {counted(len(more), 'other remark')}")
    if summary and summary.session_ids:
        parts.append(f"see: witty-insight show {summary.session_ids[-1]}{_db_flag(db)}")
    return "; ".join(parts)


def lookout_lines(lookout: Lookout, summary: "IngestSummary | None", db: str | None) -> Iterator[str]:
    """The last lines: what went wrong, and where to look."""
    yield from lookout.remarks
    sessions = summary.session_ids if summary else []
    if kinds := lookout.kinds:
        found = ", ".join(f"{count:,} {kind}" for kind, count in kinds.most_common())
        which = f" {sessions[0]}" if len(sessions) == 1 else ""
        yield f"{counted(kinds.total(), 'finding')} ({found}): witty-insight findings{which}{_db_flag(db)}"
    if more := sessions[:-_SESSIONS_NAMED]:
        yield f"{counted(len(more), 'earlier session')}: witty-insight list sessions{_db_flag(db)}"
    for session in sessions[-_SESSIONS_NAMED:]:
        yield f"session {session}; read it with: witty-insight show {session}{_db_flag(db)}"


def _db_flag(db: str | None) -> str:
    return f" --db {shlex.quote(db)}" if db else ""


def _cost(spend: "Spend") -> str:
    lacking = f" (without {counted(spend.unpriced_calls, 'call')} of unknown price)" * bool(
        spend.unpriced_calls
    )
    return f", {dollars(spend.usd)}{' at API prices' * spend.is_under_plan}{lacking}" if spend.usd else ""


def _totals(summary: "IngestSummary") -> str:
    troubles = {"failed": summary.failed_calls, "incomplete": summary.incomplete_calls}
    tokens = {"prompt": summary.prompt_tokens, "completion": summary.completion_tokens}
    remarks = ", ".join(f"{count:,} {name}" for name, count in troubles.items() if count)
    counts = " and ".join(f"{count:,} {name}" for name, count in tokens.items() if count is not None)
    calls = counted(summary.calls, "call") + (f" ({remarks})" if remarks else "")
    if not counts:
        return f"recorded {calls}, with no token counts on the wire"
    lacking = f" (without {counted(summary.uncounted_calls, 'call')} that gave no counts)"
    return f"recorded {calls}, {counts} tokens" + lacking * bool(summary.uncounted_calls)
