"""The routes for programs."""

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response

from witty_insight.comparing.finding_groups import FindingGroup, finding_groups
from witty_insight.comparing.gate import GroupComparison
from witty_insight.comparing.runs import Comparison
from witty_insight.insights.context import SentContext, Stay
from witty_insight.insights.quota import QuotaWindow
from witty_insight.insights.savings import Saving
from witty_insight.insights.search import Hit
from witty_insight.insights.tokens import Breakdown
from witty_insight.insights.usage import UsageRow
from witty_insight.model.call import Kind
from witty_insight.model.counts import DIMENSIONS, parse_dimension
from witty_insight.model.effect import Effect
from witty_insight.model.files import Diff
from witty_insight.model.finding import Finding
from witty_insight.model.group import Group
from witty_insight.query import Queries
from witty_insight.query.exports import VERSIONS
from witty_insight.render.markdown import SMALLEST, markdown
from witty_insight.server.metrics import exposition
from witty_insight.server.openapi import ATIF, Handler, Operation, Parameter
from witty_insight.server.responses import (
    FILTERS,
    HEADERS,
    LAST_STEP,
    choice_in,
    filters_in,
    json_reply,
    number_in,
    step_in,
    text_in,
)
from witty_insight.trajectory.content import media_type_of

PAGE = 100
LARGEST_PAGE = 1000
_LONGEST_MARKDOWN = 10**9
_KINDS: tuple[Kind, ...] = ("trace", "session", "conversation")


def _exporter(kind: Kind) -> Handler:
    def export(request: Request, store: Queries) -> Response:
        version = choice_in(request, "version", VERSIONS, "1.6")
        # A reference to a sub-agent is a relative path that ends so.
        return json_reply(store.export(kind, request.path_params["id"].removesuffix(".json"), version))

    return export


def _lister(kind: Kind) -> Handler:
    def page(request: Request, store: Queries) -> Response:
        limit = number_in(request, "limit", PAGE, 1, LARGEST_PAGE)
        groups = store.groups(
            kind, filters_in(request), after=request.query_params.get("after"), limit=limit + 1
        )
        if len(groups) <= limit:
            return json_reply(groups)
        last = groups[limit - 1]
        path = "/api/sessions" if kind == "session" else f"/api/sessions/{last.session_id}/{kind}s"
        following = request.url.include_query_params(after=last.id).replace(path=path)
        return json_reply(groups[:limit], headers={"Link": f'<{following}>; rel="next"'})

    return page


def _image(request: Request, store: Queries) -> Response:
    name = request.path_params["name"]
    if (data := store.file(name)) is None:
        raise HTTPException(404, "image not found")
    return Response(data, headers=HEADERS, media_type=media_type_of(name))


def _tokens(request: Request, store: Queries) -> Response:
    return json_reply(store.tokens(request.path_params["id"]))


def _effects(request: Request, store: Queries) -> Response:
    effects = store.effects(request.path_params["id"])
    if effects is None:
        raise HTTPException(404, "effects were not recorded")
    return json_reply(effects)


def _diff(request: Request, store: Queries) -> Response:
    step = step_in(request)
    return json_reply(store.diff(request.path_params["id"], step, request.query_params.getlist("path")))


def _context(request: Request, store: Queries) -> Response:
    step = step_in(request)
    return json_reply(store.context(request.path_params["id"], step))


def _stays(request: Request, store: Queries) -> Response:
    return json_reply(store.context_stays(request.path_params["id"], text_in(request, "q")))


def _diffs(request: Request, store: Queries) -> Response:
    return json_reply(store.diffs(request.path_params["id"]))


def _show(request: Request, store: Queries) -> Response:
    size = number_in(request, "max_chars", 20_000, SMALLEST, _LONGEST_MARKDOWN)
    text = markdown(store.numbered(request.path_params["id"]), size)
    return Response(text, headers=HEADERS, media_type="text/markdown")


def _usage(request: Request, store: Queries) -> Response:
    try:
        by = parse_dimension(request.query_params.get("by", "model"))
    except ValueError as error:
        raise HTTPException(400, f"by {error}") from None
    return json_reply(store.usage(by, filters_in(request)))


def _savings(request: Request, store: Queries) -> Response:
    return json_reply(store.savings(None, filters_in(request)))


def _quota(request: Request, store: Queries) -> Response:
    return json_reply(store.quota())


def _findings(request: Request, store: Queries) -> Response:
    return json_reply(store.findings(None, filters_in(request)))


def _finding_groups(request: Request, store: Queries) -> Response:
    filters = filters_in(request)
    return json_reply(finding_groups(store.findings(None, filters), store.groups("session", filters)))


