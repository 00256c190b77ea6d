"""Two groups of runs, paired by a tag, and the limits that the second must keep to."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from statistics import mean
from typing import NamedTuple

from msgspec import Struct

from witty_insight.insights.compare import Amount, Figure, figure, totals_of
from witty_insight.insights.run_endings import RunEnding, ending_of, fate_of, submit_tools
from witty_insight.model.printable import shortened
from witty_insight.model.tags import Tags, number_in, value_of
from witty_insight.model.trajectory import Trajectory

MEASURES = {"cost": "cost_usd", "tokens": "total_tokens", "calls": "calls", "time": "wall_time_ms"}
"""By the name that a limit uses."""
NOTICED_PERCENT = 5
"""Without a limit, a task is worse from this increase on. Time is too noisy to judge so."""

Limits = Mapping[str, float]
"""For some of the measures, the greatest increase in percent."""

_HIGHER_IS_BETTER = re.compile(r"score|reward", re.IGNORECASE)


class Run(NamedTuple):
    id: str
    tags: Tags
    amounts: dict[str, Amount]
    is_complete: bool
    ending: RunEnding


class PairedRuns(Struct, frozen=True, kw_only=True):
    """The runs of A and B that have one value of the tag. Its figures are their means."""

    key: str
    a: list[str]
    b: list[str]
    figures: dict[str, Figure]
    scores: dict[str, Figure]
    """Of the tags that are numbers."""
    died: Figure
    """The share of the runs that died."""
    may_have_died: list[str]
    """The runs of B that end waiting on a tool, in a process whose exit status is not known."""
    worse: list[str]


class GroupComparison(Struct, frozen=True, kw_only=True):
    a: str
    b: str
    by: str | None
    pairs: list[PairedRuns]
    totals: dict[str, Figure]
    """The sums over the pairs. Without `by` there is one pair, so these are the means of the runs."""
    scores: dict[str, Figure]
    """This and the next are the means over the pairs."""
    died: Figure
    only_a: list[str]
    """This and the next are the values of the tag that lack a partner."""
    only_b: list[str]
    untagged: list[str]
    """The sessions that lack the tag."""
    untagged_b: list[str]
    """Those of them that are B's."""
    incomplete: list[str]


def run_of(trajectory: Trajectory) -> Run:
    totals = totals_of(trajectory)
    tokens = _combined(sum, [totals["prompt_tokens"], totals["completion_tokens"]])
    totals["total_tokens"] = Amount(tokens.value, totals["prompt_tokens"].lacks_calls or tokens.lacks_calls)
    amounts = {name: totals[name] for name in MEASURES.values()}
    return Run(trajectory.id, trajectory.tags, amounts, not trajectory.notes, ending_of(trajectory))


def compare_groups(
    names: tuple[str, str], a: list[Run], b: list[Run], by: str | None, limits: Limits
) -> GroupComparison:
    """Without `by`, all the runs are taken as attempts at one task."""
    ours, theirs = _by_value(a, by), _by_value(b, by)
    untagged_a, untagged_b = ours.pop(None, []), theirs.pop(None, [])
    submitting = submit_tools([run.ending for run in a], [run.ending for run in b])
    pairs = [
        _paired(key, ours[key], theirs[key], by, limits, submitting)
        for key in _in_order(ours.keys() & theirs.keys())
    ]
    scores = sorted({name for pair in pairs for name in pair.scores})
    return GroupComparison(
        a=names[0],
        b=names[1],
        by=by,
        pairs=pairs,
        totals={name: _over(sum, [pair.figures[name] for pair in pairs]) for name in MEASURES.values()},
        scores={name: _over(mean, [p.scores[name] for p in pairs if name in p.scores]) for name in scores},
        died=_over(mean, [pair.died for pair in pairs]),
        only_a=_in_order(ours.keys() - theirs.keys()),
        only_b=_in_order(theirs.keys() - ours.keys()),
        untagged=[run.id for run in untagged_a + untagged_b],
        untagged_b=[run.id for run in untagged_b],
        incomplete=[run.id for run in a + b if not run.is_complete],
    )


