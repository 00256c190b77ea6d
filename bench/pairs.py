"""Times commands in interleaved pairs, so that a machine's changing load falls on both sides alike."""

import ctypes
import os
import resource
import statistics
import time
from contextlib import suppress
from dataclasses import dataclass

from tests.support.product import succeed

PR_SET_CHILD_SUBREAPER = 36


@dataclass(frozen=True)
class Cost:
    wall: float
    cpu: float
    stdout: str = ""


def _children_cpu():
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def adopt_orphans(adopts):
    ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, int(adopts), 0, 0, 0)


def measure(command, environment, *, alone=True, **options):
    """Wall time until the command ends and its output is closed, and the CPU time of all that it started.

    Unless it is `alone`, we have other children, and what outlives it is not waited for.
    """
    # A process that outlives the command is then ours to wait for, and its CPU time is counted.
    adopt_orphans(alone)
    cpu, start = _children_cpu(), time.perf_counter()
    stdout = succeed(command, timeout=7200, env=environment, **options).stdout
    wall = time.perf_counter() - start
    with suppress(ChildProcessError):
        while alone:
            os.wait()
    return Cost(wall, _children_cpu() - cpu, stdout)


def timed(function):
    wall, cpu = time.perf_counter(), time.process_time()
    function()
    return Cost(time.perf_counter() - wall, time.process_time() - cpu)


def interleave(baseline, subject, count):
    """Pairs of costs, with the order within a pair alternating. One round before them warms the caches."""
    subject()
    pairs = []
    for number in range(count):
        order = (subject, baseline) if number % 2 else (baseline, subject)
        costs = {side: side() for side in order}
        pairs.append((costs[baseline], costs[subject]))
    return pairs


def spread(values):
    digits = 0 if min(values) >= 100 else 2 if min(values) >= 0.1 else 3
    middle, low, high = (
        f"{value:,.{digits}f}" for value in (statistics.median(values), min(values), max(values))
    )
    return f"{middle} ({low} to {high})"


def row(*cells):
    print(f"| {' | '.join(cells)} |", flush=True)


def verdict(value, most=None, least=None):
    if most is not None:
        return f"at most {most:g}: {'met' if value <= most else '**missed**'}"
    return "" if least is None else f"at least {least:g}: {'met' if value >= least else '**missed**'}"


def compared(title, pairs, field, **target):
    """Ratios are taken within each pair."""
    times = [(getattr(baseline, field), getattr(subject, field)) for baseline, subject in pairs]
    ratios = [subject / baseline for baseline, subject in times]
    seconds = (f"{statistics.median(side):.3g} s" for side in zip(*times, strict=True))
    row(title, *seconds, spread(ratios), verdict(statistics.median(ratios), **target))


def check(is_whole, what):
    if not is_whole:
        raise SystemExit(f"Something was lost: {what}.")
