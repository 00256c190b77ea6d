"""Mean scores with their 95% intervals, and whether two groups differ by more than chance.

The tries of one task are not independent, so each task gives one number: its mean. The intervals are Student's t
over those. That is too narrow when nearly all the numbers are equal, as in a suite that nearly always passes. Each
end is then worked out as if one more task had pulled that way, which for pass or fail comes near the exact tests.
"""

import math
import re
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from functools import cache
from statistics import fmean, median_low
from typing import Literal

from msgspec import Struct

from witty_insight.model.tags import SCORE

_NAMES_A_RUN = re.compile(r"(?i)(?:\b|_)(?:task|trial|try|attempt|rollout|run|seed|epoch|id|index)$")
FEWEST_UNITS = 6
"""With fewer, even a fall in every one of them is within chance."""

_CONFIDENCE, _POWER = 0.975, 0.8
_FEW_OTHERS = 10
_LARGEST_K = 100
_DIGITS = 10

Tries = Sequence[float]


class Estimate(Struct, frozen=True):
    mean: float
    low: float | None = None
    """This and the next are the ends of its 95% interval. A single number has none."""
    high: float | None = None


class PassRates(Struct, frozen=True):
    k: int
    tasks: int
    """Those with at least k tries on each side."""
    pass_at_k: tuple[float, float]
    """For A and B, the chance that at least one of k tries passes."""
    pass_all_k: tuple[float, float]
    """The chance that all of k tries pass, which is written pass^k."""


class ScoreStatistics(Struct, frozen=True, kw_only=True):
    unit: Literal["task", "run"]
    """What is taken as independent."""
    units: int
    """How many there are on the smaller side."""
    a: Estimate
    b: Estimate
    change: Estimate
    is_beyond_chance: bool
    detectable: float | None
    """The smallest true change that such runs would show four times in five. None if no possible one would."""
    scale: float
    """From the lowest score to the highest, taking in 0 and 1."""
    passes: list[PassRates]
    """For each k, if every score is 0 or 1."""
    verdict: str


def score_keys(numeric: Iterable[str], asked: Collection[str] = ()) -> list[str]:
    """Of the tags that are numbers: those that were asked for or are named like a score, or else all but names."""
    keys = sorted(numeric)
    return [key for key in keys if key in asked or SCORE.search(key)] or [
        key for key in keys if not _NAMES_A_RUN.search(key)
    ]


def score_statistics(tasks: Sequence[tuple[Tries, Tries]]) -> ScoreStatistics:
    """Takes the scores of A and B for each task. If there is only one, its runs are the units."""
    scores = {score for task in tasks for tries in task for score in tries}
    worst, best = min(0, *scores), max(1, *scores)
    is_paired, is_share = len(tasks) > 1, (worst, best) == (0, 1)
    sides = (
        [[math.fsum(task[at]) / len(task[at]) for task in tasks] for at in (0, 1)] if is_paired else tasks[0]
    )
    a, b = (_within(estimate(values, worst, best), (0, 1), is_share) for values in sides)
    change = _paired_change(sides[0], sides[1], best - worst) if is_paired else _unpaired_change(a, b)
    units, detectable = min(map(len, sides)), None
    if change.low is not None and change.high is not None:
        margin = max(change.mean - change.low, change.high - change.mean)
        detectable = round(
            margin * (1 + t_quantile(_POWER, units - 1) / t_quantile(_CONFIDENCE, units - 1)), _DIGITS
        )
        detectable = detectable if detectable <= best - worst else None
    change = _within(change, (-1, 1), is_share)
    is_beyond_chance = (change.low or 0) > 0 or (change.high or 0) < 0
    unit: Literal["task", "run"] = "task" if is_paired else "run"
    if is_beyond_chance:
        verdict = f"B is {'higher' if change.mean > 0 else 'lower'} by more than chance."
    elif are_too_few(units, detectable, best - worst):
        verdict = f"There are too few {unit}s to tell a change from chance."
    else:
        verdict = "The difference is within chance."
    if detectable is not None:
        verdict += f" These {units:,} {unit}s could have shown a change of about {detectable:.2g} or more."
    return ScoreStatistics(
        unit=unit,
        units=units,
        a=a,
        b=b,
        change=change,
        is_beyond_chance=is_beyond_chance,
        detectable=detectable,
        scale=best - worst,
        passes=_pass_rates(tasks) if is_paired and scores <= {0, 1} else [],
        verdict=verdict,
    )


