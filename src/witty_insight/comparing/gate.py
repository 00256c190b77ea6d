"""Two groups of runs, paired by a tag, and the limits that the second must keep to."""

import math
import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from functools import lru_cache
from statistics import fmean

from msgspec import Struct

from witty_insight.comparing.runs import Figure, figure
from witty_insight.comparing.statistics import (
    ScoreStatistics,
    are_too_few,
    score_keys,
    score_statistics,
)
from witty_insight.insights.run_endings import fate_of, submit_tools
from witty_insight.model.printable import shortened
from witty_insight.model.run_figures import MEASURES, RunFigures
from witty_insight.model.tags import SCORE, number_in, score_of

NOTICED_PERCENT = 5
"""Without a limit, a task is worse from this increase on. Time is too noisy to judge so."""

Limits = Mapping[str, float]
"""For some of the measures, the greatest increase in percent; or for some scores, the greatest drop."""

_DIGITS = re.compile(r"\d+")
_NONE_DIED = Figure(0, 0, 0)


class _Tries:
    """The runs of one side at one task."""

    __slots__ = ("runs", "scores")

    def __init__(self) -> None:
        self.runs: list[RunFigures] = []
        self.scores: dict[str, list[float]] = {}

    def means(self) -> tuple[Sequence[float | None], Sequence[int]]:
        """Of each measure, with the calls that each lacks."""
        if len(self.runs) == 1:
            return self.runs[0].amounts, self.runs[0].lacks_calls
        amounts = zip(*(run.amounts for run in self.runs), strict=True)
        lacks = zip(*(run.lacks_calls for run in self.runs), strict=True)
        means = [_combined(fmean, *column) for column in zip(amounts, lacks, strict=True)]
        return [mean for mean, _ in means], [lacking for _, lacking in means]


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
    statistics: dict[str, ScoreStatistics]
    """Of the tags that are scores, over the pairs that have them on both sides."""
    unscored: dict[str, list[str]]
    """For each of those tags, the paired runs that lack it, and so are not in its figures."""


def compare_groups(
    names: tuple[str, str],
    a: list[RunFigures],
    b: list[RunFigures],
    by: str | None,
    limits: Limits,
    scores: Collection[str] = (),
) -> GroupComparison:
    """Without `by`, all the runs are taken as attempts at one task. `scores` are keys that need statistics."""
    ours, theirs = _by_value(a, by), _by_value(b, by)
    untagged_a, untagged_b = (side.pop(None, _Tries()).runs for side in (ours, theirs))
    submitting = submit_tools({run.ending for run in a}, {run.ending for run in b})
    noticed = {name: NOTICED_PERCENT for name in MEASURES if name != "time"} | dict(limits)
    tasks = {key: (ours[key], theirs[key]) for key in _in_order(ours.keys() & theirs.keys())}
    pairs = [_paired(key, *sides, noticed, submitting) for key, sides in tasks.items()]
    numeric = sorted({name for pair in pairs for name in pair.scores})
    statistics, unscored = {}, {}
    for name in score_keys(numeric, scores):
        scored = ((one.scores.get(name), other.scores.get(name)) for one, other in tasks.values())
        statistics[name] = score_statistics([(one, other) for one, other in scored if one and other])
        lacking = (
            one for sides in tasks.values() for one in sides if len(one.scores.get(name, ())) < len(one.runs)
        )
        unscored[name] = [run.id for one in lacking for run in one.runs if score_of(run.tags, name) is None]
    return GroupComparison(
        a=names[0],
        b=names[1],
        by=by,
        pairs=pairs,
        totals={name: _over(sum, [pair.figures[name] for pair in pairs]) for name in MEASURES.values()},
        scores={name: _over(fmean, [p.scores[name] for p in pairs if name in p.scores]) for name in numeric},
        died=_over(fmean, [pair.died for pair in pairs]),
        only_a=_in_order(ours.keys() - theirs.keys()),
        only_b=_in_order(theirs.keys() - ours.keys()),
        untagged=[run.id for run in untagged_a + untagged_b],
        untagged_b=[run.id for run in untagged_b],
        incomplete=[run.id for run in a + b if not run.is_complete],
        statistics=statistics,
        unscored=unscored,
    )


def breaches(groups: GroupComparison, limits: Limits, drops: Limits) -> list[str]:
    """A sentence for each reason why B is not known to keep the limits."""
    found = [sentence for key, most in drops.items() for sentence in _drop(groups, key, most)]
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
    if (limits or drops) and (loose := groups.untagged_b):
        found.append(
            f"runs without the tag {groups.by}: {len(loose):,} of B's, such as {loose[0]}, are in no total"
        )
    if (limits or drops) and groups.only_a:
        found.append(f"missing runs: B has none with {groups.by}={shortened(', '.join(groups.only_a), 200)}")
    incomplete = set(groups.incomplete)
    if limits and (cut := [id for pair in groups.pairs for id in pair.b if id in incomplete]):
        found.append(f"incomplete runs: {len(cut):,} of B's, such as {cut[0]}, may lack calls")
    return found


