"""The page of a session, and the parts that it asks for as it loads and grows."""

import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass, field

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response

from witty_insight.insights.examination import Examination
from witty_insight.insights.search import texts
from witty_insight.model.trajectory import OutOfOrder
from witty_insight.query import Queries
from witty_insight.query.ids import NotFound
from witty_insight.server.responses import (
    HEADERS,
    has_cookie,
    html_reply,
    json_reply,
    number_in,
    text_in,
    text_reply,
)
from witty_insight.trajectory.assembly import Followed
from witty_insight.viewer.session import SessionPage, first_screen

# A longer session comes in parts.
WHOLE_UP_TO_CALLS = 25
_FIRST_SCREEN_CALLS = 10
_KEPT = 4


@dataclass
class _Slot:
    lock: threading.Lock = field(default_factory=threading.Lock)
    held: tuple[Followed, SessionPage] | None = None


class SessionPages:
    """Keeps the last few sessions that were looked at, and adds to them what is recorded later."""

    def __init__(self) -> None:
        self._slots: dict[str, _Slot] = {}
        self._lock = threading.Lock()

    def page(self, request: Request, store: Queries) -> Response:
        group = store.session_of(request.path_params["id"])
        visit = {"has_cookie": has_cookie(request), "query": request.query_params.get("q", "")}
        visit["has_original"] = _holds(store, group.replay_of)
        if group.calls > WHOLE_UP_TO_CALLS and request.query_params.get("all") != "true":
            start = store.trajectory("session", group.id, _FIRST_SCREEN_CALLS)
            return html_reply(first_screen(group, start, store.findings(group.id), **visit))
        with self._page(group.id, store, is_updated=True) as page:
            page.redraw(store.add_changes, now=True)
            return html_reply(page.whole(**visit))

    def parts(self, request: Request, store: Queries) -> Response:
        (group, revision), known = (
            store.peek(request.path_params["id"]),
            request.query_params.get("known", ""),
        )
        if known == f"{revision}.{revision}":
            return Response(status_code=204, headers=HEADERS)
        with self._page(group.session_id or group.id, store, is_updated=True) as page:
            page.redraw(store.add_changes, now=not known)
            if known == page.mark:
                return Response(status_code=204, headers=HEADERS)
            parts = {"summary": page.summary(has_original=_holds(store, page.trajectory.replay_of))}
            parts |= {} if known.endswith(f".{page.drawn_revision}") else page.overview
            texts = {name: str(html) for name, html in parts.items()}
            return json_reply({"mark": page.mark, "parts": texts, "pages": page.page_marks})

    def steps(self, request: Request, store: Queries) -> Response:
        if "at" in request.query_params:
            with self._page(store.session_of(request.path_params["id"]).id, store, is_updated=True) as page:
                return html_reply(page.steps(page.page_with(request.query_params["at"])))
        with self._last_seen(request, store) as page:
            return html_reply(page.steps(number_in(request, "page", 0, 0, 10**6)))

    def text(self, request: Request, store: Queries) -> Response:
        number, part = request.path_params["step"], request.path_params["part"]
        with self._last_seen(request, store) as page:
            steps = page.trajectory.steps
            found = list(texts(steps[number - 1])) if 0 < number <= len(steps) else []
        if part >= len(found):
            raise HTTPException(404, "step not found")
        return text_reply(found[part][1].encode())

    def styled_text(self, request: Request, store: Queries) -> Response:
        with self._last_seen(request, store) as page:
            html = page.whole_text(request.path_params["text"])
        if html is None:
            raise HTTPException(404, "text not found")
        return html_reply(html)

    def matches(self, request: Request, store: Queries) -> Response:
        with self._last_seen(request, store) as page:
            return json_reply(page.long_matches(text_in(request, "q")))

    def _last_seen(self, request: Request, store: Queries) -> AbstractContextManager[SessionPage]:
        """The page whose parts the browser has, however the session has grown since."""
        id = request.path_params["id"]
        return self._page(id if id in self._slots else store.session_of(id).id, store, is_updated=False)

    @contextmanager
    def _page(self, id: str, store: Queries, *, is_updated: bool) -> Iterator[SessionPage]:
        with self._lock:
            slot = self._slots[id] = self._slots.pop(id, _Slot())
            if len(self._slots) > _KEPT:
                del self._slots[next(iter(self._slots))]
        with slot.lock:
            # A page that an error interrupted is not kept.
            held, slot.held = slot.held, None
            slot.held = held if held and not is_updated else _updated(id, store, held)
            yield slot.held[1]


def _holds(store: Queries, id: str | None) -> bool:
    with suppress(NotFound):
        return bool(id and store.peek(id))
    return False


def _updated(
    id: str, store: Queries, held: tuple[Followed, SessionPage] | None
) -> tuple[Followed, SessionPage]:
    if held:
        with suppress(OutOfOrder):
            if change := store.advance(held[0]):
                held[1].add(store.peek(id)[0], held[0].revision, change)
            return held
    followed = store.follow("session", id)
    return followed, SessionPage(
        store.peek(id)[0], Examination(followed.trajectory, store.prices), followed.revision
    )
