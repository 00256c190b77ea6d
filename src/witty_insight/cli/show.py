"""`show`: the replay."""

import time
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

import click

from witty_insight.cli.common import db_option, store_place
from witty_insight.cli.output import json_option, local_time, print_json
from witty_insight.model.json_text import Json
from witty_insight.model.printable import printable
from witty_insight.query import Store, open_store
from witty_insight.render.markdown import SMALLEST, markdown
from witty_insight.render.terminal import say
from witty_insight.render.transcript import Item, Style, cut, heading, items

_POLL_SECONDS = 0.25
_LENGTHS: dict[Style, int] = {"context": 100, "reasoning": 400, "call": 600, "result": 600, "error": 900}
_LOOKS: dict[Style, dict[str, Any]] = {
    "user": {"fg": "green", "bold": True},
    "agent": {"fg": "blue", "bold": True},
    "context": {"dim": True},
    "reasoning": {"dim": True},
    "call": {"fg": "cyan"},
    "result": {"fg": "cyan"},
    "error": {"fg": "red"},
    "doubt": {"fg": "yellow"},
}
_SIGNS: dict[Style, str] = {"call": "→ ", "result": "← ", "error": "✗ ", "doubt": "? "}


@click.command("show")
@click.argument("id")
@click.option("--full", is_flag=True, help="Do not shorten long texts.")
@click.option("--follow", is_flag=True, help="Go on printing steps as they are stored, until Ctrl-C.")
@click.option("--format", "form", type=click.Choice(["text", "markdown"]), default="text", show_default=True)
@click.option(
    "--max-chars",
    metavar="N",
    type=click.IntRange(SMALLEST),
    help="The size of the Markdown. Default: 20,000.",
)
@json_option
@db_option
def command(
    id: str, full: bool, follow: bool, form: str, max_chars: int | None, as_json: bool, db: str | None
) -> None:
    """Replay a session, trace or conversation, step by step.

    ID is one that `list` shows, its first characters, or `last`. --json prints the ATIF document.
    """
    if follow and (as_json or form != "text"):
        raise click.UsageError("--follow prints text, so it goes with neither --json nor --format markdown")
    if max_chars and (full or form != "markdown"):
        raise click.UsageError("--max-chars goes with --format markdown, and not with --full")
    with open_store(store_place(db)) as store:
        version = store.version()
        document = store.trajectory(None, id)
        if as_json:
            print_json(store.export(None, id))
        elif form == "markdown":
            click.echo(markdown(document, 1 << 62 if full else max_chars or 20_000), nl=False)
        else:
            click.secho(
                f"{document['session_id']}  {local_time(document['steps'][0]['timestamp'])}", bold=True
            )
            click.echo(printable(heading(document)))
            _print(items(document), full)
            for note in document.get("notes", "").splitlines():
                click.secho(f"Incomplete. {printable(note)}", fg="yellow")
            has_doubts = any("doubts" in step["extra"] for step in document["steps"])
            if has_doubts and not document["extra"].get("imported"):
                command = f"witty-insight doctor --session {document['extra']['session_id']}"
                click.secho(f"`{command}` shows why each call was placed as it was.", fg="yellow")
            if follow:
                with suppress(KeyboardInterrupt):
                    _follow(store, document, version, full)


def _follow(store: Store, document: Json, version: object, full: bool) -> None:
    say("following; Ctrl-C ends it")
    printed = {item.key for item in items(document)}
    notes = {note.partition(": ")[2] for note in document.get("notes", "").splitlines()}
    while True:
        time.sleep(_POLL_SECONDS)
        if version == (version := store.version()):
            continue
        document = store.trajectory(None, document["session_id"])
        new = [item for item in items(document) if item.key not in printed]
        printed.update(item.key for item in new)
        _print(new, full)
        for note in document.get("notes", "").splitlines():
            if (cause := note.partition(": ")[2]) not in notes:
                notes.add(cause)
                click.secho(f"Incomplete. {printable(note)}", fg="yellow")


def _print(shown: Iterable[Item], full: bool) -> None:
    for item in shown:
        margin = "│   " * item.depth
        text = item.text.strip("\n")
        if not full and item.style in _LENGTHS:
            text = cut(" ".join(text.split()) if item.style == "context" else text, _LENGTHS[item.style])
        lines = printable(text, keep_lines=True).split("\n") if text else []
        title = click.style(_SIGNS.get(item.style, "") + printable(item.title), **_LOOKS[item.style])
        dim = item.style in ("context", "reasoning") or None
        if item.step_id:
            click.echo(f"{margin.rstrip()}\n{margin}{item.step_id:>3} {title}")
        elif item.title and len(lines) == 1:
            click.echo(f"{margin}    {title} {click.style(lines.pop(), dim=dim)}")
        elif item.title:
            click.echo(f"{margin}    {title}")
        for line in lines:
            click.echo(
                margin + " " * (6 if item.title and not item.step_id else 4) + click.style(line, dim=dim)
            )
