"""Spreads a long piece of work over the machine's cores."""

import os
import signal
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeVar

_Job = TypeVar("_Job")
_Result = TypeVar("_Result")
# Each holds a session in memory.
_MOST_WORKERS = 4

_work: Callable[[Any], Any]


def worker_count() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min(cores, _MOST_WORKERS)


def mapped(work: Callable[[_Job], _Result], jobs: Iterable[_Job], *, is_long: bool) -> Iterator[_Result]:
    """As `map`. The workers are forked, so `work` may hold anything, but must use no database."""
    # Another thread could hold a lock at the moment of the fork.
    if not is_long or worker_count() == 1 or threading.active_count() > 1:
        yield from map(work, jobs)
        return
    from concurrent.futures import Future, ProcessPoolExecutor
    from multiprocessing import get_context

    workers, running = worker_count(), deque[Future[_Result]]()
    pool = ProcessPoolExecutor(workers, get_context("fork"), _begin, (work,))
    try:
        for job in jobs:
            running.append(pool.submit(_do, job))
            if len(running) > 4 * workers:
                yield running.popleft().result()
        while running:
            yield running.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)


def _begin(work: Callable[[Any], Any]) -> None:
    global _work  # This is how a forked worker gets what cannot be pickled
    _work = work
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    threading.Thread(target=_end_with_parent, daemon=True).start()


def _end_with_parent() -> None:
    from multiprocessing import parent_process

    if parent := parent_process():
        parent.join()
    os._exit(1)


def _do(job: object) -> Any:
    return _work(job)
