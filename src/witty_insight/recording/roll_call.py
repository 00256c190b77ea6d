"""Lets one `run` ask the same user's others whether they record a process.

Each listens on a Unix socket that is named after its pid. An answer is the path of its store, or nothing for no.
"""

import os
import socket
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from witty_insight.paths import is_private

_ANSWER_SECONDS = 2
_MOST_BYTES = 8192


def _folder() -> Path:
    """It ignores TMPDIR, which agents change for their tools."""
    return Path(f"/tmp/witty-insight-runs-{os.geteuid()}")


class Answerer:
    """If it cannot listen, the recording goes on, and other runs merely do not know of it."""

    def __init__(self, includes: Callable[[int], bool], store: Path) -> None:
        self._includes, self._store = includes, os.fsencode(store.absolute())
        self._path: Path | None = None
        self._listener = socket.socket(socket.AF_UNIX)
        with suppress(OSError):
            _folder().mkdir(mode=0o700, exist_ok=True)
            if is_private(_folder()):
                (path := _folder() / str(os.getpid())).unlink(missing_ok=True)
                self._listener.bind(str(path))
                self._listener.listen()
                self._path = path

    def start(self) -> None:
        """A fork that takes the recording over calls this again."""
        if self._path:
            with suppress(OSError):
                self._path = self._path.rename(self._path.with_name(str(os.getpid())))
            threading.Thread(target=self._answer_all, daemon=True).start()

    def close(self) -> None:
        if self._path:
            with suppress(OSError):
                self._path.unlink()

    def _answer_all(self) -> None:
        with suppress(OSError):
            while asker := self._listener.accept()[0]:
                with asker, suppress(OSError, ValueError):
                    asker.settimeout(_ANSWER_SECONDS)
                    if any(self._includes(int(pid)) for pid in asker.recv(_MOST_BYTES).split()):
                        asker.sendall(self._store)


class RollCall(NamedTuple):
    store: Path | None
    """That of a run which records one of the processes."""
    is_sure: bool
    """False if no run said yes, and one could not answer."""


def who_records(pids: Iterable[int]) -> RollCall:
    is_sure, question = True, b" ".join(b"%d" % pid for pid in pids)
    for path in _other_runs():
        if _is_suspended(int(path.name)):
            is_sure = False
            continue
        with socket.socket(socket.AF_UNIX) as line:
            line.settimeout(_ANSWER_SECONDS)
            try:
                line.connect(str(path))
                line.sendall(question)
                if store := line.recv(_MOST_BYTES):
                    return RollCall(Path(os.fsdecode(store)), True)
            except ConnectionRefusedError:  # It was killed.
                with suppress(OSError):
                    path.unlink()
            except OSError as error:
                is_sure &= not isinstance(error, TimeoutError)
    return RollCall(None, is_sure)


def is_recorded_already() -> bool:
    """Whether another run records this process, and so whatever it starts."""
    if not any(_other_runs()):
        return False
    import psutil

    # The other run hears of a new process a little late.
    return who_records([os.getpid(), *(one.pid for one in psutil.Process().parents())]).store is not None


def _other_runs() -> Iterator[Path]:
    if is_private(_folder()):
        yield from (
            one for one in _folder().iterdir() if one.name.isdecimal() and int(one.name) != os.getpid()
        )


def _is_suspended(pid: int) -> bool:
    import psutil

    try:
        return psutil.Process(pid).status() == psutil.STATUS_STOPPED
    except psutil.Error:
        return False
