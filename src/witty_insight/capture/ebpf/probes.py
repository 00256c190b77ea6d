"""Sets and releases the probes on files. Each file is inspected once, whatever its name and whoever maps it.

A probe keeps its file on the disk and its mount busy, and its lease fails a writer that will not wait. So the probes
go soon after the last recorded process has let go of the file, and are set again for the next.
"""

import contextlib
import ctypes
import fcntl
import math
import os
import signal
import stat
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from witty_insight.capture.ebpf.libbpf import BpfObject
from witty_insight.capture.ebpf.locators.site import Site
from witty_insight.capture.ebpf.mappings import INODE_BITS, MappedFiles, mapped_code
from witty_insight.capture.ebpf.records import FrameKind
from witty_insight.capture.ebpf.searches import WAITING, Need, Searches

_SYSTEM_LIBRARIES = [
    f"{folder}/{library}.so.*"
    for folder in ("lib*", "usr/lib*", "usr/lib/*-linux-*")
    for library in ("libssl", "libgnutls")
]
_IDLE_SECONDS, _STRAY_SECONDS = 0.4, 60
_VERSIONS_KEPT = 16384
_OVERLAY = 0x794C7630
_LEASE_SIGNAL = signal.SIGURG
"""Unlike SIGIO, it does nothing by default."""

_File = tuple[int, int]
"""A device and an inode."""


class NotSearchedYet(Exception):
    """The file has to be inspected again once a search has finished."""


@dataclass(eq=False)
class _Probed:
    name: Path
    status: os.stat_result
    on_overlay: bool
    sites: list[Site]
    fd: int
    is_leased: bool
    inodes: set[int]
    """The numbers that it goes by, within `INODE_BITS`. A mapping may show another than `stat` does."""
    attachments: list[int] = field(default_factory=list)
    """Those of the first sites."""
    idle_since: float | None = None


class Probes:
    def __init__(
        self, bpf: BpfObject, tell: Callable[[FrameKind, bytes], None], usage: MappedFiles, searches: Searches
    ) -> None:
        self._bpf, self._tell, self._usage, self._searches = bpf, tell, usage, searches
        self._versions: dict[_File, tuple[int, int]] = {}
        self._probed: dict[_File, _Probed] = {}
        self._released: list[_Probed] = []
        """The released files whose probes are not all detached yet."""
        self.files_probed = 0

    def inspect(self, path: str | Path, need: Need = WAITING, mapped_as: int = 0) -> bool:
        """Probes the file if it holds a TLS library. Returns whether it could be opened, or raises NotSearchedYet.

        A path under /proc reaches into any mount namespace.
        """
        try:
            # The descriptor pins the file, so that the one we read is the one we probe.
            fd = os.open(path, os.O_PATH)
        except (FileNotFoundError, ProcessLookupError):
            return False
        except OSError as error:
            self._cannot_probe(str(path), error.strerror)
            return False
        try:
            self._inspect_pinned(Path(f"/proc/self/fd/{fd}"), status := os.fstat(fd), need)
        finally:
            os.close(fd)
        for probed in self._probed.values():
            if status.st_ino & INODE_BITS in probed.inodes:
                probed.idle_since = None
                probed.inodes.add((mapped_as or status.st_ino) & INODE_BITS)
        return True

    def inspect_process(self, pid: int, need: Need) -> tuple[set[int], bool]:
        """Probes the files that a process has mapped, deleted ones too.

        Returns the inode numbers of those that are dealt with, and whether none still awaits its search.
        """
        inodes, is_done = set(), True
        for path, inode in mapped_code(pid):
            try:
                if self.inspect(path, need, inode):
                    inodes.add(inode)
            except NotSearchedYet:
                is_done = False
        return inodes, is_done

    def inspect_ahead(self, path: str | Path) -> None:
        """For a file that a process is likely to map, which would announce it."""
        with contextlib.suppress(NotSearchedYet):
            self.inspect(path)

    def inspect_system_libraries(self, root: Path) -> None:
        with contextlib.suppress(OSError):  # The root may be that of a process which has ended.
            for pattern in _SYSTEM_LIBRARIES:
                for path in root.glob(pattern):
                    self.inspect_ahead(path)

    def release_idle(self, *, can_wait: bool) -> set[int]:
        """Releases the files that have not been mapped for a while. `detach_one` then removes their probes.

        Returns the inodes of those that have just become idle. The kernel must announce any mapping of them from now
        on, which keeps or renews their probes. Unless its process `can_wait` for that, only files that have gone
        are released.
        """
        limits = {file: _idle_limit(probed, can_wait) for file, probed in self._probed.items()}
        files = {file: self._probed[file] for file, limit in limits.items() if limit < math.inf}
        now, newly_idle = time.monotonic(), set()
        # One that is known to be idle need not be looked for again until its time is up.
        due = {
            f: one for f, one in files.items() if one.idle_since is None or one.idle_since + limits[f] <= now
        }
        unused = self._usage.unused(probed.inodes for probed in due.values())
        for file, probed in due.items():
            if not probed.inodes <= unused:
                probed.idle_since = None
            elif probed.idle_since is None:
                probed.idle_since = time.monotonic()
                newly_idle |= probed.inodes
            else:
                self._release(file)
        return newly_idle

    @property
    def needs_looking(self) -> bool:
        """Whether a file is on its way to being released, or could be overwritten without a signal."""
        return any(probed.idle_since is not None or not probed.is_leased for probed in self._probed.values())

    def release_overwritten(self) -> set[int]:
        """Removes the probes that would corrupt an overwritten file, and returns the inodes of those files."""
        inodes = {inode for probed in self._released if _is_overwritten(probed) for inode in probed.inodes}
        for file, probed in list(self._probed.items()):
            if _is_overwritten(probed):
                inodes |= probed.inodes
                self._release(file)
                if not self._usage.unused([probed.inodes]):
                    self._cannot_probe(str(probed.name), "it was opened for writing while in use")
        for inode in inodes:
            self._detach_all(inode)
        return inodes

    def detach_one(self) -> bool:
        """Detaches one released probe, if there is any. Each takes up to 0.1 s, so other work goes in between."""
        if not self._released:
            return False
        probed = self._released[0]
        if probed.attachments:
            self._bpf.detach(probed.attachments.pop())
        if not probed.attachments:
            os.close(self._released.pop(0).fd)
        return True

    def _inspect_pinned(self, path: Path, status: os.stat_result, need: Need) -> None:
        file = status.st_dev, status.st_ino
        if not stat.S_ISREG(status.st_mode) or self._versions.get(file) == _version(status):
            return
        if file in self._probed:
            self._release(file)
        if len(self._versions) >= _VERSIONS_KEPT:
            self._versions = {file: _version(probed.status) for file, probed in self._probed.items()}
        try:
            if probed := self._taken_back(status) or self._located(path, status, need):
                self._probed[file] = probed
                self.files_probed += 1
                for site in probed.sites[len(probed.attachments) :]:
                    probed.attachments.append(
                        self._bpf.attach_uprobe(
                            site.program, str(path), site.offset, on_return=site.on_return
                        )
                    )
        except OSError as error:
            self._cannot_probe(str(path.readlink()), error.strerror)
        self._versions[file] = _version(status)

    def _taken_back(self, status: os.stat_result) -> _Probed | None:
        """The file as it was released, if it still has some of its probes."""
        for probed in self._released:
            if os.path.samestat(probed.status, status) and not _is_overwritten(probed):
                self._released.remove(probed)
                return probed
        return None

    def _located(self, path: Path, status: os.stat_result, need: Need) -> _Probed | None:
        """The file with its sites, or None if it needs no probes."""
        on_overlay = _is_on_overlay(path)

        def is_twin(other: _Probed) -> bool:
            return (on_overlay or other.on_overlay) and _beneath_overlay(other.status) == _beneath_overlay(
                status
            )

        # Containers of one image see one file on several devices, and a second probe would double its bytes.
        if any(map(is_twin, self._probed.values())):
            return None
        name, inode = path.readlink(), status.st_ino & INODE_BITS
        with path.open("rb", buffering=0) as file:
            located = self._searches.result(file.fileno(), status, need)
        if located is None:
            raise NotSearchedYet
        for failure in located.failures:
            self._cannot_probe(str(name), failure)
        if not located.sites:
            return None
        self._detach_all(inode)
        fd = os.open(path, os.O_RDONLY)
        return _Probed(name, status, on_overlay, located.sites, fd, _lease(fd), {inode})

    def _release(self, file: _File) -> None:
        self._released.append(probed := self._probed.pop(file))
        # Also forget the same file on other overlays, which relied on these probes.
        for twin in [twin for twin in self._versions if twin[1] & INODE_BITS in probed.inodes]:
            if twin not in self._probed:
                del self._versions[twin]

    def _detach_all(self, inode: int) -> None:
        self._released.sort(key=lambda probed: inode not in probed.inodes)
        while self._released and inode in self._released[0].inodes:
            self.detach_one()

    def _cannot_probe(self, name: str, reason: str | None) -> None:
        message = f"{name} could not be probed ({reason}), so any calls through it were missed"
        self._tell(FrameKind.WARNING, os.fsencode(message))


