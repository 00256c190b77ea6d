"""The processes that outlive a command, and for how long they are worth a recorder."""

import time
from collections.abc import Callable

from witty_insight.capture.agents import is_known_agent
from witty_insight.capture.source import Source
from witty_insight.model.exchange import Process

PATIENCE_SECONDS = 60
"""How long they are recorded while no agent is among them."""
_LOOK_SECONDS = 0.5


class Leftovers:
    def __init__(self, source: Source) -> None:
        self._source = source
        self._callers: set[int] = set()
        """With their ancestors, since a daemon may start a worker for each job."""
        self._called_at = 0.0

    def note_call(self, process: Process | None) -> None:
        self._called_at = time.monotonic()
        if process:
            self._callers.update([process.pid, *(pid for pid, _ in process.ancestors)])

    def running(self) -> list[int]:
        return [pid for pid in self._source.survivors() if _command_line(pid)]

    def agents(self, pids: list[int]) -> list[int]:
        return [pid for pid in pids if pid in self._callers or is_known_agent(_command_line(pid))]

    def wait(self, is_over: Callable[[], bool]) -> None:
        """Returns once all have ended, or none of them has been an agent for a while."""
        agent_at, empty_looks = time.monotonic(), 0
        agents: list[int] = []
        # One look can miss a daemon that forks and exits meanwhile.
        while empty_looks < 2 and not is_over():
            time.sleep(_LOOK_SECONDS)
            # Listing them all costs more than looking at one.
            if not any(map(_command_line, agents)):
                agents = self.agents(running := self.running())
                empty_looks = 0 if running else empty_looks + 1
            if agents:
                agent_at = time.monotonic()
            elif time.monotonic() > max(agent_at, self._called_at) + PATIENCE_SECONDS:
                return


def _command_line(pid: int) -> list[str]:
    """It is empty for a process that has ended."""
    import psutil

    try:
        process = psutil.Process(pid)
        return [] if process.status() == psutil.STATUS_ZOMBIE else process.cmdline() or [process.name()]
    except psutil.Error:
        return []
