"""`search`: text in messages, arguments and results."""

import click

from witty_insight.cli.common import db_option, store_place
from witty_insight.cli.filters import filter_options, say_none, say_unchecked
from witty_insight.cli.output import json_option, print_json, print_table
from witty_insight.model.filters import Filters
from witty_insight.query import open_store
from witty_insight.render.terminal import say

TABLE_ROWS = 50


# A text such as --force is then not taken for an option.
@click.command("search", context_settings={"ignore_unknown_options": True, "help_option_names": ["--help"]})
@click.argument("text")
@filter_options
@click.option(
    "--limit", metavar="N", type=click.IntRange(1, 10**9), help=f"Default: {TABLE_ROWS}, or all in JSON."
)
@json_option
@db_option
def command(text: str, filters: Filters, limit: int | None, as_json: bool, db: str | None) -> None:
    """Find TEXT in messages, reasoning, tool arguments and results, newest session first.

    Case and spacing do not matter, and punctuation is just text. TEXT must begin where a word does.
    """
    if not text.strip():
        raise click.UsageError("TEXT is empty")
    shown = limit or (None if as_json else TABLE_ROWS)
    with open_store(store_place(db)) as store:
        found = store.search(text, filters, shown and shown + 1)
        say_unchecked(store, filters)
        if not found:
            say_none(store, "no step has that text")
    hits = found[:shown]
    if as_json:
        print_json(hits)
    elif hits:
        rows = [
            {"SESSION": hit.session_id, "STEP": str(hit.step_id), "IN": hit.field, "TEXT": hit.snippet}
            for hit in hits
        ]
        print_table(rows, ("SESSION", "IN", "TEXT"))
    if len(found) > len(hits) and not limit:
        say(f"these are the first {shown}; see more with --limit")
