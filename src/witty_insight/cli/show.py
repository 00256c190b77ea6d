"""`show`: a session, step by step."""

import re
import time
from collections.abc import Iterable
from contextlib import suppress
from itertools import chain
from typing import Any

import click

from witty_insight.cli.common import db_option, latest_first, store_place
from witty_insight.cli.output import json_option, local_time, print_json
from witty_insight.cli.values import Parsed
from witty_insight.model.finding import identity_of
from witty_insight.model.printable import printable, shortened
from witty_insight.model.tags import written
from witty_insight.model.trajectory import OutOfOrder
from witty_insight.query import Queries, open_store
from witty_insight.query.ids import check_steps
from witty_insight.render.markdown import SMALLEST, markdown
from witty_insight.render.terminal import say
from witty_insight.render.transcript import Paragraph, Style, Transcript, cut, heading, sources_line
from witty_insight.trajectory.assembly import Followed

_POLL_SECONDS = 0.25
_LENGTHS: dict[Style, int] = {"context": 80, "reasoning": 400, "call": 600, "result": 600, "error": 900}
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


def _range(text: str) -> range:
    found = re.fullmatch(r"(\d{1,9})?(?: ?(-|\.\.|:) ?(\d{1,9})?)?", text.strip())
    if not found or not (found[1] or found[3]):
        raise ValueError("give a step such as 14, or a range such as 10-20, 10- or -20")
    first = int(found[1] or 1)
    last = int(found[3] or (10**9 if found[2] else first))
    if not 0 < first <= last:
        raise ValueError("steps count from 1, and a range goes upwards")
    return range(first, last + 1)


@click.command("show")
@click.argument("id", default="last")
@click.option(
    "--step", "steps", metavar="N|A-B", type=Parsed(_range), help="Only this step, or these. A- is open."
)
@click.option("--full", is_flag=True, help="Do not shorten long texts, or fold the agent's own.")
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
    id: str,
    steps: range | None,
    full: bool,
    follow: bool,
    form: str,
    max_chars: int | None,
    as_json: bool,
    db: str | None,
) -> None:
    """Print a session, trace or conversation, step by step.

    ID is one that `list` shows, its first characters, or `last`, which is the default. --json prints the ATIF document,
    or with --step a list of its steps.
    """
    if follow and (as_json or form != "text"):
        raise click.UsageError("--follow prints text, so it goes with neither --json nor --format markdown")
    if steps and follow:
        raise click.UsageError("--step does not go with --follow")
    if max_chars and (full or form != "markdown"):
        raise click.UsageError("--max-chars goes with --format markdown, and not with --full")
    is_glance = id == "last" and not (as_json or follow) and form == "text"
    with open_store(store_place(db)) as store, latest_first(store, is_enough=is_glance):
        followed = store.follow(None, id)
        if not as_json:
            store.add_changes(followed.trajectory)
        trajectory = store.renumbered(followed.trajectory)
        check_steps(trajectory, steps)
        if as_json:
            document = store.export(None, id)
            pairs = zip(document["steps"], (step.number for step in trajectory.steps), strict=False)
            print_json([one | {"step_id": at} for one, at in pairs if at in steps] if steps else document)
        elif form == "markdown":
            click.echo(markdown(trajectory, None if full else max_chars or 20_000, steps=steps), nl=False)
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
            _print(Transcript(trajectory, is_full=full).items(trajectory.steps, steps), full)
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
    transcript, steps = Transcript(followed.trajectory, is_full=full), followed.trajectory.steps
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
            transcript, steps = Transcript(followed.trajectory, is_full=full), followed.trajectory.steps
        if followed.trajectory.kind != "session":
            steps = store.renumbered(followed.trajectory).steps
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
            text = (shortened if item.style == "context" else cut)(text, _LENGTHS[item.style])
        lines = printable(text, keep_lines=True).split("\n") if text else []
        title = click.style(_SIGNS.get(item.style, "") + printable(item.title), **_LOOKS[item.style])
        dim = item.style in ("context", "reasoning") or None
        if item.step_id and item.style == "context" and not full:
            click.echo(
                f"{margin}{item.step_id:>3} {title} {click.style(lines.pop() if lines else '', dim=True)}"
            )
        elif item.step_id:
            click.echo(f"{margin.rstrip()}\n{margin}{item.step_id:>3} {title}")
        elif item.title and len(lines) == 1:
            click.echo(f"{margin}    {title} {click.style(lines.pop(), dim=dim)}")
        elif item.title:
            click.echo(f"{margin}    {title}")
        for line in lines:
            click.echo(
                margin + " " * (6 if item.title and not item.step_id else 4) + click.style(line, dim=dim)
            )
