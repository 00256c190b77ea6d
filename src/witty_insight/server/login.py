"""A browser gives the token once, and gets a cookie."""

from urllib.parse import parse_qs, quote

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import RedirectResponse, Response

from witty_insight.server.access import COOKIE, Gate
from witty_insight.server.responses import HEADERS, html_reply, is_for_programs, json_reply
from witty_insight.viewer.rendering import render

_LONGEST_FORM = 8192
_CHALLENGE = {"WWW-Authenticate": "Bearer"}


def challenge(request: Request) -> Response:
    if is_for_programs(request):
        remedy = "send `Authorization: Bearer TOKEN`; `witty-insight serve` says where the token is"
        return json_reply({"error": "not authorised", "hint": remedy}, 401, _CHALLENGE)
    return _form(quote(request.scope["path"]) + "?" + request.scope["query_string"].decode("latin-1"), False)


async def log_in(request: Request, gate: Gate) -> Response:
    gate.check_origin(request)
    body = b""
    async for part in request.stream():
        body += part
        if len(body) > _LONGEST_FORM:
            raise HTTPException(413, f"The form is longer than {_LONGEST_FORM:,} bytes.")
    form = {name: values[0] for name, values in parse_qs(body.decode("latin-1")).items()}
    # With one slash and no more, it cannot name another site.
    wanted = "/" + quote(form.get("next", ""), safe="/?&=%+:").lstrip("/").removesuffix("?")
    if not gate.is_token(form.get("token", "")):
        return _form(wanted, True)
    response = RedirectResponse(wanted, 303, HEADERS)
    is_https = "https" in (request.scope["scheme"], request.headers.get("x-forwarded-proto"))
    response.set_cookie(COOKIE, gate.cookie, secure=is_https, httponly=True, samesite="lax")
    return response


def _form(wanted: str, was_wrong: bool) -> Response:
    response = html_reply(render("login.html", wanted=wanted, was_wrong=was_wrong), 401)
    response.headers.update(_CHALLENGE)
    return response
