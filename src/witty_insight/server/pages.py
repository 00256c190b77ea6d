"""The viewer's pages: the list, usage, comparison and one call."""

import re
from datetime import date, timedelta
from typing import NamedTuple
from urllib.parse import urlencode

import msgspec
from markupsafe import Markup
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response

from witty_insight.insights.usage import UsageRow
from witty_insight.model.counts import Dimension
from witty_insight.model.printable import printable
from witty_insight.query import Store
from witty_insight.render.transcript import cut
from witty_insight.server.responses import filters_in, html_reply, number_in, text_reply
from witty_insight.viewer import charts
from witty_insight.viewer.rendering import render
from witty_insight.viewer.session import mark_of
from witty_insight.viewer.text import verbatim

ROWS = 50
_FEWEST_DAYS = 14
_DAYS_DRAWN = 366
_LONGEST_BODY = 400_000


class _Body(NamedTuple):
    html: Markup
    size: int
    is_cut: bool


def sessions(request: Request, store: Store) -> Response:
    asked = request.query_params
    page = {"asked": asked, "is_empty": store.is_empty(), "has_hosts": store.is_fleet}
    try:
        filters = filters_in(request)
    except HTTPException as error:
        return html_reply(render("sessions.html", **page, problem=error.detail.capitalize()), 400)
    if text := asked.get("q", "").strip():
        start = number_in(request, "start", 0, 0, 10**6)
        hits = store.search(text, filters, start + ROWS + 1)[start:]
        pattern = re.compile("(" + r"\s+".join(map(re.escape, text.split())) + ")", re.IGNORECASE)
        older = _changed(request, start=str(start + ROWS)) if hits[ROWS:] else ""
        found = {"hits": hits[:ROWS], "marked": lambda snippet: pattern.split(printable(snippet))}
    else:
        groups = store.groups("session", filters, after=asked.get("after"), limit=ROWS + 1, newest_first=True)
        older = _changed(request, after=groups[ROWS - 1].id) if groups[ROWS:] else ""
        found = {"sessions": groups[:ROWS], "mark": mark_of(groups)}
    newest = _changed(request, after="", start="") if "after" in asked or "start" in asked else ""
    return html_reply(render("sessions.html", **page, **found, older=older, newest=newest))


def _changed(request: Request, **changes: str) -> str:
    """The list, with the request's filters and these."""
    kept = [pair for pair in request.query_params.multi_items() if pair[0] not in changes]
    return "/?" + urlencode([(name, value) for name, value in (*kept, *changes.items()) if value])


def usage(request: Request, store: Store) -> Response:
    page = {"asked": request.query_params, "is_empty": store.is_empty(), "has_hosts": store.is_fleet}
    try:
        filters = filters_in(request)
    except HTTPException as error:
        return html_reply(render("usage.html", **page, problem=error.detail.capitalize()), 400)

    def sessions_of(by: str, key: str) -> str:
        if by != "day":
            return _changed(request, **{by: key})
        return _changed(request, since=key, until=str(date.fromisoformat(key) + timedelta(days=1)))

    dimensions: tuple[Dimension, ...] = ("model", "agent", "role", "host", "tool", "day")
    tables = {by: store.usage(by, filters) for by in dimensions if by != "host" or store.is_fleet}
    days = _every_day(tables["day"])
    columns = [
        charts.Column(
            sessions_of("day", day), f"{day}: {tokens:,} prompt tokens, {cached:,} cached", tokens, cached
        )
        for day, (tokens, cached) in days.items()
    ]
    tables["day"].reverse()
    shown = {by: rows[:ROWS] for by, rows in tables.items()}
    chart = {"days": charts.bars(columns), "first_day": next(iter(days), "")}
    return html_reply(render("usage.html", **page, **chart, tables=shown, sessions_of=sessions_of))


def _every_day(rows: list[UsageRow]) -> dict[str, tuple[int, int]]:
    """Prompt and cached tokens, with the idle days too, so that the chart's width is time."""
    if not rows:
        return {}
    counts = {row.key: (row.prompt_tokens or 0, row.cached_tokens or 0) for row in rows}
    first, last = date.fromisoformat(rows[0].key), date.fromisoformat(rows[-1].key)
    days = (
        str(last - timedelta(days=back))
        for back in range(min(max((last - first).days, _FEWEST_DAYS - 1), _DAYS_DRAWN), -1, -1)
    )
    return {day: counts.get(day, (0, 0)) for day in days}


def compare(request: Request, store: Store) -> Response:
    chosen = [store.session_of(id) for id in request.query_params.getlist("id")[:2]]
    latest = store.groups("session", limit=ROWS, newest_first=True)
    choices = list({group.id: group for group in [*latest, *chosen]}.values())
    ids = (
        list(dict.fromkeys(group.id for group in [*chosen, *latest]))
        if len(chosen) < 2
        else [g.id for g in chosen]
    )
    comparison = store.compare(*ids) if len(chosen) == 2 else None
    return html_reply(render("compare.html", choices=choices, ids=ids, comparison=comparison))


def call(request: Request, store: Store) -> Response:
    id = request.path_params["id"]
    exchange = store.exchange(id)
    if exchange is None:
        raise HTTPException(404, "call not found")
    bodies = {"request": exchange.request_body, "response": exchange.response_body}
    if "body" not in request.path_params:
        shown = {name: _readable(body) for name, body in bodies.items()}
        return html_reply(render("call.html", id=id, session=f"s-{id}", exchange=exchange, **shown))
    if request.path_params["body"] not in bodies:
        raise HTTPException(404)
    return text_reply(bodies[request.path_params["body"]])


def _readable(body: bytes) -> _Body:
    try:
        text = msgspec.json.format(body).decode("utf-8", "replace")
    except (ValueError, RecursionError):
        text = body.decode("utf-8", "replace")
    shown = cut(text, _LONGEST_BODY)
    return _Body(verbatim(shown), len(body), shown != text)
