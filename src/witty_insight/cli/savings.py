"""`savings`: what to change, and what it is worth."""

import click

from witty_insight.cli.common import db_option, store_place
from witty_insight.cli.filters import filter_options, say_none
from witty_insight.cli.output import cost, json_option, print_json, say_plan
from witty_insight.insights.savings import KINDS, Saving, ToolSaving
from witty_insight.model.filters import Filters
from witty_insight.model.printable import printable, shortened
from witty_insight.query import MOST_SAVINGS_SESSIONS, open_store
from witty_insight.render.figures import dollars
from witty_insight.render.terminal import counted, say

_NAMED = 8


@click.command("savings", epilog=f"Kinds: {', '.join(KINDS)}.")
@click.argument("id", required=False)
@filter_options
@click.option(
    "--limit",
    metavar="N",
    type=click.IntRange(1, 10**9),
    default=MOST_SAVINGS_SESSIONS,
    show_default=True,
    help="Read only the latest N sessions.",
)
@json_option
@db_option
def command(id: str | None, filters: Filters, limit: int, as_json: bool, db: str | None) -> None:
    """Say what to change in an agent, and what that would have saved, in one session or in many."""
    if id and filters != Filters():
        raise click.UsageError("give either an ID or filters")
    with open_store(store_place(db)) as store:
        groups = (
            [store.listed(id)] if id else store.groups("session", filters, limit=limit + 1, newest_first=True)
        )
        found = store.savings(id, filters, limit)
        if not found:
            say_none(store, "no savings were found" if groups else "no sessions match")
    if groups[limit:]:
        say(f"these are of the latest {counted(limit, 'session')}; read more with --limit")
    if as_json:
        print_json(found)
        return
    for saving in found:
        _print(saving)
    if total := sum(saving.usd_in_total or 0 for saving in found):
        costs = [group.cost_usd or 0 for group in groups[:limit]]
        paid = cost(sum(costs), sum(group.unpriced_calls for group in groups[:limit]))
        click.secho(f"Together, with no overlap: about {dollars(total)} of {paid}", bold=True)
        say_plan(any(group.plan_calls for group in groups[:limit]))
    if any(saving.unpriced_calls for saving in found):
        say(
            "some calls have no known price, so their savings are only in tokens; `witty-insight usage` names them"
        )


def _print(saving: Saving) -> None:
    click.echo(
        f"{click.style(saving.kind, fg='yellow')}  {_worth(saving)} in {counted(saving.sessions, 'session')}"
        f" of {printable(saving.agent)}, such as {saving.example_session}"
    )
    lines = [("to do", saving.change), *[("example", saving.example)] * bool(saving.example)]
    for title, parts in (("server", saving.servers), ("tool", saving.tools)):
        lines += ((title, f"{shortened(part.name, 60)}: {_worth(part)}") for part in parts[:_NAMED])
        if parts[_NAMED:]:
            lines.append(("", f"and {counted(len(parts) - _NAMED, f'more {title}')}, which --json names"))
    for title, text in lines:
        click.echo(f"  {click.style(title.ljust(7), dim=True)}  {printable(text)}")
    click.echo()


def _worth(saving: Saving | ToolSaving) -> str:
    return ("" if saving.usd is None else f"{dollars(saving.usd)}, ") + f"{saving.tokens:,} tokens"
