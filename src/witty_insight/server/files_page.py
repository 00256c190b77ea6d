"""The viewer's page of what a session did to the files. It changes nothing."""

import shlex
from itertools import groupby
from pathlib import Path

from starlette.requests import Request
from starlette.responses import Response

from witty_insight.errors import WittyError
from witty_insight.insights.net_effects import net_result
from witty_insight.query import NoFiles, Queries
from witty_insight.server.responses import number_in, page_reply

_LAST_STEP = 10**9


def files(request: Request, store: Queries) -> Response:
    """`step` narrows it to one step, and `path` to one file, which then has its blame."""
    group, path = store.session_of(request.path_params["id"]), request.query_params.get("path", "")
    step = number_in(request, "step", 0, 1, _LAST_STEP) if "step" in request.query_params else None
    page: dict[str, object] = {"group": group, "step": step, "path": path}
    if not path and (effects := store.effects(group.id)) is not None:
        page["net"] = net_result([one for one in effects if step in (None, one.step_id)])
    try:
        with store.files(group.id, step) as kept:
            page["diff"] = diff = kept.diff(step)[0]
            folders = {one.change.path: one.tracking.folder for one in kept.changes}
    except NoFiles as error:
        return page_reply(request, "files.html", **page, problem=str(error))
    before = step or min((min(one.step_ids) for one in diff.files), default=1)
    command = [
        "witty-insight",
        "restore",
        group.id,
        "--before",
        str(before),
        "--db",
        store.path and store.path.absolute(),
    ]
    # Only a file that the session changed is looked at, whatever the address names.
    if path in folders and any(one.path == path for one in diff.files):
        page |= _blame(store, Path(folders[path], path))
    return page_reply(request, "files.html", **page, before=before, command=shlex.join(map(str, command)))


def _blame(store: Queries, file: Path) -> dict[str, object]:
    try:
        lines = store.blame(file)
    except WittyError as error:
        return {"no_blame": str(error)}
    return {
        "blame": [
            list(run) for _, run in groupby(lines, lambda one: (one.session_id, one.step_id, one.source))
        ]
    }
