"""`findings`: what went wrong, and what it wasted."""

from collections import Counter
from itertools import groupby

import click

from witty_insight.cli.common import db_option, store_place
from witty_insight.cli.filters import filter_options, say_none
from witty_insight.cli.output import json_option, local_time, print_json, print_table
from witty_insight.cli.values import Word
from witty_insight.comparing.finding_groups import FindingGroup, finding_groups
from witty_insight.model.filters import Filters
from witty_insight.model.finding import Finding
from witty_insight.model.finding_kinds import EFFECT_KINDS, KINDS
from witty_insight.model.group import Group
from witty_insight.model.printable import printable, shortened
from witty_insight.query import Unchecked, open_store
from witty_insight.render.figures import dollars
from witty_insight.render.terminal import counted, say

_GROUPS_SHOWN = 50


@click.command("findings", epilog=f"Kinds: {', '.join(KINDS)}.")
@click.argument("id", required=False)
@filter_options
@click.option("--kind", "kinds", metavar="KIND", type=Word(KINDS), multiple=True, help="Only these.")
@click.option("--by", type=Word(["kind"]), help="Group them, with each group's share of runs and its scores.")
@click.option(
    "--fail-on",
    metavar="KIND",
    type=Word([*KINDS, "any"]),
    multiple=True,
    help="Exit with 1 on a finding of this kind, or if that cannot be checked; `any` takes all. Repeatable.",
)
@json_option
@db_option
def command(
    id: str | None,
    filters: Filters,
    kinds: tuple[str, ...],
    by: str | None,
    fail_on: tuple[str, ...],
    as_json: bool,
    db: str | None,
) -> None:
    """Point out errors and waste, in one session or in all."""
    with open_store(store_place(db)) as store:
        try:
            everything, unchecked = store.findings(id, filters), None
        except Unchecked as error:
            everything, unchecked = error.found, error
        found = [one for one in everything if not kinds or one.kind in kinds]
        checked = (
            [] if not (by or fail_on) else [store.session_of(id)] if id else store.groups("session", filters)
        )
        if as_json:
            print_json(finding_groups(found, checked) if by else found)
        elif by and found:
            _print_groups(finding_groups(found, checked))
        else:
            _print(found)
        if unchecked:
            raise unchecked
        if not found:
            say_none(store, "no findings")
        if fail_on and store.is_empty():
            raise SystemExit(1)
        if fail_on:
            _judge(everything, checked, fail_on)


def _judge(found: list[Finding], sessions: list[Group], fail_on: tuple[str, ...]) -> None:
    """A kind that was asked for by name fails if it could not be looked for. `any` only names such kinds."""
    if failing := [one for one in found if one.kind in fail_on or "any" in fail_on]:
        say(
            f"failing on {counted(len(failing), 'finding')}: {', '.join(sorted({one.kind for one in failing}))}"
        )
    if not sessions:
        say("failing, as there was no session to check")
    unchecked = Counter(kind for session in sessions for kind in session.unchecked_findings)
    for kind, count in unchecked.items():
        if kind in fail_on or ("any" in fail_on and kind != "protected_path"):
            lack = f"whose {'effects' if kind in EFFECT_KINDS else 'exit statuses'} were not recorded"
            if kind == "protected_path":
                lack = "recorded without `run --protect`, or in which an unknown tool touched such a path"
            why = f"{kind} could not be checked in {counted(count, 'session')} {lack}"
            say("failing, as " * (kind in fail_on) + why)
    is_strict = fail_on != ("any",)
    if incomplete := [session.id for session in sessions if not session.complete]:
        why = f"findings may be missing from {counted(len(incomplete), 'incomplete session')}, such as {incomplete[0]}"
        say("failing, as " * is_strict + why)
    if failing or not sessions or unchecked.keys() & fail_on or (incomplete and is_strict):
        raise SystemExit(1)


def _print(found: list[Finding]) -> None:
    for number, (session, run) in enumerate(groupby(found, key=lambda one: one.session_id)):
        findings = list(run)
        click.secho("\n" * bool(number) + f"{session}  {local_time(findings[0].timestamp)}", bold=True)
        for one in findings:
            click.echo(
                f"  step {one.step_id}  {click.style(one.kind, fg='yellow')}  {printable(one.summary)}"
            )
            lines = {"evidence": one.evidence, "lost": _loss(one), "to do": one.advice}
            for name, text in lines.items():
                if text:
                    click.echo(f"    {click.style(name.ljust(8), dim=True)}  {printable(text)}")


def _print_groups(groups: list[FindingGroup]) -> None:
    rows = [
        {
            "RUNS": f"{one.sessions:,}",
            "SHARE": f"{one.share:.1%}",
            **{
                f"{shortened(key, 24).upper()} {side}": "-" if mean is None else f"{mean:,.3f}"
                for key, split in one.scores.items()
                for side, mean in (("WITH", split.with_finding), ("WITHOUT", split.without_finding))
            },
            "EXAMPLE": f"{one.example.session_id} step {one.example.step_id}",
            "FINDING": ": ".join(filter(None, (one.kind, one.tool, one.cause))),
        }
        for one in groups[:_GROUPS_SHOWN]
    ]
    print_table(rows, ("EXAMPLE", "FINDING"))
    if len(rows) < len(groups):
        say(f"these are the largest of {len(groups):,} groups; --json has all")


def _loss(one: Finding) -> str:
    if one.lost_tokens is None:
        return ""
    return f"about {one.lost_tokens:,} tokens" + (
        f", {dollars(one.lost_cost_usd)}" if one.lost_cost_usd else ""
    )