def are_too_few(units: int, detectable: float | None, scale: float) -> bool:
    """Whether even a change of half the scale could pass for chance."""
    return units < FEWEST_UNITS or detectable is None or detectable > scale / 2


def estimate(values: Sequence[float], worst: float, best: float) -> Estimate:
    """`worst` and `best` are what one more value might be."""
    mean = round(fmean(values), _DIGITS)
    if len(values) < 2:
        return Estimate(mean)
    equal = max(Counter(round(value, _DIGITS) for value in values).values())
    if equal > 1 and len(values) - equal < _FEW_OTHERS:
        return Estimate(mean, _interval([*values, worst])[0], _interval([*values, best])[1])
    return Estimate(mean, *_interval(values))


def _interval(values: Sequence[float]) -> tuple[float, float]:
    mean, count = fmean(values), len(values)
    spread = math.hypot(*(value - mean for value in values)) / math.sqrt(count * (count - 1))
    margin = t_quantile(_CONFIDENCE, count - 1) * spread
    return round(mean - margin, _DIGITS), round(mean + margin, _DIGITS)


def _paired_change(a: Sequence[float], b: Sequence[float], widest: float) -> Estimate:
    changes = [round(new - old, _DIGITS) for old, new in zip(a, b, strict=True)]
    mean, usual = fmean(changes), fmean([abs(change) for change in changes if change] or [widest])
    worst, best = max(-widest, min(0, mean) - usual), min(widest, max(0, mean) + usual)
    # Where enough tasks changed, and all in one way, the exact sign test has ruled out the other way.
    if sum(map(bool, changes)) >= FEWEST_UNITS:
        worst, best = worst if min(changes) < 0 else 0, best if max(changes) > 0 else 0
    return estimate(changes, worst, best)


def _unpaired_change(a: Estimate, b: Estimate) -> Estimate:
    """Newcombe's way of putting two intervals together."""
    mean = round(b.mean - a.mean, _DIGITS)
    if a.low is None or a.high is None or b.low is None or b.high is None:
        return Estimate(mean)
    down, up = math.hypot(b.mean - b.low, a.high - a.mean), math.hypot(b.high - b.mean, a.mean - a.low)
    return Estimate(mean, round(mean - down, _DIGITS), round(mean + up, _DIGITS))


def _within(found: Estimate, bounds: tuple[float, float], applies: bool) -> Estimate:
    if found.low is None or found.high is None or not applies:
        return found
    return Estimate(found.mean, max(bounds[0], found.low), min(bounds[1], found.high))


def _pass_rates(tasks: Sequence[tuple[Tries, Tries]]) -> list[PassRates]:
    """Each is the mean over all the ways of choosing k of a task's tries."""
    alike = Counter((len(a), a.count(1), len(b), b.count(1)) for a, b in tasks)
    rates = []
    for k in range(1, min(_LARGEST_K, median_low(min(len(a), len(b)) for a, b in tasks)) + 1):
        enough = {task: count for task, count in alike.items() if min(task[0], task[2]) >= k}
        a, b = (_chances([task[at : at + 2] for task in enough], list(enough.values()), k) for at in (0, 2))
        rates.append(PassRates(k, sum(enough.values()), (a[0], b[0]), (a[1], b[1])))
    return rates


def _chances(tasks: list[tuple[int, ...]], weights: list[int], k: int) -> tuple[float, float]:
    """Takes the numbers of tries and of passes, and gives pass@k and pass^k."""
    some = (1 - math.comb(tries - passes, k) / math.comb(tries, k) for tries, passes in tasks)
    every = (math.comb(passes, k) / math.comb(tries, k) for tries, passes in tasks)
    return round(fmean(some, weights), _DIGITS), round(fmean(every, weights), _DIGITS)


@cache
def t_quantile(share: float, freedom: int) -> float:
    """Of Student's t, for a share above a half. It is here because SciPy takes longer to import than we to compare.

    With t = √freedom · tan(angle), the density is a power of cos(angle). Newton's method inverts its integral.
    """
    scale = math.exp(math.lgamma((freedom + 1) / 2) - math.lgamma(freedom / 2)) / math.sqrt(math.pi)
    angle, simpson = 0.0, [1, *[4, 2] * 63, 4, 1]
    for _ in range(12):
        heights = (weight * math.cos(angle * at / 128) ** (freedom - 1) for at, weight in enumerate(simpson))
        area = scale * sum(heights) * angle / 384
        angle += (share - 0.5 - area) / (scale * math.cos(angle) ** (freedom - 1))
    return math.sqrt(freedom) * math.tan(angle)
