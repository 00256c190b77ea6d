"""The intervals, against SciPy and against simulated evaluations whose truth is known."""

import random
from itertools import combinations
from statistics import fmean

import pytest
from scipy import stats

from witty_insight.comparing.statistics import FEWEST_UNITS, score_statistics, t_quantile


def ends(estimate):
    return pytest.approx((estimate.low, estimate.high), abs=1e-7)


def simulated(rng, tasks, tries, difficulty, kept):
    """Each task has a chance of its own, so its tries go together. B keeps a share of that chance."""
    chances = [rng.betavariate(*difficulty) for _ in range(tasks)]
    return [
        [[float(rng.random() < chance * share) for _ in range(tries)] for share in (1, kept)]
        for chance in chances
    ]


@pytest.mark.parametrize("freedom", [1, 2, 3, 7, 30, 4999, 10**6])
def test_students_t_is_scipys(freedom):
    for share in (0.8, 0.975):
        assert t_quantile(share, freedom) == pytest.approx(stats.t.ppf(share, freedom), rel=1e-7)


@pytest.mark.parametrize("seed", range(3))
def test_paired_intervals_are_scipys(seed):
    rng = random.Random(seed)
    graded = [([rng.gauss(70, 9) for _ in range(rng.randint(1, 4))], [rng.gauss(66, 9)]) for _ in range(8)]
    for tasks in (graded, simulated(rng, 40, 5, (1, 1), 0.8)):
        found, (a, b) = score_statistics(tasks), ([fmean(task[at]) for task in tasks] for at in (0, 1))
        assert tuple(stats.ttest_1samp(a, 0).confidence_interval()) == ends(found.a)
        assert tuple(stats.ttest_1samp(b, 0).confidence_interval()) == ends(found.b)
        assert tuple((test := stats.ttest_rel(b, a)).confidence_interval()) == ends(found.change)
        assert found.is_beyond_chance == (test.pvalue < 0.05)


def test_an_unpaired_interval_is_a_little_wider_than_welchs():
    rng = random.Random(0)
    a, b = [rng.gauss(70, 9) for _ in range(40)], [rng.gauss(66, 4) for _ in range(25)]
    found, welch = score_statistics([(a, b)]), stats.ttest_ind(b, a, equal_var=False).confidence_interval()
    assert (
        found.unit == "run" and 1 < (found.change.high - found.change.low) / (welch.high - welch.low) < 1.05
    )


@pytest.mark.parametrize("tasks", range(2, 10))
def test_a_fall_in_every_task_is_judged_as_by_the_exact_sign_test(tasks):
    is_beyond_chance = score_statistics([([1, 1], [0, 0])] * tasks).is_beyond_chance
    assert is_beyond_chance == (stats.binomtest(0, tasks).pvalue < 0.05) == (tasks >= FEWEST_UNITS)


def test_a_suite_that_always_passed_still_has_an_interval():
    found = score_statistics([([1] * 5, [1] * 5)] * 30)
    assert (found.a.low, found.a.high) == pytest.approx(
        tuple(stats.binomtest(30, 30).proportion_ci()), abs=0.02
    )
    assert found.change.low < -0.09 and found.detectable > 0.1


@pytest.mark.parametrize(
    ("tasks", "tries", "difficulty", "kept", "most"),
    [
        (40, 5, (1, 1), 1, 0.97),
        (40, 5, (0.2, 0.2), 0.8, 0.97),
        (150, 1, (1, 1), 0.8, 0.97),
        (20, 5, (1, 1), 0.8, 0.98),
        # With few tasks, or a rate near 0 or 1, the intervals err on the wide side.
        (50, 3, (0.3, 5), 0.5, 1),
        (20, 5, (0.9, 0.1), 1, 1),
        (8, 1, (9, 1), 0.7, 1),
    ],
)
def test_the_intervals_cover_the_truth_at_their_stated_rate(tasks, tries, difficulty, kept, most):
    rng, truth = random.Random(1), difficulty[0] / sum(difficulty)
    found = [score_statistics(simulated(rng, tasks, tries, difficulty, kept)) for _ in range(1000)]
    assert 0.93 <= fmean(one.a.low <= truth <= one.a.high for one in found) <= most
    assert 0.93 <= fmean(one.change.low <= truth * (kept - 1) <= one.change.high for one in found) <= most


def test_a_change_of_the_detectable_size_is_shown_four_times_in_five():
    rng = random.Random(2)

    def trial(change):
        return score_statistics(
            [([base := rng.gauss(5, 2)], [base + rng.gauss(change, 1)]) for _ in range(30)]
        )

    detectable = fmean(trial(0).detectable for _ in range(200))
    assert 0.76 < fmean(trial(detectable).is_beyond_chance for _ in range(1000)) < 0.84


def test_pass_rates_are_the_means_over_all_choices_of_k_tries():
    tasks = [*simulated(random.Random(3), 9, 5, (1, 1), 0.7), [[1, 0], [1, 1, 0]]]
    found = score_statistics(tasks).passes
    assert [(rates.k, rates.tasks) for rates in found] == [(1, 10), (2, 10), (3, 9), (4, 9), (5, 9)]
    for rates in found:
        for how, given in ((any, rates.pass_at_k), (all, rates.pass_all_k)):
            sides = zip(*tasks[: rates.tasks], strict=True)
            expected = [
                fmean(fmean(map(how, combinations(tries, rates.k))) for tries in side) for side in sides
            ]
            assert given == pytest.approx(expected)
    assert score_statistics([([0.5, 1], [1, 1])] * 3).passes == []


@pytest.mark.parametrize("tasks", range(2, 13))
def test_the_change_that_could_have_been_shown_is_a_possible_one(tasks):
    for fallen in range(tasks + 1):
        found = score_statistics([([1], [0])] * fallen + [([1], [1])] * (tasks - fallen))
        assert (found.detectable or 0) <= 1 and ("shown" in found.verdict) == bool(found.detectable)
        assert found.is_beyond_chance == (fallen >= FEWEST_UNITS)