def _search(request: Request, store: Queries) -> Response:
    limit = number_in(request, "limit", PAGE, 1, LARGEST_PAGE)
    return json_reply(store.search(text_in(request, "q"), filters_in(request), limit))


def _compare(request: Request, store: Queries) -> Response:
    return json_reply(store.compare(text_in(request, "a"), text_in(request, "b")))


def _compare_groups(request: Request, store: Queries) -> Response:
    by = request.query_params.get("by", "").strip() or None
    return json_reply(store.compare_groups(text_in(request, "a"), text_in(request, "b"), by, {}))


def _metrics(request: Request, store: Queries) -> Response:
    return Response(exposition(store.totals()), headers=HEADERS, media_type="text/plain; version=0.0.4")


def _number(name: str, description: str, smallest: int, largest: int) -> Parameter:
    return Parameter(name, description, {"type": "integer", "minimum": smallest, "maximum": largest})


def _text(name: str, description: str) -> Parameter:
    return Parameter(name, description, {"type": "string", "pattern": r"[^\s\x1c-\x1f\x85]"}, required=True)


_LIMIT = _number("limit", f"Default: {PAGE}.", 1, LARGEST_PAGE)
_PAGED = [*FILTERS, _LIMIT, Parameter("after", "The last id of the page before, as in the Link header.")]
_IN_SESSION = [parameter for parameter in _PAGED if parameter.name != "session"]
_VERSION = Parameter("version", "Of ATIF. Default: 1.6.", {"type": "string", "enum": VERSIONS})
_BY = Parameter("by", f"{', '.join(DIMENSIONS)} or tag:KEY. Default: model.")
_SIDES = [
    *(_text(name, "KEY=VALUE, or an id.") for name in "ab"),
    Parameter("by", "The tag that pairs them."),
]
_CHANGED = [
    _number("step", "Default: all.", 1, LAST_STEP),
    Parameter("path", "A file or a folder. Repeatable."),
]
_SIZE = _number("max_chars", "Default: 20,000.", SMALLEST, _LONGEST_MARKDOWN)

OPERATIONS = [
    Operation("/metrics", _metrics, "Totals, for Prometheus", "text/plain"),
    Operation("/api/sessions", _lister("session"), "Sessions, oldest first", list[Group], _PAGED),
    *(
        Operation(
            f"/api/sessions/{{id}}/{kind}s", _lister(kind), f"A session's {kind}s", list[Group], _IN_SESSION
        )
        for kind in _KINDS
        if kind != "session"
    ),
    Operation("/api/sessions/{id}/tokens", _tokens, "Where a session's prompt tokens went", Breakdown),
    Operation("/api/sessions/{id}/effects", _effects, "What a session's tool calls did", list[Effect]),
    Operation(
        "/api/sessions/{id}/diff", _diff, "What a session or one step did to the files", Diff, _CHANGED
    ),
    Operation("/api/sessions/{id}/diffs", _diffs, "The diff of each step that has one", list[Diff]),
    Operation(
        "/api/sessions/{id}/context",
        _context,
        "What the model was sent at a step",
        SentContext,
        [_number("step", "Default: the last call.", 1, LAST_STEP)],
    ),
    Operation(
        "/api/sessions/{id}/context/stays",
        _stays,
        "When a text entered the context, and when it left",
        list[Stay],
        [_text("q", "The text.")],
    ),
    Operation("/api/show/{id:path}", _show, "A session, step by step", "text/markdown", [_SIZE]),
    Operation("/api/usage", _usage, "Tokens, cost and time", list[UsageRow], [_BY, *FILTERS]),
    Operation("/api/findings", _findings, "Errors and waste", list[Finding], FILTERS),
    Operation("/api/findings/groups", _finding_groups, "Findings by kind", list[FindingGroup], FILTERS),
    Operation("/api/quota", _quota, "How much of each plan is used, and by what", list[QuotaWindow]),
    Operation("/api/savings", _savings, "What to change, and what it is worth", list[Saving], FILTERS),
    Operation("/api/compare/groups", _compare_groups, "Two groups of sessions", GroupComparison, _SIDES),
    Operation(
        "/api/search",
        _search,
        "Steps that have a text",
        list[Hit],
        [_text("q", "The text."), _LIMIT, *FILTERS],
    ),
    Operation(
        "/api/compare", _compare, "Two runs, aligned", Comparison, [_text(name, "An id.") for name in "ab"]
    ),
    *(
        Operation(f"/api/export/atif/{kind}/images/{{name}}", _image, "An image", "image/*")
        for kind in _KINDS
    ),
    *(
        Operation(
            f"/api/export/atif/{kind}/{{id:path}}", _exporter(kind), f"A {kind} as ATIF", ATIF, [_VERSION]
        )
        for kind in _KINDS
    ),
]
