"""The viewer's list of sessions, and its search."""

import shlex
from collections.abc import Callable
from itertools import groupby

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response

from witty_insight.insights.search import pattern_of
from witty_insight.locations import own_transcripts
from witty_insight.model.filters import Filters
from witty_insight.model.group import Group, length_ms
from witty_insight.model.printable import printable
from witty_insight.query import Queries
from witty_insight.server.responses import ROWS, address, filters_in, number_in, page_reply

ORDERS: dict[str, Callable[[Group], float]] = {
    "cost": lambda one: -1 if one.cost_usd is None else one.cost_usd,
    "tokens": lambda one: (one.prompt_tokens or 0) + (one.completion_tokens or 0),
    "time": length_ms,
}

Values = dict[str, object]


def filtered_page(
    request: Request, store: Queries, template: str, results: Callable[[Request, Queries, Filters], Values]
) -> Response:
    """A wrong filter is explained under the form, where it can be corrected."""
    db = store.path and shlex.quote(str(store.path.absolute()))
    page: Values = {"is_empty": store.is_empty(), "has_hosts": store.is_fleet, "db": db}
    page["transcripts"] = len(own_transcripts()) if page["is_empty"] and db else 0
    try:
        filters = filters_in(request)
        found = results(request, store, filters)
    except HTTPException as error:
        return page_reply(request, template, 400, **page, problem=error.detail[:1].upper() + error.detail[1:])
    return page_reply(request, template, 200, **page, **found, filters=filters)


def sessions(request: Request, store: Queries) -> Response:
    is_search = request.query_params.get("q", "").strip()
    return filtered_page(request, store, "sessions.html", _hits if is_search else _sessions)


def _hits(request: Request, store: Queries, filters: Filters) -> Values:
    text, start = request.query_params["q"], _start(request)
    hits = store.search(text, filters, start + ROWS + 1)[start:]
    return _paging(request, len(hits), start=str(start + ROWS)) | {
        "runs": [
            (store.listed(id), list(own)) for id, own in groupby(hits[:ROWS], lambda hit: hit.session_id)
        ],
        "marked": lambda snippet: pattern_of(text).split(printable(snippet)),
    }


def _sessions(request: Request, store: Queries, filters: Filters) -> Values:
    asked = request.query_params
    order, is_counted = asked.get("sort", ""), asked.get("counted") == "true"
    if order and order not in ORDERS:
        raise HTTPException(400, f"sort must be {' or '.join(ORDERS)}")
    if order or is_counted:
        groups = store.groups("session", filters, newest_first=True)
        if is_counted:
            counted = dict(store.counts("session", filters))
            groups = [one for one in groups if one.id in counted]
        if order:
            groups.sort(key=ORDERS[order], reverse=True)
        groups, following = groups[_start(request) :], {"start": str(_start(request) + ROWS)}
    else:
        groups = store.groups("session", filters, after=asked.get("after"), limit=ROWS + 1, newest_first=True)
        following = {"after": groups[ROWS - 1].id} if groups[ROWS:] else {}
    return _paging(request, len(groups), **following) | {
        "sessions": groups[:ROWS],
        "sorted_by": lambda name: address("/", request, sort=name, after="", start=""),
    }


def _start(request: Request) -> int:
    return number_in(request, "start", 0, 0, 10**6)


def _paging(request: Request, found: int, **following: str) -> Values:
    is_later = "after" in request.query_params or "start" in request.query_params
    return {
        "first": address("/", request, after="", start="") if is_later else "",
        "next": address("/", request, **following) if found > ROWS else "",
    }
