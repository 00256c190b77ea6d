"""The viewer's page of what the model was sent at one step."""

from starlette.requests import Request
from starlette.responses import Response

from witty_insight.query import Queries
from witty_insight.render.context import fullness
from witty_insight.server.responses import page_reply, step_in
from witty_insight.viewer import charts


def context(request: Request, store: Queries) -> Response:
    group = store.session_of(request.path_params["id"])
    found, session = store.context(group.id, step_in(request)), store.trajectory(None, group.id)
    own = session.steps[found.step_id - 1].conversation
    later = (one.number for one in session.calls if one.number > found.step_id and one.conversation == own)
    return page_reply(
        request,
        "context.html",
        group=group,
        context=found,
        fullness=fullness(found),
        following=next(later, None),
        prompts=charts.prompt_chart(session, (), "?step={}".format),
    )
