"""Searches files for their TLS functions. A large one gets a process of its own, so that it holds up no other."""

import ctypes
import json
import os
import select
import signal
import time
from typing import NamedTuple, NoReturn

from witty_insight.capture.ebpf import locate_cache
from witty_insight.capture.ebpf.elf import Elf
from witty_insight.capture.ebpf.file_bytes import FileBytes
from witty_insight.capture.ebpf.locate import Located, locate
from witty_insight.capture.ebpf.locators.site import Site

_SECONDS_FOR_A_FILE = 60
_MOST_AT_ONCE = 8
_RESULTS_KEPT = 4096
_PR_SET_PDEATHSIG = 1

_Contents = tuple[int, int, int, int]
"""A file's device, inode, size and time of change, which no writer can set back."""


class Need(NamedTuple):
    """How a search is waited for."""

    is_urgent: bool
    """An urgent search starts at once. Any other starts only when none is under way."""
    patience_seconds: float = 0


WAITING = Need(is_urgent=True, patience_seconds=7)


class Searches:
    def __init__(self) -> None:
        self._cache = locate_cache.default_folder()
        self._results: dict[_Contents, Located] = {}
        self._running: dict[int, tuple[int, _Contents]] = {}
        """By the pipe on which it answers, each searching process and its file."""
        self.finished = 0

    @property
    def pipes(self) -> list[int]:
        """One of these is readable when a search has finished."""
        return list(self._running)

    def result(self, fd: int, status: os.stat_result, need: Need) -> Located | None:
        """What is in the file, or None if it has to be asked for again after another search has finished."""
        contents = status.st_dev, status.st_ino, status.st_size, status.st_ctime_ns
        if contents not in self._results and not self._is_searching(contents):
            try:
                elf = Elf(FileBytes(fd, _SECONDS_FOR_A_FILE))
                if status.st_size < locate_cache.LARGE_BYTES:
                    self._keep(contents, locate(elf))
                elif known := locate_cache.look_up(elf, status, self._cache):
                    self._keep(contents, known)
                elif len(self._running) < (_MOST_AT_ONCE if need.is_urgent else 1):
                    self._start(fd, elf, status, contents)
            except ValueError:  # Not ELF: a JIT maps such files too.
                return Located([], [])
        deadline = time.monotonic() + need.patience_seconds
        while self._is_searching(contents) and (left := deadline - time.monotonic()) > 0:
            self.collect(left)
        return self._results.get(contents)

    def collect(self, seconds: float = 0) -> None:
        waiting = select.poll()
        for pipe in self._running:
            waiting.register(pipe, select.POLLIN)
        for pipe, _ in waiting.poll(seconds * 1000):
            pid, contents = self._running.pop(pipe)
            with os.fdopen(pipe, "rb") as file:
                answer = file.read()
            sites, failures = (
                ([], ["the search of it failed"]) if os.waitpid(pid, 0)[1] else json.loads(answer)
            )
            self._keep(contents, Located([Site(*site) for site in sites], failures))
            self.finished += 1

    def _is_searching(self, contents: _Contents) -> bool:
        return any(contents == searched for _, searched in self._running.values())

    def _keep(self, contents: _Contents, located: Located) -> None:
        self._results[contents] = located
        if len(self._results) > _RESULTS_KEPT:
            del self._results[next(iter(self._results))]

    def _start(self, fd: int, elf: Elf, status: os.stat_result, contents: _Contents) -> None:
        # A fork, since a new interpreter would run as root whatever the install holds by now.
        pipe, answer = os.pipe()
        try:
            if not (pid := os.fork()):
                self._search(fd, answer, elf, status)
        except OSError:
            os.close(pipe)
            raise
        finally:
            os.close(answer)
        self._running[pipe] = pid, contents

    def _search(self, fd: int, answer: int, elf: Elf, status: os.stat_result) -> NoReturn:
        try:
            ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
            # It must not keep the loader's probes, leases or pipes.
            for other in {int(entry.name) for entry in os.scandir("/proc/self/fd")} - {fd, answer}:
                os.closerange(
                    other, other + 1
                )  # Unlike `close`, it passes over the listing's own descriptor.
            try:
                located = locate_cache.locate_cached(elf, status, self._cache)
            except TimeoutError:
                located = Located([], [f"searching it took more than {_SECONDS_FOR_A_FILE} seconds"])
            with os.fdopen(answer, "w") as file:
                json.dump(located, file)
            os._exit(0)
        finally:
            os._exit(1)
