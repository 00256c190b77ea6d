"""The viewer's list of sessions, and its search."""

import shlex
from collections import Counter
from collections.abc import Callable
from functools import partial
from itertools import groupby
from typing import NamedTuple

from msgspec.structs import replace
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response

from witty_insight.insights.search import Hit, pattern_of
from witty_insight.locations import own_transcripts
from witty_insight.model.counts import UNKNOWN_PROJECT
from witty_insight.model.filters import Filters, whole_name
from witty_insight.model.group import Group, length_ms
from witty_insight.model.printable import printable
from witty_insight.model.tags import TITLE, TagFilter
from witty_insight.query import Queries
from witty_insight.query.ids import Ambiguous, NotFound
from witty_insight.server.responses import ROWS, address, filters_in, number_in, page_reply
from witty_insight.viewer.rendering import folder_name

ORDERS: dict[str, Callable[[Group], float]] = {
    "cost": lambda one: -1 if one.cost_usd is None else one.cost_usd,
    "tokens": lambda one: (one.prompt_tokens or 0) + (one.completion_tokens or 0),
    "time": length_ms,
}

_SHORTEST_ID = 4
_MOST_CHOICES = 200

Values = dict[str, object]


class _Choice(NamedTuple):
    name: str
    label: str
    href: str
    is_chosen: bool


def quoted_path(store: Queries) -> str | None:
    """For `--db` in a command that a page shows. A fleet has none."""
    return shlex.quote(str(store.path.absolute())) if store.path else None


def filtered_page(
    request: Request, store: Queries, template: str, results: Callable[[Request, Queries, Filters], Values]
) -> Response:
    """A wrong filter is explained under the form, where it can be corrected."""
    db = quoted_path(store)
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
    if request.query_params.get("branch"):
        ids = {one.id for one in _on_branch(request, store.groups("session", filters))}
        hits = [hit for hit in store.search(text, filters) if hit.session_id in ids][start:]
    else:
        hits = store.search(text, filters, start + ROWS + 1)[start:]
    named = [] if start else _on_branch(request, _named(text.strip(), store, filters))
    runs: dict[Group, list[Hit]] = {session: [] for session in named}
    runs |= {store.listed(id): list(own) for id, own in groupby(hits[:ROWS], lambda hit: hit.session_id)}
    return _paging(request, len(hits), start=str(start + ROWS)) | {
        "runs": list(runs.items()),
        "marked": lambda snippet: pattern_of(text).split(printable(snippet)),
    }


def _named(text: str, store: Queries, filters: Filters) -> list[Group]:
    """The sessions whose id starts with the text, and the latest whose title holds it."""
    ids = []
    try:
        if len(text) >= _SHORTEST_ID and text.lower() != "last":
            ids = [store.session_of(text).id]
    except Ambiguous as error:
        ids = error.matches
    except NotFound:
        pass
    titled = replace(
        filters, tags=(*filters.tags, TagFilter(TITLE, "holds", " ".join(text.casefold().split())))
    )
    found = [one for id in ids for one in store.groups("session", replace(filters, session=id))]
    return list(dict.fromkeys([*found, *store.groups("session", titled, limit=ROWS, newest_first=True)]))


def _on_branch(request: Request, groups: list[Group]) -> list[Group]:
    branch = request.query_params.get("branch")
    return [one for one in groups if not branch or one.branch == branch]


def _places(request: Request, store: Queries, filters: Filters) -> Values:
    """The projects that pass the other filters, the dearest first, and the chosen one's branches, the latest first."""
    chosen, branch = whole_name(filters.project), request.query_params.get("branch", "")
    anew = partial(address, "/", request, after="", start="", branch="")
    paths = [
        path for path, _ in store.counts("project", replace(filters, project="")) if path != UNKNOWN_PROJECT
    ]
    names = Counter(map(folder_name, paths))
    projects = [
        _Choice(
            path, folder_name(path, names[folder_name(path)] > 1), anew(project=f'"{path}"'), path == chosen
        )
        for path in paths[:_MOST_CHOICES]
    ]
    own = store.groups("session", filters, newest_first=True) if chosen else []
    branches = [
        _Choice(name, name, anew(branch=name), name == branch)
        for name in dict.fromkeys(one.branch for one in own if one.branch)
    ]
    return {
        "projects": projects and [_Choice("", "all", anew(project=""), not filters.project), *projects],
        "branches": branches and [_Choice("", "all", anew(), not branch), *branches[:_MOST_CHOICES]],
    }


def _sessions(request: Request, store: Queries, filters: Filters) -> Values:
    asked = request.query_params
    order, is_counted = asked.get("sort", ""), asked.get("counted") == "true"
    if order and order not in ORDERS:
        raise HTTPException(400, f"sort must be {' or '.join(ORDERS)}")
    if order or is_counted or asked.get("branch"):
        groups = _on_branch(request, store.groups("session", filters, newest_first=True))
        if is_counted:
            counted = dict(store.counts("session", filters))
            groups = [one for one in groups if one.id in counted]
        if order:
            groups.sort(key=ORDERS[order], reverse=True)
        groups, following = groups[_start(request) :], {"start": str(_start(request) + ROWS)}
    else:
        groups = store.groups("session", filters, after=asked.get("after"), limit=ROWS + 1, newest_first=True)
        following = {"after": groups[ROWS - 1].id} if groups[ROWS:] else {}
    return (
        _paging(request, len(groups), **following)
        | _places(request, store, filters)
        | {"sessions": groups[:ROWS]}
    )


def _start(request: Request) -> int:
    return number_in(request, "start", 0, 0, 10**6)


def _paging(request: Request, found: int, **following: str) -> Values:
    is_later = "after" in request.query_params or "start" in request.query_params
    return {
        "listed_with": lambda **changes: address("/", request, **changes, after="", start=""),
        "first": address("/", request, after="", start="") if is_later else "",
        "next": address("/", request, **following) if found > ROWS else "",
    }
