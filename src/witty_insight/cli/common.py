"""What the commands share: the choice of a store."""

import os
from collections.abc import Callable
from pathlib import Path

import click

from witty_insight import privilege
from witty_insight.cli.values import Parsed
from witty_insight.errors import WittyError
from witty_insight.model.tags import parse_tag
from witty_insight.paths import Place, asides_of, default_store, own_store, place_of
from witty_insight.render.terminal import counted, say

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
    if isinstance(place := chosen_place(db), Path):
        store_what_waits(place)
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


def store_what_waits(store: Path, should_stop: Callable[[], bool] = lambda: False) -> None:
    for folder in asides_of(store):
        from witty_insight.recording.aside import take_over

        try:
            if calls := take_over(folder, store, should_stop):
                say(f"stored {counted(calls, 'call')} that an earlier recording had kept aside")
        except WittyError as error:
            say(f"what was kept aside in {folder} is not stored yet: {error}")
