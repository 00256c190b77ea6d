"""Changes a session's tags. No other route writes to the store."""

from pathlib import Path
from urllib.parse import quote

from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import RedirectResponse, Response

from witty_insight.model.tags import parse_key, parse_tag
from witty_insight.pipeline.ingest import Ingest
from witty_insight.query import open_store
from witty_insight.server.access import Gate
from witty_insight.server.login import challenge
from witty_insight.server.responses import HEADERS, form_in


async def change_tags(request: Request, gate: Gate, path: Path) -> Response:
    gate.check_origin(request)
    if not await run_in_threadpool(gate.admits, request):
        return challenge(request)
    form = await form_in(request)
    try:
        change = parse_key(form["remove"]) if "remove" in form else "=".join(parse_tag(form.get("tag", "")))
    except ValueError as error:
        raise HTTPException(400, str(error)) from None
    session = await run_in_threadpool(_change, path, request.path_params["id"], change)
    return RedirectResponse(f"/sessions/{quote(session)}", 303, HEADERS)


def _change(path: Path, id: str, change: str) -> str:
    with open_store(path) as store:
        session = store.session_of(id).id
    with Ingest(path) as ingest:
        ingest.tag([session], [change])
    return session
