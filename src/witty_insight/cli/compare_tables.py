"""The tables of `compare`."""

import click

from witty_insight.cli.output import PLUS_MEANS, print_table
from witty_insight.insights.compare import Figure
from witty_insight.insights.gate import MEASURES, GroupComparison, PairedRuns
from witty_insight.model.printable import printable, shortened
from witty_insight.render.figures import in_unit_of
from witty_insight.render.terminal import counted, say


def figure_row(label: str, name: str, figure: Figure) -> dict[str, str]:
    """The end of the name gives the unit."""
    change = "unknown" if figure.change is None else ""
    if figure.change:
        change = ("+" if figure.change > 0 else "-") + _amount(name, abs(figure.change))
        change += f" ({figure.change / abs(figure.a):+.0%})" if figure.a else ""
    return {
        "": label,
        "A": _amount(name, figure.a) + "+" * bool(figure.a_lacks_calls),
        "B": _amount(name, figure.b) + "+" * bool(figure.b_lacks_calls),
        "CHANGE": change,
    }


def print_groups(groups: GroupComparison) -> None:
    click.echo(f"A {printable(groups.a)}\nB {printable(groups.b)}\n")
    by = shortened(groups.by or "", 24)
    if groups.pairs:
        print_table([_pair_row(by.upper(), pair) for pair in groups.pairs], (by.upper(), "WORSE IN"))
        click.echo()
        rows = [figure_row(label, name, groups.totals[name]) for label, name in MEASURES.items()]
        rows += [figure_row(f"mean {name}", "", one) for name, one in groups.scores.items()]
        rows += [figure_row("share that died", "", groups.died)] if groups.died.a or groups.died.b else []
        title = "TOTAL" if groups.by else "MEAN OF A RUN"
        print_table([{title: row.pop(""), **row} for row in rows], [title])
    lists = {
        "Got worse": [pair.key for pair in groups.pairs if pair.worse and by],
        "Only in A": groups.only_a,
        "Only in B": groups.only_b,
    }
    lines = [f"{title}: {printable(', '.join(keys))}" for title, keys in lists.items() if keys]
    lines += [f"Without the tag: {counted(len(groups.untagged), 'session')}"] * bool(groups.untagged)
    if lines:
        click.echo("\n".join(["", *lines]))
    if any(total.a_lacks_calls or total.b_lacks_calls for total in groups.totals.values()):
        say(PLUS_MEANS)


def _pair_row(title: str, pair: PairedRuns) -> dict[str, str]:
    def cell(name: str) -> str:
        row = figure_row("", name, pair.figures[name])
        return f"{row['A']} → {row['B']}"

    return {
        title: shortened(pair.key, 40),
        "RUNS A/B": f"{len(pair.a)}/{len(pair.b)}",
        **{f"{label.upper()} A → B": cell(name) for label, name in MEASURES.items()},
        "WORSE IN": ", ".join(pair.worse),
    }


def _amount(name: str, value: float | None) -> str:
    return "-" if value is None else in_unit_of(name, value)
