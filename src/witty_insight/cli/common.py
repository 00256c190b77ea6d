"""What the commands share: the choice of a store."""

import os
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import TYPE_CHECKING

import click

from witty_insight import privilege
from witty_insight.cli.values import Parsed
from witty_insight.model.tags import parse_tag
from witty_insight.paths import Place, default_store, own_store, place_of
from witty_insight.recording.left_aside import store_what_waits
from witty_insight.render.terminal import say

if TYPE_CHECKING:
    from witty_insight.query import Queries

_SKIPPED = (
    "since the upgrade only the latest calls have been read, so older sessions and the earlier turns of these are "
    "not shown; `witty-insight usage` reads the rest"
)

db_option = click.option(
    "--db",
    metavar="PATH",
    help="The store's file, or a fleet's URL to read. Default: $WITTY_INSIGHT_DB, else in the XDG data folder.",
)

effects_option = click.option(
    "--effects/--no-effects",
    default=True,
    help="With eBPF, whether to record the commands, changed files and connections of tools. Default: yes.",
)

tag_option = click.option(
    "--tag",
    "tags",
    metavar="KEY=VALUE",
    type=Parsed(parse_tag),
    multiple=True,
    help="Give the sessions this tag. Repeatable.",
)

on_finding_option = click.option(
    "--on-finding",
    metavar="CMD",
    help="Start this shell command for each finding, with the finding as JSON on its stdin.",
)


def latest_first(store: "Queries", *, is_enough: bool) -> AbstractContextManager[None]:
    """For a person's look at the latest sessions. A program, or a total, waits for the whole store."""
    return store.latest_first(lambda: say(_SKIPPED)) if is_enough else nullcontext()


def _named(db: str | None) -> Place | None:
    """The store that the user named: after the command, before it, or in the environment."""
    name = (
        db or click.get_current_context().find_root().params.get("db") or os.environ.get("WITTY_INSIGHT_DB")
    )
    return place_of(name) if name else None


def named_store(db: str | None) -> Path | None:
    return own_store(named) if (named := _named(db)) else None


def store_place(db: str | None) -> Place:
    """For reading. What was kept aside for the store is moved in first."""
    store_what_waits(place := chosen_place(db))
    return place


def chosen_place(db: str | None) -> Place:
    """Under sudo this becomes the user, unless the store is somebody else's, such as the service's."""
    named = _named(db)
    if (user := privilege.sudo_user()) and not (
        isinstance(named, Path) and named.exists() and named.stat().st_uid != user
    ):
        privilege.check_install_is_readable()
        privilege.give_up()
    return named or default_store()


def store_path(db: str | None) -> Path:
    return own_store(store_place(db))
