"""`tag`: changes a session's tags."""

import click

from witty_insight.cli.common import db_option, store_path, store_place
from witty_insight.cli.values import Parsed
from witty_insight.model.printable import printable
from witty_insight.model.tags import parse_key, parse_tag, written
from witty_insight.pipeline.ingest import Ingest
from witty_insight.query import open_store


@click.command("tag")
@click.argument("id")
@click.argument("tags", metavar="[KEY=VALUE]...", nargs=-1, type=Parsed(parse_tag))
@click.option("--remove", metavar="KEY", type=Parsed(parse_key), multiple=True, help="Repeatable.")
@db_option
def command(id: str, tags: tuple[tuple[str, str], ...], remove: tuple[str, ...], db: str | None) -> None:
    """Set or remove tags of the session that holds ID, and print its tags.

    The tag `name` is the session's title.
    """
    with open_store(store_place(db)) as store:
        session = store.session_of(id).id
        if tags or remove:
            with Ingest(store_path(db)) as ingest:
                ingest.tag([session], [*remove, *written(dict(tags))])
        for tag in written(store.listed(session).tags or {}):
            click.echo(printable(tag))
