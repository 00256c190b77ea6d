"""Responses, and the parameters that several routes share."""

from collections.abc import Sequence
from http import HTTPStatus
from typing import TypeVar
from urllib.parse import parse_qsl, quote, urlencode

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response

from witty_insight.atif.text import to_bytes
from witty_insight.model.filters import Filters, parse_time
from witty_insight.model.tags import parse_filter
from witty_insight.query import NoFiles, NoneTagged
from witty_insight.query.ids import Ambiguous, NoSuchCall, NotFound
from witty_insight.server.access import cookie_in
from witty_insight.server.openapi import Parameter
from witty_insight.viewer.rendering import render

HEADERS = {
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
    "Referrer-Policy": "same-origin",
    # The second defence, should recorded text ever become markup.
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
        "form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
    ),
}

_TIME = "An age such as 2h or 7d, or an ISO date or time."
FILTERS = [
    Parameter("since", _TIME, {"type": "string", "examples": ["7d", "2026-05-28T14:00"]}),
    Parameter("until", _TIME),
    Parameter("agent", "A part of the agent's name, or all of it in double quotes."),
    Parameter("model", "Likewise, of a model's name."),
    Parameter("host", "Likewise, of the recording host's name."),
    Parameter("project", "Likewise, of the project's path."),
    Parameter("errors", "Only where a call or a tool failed, or the agent crashed.", {"type": "boolean"}),
    Parameter("session", "Only this session."),
    Parameter("tag", "KEY, KEY=VALUE, KEY>=NUMBER or KEY<=NUMBER. Repeatable."),
]

LAST_STEP = 10**9
ROWS = 50
_LONGEST_FORM = 8192

Word = TypeVar("Word", bound=str)


def json_reply(value: object, status: int = 200, headers: dict[str, str] | None = None) -> Response:
    return Response(to_bytes(value, indent=True), status, HEADERS | (headers or {}), "application/json")


def html_reply(html: str, status: int = 200) -> Response:
    return Response(html, status, HEADERS, "text/html")


def page_reply(request: Request, template: str, status: int = 200, **values: object) -> Response:
    asked = request.query_params
    return html_reply(render(template, asked=asked, has_cookie=has_cookie(request), **values), status)


def has_cookie(request: Request) -> bool:
    return bool(cookie_in(request))


def text_reply(text: bytes) -> Response:
    return Response(text, headers=HEADERS, media_type="text/plain")


def is_for_programs(request: Request) -> bool:
    return str(request.scope["path"]).startswith(("/api/", "/metrics", "/health"))


def failure(request: Request, error: Exception) -> Response:
    """JSON for programs, and a page for people."""
    response = _failure_as_json(error) if is_for_programs(request) else _failure_as_page(error)
    if isinstance(error, HTTPException):
        response.headers.update(error.headers or {})
    return response


def _failure_as_page(error: Exception) -> Response:
    status, title, explanation = 503, "The store cannot be used", str(error)
    if isinstance(error, HTTPException):
        status, title, explanation = error.status_code, HTTPStatus(error.status_code).phrase, error.detail
    elif isinstance(error, Ambiguous):
        status, title, explanation = 400, "Which session?", "Several ids start like this one."
    elif isinstance(error, NoSuchCall):
        status, title = 404, "No such call"
    elif isinstance(error, NotFound):
        status, title = 404, "No such session"
        explanation = f"Nothing here has the id {error.id}. Check it, and that the server has the right --db."
    matches = error.matches if isinstance(error, Ambiguous) else []
    return html_reply(render("problem.html", title=title, explanation=explanation, matches=matches), status)


def _failure_as_json(error: Exception) -> Response:
    if isinstance(error, HTTPException):
        return json_reply({"error": error.detail[:1].lower() + error.detail[1:]}, error.status_code)
    if isinstance(error, Ambiguous):
        return json_reply({"error": "ambiguous id", "matches": error.matches}, 400)
    if isinstance(error, NoneTagged | NoFiles | NoSuchCall):
        return json_reply({"error": str(error)}, 404)
    if not isinstance(error, NotFound):
        return json_reply({"error": str(error)}, 503)
    body = {"error": f"{error.kind} not found"}
    if error.actual_kind:
        body["hint"] = f"/api/export/atif/{error.actual_kind}/{quote(error.id, safe='')}"
    return json_reply(body, 404)


def number_in(request: Request, name: str, default: int, smallest: int, largest: int) -> int:
    asked = request.query_params.get(name, str(default))
    if not (asked.isascii() and asked.isdigit() and len(asked) < 12 and smallest <= int(asked) <= largest):
        raise HTTPException(400, f"{name} must be a number from {smallest} to {largest}")
    return int(asked)


def choice_in(request: Request, name: str, choices: Sequence[Word], default: Word) -> Word:
    asked = request.query_params.get(name, default)
    for choice in choices:
        if choice == asked:
            return choice
    raise HTTPException(400, f"{name} must be {' or '.join(choices)}")


def step_in(request: Request) -> int | None:
    return number_in(request, "step", 0, 1, LAST_STEP) if "step" in request.query_params else None


def text_in(request: Request, name: str) -> str:
    if not request.query_params.get(name, "").strip():
        raise HTTPException(400, f"{name} must be given")
    return request.query_params[name]


def filters_in(request: Request) -> Filters:
    asked = request.query_params
    try:
        since, until = (parse_time(asked[name]) if asked.get(name) else None for name in ("since", "until"))
    except ValueError as error:
        raise HTTPException(400, f"since and until must be times: {error}") from None
    try:
        tags = tuple(parse_filter(text) for text in asked.getlist("tag") if text.strip())
    except ValueError as error:
        raise HTTPException(400, f"tag: {error}") from None
    return Filters(
        tags=tags,
        since=since,
        until=until,
        agent=asked.get("agent", "").strip(),
        model=asked.get("model", "").strip(),
        host=asked.get("host", "").strip(),
        project=asked.get("project", "").strip(),
        errors=choice_in(request, "errors", ("true", "false"), "false") == "true",
        session=request.path_params.get("id") or asked.get("session", ""),
    )


def address(path: str, request: Request, **changes: str) -> str:
    """Another page, with the request's parameters and these. An empty one is left out."""
    kept = [pair for pair in request.query_params.multi_items() if pair[0] not in changes]
    return f"{path}?" + urlencode([(name, value) for name, value in (*kept, *changes.items()) if value])


async def form_in(request: Request) -> dict[str, str]:
    body = b""
    async for part in request.stream():
        body += part
        if len(body) > _LONGEST_FORM:
            raise HTTPException(413, f"The form is longer than {_LONGEST_FORM:,} bytes.")
    return dict(parse_qsl(body.decode("utf-8", "replace")))
