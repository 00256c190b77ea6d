"""`blame`: the step and the query behind each line of a file."""

from pathlib import Path

import click

from witty_insight.cli.common import db_option, store_place
from witty_insight.cli.output import json_option, local_time, print_json
from witty_insight.model.files import BlamedLine
from witty_insight.model.printable import printable, shortened
from witty_insight.query import open_store
from witty_insight.render.terminal import say


@click.command("blame")
@click.argument("file", type=click.Path(path_type=Path, readable=False))
@json_option
@db_option
def command(file: Path, as_json: bool, db: str | None) -> None:
    """Show the session, step and query that wrote each line of FILE.

    A line that no agent wrote, or that cannot be traced, has none.
    """
    with open_store(store_place(db)) as store:
        lines = store.blame(file)
    (print_json if as_json else _print)(lines)
    if any(one.source == "edit_tool" for one in lines):
        say("lines with a * or the source edit_tool are known only from the agent's edit tools")
    elif not any(one.source for one in lines):
        say(f"no line of {file} was traced to an agent")


def _print(lines: list[BlamedLine]) -> None:
    labels = [
        f"{one.session_id[:10]} step {one.step_id}{'*' * (one.source == 'edit_tool')}"
        if one.session_id
        else ""
        for one in lines
    ]
    width, digits = max(map(len, labels), default=0), len(str(len(lines)))
    styled = {label: click.style(label.ljust(width), fg="cyan") for label in set(labels)}
    rows = [
        f"{styled[label]} {one.line:>{digits}}  {printable(one.text, keep_lines=True)}\n"
        for label, one in zip(labels, lines, strict=True)
    ]
    steps = sorted(
        (one.timestamp, label, one)
        for label, one in dict(zip(labels, lines, strict=True)).items()
        if one.timestamp
    )
    rows += "\n" * bool(steps)
    for time, label, one in steps:
        about = f"{local_time(time)}  {one.agent}  {shortened(one.query or '', 100)}"
        rows.append(f"{styled[label]} {printable(about)}\n")
    click.echo("".join(rows), nl=False)
