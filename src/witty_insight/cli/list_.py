"""`list`: what the store holds."""

from typing import cast

import click
from msgspec.structs import replace

from witty_insight.cli.common import db_option, latest_first, store_place
from witty_insight.cli.filters import filter_options, say_none
from witty_insight.cli.output import (
    PLUS_MEANS,
    cost,
    json_option,
    local_time,
    number,
    print_json,
    print_table,
    say_plan,
)
from witty_insight.model.call import Kind
from witty_insight.model.filters import Filters
from witty_insight.model.group import Group, title_of
from witty_insight.model.printable import shortened
from witty_insight.model.tags import TITLE, written
from witty_insight.query import open_store
from witty_insight.render.terminal import say

TABLE_ROWS = 50


@click.command("list")
@click.argument(
    "kinds",
    metavar="[sessions|traces|conversations]",
    default="sessions",
    type=click.Choice(["sessions", "traces", "conversations"]),
)
@click.argument("id", required=False)
@filter_options
@click.option(
    "--limit",
    metavar="N",
    type=click.IntRange(1, 10**9),
    help=f"The latest N. Default: {TABLE_ROWS}, or all in JSON.",
)
@json_option
@db_option
def command(
    kinds: str, id: str | None, filters: Filters, limit: int | None, as_json: bool, db: str | None
) -> None:
    """List what was recorded, oldest first. With an ID, list only what its session holds."""
    shown = limit or (None if as_json else TABLE_ROWS)
    is_glance = not (as_json or id or limit) and filters == Filters()
    with open_store(store_place(db)) as store, latest_first(store, is_enough=is_glance):
        filters = replace(filters, session=store.session_of(id).id) if id else filters
        latest = store.groups(
            cast(Kind, kinds.removesuffix("s")), filters, limit=shown and shown + 1, newest_first=True
        )
        groups = latest[:shown][::-1]
        if as_json:
            print_json(groups)
        elif groups:
            has_projects = len({group.project for group in groups}) > 1
            rows = [
                _row(group, tags, has_projects)
                for group, tags in zip(groups, _tag_cells(groups), strict=True)
            ]
            print_table(rows, ("ID", "STARTED", "HOST", "AGENT", "PROJECT", "THREAD", "TAGS", "QUERY"))
            if any(row[name].endswith("+") for row in rows for name in ("IN", "OUT", "COST")):
                say(PLUS_MEANS)
            say_plan(any(group.plan_calls for group in groups))
        if not groups:
            say_none(store, f"no {kinds} match")
        elif len(latest) > len(groups) and not limit:
            say(f"these are the latest {shown}; see more with --limit, --since or --until")


def _tag_cells(groups: list[Group]) -> list[dict[str, str]]:
    """Tags that all the rows share come last, since a long cell is cut."""
    tags = [written({k: v for k, v in (group.tags or {}).items() if k != TITLE}) for group in groups]
    shared = set(tags[0]).intersection(*tags)
    cells = (shortened(" ".join(sorted(own, key=shared.__contains__)), 48) for own in tags)
    return [{"TAGS": cell} if any(tags) else {} for cell in cells]


def _row(group: Group, tags: dict[str, str], has_projects: bool) -> dict[str, str]:
    return {
        "ID": group.id,
        "STARTED": local_time(group.started)[:-3],
        **({"HOST": shortened(group.host, 24)} if group.host else {}),
        "AGENT": shortened(group.agent, 20),
        **({"PROJECT": shortened((group.project or "").rpartition("/")[2], 20)} if has_projects else {}),
        **({"THREAD": group.thread} if group.thread else {}),
        "STEPS": number(group.steps),
        "IN": number(group.prompt_tokens, group.uncounted_calls),
        "OUT": number(group.completion_tokens, group.uncounted_calls),
        "COST": cost(group.cost_usd, group.unpriced_calls),
        "FINDINGS": number(group.findings),
        **tags,
        "QUERY": "[incomplete] " * (not group.complete) + shortened(title_of(group), 70),
    }
