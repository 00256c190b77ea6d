"""The viewer's pages of usage and savings."""

from collections import defaultdict
from collections.abc import Iterator
from datetime import date, datetime, time, timedelta
from functools import partial
from math import ceil
from typing import NamedTuple

from msgspec.structs import astuple
from starlette.requests import Request
from starlette.responses import Response

from witty_insight.insights.quota import QuotaWindow
from witty_insight.insights.usage import UsageRow, added, usage_row
from witty_insight.model.counts import UNKNOWN_PROJECT, Counts, Dimension
from witty_insight.model.filters import Filters
from witty_insight.model.group import title_of
from witty_insight.query import MOST_SAVINGS_SESSIONS, Queries
from witty_insight.query.periods import Rows
from witty_insight.render.figures import dollars
from witty_insight.server.list_page import Values, filtered_page
from witty_insight.server.responses import ROWS, address, filters_in, page_reply
from witty_insight.viewer import charts
from witty_insight.viewer.rendering import folder_name

_DIMENSIONS: tuple[Dimension, ...] = ("model", "agent", "project", "role", "host", "tool", "day")
_FEWEST_DAYS, _SHARES = 14, 3
_DATES_ON_THE_AXIS = 4


class _UsageTable(NamedTuple):
    rows: list[UsageRow]
    others: UsageRow | None
    """The sum of the rows that are not shown. Its key is their number."""
    total: UsageRow


def usage(request: Request, store: Queries) -> Response:
    return filtered_page(request, store, "usage.html", _usage)


def savings(request: Request, store: Queries) -> Response:
    """It reads whole sessions, so /usage fetches it apart."""
    filters, most = filters_in(request), MOST_SAVINGS_SESSIONS
    sessions, found = len(store.groups("session", filters, limit=most + 1)), store.savings(None, filters)
    return page_reply(request, "savings.html", savings=found, sessions=sessions, most=most)


def _usage(request: Request, store: Queries, filters: Filters) -> Values:
    def sessions_of(by: str, key: str, last_day: str = "") -> str:
        narrower = _within_days(key, last_day or key, filters) if by == "day" else {by: f'"{key}"'}
        return address("/", request, **narrower, rows="", counted="true")

    dimensions = [by for by in _DIMENSIONS if by != "host" or store.is_fleet]
    rows = dict(zip(dimensions, store.counts_by_each(dimensions, filters), strict=True))
    if not rows["day"]:
        return {}
    if [key for key, _ in rows["project"]] == [UNKNOWN_PROJECT]:
        del rows["project"]
    stretches, days_a_bar = _stretches(rows["day"], filters)
    tokens, costs = [], []
    for first, last, sums in stretches:
        day, link = first if first == last else f"{first} to {last}", sessions_of("day", first, last)
        prompt, cached = sums.prompt_tokens or 0, sums.cached_tokens or 0
        tokens.append(
            charts.Column(link, f"{day}: {prompt:,} prompt tokens, {cached:,} cached", prompt, cached)
        )
        unpriced = f", and {sums.unpriced_calls:,} calls not priced" if sums.unpriced_calls else ""
        costs.append(
            charts.Column(link, f"{day}: {dollars(sums.cost_usd or 0)}{unpriced}", sums.cost_usd or 0)
        )
    rows["day"].reverse()
    most = None if request.query_params.get("rows") == "all" else ROWS
    every, days = ceil(len(stretches) / _DATES_ON_THE_AXIS), (stretches[0][0], stretches[-1][1])
    shown = slice(0, 7) if len(stretches) * days_a_bar > 366 else slice(5, 10)
    return {
        "tables": {by: _table(some, most) for by, some in rows.items() if some},
        "tokens": charts.bars(tokens),
        "costs": charts.bars(costs),
        "days": days,
        "each": "day" if days_a_bar == 1 else f"{days_a_bar:,} days",
        "dates": {
            at: one[0][shown] for at, one in enumerate(stretches) if (len(stretches) - 1 - at) % every == 0
        },
        "sessions_of": sessions_of,
        "quota": [] if store.is_fleet else store.quota(),
        "shares_of": partial(_shares, store),
        "all_rows": address("/usage", request, rows="all"),
        "savings_page": address("/savings", request, rows=""),
    }


def _shares(store: Queries, window: QuotaWindow) -> Iterator[tuple[str, float, str]]:
    """Each with its name, and the address that it leads to."""
    for id, percent in map(astuple, window.sessions[:_SHARES]):
        yield f"Session: {title_of(store.listed(id)) or id}", percent, f"/sessions/{id}"
    yield "Other sessions", sum(one.percent for one in window.sessions[_SHARES:]), ""
    yield "Used elsewhere", window.elsewhere_percent, ""
    yield from ((f"Project: {folder_name(one.name)}", one.percent, "") for one in window.projects[:_SHARES])
    yield "By sub-agents", sum(one.percent for one in window.subagents), ""
    yield "By cache breaks", window.cache_breaks_percent, ""


def _table(rows: Rows, most: int | None) -> _UsageTable:
    sums = [counts for _, counts in rows]
    rest = sums[most:] if most else []
    others = usage_row(f"{len(rest):,}", added(rest)) if rest else None
    return _UsageTable([usage_row(*row) for row in rows[:most]], others, usage_row("", added(sums)))


def _within_days(first: str, last: str, filters: Filters) -> dict[str, str]:
    """The bounds that these days add to the period."""
    following = date.fromisoformat(last) + timedelta(days=1)
    start, end = (
        datetime.combine(one, time()).astimezone() for one in (date.fromisoformat(first), following)
    )
    since = {} if filters.since and filters.since > start else {"since": first}
    return since | ({} if filters.until and filters.until < end else {"until": str(following)})


def _stretches(rows: Rows, filters: Filters) -> tuple[list[tuple[str, str, Counts]], int]:
    """The first day, last day and sums of each bar, and its length in days. Idle days count, so width is time."""
    first, last = (date.fromisoformat(row[0]).toordinal() for row in (rows[0], rows[-1]))
    earliest = filters.since.astimezone().toordinal() if filters.since else 1
    first = min(first, max(last + 1 - _FEWEST_DAYS, earliest))
    length = ceil((last + 1 - first) / charts.MOST_BARS)
    length = length if length == 1 else 7 * ceil(length / 7)
    sums = defaultdict[int, list[Counts]](lambda: [Counts()])
    for day, counts in rows:
        sums[(last - date.fromisoformat(day).toordinal()) // length].append(counts)
    return [
        (str(date.fromordinal(max(first, end + 1 - length))), str(date.fromordinal(end)), added(sums[back]))
        for back, end in reversed(list(enumerate(range(last, first - 1, -length))))
    ], length
