"""The tables of `compare`."""

import click

from witty_insight.cli.output import PLUS_MEANS, print_table
from witty_insight.comparing.gate import GroupComparison, PairedRuns, totals_title
from witty_insight.comparing.runs import Figure
from witty_insight.comparing.statistics import Estimate, ScoreStatistics
from witty_insight.model.printable import printable, shortened
from witty_insight.model.run_figures import MEASURES
from witty_insight.render.figures import in_unit_of
from witty_insight.render.terminal import counted, say

_TASKS_SHOWN = 50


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
    scores = list(groups.statistics)
    if shown := groups.pairs:
        if len(shown) > _TASKS_SHOWN:
            shown = sorted(shown, key=lambda pair: not pair.worse)[:_TASKS_SHOWN]
            say(
                f"these are {len(shown)} of {len(groups.pairs):,} pairs, the worse ones first; --json has all"
            )
        print_table([_pair_row(by.upper(), pair, scores) for pair in shown], (by.upper(), "WORSE IN"))
        click.echo()
        rows = [figure_row(label, name, groups.totals[name]) for label, name in MEASURES.items()]
        rows += [
            figure_row(f"mean {name}", "", one) for name, one in groups.scores.items() if name not in scores
        ]
        rows += [figure_row("share that died", "", groups.died)] if groups.died.a or groups.died.b else []
        title = totals_title(groups).upper()
        print_table([{title: row.pop(""), **row} for row in rows], [title])
    for key, score in groups.statistics.items():
        _print_score(shortened(key, 40), score, len(groups.unscored[key]))
    if groups.statistics and not groups.by:
        say("each run was taken as independent; if several try one task, name its tag with --by")
    lists = {
        "Got worse": [pair.key for pair in groups.pairs if pair.worse and by],
        "Only in A": groups.only_a,
        "Only in B": groups.only_b,
    }
    lines = [f"{title}: {_some(keys)}" for title, keys in lists.items() if keys]
    lines += [f"Without the tag: {counted(len(groups.untagged), 'session')}"] * bool(groups.untagged)
    if lines:
        click.echo("\n".join(["", *lines]))
    if any(total.a_lacks_calls or total.b_lacks_calls for total in groups.totals.values()):
        say(PLUS_MEANS)


def _some(keys: list[str]) -> str:
    more = len(keys) - _TASKS_SHOWN
    return printable(", ".join(keys[:_TASKS_SHOWN])) + f" and {more:,} more" * (more > 0)


def _print_score(key: str, score: ScoreStatistics, unscored: int) -> None:
    def cell(found: Estimate, sign: str = "") -> str:
        interval = "" if found.low is None else f" ({found.low:{sign},.3f} to {found.high:{sign},.3f})"
        return f"{found.mean:{sign},.3f}{interval}"

    rows = [(f"mean {printable(key)} (95% interval)", cell(score.a), cell(score.b), cell(score.change, "+"))]
    for rates in score.passes[1:][-1:]:
        tasks = f" in {counted(rates.tasks, 'task')}" * (rates.tasks < score.units)
        for sign, (a, b) in (("@", rates.pass_at_k), ("^", rates.pass_all_k)):
            rows.append((f"pass{sign}{rates.k}{tasks}", f"{a:.3f}", f"{b:.3f}", f"{b - a:+.3f}"))
    title = "SCORE"
    click.echo()
    print_table([dict(zip((title, "A", "B", "CHANGE"), row, strict=True)) for row in rows], [title])
    click.echo(
        score.verdict + f" It leaves out {counted(unscored, 'run')} with no such score." * bool(unscored)
    )


def _pair_row(title: str, pair: PairedRuns, scores: list[str]) -> dict[str, str]:
    def cell(name: str, figure: Figure | None) -> str:
        row = figure_row("", name, figure or Figure(None, None, None))
        return f"{row['A']} → {row['B']}"

    return {
        title: shortened(pair.key, 40),
        "RUNS A/B": f"{len(pair.a)}/{len(pair.b)}",
        **{f"{label.upper()} A → B": cell(name, pair.figures[name]) for label, name in MEASURES.items()},
        **{f"MEAN {printable(key).upper()}": cell("", pair.scores.get(key)) for key in scores},
        "WORSE IN": ", ".join(pair.worse),
    }


def _amount(name: str, value: float | None) -> str:
    return "-" if value is None else in_unit_of(name, value)
