"""Tells the kernel which processes to record."""

import contextlib
import os
import struct
from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path

from witty_insight.capture.ebpf import cgroups, records
from witty_insight.capture.ebpf.libbpf import BpfObject
from witty_insight.errors import WittyError

_WORD = struct.Struct("=I")
_DELAYS_HANDSHAKES = 4
"""Its place among the fields of `records.STATE`."""
_STATE_KEY = _WORD.pack(0)


def status_of(pid: int) -> dict[str, list[str]]:
    """The fields of /proc/PID/status, or none if there is no such process."""
    try:
        lines = Path(f"/proc/{pid}/status").read_text(errors="replace").split("\n")
    except OSError:
        return {}
    return {name: value.split() for name, _, value in (line.partition(":") for line in lines)}


def is_running(pid: int) -> bool:
    return _shows_life(status_of(pid))


def _shows_life(status: dict[str, list[str]]) -> bool:
    return bool(status) and not (status["State"][0] == "Z" and status["Threads"] == ["1"])


def check_process(pid: int) -> int:
    """Returns the process's pid, even if given a thread's id. Raises WittyError if there is no such process."""
    status = status_of(pid)
    if not _shows_life(status):
        raise WittyError(f"there is no process {pid}: give --pid the number that `ps` shows here")
    return int(status["Tgid"][0])


def _all_pids() -> list[int]:
    return [int(entry.name) for entry in os.scandir("/proc") if entry.name.isdecimal()]


class Scope:
    def __init__(self, bpf: BpfObject, only_user: int) -> None:
        """If `only_user` is not 0, only that user's processes are recorded or looked into."""
        self._bpf, self._only_user = bpf, only_user
        self._state, self._named, self._members = map(bpf.map, ("state", "named", "scope"))
        self._folders: list[Path] = []
        self._is_everyone = self._can_end = self.may_be_over = False

    def open(
        self,
        awaited_pid: int,
        pids: Sequence[int],
        folders: Sequence[Path],
        *,
        everyone: bool,
        effects: bool,
    ) -> None:
        pids = [check_process(pid) for pid in pids]
        if strangers := [pid for pid in pids if not self.may_look_into(pid)]:
            raise WittyError(
                f"process {strangers[0]} is another user's, and the loader's sudo rule covers only your own: "
                "run `sudo witty-insight watch`"
            )
        if Path("/proc/self").readlink().name != str(os.getpid()):
            raise WittyError(
                "/proc belongs to another pid namespace: mount this one's (unshare --mount-proc)"
            )
        self._folders, self._is_everyone = list(folders), everyone
        self._can_end = bool(pids) and not (folders or everyone)
        try:
            if folders:
                cgroups.follow(self._bpf, folders)
        except OSError as error:
            raise WittyError(
                f"the kernel cannot follow these cgroups ({error.strerror}): name fewer, or use --pid or --all"
            ) from None
        admits = records.EVERYONE if everyone else records.SOME if pids or folders else records.NOBODY
        namespace = Path("/proc/self/ns/pid").stat().st_ino
        state = (namespace, self._only_user, awaited_pid, admits, False, effects, 0, 0, 0)
        self._state.set(_STATE_KEY, records.STATE.pack(*state))
        self._name_with_descendants(pids)

    def note_delayed_handshakes(self) -> None:
        state = list(records.STATE.unpack(self._state.get(_STATE_KEY) or b""))
        state[_DELAYS_HANDSHAKES] = True
        self._state.set(_STATE_KEY, records.STATE.pack(*state))

    def is_over(self) -> bool:
        """Whether no process is in the scope, or can ever be. One look could miss a daemon that forks and exits."""
        was_empty = self.may_be_over
        self.may_be_over = self._can_end and self._members.is_empty() and self._named.is_empty()
        return was_empty and self.may_be_over

    def may_look_into(self, pid: int) -> bool:
        return not self._only_user or status_of(pid).get("Uid", [])[:2] == [str(self._only_user)] * 2

    def losses(self) -> tuple[int, ...]:
        """How many effects, and how many other events, the kernel had no room for."""
        return records.STATE.unpack(self._state.get(_STATE_KEY) or b"")[-2:]

    def members(self) -> set[int]:
        return {records.PROCESS.unpack(process)[0] for _, process in self._members.items()}

    def running(self) -> set[int]:
        """The processes in the scope, with those that the kernel will admit as soon as it sees them act."""
        pids = self.members() | {_WORD.unpack(key)[0] for key, _ in self._named.items()}
        if self._is_everyone:
            pids.update(_all_pids())
        for folder in self._folders:
            for inner, _, _ in os.walk(folder):
                with contextlib.suppress(OSError):
                    pids.update(map(int, Path(inner, "cgroup.procs").read_text().split()))
        return set(filter(self.may_look_into, pids - {0}))

    def _name_with_descendants(self, pids: Iterable[int]) -> None:
        """Names processes round by round. The kernel follows new forks, so only existing children are listed."""
        named: set[int] = set()
        new = set(pids)
        while new:
            for pid in new:
                self._named.set(_WORD.pack(pid), _WORD.pack(1))
                # If it has ended meanwhile, its pid must not stay here for an unrelated process to reuse.
                if not is_running(pid):
                    self._named.delete(_WORD.pack(pid))
            named |= new
            children = defaultdict(set)
            for pid in _all_pids():
                children[int(status_of(pid).get("PPid", ["0"])[0])].add(pid)
            new = {child for pid in new for child in children[pid]} - named - self.members()
