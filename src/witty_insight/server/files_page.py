"""The viewer's page of what a session did to the files. It changes nothing."""

from itertools import groupby
from operator import attrgetter
from pathlib import Path

from starlette.requests import Request
from starlette.responses import Response

from witty_insight.errors import WittyError
from witty_insight.insights.net_effects import net_result
from witty_insight.query import NoFiles, Queries
from witty_insight.server.list_page import quoted_path
from witty_insight.server.responses import page_reply, step_in

_AUTHOR = attrgetter("session_id", "step_id", "source")


def files(request: Request, store: Queries) -> Response:
    """`step` narrows it to one step, and `path` to one file, which then has its blame."""
    group, path = store.session_of(request.path_params["id"]), request.query_params.get("path", "")
    step = step_in(request)
    page: dict[str, object] = {"group": group, "step": step, "path": path}
    if not path and (effects := store.effects(group.id)) is not None:
        page["net"] = net_result([one for one in effects if step in (None, one.step_id)])
    try:
        with store.files(group.id, step) as kept:
            page["diff"] = diff = kept.diff(step)[0]
            folders = {one.change.path: one.tracking.folder for one in kept.changes}
    except NoFiles as error:
        return page_reply(request, "files.html", 200, **page, problem=str(error))
    # Only a file that the session changed is looked at, whatever the address names.
    if path in folders and any(one.path == path for one in diff.files):
        try:
            authors = groupby(store.blame(Path(folders[path], path)), _AUTHOR)
            page["blame"] = [list(lines) for _, lines in authors]
        except WittyError as error:
            page["no_blame"] = str(error)
    return page_reply(request, "files.html", 200, **page, db=quoted_path(store))
