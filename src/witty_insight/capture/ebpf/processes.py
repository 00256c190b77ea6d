"""Tracks the recorded processes: where each came from, and how those that made a connection ended."""

import os
import time
from collections import deque
from pathlib import Path

from witty_insight.capture.containers import in_cgroups
from witty_insight.capture.ebpf import records
from witty_insight.model.exchange import Exit, Process
from witty_insight.model.tags import in_variable

_ANCESTORS_KEPT = 64
_LEAVERS_KEPT, _LEAVER_SECONDS = 4096, 5

Key = tuple[int, int]
"""A pid, and when its process started."""


class ProcessTable:
    def __init__(self) -> None:
        self._ancestors: dict[Key, tuple[Key, ...]] = {}
        self._folders: dict[int, str] = {}
        self._cgroups: dict[int, str] = {}
        self._tags: dict[int, dict[int, tuple[str, ...]]] = {}
        """By pid, and then by the time of the last exec, which may have changed the environment."""
        self._connected: set[Key] = set()
        self._exits: list[Exit] = []
        self._leavers: deque[tuple[int, float]] = deque(maxlen=_LEAVERS_KEPT)

    def includes(self, pid: int) -> bool:
        """Whether the process is recorded or has just ended. It reads copies, since another thread may call it."""
        since = time.monotonic() - _LEAVER_SECONDS
        return any(known == pid for known, _ in self._ancestors.copy()) or any(
            known == pid and at > since for known, at in self._leavers.copy()
        )

    def descendants(self) -> list[int]:
        """The pids of the running processes that a recorded one started. Another thread may call it."""
        return [pid for pid, _ in self._ancestors.copy()]

    def forked(self, child: Key, parent: Key) -> None:
        self._ancestors[child] = (parent, *self._ancestors.get(parent, ()))[:_ANCESTORS_KEPT]

    def is_in(self, pid: int, names: bytes) -> None:
        self._folders[pid] = path_from(names)

    def is_in_cgroup(self, pid: int, names: bytes) -> None:
        self._cgroups[pid] = path_from(names)

    def is_tagged(self, pid: int, image: int, variable: bytes) -> None:
        if len(variable) == records.TAGS_SIZE:
            variable = variable.rpartition(b",")[0]
        self._tags[pid] = {image: in_variable(variable.partition(b"=")[2].decode(errors="replace"))}

    def folder_of(self, pid: int) -> str:
        """The working directory that came just before a command or a connection."""
        return self._folders.pop(pid, None) or _current_folder(pid)

    def chain(self, process: Key) -> tuple[Key, ...]:
        return (process, *self._ancestors.get(process, ()))

    def connecting(self, pid: int, started_ns: int, command_line: bytes, image: int = 0) -> Process:
        self._connected.add((pid, started_ns))
        if len(command_line) == records.COMMAND_SIZE:
            # Half an argument could be half a credential, which redaction would not know.
            command_line = command_line.rpartition(b"\0")[0]
        words = command_line.rstrip(b"\0").decode(errors="replace")
        return Process(
            pid=pid,
            started_ns=started_ns,
            command=tuple(words.split("\0")) if words else (),
            cwd=self.folder_of(pid),
            ancestors=self._ancestors.get((pid, started_ns), ()),
            container=in_cgroups(self._cgroups.get(pid, "")),
            tags=self._tags.get(pid, {}).get(image, ()),
        )

    def exited(self, pid: int, started_ns: int, wait_status: int, at_ns: int) -> None:
        if (pid, started_ns) in self._connected:
            status, signal = ending(wait_status)
            self._exits.append(
                Exit(pid=pid, started_ns=started_ns, at_ns=at_ns, status=status, signal=signal)
            )
        self.left(pid, started_ns)

    def left(self, pid: int, started_ns: int) -> None:
        self._leavers.append((pid, time.monotonic()))
        self._ancestors.pop((pid, started_ns), None)
        self._folders.pop(pid, None)
        self._tags.pop(pid, None)
        self._cgroups.pop(pid, None)
        self._connected.discard((pid, started_ns))

    def take_exits(self) -> list[Exit]:
        exits, self._exits = self._exits, []
        return exits


def ending(wait_status: int) -> tuple[int | None, int | None]:
    """The exit status, or else the signal."""
    signal = os.WTERMSIG(wait_status) or None
    return None if signal else os.WEXITSTATUS(wait_status), signal


def path_from(names: bytes) -> str:
    """Takes the parts of a path from the innermost to the root, each with a NUL."""
    return "/" + "/".join(names.decode(errors="replace").split("\0")[-2::-1])


def _current_folder(pid: int) -> str:
    """Reads a working directory that was too long for the BPF program. It is empty if the process has ended."""
    try:
        return bytes(Path(f"/proc/{pid}/cwd").readlink()).decode(errors="replace")
    except OSError:
        return ""
