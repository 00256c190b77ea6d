"""The viewer's pages of usage and savings."""

from datetime import date, datetime, time, timedelta
from typing import NamedTuple

from starlette.requests import Request
from starlette.responses import Response

from witty_insight.insights.usage import UsageRow, added, usage_row
from witty_insight.model.counts import UNKNOWN_PROJECT, Counts, Dimension
from witty_insight.model.filters import Filters
from witty_insight.query import Queries
from witty_insight.query.periods import Rows
from witty_insight.render.figures import dollars
from witty_insight.server.list_page import Values, filtered_page
from witty_insight.server.responses import ROWS, address, filters_in, page_reply
from witty_insight.viewer import charts

_DIMENSIONS: tuple[Dimension, ...] = ("model", "agent", "project", "role", "host", "tool", "day")
_FEWEST_DAYS = 14
_DAYS_DRAWN = 366
_DATES_ON_THE_AXIS = 4
_SAVINGS_SESSIONS = 100


class _UsageTable(NamedTuple):
    rows: list[UsageRow]
    others: UsageRow | None
    """The sum of the rows that are not shown. Its key is their number."""
    total: UsageRow


def usage(request: Request, store: Queries) -> Response:
    return filtered_page(request, store, "usage.html", _usage)


def savings(request: Request, store: Queries) -> Response:
    """It reads whole sessions, so /usage fetches it apart."""
    filters = filters_in(request)
    sessions = len(store.groups("session", filters, limit=_SAVINGS_SESSIONS + 1))
    found = store.savings(None, filters, _SAVINGS_SESSIONS)
    return page_reply(request, "savings.html", savings=found, sessions=sessions, most=_SAVINGS_SESSIONS)


def _usage(request: Request, store: Queries, filters: Filters) -> Values:
    def sessions_of(by: str, key: str) -> str:
        narrower = _within_day(key, filters) if by == "day" else {by: f'"{key}"'}
        return address("/", request, **narrower, rows="", counted="true")

    dimensions = [by for by in _DIMENSIONS if by != "host" or store.is_fleet]
    rows = dict(zip(dimensions, store.counts_by_each(dimensions, filters), strict=True))
    if not rows["day"]:
        return {}
    if [key for key, _ in rows["project"]] == [UNKNOWN_PROJECT]:
        del rows["project"]
    days = _every_day(rows["day"], filters)
    tokens, costs = [], []
    for day, sums in days.items():
        link, prompt, cached = sessions_of("day", day), sums.prompt_tokens or 0, sums.cached_tokens or 0
        tokens.append(
            charts.Column(link, f"{day}: {prompt:,} prompt tokens, {cached:,} cached", prompt, cached)
        )
        unpriced = f", and {sums.unpriced_calls:,} calls not priced" if sums.unpriced_calls else ""
        costs.append(
            charts.Column(link, f"{day}: {dollars(sums.cost_usd or 0)}{unpriced}", sums.cost_usd or 0)
        )
    rows["day"].reverse()
    most = None if request.query_params.get("rows") == "all" else ROWS
    every = -(-len(days) // _DATES_ON_THE_AXIS)
    return {
        "tables": {by: _table(some, most) for by, some in rows.items() if some},
        "tokens": charts.bars(tokens),
        "costs": charts.bars(costs),
        "days": list(days),
        "dates": {at: day[5:] for at, day in enumerate(days) if (len(days) - 1 - at) % every == 0},
        "sessions_of": sessions_of,
        "all_rows": address("/usage", request, rows="all"),
        "savings_page": address("/savings", request, rows=""),
    }


def _table(rows: Rows, most: int | None) -> _UsageTable:
    sums = [counts for _, counts in rows]
    rest = sums[most:] if most else []
    others = usage_row(f"{len(rest):,}", added(rest)) if rest else None
    return _UsageTable([usage_row(*row) for row in rows[:most]], others, usage_row("", added(sums)))


def _within_day(key: str, filters: Filters) -> dict[str, str]:
    """The bounds that the day adds to the period."""
    day = date.fromisoformat(key)
    following = day + timedelta(days=1)
    start, end = (datetime.combine(one, time()).astimezone() for one in (day, following))
    since = {} if filters.since and filters.since > start else {"since": key}
    return since | ({} if filters.until and filters.until < end else {"until": str(following)})


def _every_day(rows: Rows, filters: Filters) -> dict[str, Counts]:
    """With the idle days of the period too, so that the chart's width is time."""
    first, last = date.fromisoformat(rows[0][0]), date.fromisoformat(rows[-1][0])
    length = min(max((last - first).days + 1, _FEWEST_DAYS), _DAYS_DRAWN)
    if filters.since:
        length = min(length, (last - filters.since.astimezone().date()).days + 1)
    days, sums = (str(last - timedelta(days=back)) for back in reversed(range(length))), dict(rows)
    return {day: sums.get(day, Counts()) for day in days}
