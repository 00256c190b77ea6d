"""`compare`: two runs, or two groups of runs, side by side."""

import click

from witty_insight.cli.common import db_option, store_place
from witty_insight.cli.compare_tables import figure_row, print_groups
from witty_insight.cli.output import PLUS_MEANS, json_option, print_json, print_table
from witty_insight.cli.values import Parsed
from witty_insight.comparing.gate import breaches
from witty_insight.comparing.runs import Comparison, Pair, Side
from witty_insight.errors import WittyError
from witty_insight.model.printable import printable, shortened
from witty_insight.model.run_figures import MEASURES
from witty_insight.model.tags import number_in, parse_key
from witty_insight.query import open_store
from witty_insight.render.figures import label_of
from witty_insight.render.terminal import counted, say

_WORDS = {"only_a": "only in A", "only_b": "only in B"}


def _limit(text: str) -> tuple[str, float]:
    name, _, amount = (part.strip() for part in text.lower().partition("="))
    if name not in MEASURES or (percent := number_in(amount.removesuffix("%").strip())) is None:
        raise ValueError(f"give one of {', '.join(MEASURES)} and a percentage, such as cost=10")
    return name, percent


def _drop(text: str) -> tuple[str, float]:
    key, _, amount = text.partition("=")
    if (number := number_in(amount.strip())) is None or number < 0:
        raise ValueError("give a tag and how far its mean may fall, such as reward=0.02")
    return parse_key(key).casefold(), number


def _strictest(limits: tuple[tuple[str, float], ...]) -> dict[str, float]:
    return {name: min(most for same, most in limits if same == name) for name, _ in limits}


@click.command("compare")
@click.argument("a")
@click.argument("b")
@click.option(
    "--by", metavar="KEY", type=Parsed(parse_key), help="Pair the sessions of two groups by this tag."
)
@click.option(
    "--max-increase",
    metavar="WHAT=PERCENT",
    type=Parsed(_limit),
    multiple=True,
    help="Exit with 1 unless B's cost, tokens, calls or time is known to be within this of A's. Repeatable.",
)
@click.option(
    "--max-drop",
    metavar="KEY=AMOUNT",
    type=Parsed(_drop),
    multiple=True,
    help="Exit with 1 if the mean of this tag fell by more than AMOUNT, beyond chance. Repeatable.",
)
@json_option
@db_option
def command(
    a: str,
    b: str,
    by: str | None,
    max_increase: tuple[tuple[str, float], ...],
    max_drop: tuple[tuple[str, float], ...],
    as_json: bool,
    db: str | None,
) -> None:
    """Show where two runs differ, step by step, or how two groups of sessions do.

    A and B are each an ID, or KEY=VALUE for the sessions that have this tag.
    """
    limits, drops = _strictest(max_increase), _strictest(max_drop)
    with open_store(store_place(db)) as store:
        are_groups = by or store.names_group(a) or store.names_group(b)
        groups = store.compare_groups(a, b, by, limits, drops) if are_groups or limits or drops else None
        shown = groups if groups and are_groups else store.compare(a, b)
    if as_json:
        print_json(shown)
    elif isinstance(shown, Comparison):
        _print_runs(shown)
    else:
        print_groups(shown)
    if groups and not groups.pairs:
        raise WittyError(f"no value of the tag {by} is in both groups; `witty-insight list` shows the tags")
    if groups and groups.incomplete:
        say(f"the figures may lack what {counted(len(groups.incomplete), 'incomplete session')} missed")
    if found := groups and breaches(groups, limits, drops):
        for sentence in found:
            say(f"failing on {sentence}")
        raise SystemExit(1)


def _print_runs(comparison: Comparison) -> None:
    click.echo(f"A {comparison.a}\nB {comparison.b}\n")
    _print_verdict(comparison)
    figures = [
        (name, figure) for name, figure in comparison.totals.items() if (figure.a, figure.b) != (None, None)
    ]
    rows = [figure_row(label_of(name), name, f) for name, f in figures]
    rows += [
        figure_row(f"calls of {shortened(name, 40)}", "", figure) for name, figure in comparison.tools.items()
    ]
    click.echo()
    print_table(rows, [""])
    if any(figure.a_lacks_calls or figure.b_lacks_calls for _, figure in figures):
        say(PLUS_MEANS)
    click.echo()
    print_table([_step_row(pair) for pair in comparison.steps], ("A", "B", "DIFFERS IN"))


def _print_verdict(comparison: Comparison) -> None:
    if comparison.setup_differences:
        click.echo(
            f"They were set up differently: {', '.join(comparison.setup_differences).replace('_', ' ')}."
        )
        _print_excerpts(comparison.setup_excerpts)
    first = comparison.first_divergence
    if first is None:
        click.echo("They took the same steps.")
        return
    click.echo(f"First divergence ({_differences(first)}):")
    for name, side in (("A", first.a), ("B", first.b)):
        click.echo(
            f"  {name} " + (f"step {side.step_id}: {printable(side.summary)}" if side else "has no such step")
        )
    _print_excerpts(first.excerpts)


def _print_excerpts(excerpts: dict[str, tuple[str, str]]) -> None:
    for name, texts in excerpts.items():
        for side, text in zip("AB", texts, strict=True):
            click.echo(f"  {side} {name.replace('_', ' ')}: {printable(text)}")


def _step_row(pair: Pair) -> dict[str, str]:
    def cell(side: Side | None) -> str:
        if side is None:
            return ""
        return (
            f"{side.step_id:>3} {'  ' * (side.thread != 'main')}{side.source}: {shortened(side.summary, 36)}"
        )

    return {"A": cell(pair.a), "B": cell(pair.b), "DIFFERS IN": _differences(pair)}


def _differences(pair: Pair) -> str:
    return ", ".join(_WORDS.get(name, name) for name in pair.differences)
