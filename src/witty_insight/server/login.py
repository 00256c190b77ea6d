"""A browser gives the token once, and keeps a cookie until it logs out."""

from urllib.parse import quote

from starlette.requests import Request
from starlette.responses import RedirectResponse, Response

from witty_insight.server.access import Gate, cookie_name
from witty_insight.server.responses import HEADERS, form_in, html_reply, is_for_programs, json_reply
from witty_insight.viewer.rendering import render

_CHALLENGE = {"WWW-Authenticate": "Bearer"}


def challenge(request: Request) -> Response:
    if is_for_programs(request):
        remedy = "send `Authorization: Bearer TOKEN`; `witty-insight serve` says where the token is"
        return json_reply({"error": "not authorised", "hint": remedy}, 401, _CHALLENGE)
    # A form that was sent cannot be asked for again, so its session's page takes its place.
    path = request.scope["path"].removesuffix("/tags" * (request.method == "POST"))
    return _form(quote(path) + "?" + request.scope["query_string"].decode("latin-1"), False)


async def log_in(request: Request, gate: Gate) -> Response:
    gate.check_origin(request)
    if request.method != "POST":
        return html_reply(render("login.html", wanted="/"))
    form = await form_in(request)
    # With one slash and no more, it cannot name another site.
    wanted = "/" + quote(form.get("next", ""), safe="/?&=%+:").lstrip("/").removesuffix("?")
    if not gate.is_token(form.get("token", "")):
        return _form(wanted, True)
    gate.log_out(request)
    response = RedirectResponse(wanted, 303, HEADERS)
    is_https = "https" in (request.scope["scheme"], request.headers.get("x-forwarded-proto"))
    response.set_cookie(cookie_name(request), gate.log_in(), secure=is_https, httponly=True, samesite="lax")
    return response


def log_out(request: Request, gate: Gate) -> Response:
    gate.check_origin(request)
    response = RedirectResponse("/login", 303, HEADERS)
    gate.log_out(request)
    response.delete_cookie(cookie_name(request), httponly=True)
    return response


def _form(wanted: str, was_wrong: bool) -> Response:
    response = html_reply(render("login.html", wanted=wanted, was_wrong=was_wrong), 401)
    response.headers.update(_CHALLENGE)
    return response
