"""Shares the use of a plan's windows among the calls that were recorded.

A provider gives only the account's total, in whole percents. Each rise is shared among the calls since the rise
before, by their cost. After a pause, they get only what such calls took while the agent was busy.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from msgspec import Struct

from witty_insight.insights.findings.cache import Break
from witty_insight.model.group import timestamp
from witty_insight.model.plans import PlanCall, QuotaReading
from witty_insight.model.step import Step

LONGEST_WINDOW_SECONDS = 32 * 86400
_PAUSE_SECONDS = 600
_RESET_JITTER_SECONDS = 300
_STEP_PERCENT, _LARGEST_LAG_PERCENT = 1.0, 5.0


class QuotaShare(Struct, frozen=True):
    name: str
    percent: float
    """Of the whole window."""


class QuotaWindow(Struct, kw_only=True):
    plan: str
    window: str
    account: str | None
    used_percent: float
    reported_at: str
    resets_at: str | None
    calls: int
    api_cost_usd: float | None
    """What those calls would have cost without the plan."""
    estimated: bool = True
    """Of all that follows."""
    elsewhere_percent: float
    """What no recorded call explains. With the sessions, or the projects, it adds up to `used_percent`."""
    cache_breaks_percent: float
    sessions: list[QuotaShare]
    projects: list[QuotaShare]
    subagents: list[QuotaShare]


_Read = tuple[PlanCall, QuotaReading]


class _Rise(NamedTuple):
    percent: float
    calls: list[PlanCall]
    follows_pause: bool


def plan_call(step: Step, session: str, missed: Break | None) -> PlanCall:
    cost, subagent = step.metrics.cost_usd, (step.call.role or "(unnamed)") * (step.thread == "subagent")
    share = 0.0 if not missed else missed.cost / cost if cost else missed.tokens / step.tokens
    time, readings = step.time.timestamp(), list(step.call.quota)
    return PlanCall(step.call.call_id, time, session, subagent, cost, step.tokens, min(1.0, share), readings)


def quota_windows(calls: Sequence[PlanCall], project_of: Callable[[str], str]) -> list[QuotaWindow]:
    """Takes calls in time order, and gives the latest period of each window."""
    by_window: dict[tuple[str, str, str], list[_Read]] = defaultdict(list)
    for call in calls:
        for reading in call.readings:
            by_window[reading.plan, reading.account, reading.window].append((call, reading))
    return [
        _window(period, project_of) for key in sorted(by_window) for period in _latest_periods(by_window[key])
    ]


def _latest_periods(reads: list[_Read]) -> list[list[_Read]]:
    """Periods that overlap are of different accounts."""
    periods: list[list[_Read]] = []
    for read in reads:
        if period := next((one for one in reversed(periods) if _goes_on(one[-1][1], read[1])), None):
            period.append(read)
        else:
            periods.append([read])
    latest = max(periods, key=lambda one: (one[-1][0].time, one[0][0].time))
    return [
        one
        for one in periods
        if one is latest
        or (one[-1][0].time > latest[0][0].time and (one[-1][1].resets_at or 0) > latest[-1][0].time)
    ]


def _goes_on(last: QuotaReading, new: QuotaReading) -> bool:
    """A large fall means that the provider has cleared the window, or that the plan has changed."""
    if last.resets_at and new.resets_at:
        is_same = abs(new.resets_at - last.resets_at) <= _RESET_JITTER_SECONDS
        return is_same and new.used_percent >= last.used_percent - _LARGEST_LAG_PERCENT
    return new.used_percent >= last.used_percent - _STEP_PERCENT


def _rises(period: list[_Read]) -> Iterator[_Rise]:
    """Parallel calls report out of order, so a reading counts only if it is the highest yet."""
    level, since = 0.0, list[PlanCall]()
    for at, (call, reading) in enumerate(period):
        since.append(call)
        if reading.used_percent > level:
            is_paused = at == 0 or call.time - period[at - 1][0].time > _PAUSE_SECONDS
            yield _Rise(reading.used_percent - level, since, is_paused)
            level, since = reading.used_percent, []


def _window(period: list[_Read], project_of: Callable[[str], str]) -> QuotaWindow:
    calls, rises = [call for call, _ in period], list(_rises(period))
    is_priced = all(call.cost_usd is not None or not call.tokens for call in calls)

    def weight(some: list[PlanCall]) -> float:
        return sum(call.cost_usd or 0 if is_priced else call.tokens for call in some)

    busy = [rise for rise in rises if not rise.follows_pause]
    busy_weight = sum(weight(rise.calls) for rise in busy)
    rate = sum(rise.percent for rise in busy) / busy_weight if busy_weight else 0
    shares: list[tuple[PlanCall, float]] = []
    for rise in rises:
        if whole := weight(rise.calls):
            own = min(rise.percent, max(rate * whole, _STEP_PERCENT)) if rise.follows_pause else rise.percent
            shares += ((call, own * weight([call]) / whole) for call in rise.calls)

    def by(name_of: Callable[[PlanCall], str]) -> list[QuotaShare]:
        sums: dict[str, float] = defaultdict(float)
        for call, percent in shares:
            sums[name_of(call)] += percent
        found = (QuotaShare(name, round(percent, 2)) for name, percent in sums.items() if name and percent)
        return sorted(found, key=lambda share: -share.percent)

    last, used = period[-1][1], max(reading.used_percent for _, reading in period)
    return QuotaWindow(
        plan=last.plan,
        window=last.window,
        account=last.account or None,
        used_percent=used,
        reported_at=timestamp(int(calls[-1].time * 1e9)),
        resets_at=timestamp(last.resets_at * 10**9) if last.resets_at else None,
        calls=len(calls),
        api_cost_usd=round(sum(call.cost_usd or 0 for call in calls), 6) if is_priced else None,
        elsewhere_percent=round(max(0, used - sum(percent for _, percent in shares)), 2),
        cache_breaks_percent=round(sum(percent * call.break_share for call, percent in shares), 2),
        sessions=by(lambda call: call.session),
        projects=by(lambda call: project_of(call.session)),
        subagents=by(lambda call: call.subagent),
    )
