"""The options that narrow a question, and what to say when nothing answers it."""

from collections.abc import Callable
from functools import wraps
from pathlib import Path
from typing import Any

import click

from witty_insight.cli.values import Parsed
from witty_insight.locations import own_transcripts
from witty_insight.model.filters import Filters, parse_time
from witty_insight.model.tags import parse_filter
from witty_insight.projects import project_of
from witty_insight.query import Queries, Unchecked
from witty_insight.query.ids import HOW_TO_RECORD
from witty_insight.render.terminal import counted, say


def _project(text: str) -> str:
    if text.strip() in (".", "..") or text.startswith(("./", "../")):
        folder = str(Path(text.strip()).resolve())
        return f'"{project_of(folder).root or folder}"'
    return text.strip().rstrip("/") or text.strip()


TIME = Parsed(parse_time)
_NAME = Parsed(str.strip)
_OPTIONS = (
    click.option("--since", metavar="TIME", type=TIME, help="From a date, a time, or an age such as 7d."),
    click.option("--until", metavar="TIME", type=TIME, help="Up to this date, time or age."),
    click.option(
        "--agent", metavar="NAME", default="", type=_NAME, help="Only agents whose name contains NAME."
    ),
    click.option(
        "--model", metavar="NAME", default="", type=_NAME, help="Only models whose name contains NAME."
    ),
    click.option(
        "--host", metavar="NAME", default="", type=_NAME, help="Only machines whose name contains NAME."
    ),
    click.option(
        "--project",
        metavar="NAME",
        default="",
        type=Parsed(_project),
        help="Only projects whose path contains NAME; . is the one that you are in.",
    ),
    click.option("--errors", is_flag=True, help="Only where a call or a tool failed, or the agent crashed."),
    click.option("--session", metavar="ID", default="", help="Only this session."),
    click.option(
        "--tag",
        metavar="TEST",
        type=Parsed(parse_filter),
        multiple=True,
        help="Only sessions that pass KEY, KEY=VALUE, KEY>=NUMBER or KEY<=NUMBER. Repeatable.",
    ),
)


def filter_options(function: Callable[..., None]) -> Callable[..., None]:
    """Gives the command one argument, `filters`."""

    @wraps(function)
    def command(**options: Any) -> None:
        names = (options.keys() & Filters.__struct_fields__) - {"tags"}  # `tag` has an argument of that name.
        filters = Filters(tags=options.pop("tag"), **{name: options.pop(name) for name in names})
        function(filters=filters, **options)

    for option in reversed(_OPTIONS):
        option(command)
    return command


def say_unchecked(store: Queries, filters: Filters) -> None:
    if sessions := store.unchecked(filters):
        say(str(Unchecked(sessions, [])))


def say_none(store: Queries, message: str) -> None:
    if not store.is_empty():
        say(message)
    elif found := len(own_transcripts()) * (not store.is_fleet):
        say(
            f"the store holds nothing yet, but your agents have left {counted(found, 'transcript')}; "
            "import any that you have not pruned with `witty-insight import --agents`"
        )
    else:
        say(f"the store holds nothing yet; {HOW_TO_RECORD}")
