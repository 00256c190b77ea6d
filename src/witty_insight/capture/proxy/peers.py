"""Which of the command's processes a connection comes from."""

from collections.abc import Iterator
from contextlib import suppress
from itertools import chain, takewhile

import psutil

from witty_insight.capture.containers import container_of
from witty_insight.capture.proxy.heirs import Heirs
from witty_insight.model.exchange import Process
from witty_insight.model.tags import VARIABLE, in_variable


class Peers:
    def __init__(self, root_pid: int, heirs: Heirs) -> None:
        self._heirs = heirs
        self._root = psutil.Process(root_pid)
        self._latest: psutil.Process | None = None

    def process_at(self, port: int) -> Process | None:
        """The process that connects from this local port, or None if we may not look into it."""
        with suppress(psutil.Error):
            # Most connections come from the same process as the one before.
            if self._latest and _has_port(self._latest, port):
                return self._describe(self._latest)
            for process in chain(self._tree(), self._heirs):
                if _has_port(process, port):
                    self._latest = process
                    return self._describe(process)
        return None

    def _tree(self) -> Iterator[psutil.Process]:
        with suppress(psutil.NoSuchProcess):  # A daemon outlives the command.
            if self._root.is_running():
                yield self._root
                yield from reversed(self._root.children(recursive=True))

    def _describe(self, process: psutil.Process) -> Process:
        parents = process.parents()
        if self._root in parents:
            ancestors = parents[: parents.index(self._root) + 1]
        else:
            ancestors = list(
                takewhile(lambda parent: process != self._root and parent.pid in self._heirs, parents)
            )
        return Process(
            pid=process.pid,
            started_ns=started_ns(process),
            command=tuple(map(_text, process.cmdline())),
            cwd=_text(process.cwd()),
            ancestors=tuple((ancestor.pid, started_ns(ancestor)) for ancestor in ancestors),
            container=container_of(process.pid),
            tags=in_variable(_text(process.environ().get(VARIABLE, ""))),
        )


def started_ns(process: psutil.Process) -> int:
    return round(process.create_time() * 1000) * 10**6


def _text(name: str) -> str:
    return name.encode("utf-8", "replace").decode()


def _has_port(process: psutil.Process, port: int) -> bool:
    try:
        return any(found.laddr and found.laddr.port == port for found in process.net_connections("tcp"))
    except psutil.Error:
        return False
