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
from witty_insight.model.group import session_id_of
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
from witty_insight.viewer.session import SessionPage, early_steps, first_screen

# A longer session comes in parts.
WHOLE_UP_TO_CALLS = 25
_FIRST_SCREEN_CALLS = 10
_KEPT = 4


@dataclass
class _Slot:
    lock: threading.Lock = field(default_factory=threading.Lock)
    followed: Followed | None = None
    page: SessionPage | None = None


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
        with self._page(session_id_of(group), store, is_updated=True) as page:
            page.redraw(store.add_changes, now=not known)
            if known == page.mark:
                return Response(status_code=204, headers=HEADERS)
            parts = {"summary": page.summary(has_original=_holds(store, page.trajectory.replay_of))}
            parts |= {} if known.endswith(f".{page.drawn_revision}") else page.overview
            texts = {name: str(html) for name, html in parts.items()}
            return json_reply({"mark": page.mark, "parts": texts, "pages": page.page_marks})

    def steps(self, request: Request, store: Queries) -> Response:
        if (at := request.query_params.get("at")) is not None:
            group = store.session_of(request.path_params["id"])
            with self._slot(group.id) as slot:
                followed = _update(slot, group.id, store)
                if slot.page:
                    return html_reply(slot.page.steps(slot.page.page_with(at)))
                # Examining takes twice as long as reading, and the index has the findings.
                return html_reply(early_steps(group, followed.trajectory, store.findings(group.id), at))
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
        with self._slot(id) as slot:
            if is_updated or not slot.page:
                followed = _update(slot, id, store)
                slot.page = slot.page or SessionPage(
                    store.peek(id)[0], Examination(followed.trajectory, store.prices), followed.revision
                )
            yield slot.page

    @contextmanager
    def _slot(self, id: str) -> Iterator[_Slot]:
        with self._lock:
            slot = self._slots[id] = self._slots.pop(id, _Slot())
            if len(self._slots) > _KEPT:
                del self._slots[next(iter(self._slots))]
        with slot.lock:
            yield slot


def _holds(store: Queries, id: str | None) -> bool:
    with suppress(NotFound):
        return bool(id and store.peek(id))
    return False


def _update(slot: _Slot, id: str, store: Queries) -> Followed:
    # What an error interrupts is not kept.
    followed, page, slot.followed, slot.page = slot.followed, slot.page, None, None
    with suppress(OutOfOrder):
        if followed:
            if (change := store.advance(followed)) and page:
                page.add(store.peek(id)[0], followed.revision, change)
            slot.followed, slot.page = followed, page
    slot.followed = slot.followed or store.follow("session", id)
    return slot.followed
