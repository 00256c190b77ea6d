"""The viewer's comparison of two runs, or of two groups of them."""

from collections import defaultdict

from starlette.requests import Request
from starlette.responses import Response

from witty_insight.comparing.finding_groups import FindingGroup, finding_groups
from witty_insight.comparing.gate import GroupComparison, totals_title
from witty_insight.model.filters import Filters
from witty_insight.model.tags import number_in, parse_filter, value_of, written
from witty_insight.query import NoneTagged, Queries, Unchecked
from witty_insight.query.ids import Ambiguous, NotFound
from witty_insight.server.responses import page_reply

_SUGGESTED = 1000


def compare(request: Request, store: Queries) -> Response:
    """`id` gives A and B in that order. Of the sessions that `run` gives, the older is A."""
    asked = request.query_params
    latest = store.groups("session", limit=_SUGGESTED, newest_first=True)
    tags = sorted({tag for session in latest for tag in written(session.tags or {})})
    sides, by = [side.strip() for side in asked.getlist("id") if side.strip()], asked.get("by", "").strip()
    page: dict[str, object] = {"latest": latest, "tags": tags[:_SUGGESTED]}
    try:
        if ticked := asked.getlist("run"):
            sessions = sorted(map(store.session_of, dict.fromkeys(ticked)), key=lambda one: one.started)
            sides = [session.id for session in sessions]
        if len(sides) > 2:
            page["problem"] = (
                f"You chose {len(sides)} runs. Choose two, or give them tags and compare the groups."
            )
        elif len(sides) == 2 and (by or any(map(store.names_group, sides))):
            page["groups"] = groups = store.compare_groups(sides[0], sides[1], by or None, {})
            page |= {"totals_title": totals_title(groups), "examples": _examples(store, sides, groups)}
            page |= _failures(store, sides)
        elif len(sides) == 2:
            page["runs"] = runs = [store.listed(side) for side in sides]
            page["comparison"] = store.compare(runs[0].id, runs[1].id)
    except (NoneTagged, NotFound, Ambiguous) as error:
        return page_reply(request, "compare.html", 404, **page, sides=sides, problem=str(error))
    return page_reply(request, "compare.html", 200, **page, sides=sides)


def _examples(store: Queries, sides: list[str], groups: GroupComparison) -> dict[str, tuple[str, str]]:
    """For each pair, A's best run and B's worst by the first score. Of equals, the latest."""
    key, filters = next(iter(groups.statistics), ""), map(parse_filter, filter(store.names_group, sides))
    runs = (run for one in filters for run in store.groups("session", Filters(tags=(one,))))
    scores = defaultdict(float, {run.id: number_in(value_of(run.tags, key) or "") or 0 for run in runs})
    return {
        pair.key: (max(pair.a[::-1], key=scores.__getitem__), min(pair.b[::-1], key=scores.__getitem__))
        for pair in groups.pairs
    }


def _failures(store: Queries, sides: list[str]) -> dict[str, object]:
    """For each thing that went wrong, its group in A and in B. The largest share comes first."""
    rows: dict[tuple[str, str, str], dict[int, FindingGroup]] = defaultdict(dict)
    for at, side in enumerate(sides):
        is_group = store.names_group(side)
        filters = (
            Filters(tags=(parse_filter(side),)) if is_group else Filters(session=store.session_of(side).id)
        )
        try:
            found = store.findings(None if is_group else side, filters)
        except Unchecked as error:
            return {"unchecked": str(error)}
        for one in finding_groups(found, store.groups("session", filters)):
            rows[one.kind, one.tool, one.cause][at] = one
    return {"failures": sorted(rows.items(), key=lambda row: -max(one.share for one in row[1].values()))}
