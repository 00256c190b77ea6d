"""`tag`: changes the tags of sessions."""

import click

from witty_insight.cli.common import db_option, store_path, store_place
from witty_insight.cli.filters import filter_options
from witty_insight.cli.values import Parsed
from witty_insight.errors import WittyError
from witty_insight.model.filters import Filters
from witty_insight.model.printable import printable
from witty_insight.model.tags import parse_key, parse_tag, written
from witty_insight.pipeline.ingest import Ingest
from witty_insight.query import open_store


@click.command("tag")
@click.argument("id", required=False)
@click.argument("tags", metavar="[KEY=VALUE]...", nargs=-1, type=Parsed(parse_tag))
@click.option("--remove", metavar="KEY", type=Parsed(parse_key), multiple=True, help="Repeatable.")
@filter_options
@db_option
def command(
    id: str | None,
    tags: tuple[tuple[str, str], ...],
    remove: tuple[str, ...],
    filters: Filters,
    db: str | None,
) -> None:
    """Set or remove tags of the session that holds ID, and print its tags.

    With filters in place of ID, change all sessions that pass them, and print their ids. The tag `name` is a
    session's title.
    """
    if id is not None and filters != Filters():
        try:
            tags, id = (parse_tag(id), *tags), None
        except ValueError as error:
            raise click.UsageError(f"filters take the place of an ID, and {error}") from None
    if id is None and not (filters != Filters() and (tags or remove)):
        raise click.UsageError("give an ID, or filters and the tags to change")
    with open_store(store_place(db)) as store:
        found = store.groups("session", filters) if id is None else [store.session_of(id)]
        if not (sessions := [one.id for one in found]):
            raise WittyError(
                "no session passes the filters, so nothing was tagged; its calls must be stored first"
            )
        if tags or remove:
            with Ingest(store_path(db)) as ingest:
                ingest.tag(sessions, [*remove, *written(dict(tags))])
        for line in sessions if id is None else written(store.listed(sessions[0]).tags or {}):
            click.echo(printable(line))
