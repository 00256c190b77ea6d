"""Derives a long backlog on all cores.

Each worker derives a span of exchanges by itself, in a shard. Merging a shard is like the late arrival of its calls:
those on either side that had sought a key of the other side's are linked again, and their sessions are done again.
So the result does not depend on the cuts, and only the speed does.
"""

import subprocess
import sys
from collections import deque
from collections.abc import Generator
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import pairwise
from pathlib import Path

from witty_insight.model.pieces import Chain
from witty_insight.store.facts import Facts

SMALLEST_SHARD, LARGEST_SHARD = 1500, 15_000
_CALLS_SAMPLED = 16

Span = tuple[int, int]
"""The rows after the first, up to the second."""


def quiet_row(facts: Facts, near: int, reach: int) -> int:
    """The row before the longest pause around a row, which few sessions are likely to span."""
    starts = facts.starts_between(near - reach, near + reach)
    return max(pairwise(starts), key=lambda pair: abs(pair[1][1] - pair[0][1]), default=((near, 0),))[0][0]


def spans_of(facts: Facts, after: int, last: int, workers: int) -> list[Span]:
    """It runs while reading. There is no cut through sessions so long that doing them again would cost more."""
    size = last - after
    count = min(workers * -(-size // (workers * LARGEST_SHARD)), size // SMALLEST_SHARD)
    cuts = (quiet_row(facts, after + size * at // count, size // count // 10) for at in range(1, count))
    return list(
        pairwise([after, *(cut for cut in cuts if _calls_spanning(facts, cut) < size // count // 2), last])
    )


def _calls_spanning(facts: Facts, cut: int) -> int:
    """An estimate, from the histories of the calls after it. A call adds about two messages."""
    lengths: dict[object, int] = {}
    for row in facts.rows_after(cut, _CALLS_SAMPLED):
        _, exchange, request = facts.fact(row)
        chains = [hole.content.length for hole in request.holes if isinstance(hole.content, Chain)]
        lengths.setdefault(exchange.process, max(chains, default=0))
    return sum(lengths.values()) // 2


def shards(store: Path, spans: list[Span], workers: int) -> Generator[bytes, None, None]:
    """In order. One is empty if its worker failed: deriving that span in the usual way then shows why."""

    def derive(span: Span) -> bytes:
        command = [
            sys.executable,
            "-P",
            "-m",
            "witty_insight.pipeline.shard_worker",
            str(store),
            *map(str, span),
        ]
        started.append(
            worker := subprocess.Popen(
                command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL
            )
        )
        with worker:
            assert worker.stdout
            shard = worker.stdout.read()
            return shard if worker.wait() == 0 else b""

    started: list[subprocess.Popen[bytes]] = []
    pool, running = ThreadPoolExecutor(workers), deque[Future[bytes]]()
    try:
        for span in spans:
            running.append(pool.submit(derive, span))
            if len(running) > workers:
                yield running.popleft().result()
        while running:
            yield running.popleft().result()
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
        for worker in started:
            worker.kill()
        pool.shutdown()
