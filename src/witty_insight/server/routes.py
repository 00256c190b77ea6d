"""The application. Each request opens the store for itself, so none waits for another."""

from functools import cache, partial
from typing import Any

from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Mount, Route
from starlette.staticfiles import StaticFiles

from witty_insight.errors import WittyError
from witty_insight.paths import Place
from witty_insight.query import open_store
from witty_insight.server import api_routes, pages
from witty_insight.server.access import Gate
from witty_insight.server.login import challenge, log_in
from witty_insight.server.openapi import Handler, Operation, Parameter, describe
from witty_insight.server.responses import FILTERS, failure, json_reply
from witty_insight.server.session_pages import SessionPages
from witty_insight.viewer.rendering import STATIC


def all_operations() -> list[Operation]:
    session, anything = SessionPages(), dict[str, Any]
    search = [Parameter("q", "A text to search for."), Parameter("after", "The last id of the page before.")]
    return [
        *api_routes.OPERATIONS,
        Operation("/health", None, "Whether the server is up", dict[str, str]),
        Operation("/openapi.json", None, "This description", anything),
        Operation("/", pages.sessions, "The list of sessions", parameters=[*search, *FILTERS]),
        Operation("/usage", pages.usage, "Usage over time", parameters=FILTERS),
        Operation("/compare", pages.compare, "Two runs side by side"),
        Operation("/calls/{id}", pages.call, "A call's request and response"),
        Operation("/calls/{id}/{body}", pages.call, "The `request` or `response` of a call", "text/plain"),
        Operation(
            "/sessions/{id}/parts",
            session.parts,
            "What a session's page fetches as it grows",
            anything,
            [Parameter("known", "The mark of the last answer.")],
        ),
        Operation("/sessions/{id}/steps", session.steps, "A page of steps"),
        Operation(
            "/sessions/{id}/steps/{step:int}/{part:int}", session.text, "A long text, whole", "text/plain"
        ),
        Operation("/sessions/{id:path}", session.page, "One session"),
    ]


def make_app(path: Place, gate: Gate) -> Starlette:
    def guarded(pattern: str, handler: Handler) -> Route:
        def endpoint(request: Request) -> Response:
            gate.check_origin(request)
            if not gate.admits(request):
                return challenge(request)
            with open_store(path) as store:
                return handler(request, store)

        return Route(pattern, endpoint)

    operations = all_operations()
    description = cache(lambda: describe(operations))
    routes = [
        *(guarded(operation.path, operation.handler) for operation in operations if operation.handler),
        Route("/health", lambda request: json_reply({"status": "ok"})),
        Route("/openapi.json", lambda request: json_reply(description())),
        Route("/login", partial(log_in, gate=gate), methods=["POST"]),
        Mount("/static", StaticFiles(directory=STATIC)),
    ]
    app = Starlette(routes=routes, exception_handlers={WittyError: failure, HTTPException: failure})
    app.router.redirect_slashes = False
    return app
