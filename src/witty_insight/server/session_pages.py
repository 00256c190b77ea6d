"""The page of a session, and the parts that it asks for as it loads and grows."""

import threading

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response

from witty_insight.model.group import Group
from witty_insight.query import Store
from witty_insight.server.responses import HEADERS, html_reply, json_reply, number_in, text_reply
from witty_insight.viewer.session import SessionPage, first_screen, mark_of
from witty_insight.viewer.steps import whole_text

# A longer session comes in parts.
WHOLE_UP_TO_CALLS = 25
_FIRST_SCREEN_CALLS = 10
_KEPT = 4


class SessionPages:
    """Keeps the last few sessions that were looked at, since each is asked for in many parts."""

    def __init__(self) -> None:
        self._kept: dict[str, tuple[Group, SessionPage]] = {}
        self._lock = threading.Lock()

    def page(self, request: Request, store: Store) -> Response:
        group = store.session_of(request.path_params["id"])
        if group.calls <= WHOLE_UP_TO_CALLS or request.query_params.get("all") == "true":
            return html_reply(self._page(group, store).whole(mark=mark_of(group)))
        return html_reply(
            first_screen(
                group, store.trajectory("session", group.id, _FIRST_SCREEN_CALLS), store.findings(group.id)
            )
        )

    def parts(self, request: Request, store: Store) -> Response:
        group = store.session_of(request.path_params["id"])
        if request.query_params.get("known") == mark_of(group):
            return Response(status_code=204, headers=HEADERS)
        page = self._page(group, store)
        parts = {name: str(html) for name, html in page.parts.items()}
        return json_reply({"mark": mark_of(group), "parts": parts, "pages": page.page_marks})

    def steps(self, request: Request, store: Store) -> Response:
        return html_reply(self._last_seen(request, store).steps(number_in(request, "page", 0, 0, 10**6)))

    def text(self, request: Request, store: Store) -> Response:
        number, part = request.path_params["step"], request.path_params["part"]
        steps = self._last_seen(request, store).document["steps"]
        text = whole_text(steps[number - 1], part) if 0 < number <= len(steps) else None
        if text is None:
            raise HTTPException(404, "step not found")
        return text_reply(text.encode())

    def _last_seen(self, request: Request, store: Store) -> SessionPage:
        """The one whose parts the browser has, however the session has grown since."""
        kept = self._kept.get(request.path_params["id"])
        return kept[1] if kept else self._page(store.session_of(request.path_params["id"]), store)

    def _page(self, group: Group, store: Store) -> SessionPage:
        kept = self._kept.get(group.id)
        page = (
            kept[1] if kept and kept[0] == group else SessionPage(group, store.examine(group.id, "session"))
        )
        with self._lock:
            self._kept.pop(group.id, None)
            self._kept[group.id] = group, page
            if len(self._kept) > _KEPT:
                del self._kept[next(iter(self._kept))]
        return page