def _idle_limit(probed: _Probed, can_wait: bool) -> float:
    if can_wait or not os.fstat(probed.fd).st_nlink:
        return _IDLE_SECONDS
    # A file that is not at its name is a container's, or its mount has gone.
    return math.inf if _is_at_its_name(probed) else _STRAY_SECONDS


def _version(status: os.stat_result) -> tuple[int, int]:
    return status.st_size, status.st_mtime_ns


def lease_signals() -> int:
    """A descriptor that is readable once a writer waits for a lease. Call this before there is any thread."""
    signal.pthread_sigmask(signal.SIG_BLOCK, [_LEASE_SIGNAL])
    mask = (ctypes.c_uint64 * 16)(1 << _LEASE_SIGNAL - 1)
    return int(ctypes.CDLL(None).signalfd(-1, mask, os.O_NONBLOCK | os.O_CLOEXEC))


def _lease(fd: int) -> bool:
    """Takes a lease, which makes writers wait until we close the file. Not every file system or user can."""
    try:
        fcntl.fcntl(fd, fcntl.F_SETSIG, _LEASE_SIGNAL)
        fcntl.fcntl(fd, fcntl.F_SETLEASE, fcntl.F_RDLCK)
    except OSError:
        return False
    return True


def _is_overwritten(probed: _Probed) -> bool:
    """Whether the file has changed, or a writer is waiting for our lease."""
    if probed.is_leased:
        return fcntl.fcntl(probed.fd, fcntl.F_GETLEASE) != fcntl.F_RDLCK
    return _version(os.fstat(probed.fd)) != _version(probed.status)


def _is_on_overlay(path: Path) -> bool:
    answer = (ctypes.c_long * 32)()
    return not ctypes.CDLL(None).statfs(bytes(path), answer) and answer[0] == _OVERLAY


def _beneath_overlay(status: os.stat_result) -> tuple[int, int, int]:
    return status.st_ino & INODE_BITS, status.st_ctime_ns, status.st_size


def _is_at_its_name(probed: _Probed) -> bool:
    try:
        return os.path.samestat(probed.name.stat(), probed.status)
    except OSError:
        return False
