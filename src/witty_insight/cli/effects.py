"""`effects`: what tool calls did to the machine."""

from itertools import groupby
from pathlib import Path

import click

from witty_insight.cli.common import db_option, store_place
from witty_insight.cli.filters import filter_options, say_none
from witty_insight.cli.output import json_option, local_time, print_json
from witty_insight.insights.net_effects import net_result, touches
from witty_insight.model.effect import Effect
from witty_insight.model.filters import Filters
from witty_insight.model.printable import printable
from witty_insight.query import open_store
from witty_insight.render.effects import NOT_RECORDED, line_of
from witty_insight.render.terminal import say

_HEADINGS = ("Files changed", "Credentials read", "Commands that failed", "Hosts contacted")


@click.command("effects")
@click.argument("id", required=False)
@filter_options
@click.option(
    "--path", metavar="PATH", help="Only this file or folder: its whole path, or a part such as its name."
)
@click.option(
    "--all", "housekeeping", is_flag=True, help="Add what no tool call caused, such as housekeeping."
)
@click.option("--full", is_flag=True, help="Do not shorten long commands.")
@json_option
@db_option
def command(
    id: str | None,
    filters: Filters,
    path: str | None,
    housekeeping: bool,
    full: bool,
    as_json: bool,
    db: str | None,
) -> None:
    """Show the commands, changed files and connections of each tool call.

    It covers one session, trace or conversation, or without ID all sessions.
    """
    with open_store(store_place(db)) as store:
        recorded = store.effects(id, filters, housekeeping=housekeeping)
        wanted = _as_recorded(path) if path else None
        effects = [one for one in recorded or () if not wanted or touches(one, wanted)]
        if as_json:
            print_json(effects)
        else:
            by_session = sorted(effects, key=lambda one: one.session_id)
            sessions = [list(run) for _, run in groupby(by_session, key=lambda one: one.session_id)]
            for number, session in enumerate(sorted(sessions, key=lambda run: run[0].time)):
                click.secho(
                    "\n" * bool(number) + f"{session[0].session_id}  {local_time(session[0].time)}", bold=True
                )
                _print(session, full, with_net=not wanted)
        if recorded is None:
            say_none(store, NOT_RECORDED)
        elif not effects:
            say_none(
                store, "no recorded effect matches" if wanted else "no effect was attributed to a tool call"
            )
        if id and recorded is not None:
            for note in store.trajectory(None, id).notes.splitlines():
                say(f"incomplete. {printable(note)}")


def _as_recorded(path: str) -> str:
    """Only a path that starts with a dot is taken from the current folder."""
    return str(Path(path).resolve() if path.split("/")[0] in (".", "..") else Path(path).expanduser())


def _print(effects: list[Effect], full: bool, *, with_net: bool) -> None:
    if with_net:
        for heading, some in zip(
            _HEADINGS, net_result([one for one in effects if one.linked_by]), strict=True
        ):
            click.secho(f"{heading}:{' none' * (not some)}", bold=True)
            for one in some:
                click.echo(f"  {_where(one)}  {printable(line_of(one, full=full))}")
        click.secho("\nIn order:", bold=True)
    for one in effects:
        evidence = click.style(f"  [{printable(one.linked_by)}]", dim=True) if one.linked_by else ""
        call = f"{printable(one.tool_call_id)}  " if one.tool_call_id else ""
        click.echo(f"  {_where(one)}  {call}{printable(line_of(one, full=full))}{evidence}")


def _where(effect: Effect) -> str:
    return (f"step {effect.step_id}" if effect.step_id else "no step").ljust(8)
