"""`serve`: the viewer and the HTTP API."""

import click

from witty_insight.cli.common import db_option, store_place
from witty_insight.cli.serve_options import Listening, serve_options
from witty_insight.render.terminal import say
from witty_insight.server import serve


@click.command("serve")
@serve_options
@db_option
def command(listening: Listening, db: str | None) -> None:
    """Serve the viewer and the HTTP API."""
    serve(store_place(db), *listening, announce=say)
