"""`show`: a session, step by step."""

import time
from collections.abc import Iterable
from contextlib import suppress
from itertools import chain
from typing import Any

import click

from witty_insight.cli.common import db_option, latest_first, store_place
from witty_insight.cli.output import json_option, local_time, print_json
from witty_insight.model.finding import identity_of
from witty_insight.model.printable import printable
from witty_insight.model.tags import written
from witty_insight.model.trajectory import OutOfOrder
from witty_insight.query import Queries, open_store
from witty_insight.render.markdown import SMALLEST, markdown
from witty_insight.render.terminal import say
from witty_insight.render.transcript import Paragraph, Style, Transcript, cut, heading, sources_line
from witty_insight.trajectory.assembly import Followed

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
    "effect": {"fg": "magenta"},
}
_SIGNS: dict[Style, str] = {"call": "→ ", "result": "← ", "error": "✗ ", "doubt": "? ", "effect": "• "}


@click.command("show")
@click.argument("id", default="last")
@click.option("--full", is_flag=True, help="Do not shorten long texts.")
@click.option(
    "--follow", is_flag=True, help="Go on printing steps and findings as they are stored, until Ctrl-C."
)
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
    """Print a session, trace or conversation, step by step.

    ID is one that `list` shows, its first characters, or `last`, which is the default. --json prints the ATIF document.
    """
    if follow and (as_json or form != "text"):
        raise click.UsageError("--follow prints text, so it goes with neither --json nor --format markdown")
    if max_chars and (full or form != "markdown"):
        raise click.UsageError("--max-chars goes with --format markdown, and not with --full")
    is_glance = id == "last" and not (as_json or follow) and form == "text"
    with open_store(store_place(db)) as store, latest_first(store, is_enough=is_glance):
        followed = store.follow(None, id)
        trajectory = followed.trajectory
        if not as_json:
            store.add_changes(trajectory)
        if as_json:
            print_json(store.export(None, id))
        elif form == "markdown":
            click.echo(markdown(trajectory, 1 << 62 if full else max_chars or 20_000), nl=False)
        else:
            click.secho(f"{trajectory.id}  {local_time(trajectory.steps[0].timestamp)}", bold=True)
            click.echo(printable(heading(trajectory)))
            if trajectory.agent_session_id:
                click.echo(f"The agent's own session id: {printable(trajectory.agent_session_id)}")
            if trajectory.project:
                branch = f", on the branch {trajectory.branch}" if trajectory.branch else ""
                click.echo(printable(f"Project: {trajectory.project}{branch}"))
            if "transcript" in trajectory.sources:
                click.echo(printable(sources_line(trajectory.sources)))
            if trajectory.tags:
                click.echo(f"Tags: {printable(', '.join(written(trajectory.tags)))}")
            _print(Transcript(trajectory).items(trajectory.steps), full)
            for note in trajectory.notes.splitlines():
                click.secho(f"Incomplete. {printable(note)}", fg="yellow")
            if any(step.call.doubts for step in trajectory.steps) and not trajectory.is_imported:
                command = f"witty-insight doctor --session {trajectory.session_id}"
                click.secho(f"`{command}` shows why each call was placed as it was.", fg="yellow")
            if follow:
                with suppress(KeyboardInterrupt):
                    _follow(store, followed, full)


def _follow(store: Queries, followed: Followed, full: bool) -> None:
    say("following; Ctrl-C ends it")
    transcript, steps = Transcript(followed.trajectory), followed.trajectory.steps
    printed, notes = (
        {item.key for item in transcript.items(steps)},
        {note for step in steps for note in step.notes},
    )
    told: set[object] = set()
    _print_findings(store, followed, told)
    while True:
        time.sleep(_POLL_SECONDS)
        try:
            if (change := store.advance(followed)) is None:
                continue
            steps = sorted(chain(*change), key=lambda step: step.number)
        except OutOfOrder:
            followed = store.follow(None, followed.trajectory.id)
            transcript, steps = Transcript(followed.trajectory), followed.trajectory.steps
        new = {item.key: item for item in transcript.items(steps) if item.key not in printed}
        printed.update(new)
        _print(new.values(), full)
        for number, note in (
            (step.number, note) for step in steps for note in step.notes if note not in notes
        ):
            notes.add(note)
            click.secho(f"Incomplete. Step {number}: {printable(note)}", fg="yellow")
        _print_findings(store, followed, told)


def _print_findings(store: Queries, followed: Followed, told: set[object]) -> None:
    for one in store.findings(followed.trajectory.id):
        if identity_of(one) not in told:
            told.add(identity_of(one))
            click.secho(f"Finding at step {one.step_id}, {one.kind}: {printable(one.summary)}", fg="yellow")


def _print(shown: Iterable[Paragraph], full: bool) -> None:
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
