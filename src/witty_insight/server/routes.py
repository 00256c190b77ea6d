"""The application. Each request opens the store for itself, so none waits for another."""

from functools import cache, partial
from pathlib import Path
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
from witty_insight.recording.left_aside import store_what_waits
from witty_insight.server import (
    api_routes,
    call_page,
    compare_page,
    context_page,
    downloads,
    files_page,
    list_page,
    usage_page,
)
from witty_insight.server.access import Gate
from witty_insight.server.login import challenge, log_in, log_out
from witty_insight.server.openapi import Handler, Operation, Parameter, describe
from witty_insight.server.responses import FILTERS, failure, json_reply
from witty_insight.server.session_pages import SessionPages
from witty_insight.server.tag_form import change_tags
from witty_insight.viewer.rendering import STATIC


def all_operations() -> list[Operation]:
    session, anything = SessionPages(), dict[str, Any]
    search = [Parameter("q", "A text to search for."), Parameter("after", "The last id of the page before.")]
    return [
        *api_routes.OPERATIONS,
        Operation("/health", None, "Whether the server is up", dict[str, str]),
        Operation("/openapi.json", None, "This description", anything),
        Operation("/", list_page.sessions, "The list of sessions", parameters=[*search, *FILTERS]),
        Operation("/usage", usage_page.usage, "Usage over time", parameters=FILTERS),
        Operation("/savings", usage_page.savings, "What to change, and what it is worth", parameters=FILTERS),
        Operation(
            "/download/{id:path}",
            downloads.download,
            "ATIF, or a zip with the files it refers to",
            "application/*",
        ),
        Operation("/compare", compare_page.compare, "Two runs side by side"),
        Operation("/calls/{id}", call_page.call, "A call's request and response"),
        Operation(
            "/calls/{id}/{body}", call_page.call, "The `request` or `response` of a call", "text/plain"
        ),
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
        Operation("/sessions/{id}/texts/{text}", session.styled_text, "A long text, as its page shows it"),
        Operation(
            "/sessions/{id}/matches",
            session.matches,
            "How often each long text has a text, and where first",
            anything,
            [
                Parameter(
                    "q", "The text.", {"type": "string", "pattern": r"[^\s\x1c-\x1f\x85]"}, required=True
                )
            ],
        ),
        Operation("/sessions/{id}/context", context_page.context, "What the model was sent at a step"),
        Operation("/sessions/{id}/files", files_page.files, "What a session did to the files"),
        Operation("/sessions/{id:path}", session.page, "One session"),
    ]


def make_app(path: Place, gate: Gate) -> Starlette:
    def guarded(pattern: str, handler: Handler) -> Route:
        def endpoint(request: Request) -> Response:
            gate.check_origin(request)
            if not gate.admits(request):
                return challenge(request)
            store_what_waits(path)
            with open_store(path) as store:
                return handler(request, store)

        return Route(pattern, endpoint)

    operations = all_operations()
    description = cache(lambda: describe(operations))
    routes = [
        *(guarded(operation.path, operation.handler) for operation in operations if operation.handler),
        Route("/health", lambda request: json_reply({"status": "ok"})),
        Route("/openapi.json", lambda request: json_reply(description())),
        Route("/login", partial(log_in, gate=gate), methods=["GET", "POST"]),
        Route("/logout", partial(log_out, gate=gate), methods=["POST"]),
        Mount("/static", StaticFiles(directory=STATIC)),
    ]
    if isinstance(path, Path):
        routes.insert(
            0, Route("/sessions/{id}/tags", partial(change_tags, gate=gate, path=path), methods=["POST"])
        )
    app = Starlette(routes=routes, exception_handlers={WittyError: failure, HTTPException: failure})
    app.router.redirect_slashes = False
    return app