def _drop(groups: GroupComparison, key: str, most: float) -> Iterable[str]:
    if not (score := groups.statistics.get(key)):
        yield f"{key}: no pair has it as a number on both sides, so its drop cannot be checked"
        return
    fall, least = -score.change.mean, -math.inf if score.change.high is None else -score.change.high
    if least > most:
        yield f"{key}: down {fall:.3g}, and at least {least:.3g} beyond chance, past the limit of {most:g}"
    elif fall > most and are_too_few(score.units, score.detectable, score.scale):
        yield f"{key}: down {fall:.3g}, and there are too few {score.unit}s to check the limit of {most:g}"
    elif fall > max(most, score.scale / 2):
        yield f"{key}: down {fall:.3g}, which is over half of its scale, and past the limit of {most:g}"
    # A run that crashes often gets no score, which would raise the mean.
    if lacking := groups.unscored[key]:
        yield f"runs without a number for {key}: {len(lacking):,}, such as {lacking[0]}, are in no mean"


def _has_risen(amounts: Figure, percent: float) -> bool:
    """If B is known only in part, that part alone must be past the limit."""
    if amounts.a is None or amounts.b is None or amounts.a_lacks_calls:
        return False
    return round(amounts.b - amounts.a * (1 + percent / 100), 9) > 0


def _by_value(runs: list[RunFigures], by: str | None) -> dict[str | None, _Tries]:
    found: dict[str | None, _Tries] = defaultdict(_Tries)
    folded = by and by.casefold()
    for run in runs:
        tags = {key.casefold(): value for key, value in run.tags.items()}
        tries = found[tags.pop(folded, None) if folded else "all"]
        tries.runs.append(run)
        for key, value in tags.items():
            if (number := _number_in(value)) is not None:
                tries.scores.setdefault(key, []).append(number)
    return dict(found)


_number_in, _is_score = lru_cache(number_in), lru_cache(SCORE.search)


def _in_order(values: Iterable[str | None]) -> list[str]:
    """It puts task-2 before task-10."""
    return sorted(filter(None, values), key=lambda text: (_DIGITS.sub(lambda n: n[0].zfill(20), text), text))


def _paired(key: str, a: _Tries, b: _Tries, noticed: Limits, submitting: frozenset[str]) -> PairedRuns:
    (ours, we_lack), (theirs, they_lack) = a.means(), b.means()
    figures = dict(zip(MEASURES.values(), map(figure, ours, theirs, we_lack, they_lack), strict=True))
    worse = [name for name, percent in noticed.items() if _has_risen(figures[MEASURES[name]], percent)]
    scores = {}
    for name, old in sorted(a.scores.items()):
        if new := b.scores.get(name, []):
            scores[name] = figure(math.fsum(old) / len(old), math.fsum(new) / len(new))
        has_fewer = len(new) * len(a.runs) < len(old) * len(b.runs)
        worse += [name] if _is_score(name) and (has_fewer or (scores[name].change or 0) < 0) else []
    died, unsure = _NONE_DIED, []
    if any(run.ending.has_failed or run.ending.awaited_tools for run in a.runs + b.runs):
        should_answer = any(not (run.ending.has_failed or run.ending.awaited_tools) for run in a.runs)
        fates = {
            run.id: fate_of(run.ending, submitting, should_answer=should_answer) for run in a.runs + b.runs
        }
        share, new_share = (fmean([fates[run.id] == "died" for run in one.runs]) for one in (a, b))
        died = figure(share, new_share)
        unsure = [run.id for run in b.runs if fates[run.id] == "unknown"]
    return PairedRuns(
        key=key,
        a=[run.id for run in a.runs],
        b=[run.id for run in b.runs],
        figures=figures,
        scores=scores,
        died=died,
        may_have_died=unsure,
        worse=worse + ["died"] * ((died.change or 0) > 0),
    )


def _combined(
    how: Callable[[list[float]], float], amounts: Sequence[float | None], lacks: Sequence[int]
) -> tuple[float | None, int]:
    """An amount that is not known at all lacks at least one call. It counts as 0, so the result is a lower bound."""
    if (unknown := amounts.count(None)) == len(amounts):
        return None, 0
    return round(how([amount or 0 for amount in amounts]), 10), sum(lacks) + unknown


def _over(how: Callable[[list[float]], float], figures: list[Figure]) -> Figure:
    a, a_lacks = _combined(how, [one.a for one in figures], [one.a_lacks_calls for one in figures])
    b, b_lacks = _combined(how, [one.b for one in figures], [one.b_lacks_calls for one in figures])
    return figure(a, b, a_lacks, b_lacks)


def totals_title(groups: GroupComparison) -> str:
    has_tries = any(pair.a[1:] or pair.b[1:] for pair in groups.pairs)
    return "Mean of a run" if not groups.by else "Sum of task means" if has_tries else "Total"
