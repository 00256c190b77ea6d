"""The viewer's page of one call's request and response."""

from contextlib import suppress
from typing import NamedTuple

import msgspec
from markupsafe import Markup
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response

from witty_insight.model.anchors import anchors_of
from witty_insight.query import Queries
from witty_insight.query.ids import NotFound
from witty_insight.render.transcript import cut
from witty_insight.server.responses import page_reply, text_reply
from witty_insight.viewer.text import verbatim

_LONGEST_BODY = 400_000


class _ShownBody(NamedTuple):
    html: Markup
    size: int
    is_cut: bool


def call(request: Request, store: Queries) -> Response:
    id = request.path_params["id"]
    exchange = store.exchange(id)
    if exchange is None:
        raise HTTPException(404, "call not found")
    bodies = {"request": exchange.request_body, "response": exchange.response_body}
    if "body" in request.path_params:
        if request.path_params["body"] not in bodies:
            raise HTTPException(404)
        return text_reply(bodies[request.path_params["body"]])
    page: dict[str, object] = {"id": id, "exchange": exchange}
    page["bodies"] = {name: _readable(body) for name, body in bodies.items()}
    # Some exchanges, such as a warm-up, are in no session or have no step.
    with suppress(NotFound):
        page["session"] = session = store.session_of(f"s-{id}")
        for step in store.trajectory("session", session.id).calls:
            if step.call.call_id == id:
                page |= {"step": step, "anchor": anchors_of([step])[0]}
    return page_reply(request, "call.html", 200, **page)


def _readable(body: bytes) -> _ShownBody:
    try:
        text = msgspec.json.format(body).decode("utf-8", "replace")
    except (ValueError, RecursionError):
        text = body.decode("utf-8", "replace")
    shown = cut(text, _LONGEST_BODY)
    return _ShownBody(verbatim(shown), len(body), shown != text)
