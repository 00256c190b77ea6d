"""`quota`: how much of a plan is used, and by what."""

from collections.abc import Callable
from datetime import UTC, datetime

import click

from witty_insight.cli.common import db_option, store_place
from witty_insight.cli.filters import say_none, say_unchecked
from witty_insight.cli.output import json_option, local_time, print_json, print_table
from witty_insight.insights.quota import QuotaShare, QuotaWindow
from witty_insight.model.filters import Filters
from witty_insight.model.printable import printable, shortened
from witty_insight.query import Queries, open_store
from witty_insight.render.figures import dollars
from witty_insight.render.terminal import counted, say

_NAMED = 5


@click.command("quota")
@json_option
@db_option
def command(as_json: bool, db: str | None) -> None:
    """Show how much of your Claude or Codex plan is used, and what used it."""
    with open_store(store_place(db)) as store:
        windows = store.quota()
        say_unchecked(store, Filters())
        if not windows:
            say_none(
                store, "no call reported a plan's limits; Claude Code's transcripts lack them, so use `run`"
            )
        if as_json:
            print_json(windows)
            return
        for window in windows:
            _print(window, store)
    if windows:
        say("the shares are estimates: a provider reports only the whole account, in whole percents")


def _print(window: QuotaWindow, store: Queries) -> None:
    title = f"{window.plan} {window.window}" + (f", account {window.account}" if window.account else "")
    click.secho(printable(f"{title}: {window.used_percent:g}% used"), bold=True)
    facts = [f"As of {local_time(window.reported_at)}."]
    if window.resets_at:
        is_over = datetime.fromisoformat(window.resets_at) <= datetime.now(UTC)
        facts.append(f"It {'has reset since,' if is_over else 'resets'} at {local_time(window.resets_at)}.")
    if window.api_cost_usd is not None:
        facts.append(
            f"Its {counted(window.calls, 'call')} would have cost {dollars(window.api_cost_usd)} by API."
        )
    click.echo(" ".join(facts))
    rows = [
        *_largest("session", window.sessions, lambda id: f"{id}  {_title(store, id)}"),
        ("elsewhere", window.elsewhere_percent, "other machines, the web, or calls that were not recorded"),
        *_largest("project", window.projects, str),
        *_largest("sub-agent", window.subagents, str),
        (
            "cache breaks",
            window.cache_breaks_percent,
            "`witty-insight findings --kind cache_break` names them",
        ),
    ]
    if table := [
        {"BY": by, "ABOUT": f"{percent:.1f}%", "WHAT": what} for by, percent, what in rows if percent
    ]:
        print_table(table, ["BY", "WHAT"])
    click.echo()


def _largest(by: str, shares: list[QuotaShare], name: Callable[[str], str]) -> list[tuple[str, float, str]]:
    rows = [(by, share.percent, name(share.name)) for share in shares[:_NAMED]]
    return [*rows, (by, sum(share.percent for share in shares[_NAMED:]), f"{len(shares) - _NAMED:,} more")]


def _title(store: Queries, id: str) -> str:
    session = store.listed(id)
    return shortened((session.tags or {}).get("name") or session.query, 60)
