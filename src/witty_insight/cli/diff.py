"""`diff`: what a session, or one step, did to the files."""

import os
import sys
from pathlib import Path

import click

from witty_insight.cli.common import db_option, store_place
from witty_insight.cli.output import json_option, print_json
from witty_insight.model.files import FileDiff
from witty_insight.model.printable import printable
from witty_insight.query import open_store
from witty_insight.render.terminal import say

_COLOURS = {"+": "green", "-": "red", "@": "cyan", "#": "yellow"}
_MOST_REMARKS = 20


def _as_meant(_context: click.Context, _option: click.Parameter, paths: tuple[str, ...]) -> tuple[str, ...]:
    """A path may start here or at the workspace, which are mostly the same."""
    here = [Path(os.path.abspath(Path(path).expanduser())) for path in paths]  # noqa: PTH100 - a link is itself meant
    return *(str(path.parent.resolve() / path.name) for path in here), *(
        path for path, whole in zip(paths, here, strict=True) if not os.path.lexists(whole)
    )


path_option = click.option(
    "--path",
    "paths",
    metavar="PATH",
    multiple=True,
    callback=_as_meant,
    help="Only this file or folder. Repeatable.",
)


@click.command("diff")
@click.argument("id", default="last")
@click.option(
    "--step", metavar="N", type=click.IntRange(1), help="Only what this step did, as `show` numbers them."
)
@path_option
@json_option
@db_option
def command(id: str, step: int | None, paths: tuple[str, ...], as_json: bool, db: str | None) -> None:
    """Print what a session did to the files, as a patch that `git apply` takes.

    ID is one that `list` shows, its first characters, or `last`, which is the default.
    """
    with open_store(store_place(db)) as store, store.files(id, step) as files:
        diff, patches = files.diff(step, paths)
    if as_json:
        print_json(diff)
    elif sys.stdout.isatty():
        for file in diff.files:
            _print_in_colour(file.patch)
    else:
        click.echo(b"".join(patches), nl=False)
    remarks = [remark for file in diff.files for remark in _remarks(file, step)]
    if len(remarks) > _MOST_REMARKS:
        remarks[_MOST_REMARKS:] = [
            f"and {len(remarks) - _MOST_REMARKS:,} more such remarks, which --json has"
        ]
    for remark in (*remarks, *diff.notes) or ([] if diff.files else ["no file was changed"]):
        say(remark)


def _remarks(file: FileDiff, step: int | None) -> list[str]:
    remarks = []
    if file.not_kept:
        fate = (
            "is only a comment" if file.patch.startswith("#") else "is whole" if file.patch else "is missing"
        )
        remarks.append(f"{file.path} was {file.action}, and its patch {fate}; {file.not_kept}")
    if step and file.step_ids[1:]:
        remarks.append(
            f"the change to {file.path} belongs to steps {', '.join(map(str, file.step_ids))} together"
        )
    if file.doubt:
        remarks.append(f"{file.doubt} may have a share in the change to {file.path}")
    return remarks


def _print_in_colour(patch: str) -> None:
    patch, is_binary, _ = patch.partition("\nGIT binary patch\n")
    is_head, lines = True, []
    for line in printable(patch, keep_lines=True).splitlines():
        is_head = line.startswith("diff --git ") or (is_head and not line.startswith(("@@", "#")))
        lines.append(click.style(line, bold=is_head or None, fg=None if is_head else _COLOURS.get(line[:1])))
    click.echo("".join(f"{line}\n" for line in lines) + "The file is binary.\n" * bool(is_binary), nl=False)
