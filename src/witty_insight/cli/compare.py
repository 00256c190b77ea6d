"""`compare`: two runs side by side."""

import click

from witty_insight.cli.common import db_option, store_place
from witty_insight.cli.output import PLUS_MEANS, json_option, print_json, print_table
from witty_insight.insights.compare import Comparison, Figure, Pair, Side
from witty_insight.model.printable import printable, shortened
from witty_insight.query import open_store
from witty_insight.render.figures import dollars, duration
from witty_insight.render.terminal import say

_WORDS = {"only_a": "only in A", "only_b": "only in B"}


@click.command("compare")
@click.argument("a")
@click.argument("b")
@json_option
@db_option
def command(a: str, b: str, as_json: bool, db: str | None) -> None:
    """Align two sessions, traces or conversations step by step, and show where they differ."""
    with open_store(store_place(db)) as store:
        comparison = store.compare(a, b)
    if as_json:
        print_json(comparison)
        return
    click.echo(f"A {comparison.a}\nB {comparison.b}\n")
    _print_verdict(comparison)
    figures = [
        (name, figure) for name, figure in comparison.totals.items() if (figure.a, figure.b) != (None, None)
    ]
    rows = [
        _figure_row(name.removesuffix("_ms").removesuffix("_usd").replace("_", " "), name, f)
        for name, f in figures
    ]
    rows += [
        _figure_row(f"calls of {shortened(name, 40)}", "", figure)
        for name, figure in comparison.tools.items()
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
    first = comparison.first_divergence
    if first is None:
        click.echo("They took the same steps.")
        return
    click.echo(f"First divergence ({_differences(first)}):")
    for name, side in (("A", first.a), ("B", first.b)):
        click.echo(
            f"  {name} " + (f"step {side.step_id}: {printable(side.summary)}" if side else "has no such step")
        )


def _figure_row(label: str, name: str, figure: Figure) -> dict[str, str]:
    def text(value: float | None) -> str:
        if value is None:
            return "-"
        return (
            dollars(value)
            if name.endswith("_usd")
            else duration(value)
            if name.endswith("_ms")
            else f"{value:,.0f}"
        )

    change = ""
    if figure.change:
        change = ("+" if figure.change > 0 else "-") + text(abs(figure.change))
        change += f" ({figure.change / figure.a:+.0%})" if figure.a else ""
    return {
        "": label,
        "A": text(figure.a) + "+" * bool(figure.a_lacks_calls),
        "B": text(figure.b) + "+" * bool(figure.b_lacks_calls),
        "CHANGE": change,
    }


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
