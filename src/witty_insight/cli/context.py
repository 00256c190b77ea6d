"""`context`: what the model was sent."""

import click

from witty_insight.cli.common import db_option, store_place
from witty_insight.cli.output import json_option, number, print_json, print_table
from witty_insight.insights.context import ContextPart, SentContext
from witty_insight.model.printable import printable, shortened
from witty_insight.query import open_store
from witty_insight.render.context import context_rows, fullness, stay_sentence
from witty_insight.render.terminal import say


@click.command("context")
@click.argument("id", default="last")
@click.option("--step", metavar="N", type=click.IntRange(1), help="Default: the main thread's last call.")
@click.option("--text", help="Say when this text entered the context, and when it left.")
@click.option("--full", is_flag=True, help="Print each part whole.")
@json_option
@db_option
def command(id: str, step: int | None, text: str | None, full: bool, as_json: bool, db: str | None) -> None:
    """Show what the model was sent at a step, and what changed since the call before."""
    if text is not None and (step or full or not text.strip()):
        raise click.UsageError("--text needs some words, and goes with neither --step nor --full")
    with open_store(store_place(db)) as store:
        found = store.context_stays(id, text) if text else store.context(id, step)
        if text and "wire" not in (store.session_of(id).sources or {}):
            say("the session has no requests, so this is worked out from its steps, and is a guess")
    if as_json:
        print_json(found)
    elif isinstance(found, SentContext):
        _print(found, full)
    else:
        for stay in found:
            click.echo(printable(stay_sentence(stay)))
    if not found:
        say("no call was sent that text")


def _print(context: SentContext, full: bool) -> None:
    since = f" The changes are since step {context.previous_step_id}." * bool(context.previous_step_id)
    click.secho(printable(fullness(context)) + since, bold=True)
    for note in context.notes:
        click.secho(printable(note), fg="yellow")
    _print_parts(context.parts, full)
    if context.dropped:
        has = "no longer has" if context.from_request else "may no longer have"
        click.secho(f"\nThe model {has} these, which step {context.previous_step_id} sent:", bold=True)
        _print_parts(context.dropped, full)
    say("each part's tokens are an estimate: its share of the prompt, by size")


def _print_parts(parts: list[ContextPart], full: bool) -> None:
    rows = list(context_rows(parts, has_each_tool=full))
    for row in rows if full else ():
        facts = (
            row.what,
            f"from step {row.step_id}" * bool(row.step_id),
            f"{row.tokens:,} tokens",
            row.change,
        )
        click.secho(printable("\n".join(["", ", ".join(filter(None, facts))]), keep_lines=True), fg="cyan")
        click.echo("    " + printable(row.text, keep_lines=True).replace("\n", "\n    "))
    if rows and not full:
        cells = [
            {
                "STEP": str(row.step_id or ""),
                "TOKENS": number(row.tokens),
                "CHANGE": row.change,
                "WHAT": shortened(row.what, 40),
                "TEXT": shortened(row.text, 100),
            }
            for row in rows
        ]
        print_table(cells, ["CHANGE", "WHAT", "TEXT"])