def breaches(groups: GroupComparison, limits: Limits) -> list[str]:
    """A sentence for each reason why B is not known to keep the limits."""
    found = []
    for name, percent in limits.items():
        total = groups.totals[MEASURES[name]]
        if _has_risen(total, percent):
            rise = f"{(total.b or 0) / total.a - 1:.1%}" if total.a else "from 0"
            found.append(
                f"{name}: up {'at least ' * bool(total.b_lacks_calls)}{rise}, past the limit of {percent:g}%"
            )
        elif total.change is None:
            found.append(f"{name}: not known for every call, so the limit of {percent:g}% cannot be checked")
    # Each of these makes B look cheaper than it is.
    if limits and (groups.died.change or 0) > 0:
        found.append(f"runs that died: {groups.died.b:.1%} of B's, against {groups.died.a:.1%} of A's")
    if limits and (unsure := [id for pair in groups.pairs for id in pair.may_have_died]):
        found.append(
            f"runs that may have died: {len(unsure):,} of B's, such as {unsure[0]}, end waiting on a tool with no "
            "known exit status; record them with eBPF, or make the agent itself the command of `run`"
        )
    if limits and (loose := groups.untagged_b):
        found.append(
            f"runs without the tag {groups.by}: {len(loose):,} of B's, such as {loose[0]}, are in no total"
        )
    if limits and groups.only_a:
        found.append(f"missing runs: B has none with {groups.by}={shortened(', '.join(groups.only_a), 200)}")
    if limits and (cut := [id for pair in groups.pairs for id in pair.b if id in groups.incomplete]):
        found.append(f"incomplete runs: {len(cut):,} of B's, such as {cut[0]}, may lack calls")
    return found


def _has_risen(amounts: Figure, percent: float) -> bool:
    """If B is known only in part, that part alone must be past the limit."""
    if amounts.a is None or amounts.b is None or amounts.a_lacks_calls:
        return False
    return round(amounts.b - amounts.a * (1 + percent / 100), 9) > 0


def _by_value(runs: list[Run], key: str | None) -> dict[str | None, list[Run]]:
    found = defaultdict(list)
    for run in runs:
        found[(value_of(run.tags, key) or None) if key else "all"].append(run)
    return dict(found)


def _in_order(values: Iterable[str | None]) -> list[str]:
    """It puts task-2 before task-10."""
    return sorted(
        filter(None, values), key=lambda text: (re.sub(r"\d+", lambda n: n[0].zfill(20), text), text)
    )


def _paired(
    key: str, a: list[Run], b: list[Run], by: str | None, limits: Limits, submitting: frozenset[str]
) -> PairedRuns:
    figures = {
        name: figure(*(_combined(mean, [run.amounts[name] for run in runs]) for runs in (a, b)))
        for name in MEASURES.values()
    }
    ours, theirs = _scores(a), _scores(b)
    names = sorted(ours.keys() & theirs.keys() - {(by or "").casefold()})
    scores = {name: figure(Amount(mean(ours[name])), Amount(mean(theirs[name]))) for name in names}
    should_answer = any(not (run.ending.has_failed or run.ending.awaited_tools) for run in a)
    fates = {run.id: fate_of(run.ending, submitting, should_answer=should_answer) for run in a + b}
    died = figure(*(Amount(mean(fates[run.id] == "died" for run in runs)) for runs in (a, b)))
    noticed = {name: NOTICED_PERCENT for name in MEASURES if name != "time"} | dict(limits)
    worse = [name for name, percent in noticed.items() if _has_risen(figures[MEASURES[name]], percent)]
    for name in filter(_HIGHER_IS_BETTER.search, sorted(ours)):
        has_fewer = len(theirs.get(name, ())) / len(b) < len(ours[name]) / len(a)
        worse += [name] if has_fewer or (name in scores and (scores[name].change or 0) < 0) else []
    worse += ["died"] if (died.change or 0) > 0 else []
    return PairedRuns(
        key=key,
        a=[run.id for run in a],
        b=[run.id for run in b],
        figures=figures,
        scores=scores,
        died=died,
        may_have_died=[run.id for run in b if fates[run.id] == "unknown"],
        worse=worse,
    )


def _scores(runs: list[Run]) -> dict[str, list[float]]:
    found = defaultdict(list)
    for key, value in (tag for run in runs for tag in run.tags.items()):
        if (number := number_in(value)) is not None:
            found[key.casefold()].append(number)
    return dict(found)


def _combined(how: Callable[[list[float]], float], amounts: list[Amount]) -> Amount:
    """An amount that is not known at all lacks at least one call. It counts as 0, so the result is a lower bound."""
    is_known = any(amount.value is not None for amount in amounts)
    lacks = sum(amount.lacks_calls or amount.value is None for amount in amounts)
    return Amount(round(how([one.value or 0 for one in amounts]), 10), lacks) if is_known else Amount(None)


def _over(how: Callable[[list[float]], float], figures: list[Figure]) -> Figure:
    return figure(
        _combined(how, [Amount(one.a, one.a_lacks_calls) for one in figures]),
        _combined(how, [Amount(one.b, one.b_lacks_calls) for one in figures]),
    )
