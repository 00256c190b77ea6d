"""Sets and releases the probes on files. Each file is inspected once, whatever its name and whoever maps it."""

import contextlib
import ctypes
import fcntl
import os
import signal
import stat
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import NamedTuple

from witty_insight.capture.ebpf.elf import Elf
from witty_insight.capture.ebpf.file_bytes import FileBytes
from witty_insight.capture.ebpf.libbpf import BpfObject
from witty_insight.capture.ebpf.locate import Located
from witty_insight.capture.ebpf.locate_cache import default_folder, locate_cached
from witty_insight.capture.ebpf.records import Frame

_SYSTEM_LIBRARIES = [
    f"{folder}/{library}.so.*"
    for folder in ("lib*", "usr/lib*", "usr/lib/*-linux-*")
    for library in ("libssl", "libgnutls")
]
# So that one huge file does not keep all others from being probed.
_SECONDS_FOR_A_FILE = 7
_VERSIONS_KEPT = 16384
_OVERLAY = 0x794C7630
# An overlay may put the number of the layer above these bits of an inode's.
INODE_BITS = 0xFFFFFFFF


class _Probed(NamedTuple):
    name: Path
    status: os.stat_result
    on_overlay: bool
    attachments: list[int]
    fd: int
    is_leased: bool


class Probes:
    def __init__(self, bpf: BpfObject, tell: Callable[[Frame, bytes], None]) -> None:
        self._bpf = bpf
        self._tell = tell
        self._cache = default_folder()
        self._versions: dict[tuple[int, int], tuple[int, int]] = {}
        self._probed: dict[tuple[int, int], _Probed] = {}
        self._released: list[_Probed] = []
        """The released files whose probes are not all detached yet."""
        self.files_probed = 0

    def inspect(self, path: str | Path) -> bool:
        """Probes the file if it holds a TLS library. Returns whether the file could be opened.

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
            self._inspect_pinned(Path(f"/proc/self/fd/{fd}"))
        finally:
            os.close(fd)
        return True

    def inspect_process(self, pid: int) -> set[int]:
        """Probes the files that a process has mapped, deleted ones too, and returns their inode numbers."""
        return {inode for path, inode in _mapped_code(pid) if self.inspect(path)}

    def inspect_system_libraries(self, root: Path) -> None:
        with contextlib.suppress(OSError):  # The root may be that of a process which has ended.
            for pattern in _SYSTEM_LIBRARIES:
                for path in root.glob(pattern):
                    self.inspect(path)

    def deleted(self) -> set[int]:
        """The inodes, within `INODE_BITS`, of probed files that were deleted. A probe keeps them on the disk."""
        return {_inode(probed) for probed in self._probed.values() if not os.fstat(probed.fd).st_nlink}

    def strays(self) -> set[int]:
        """The inodes of probed files that are no longer at their path, as when a container or a mount has gone."""
        return {_inode(probed) for probed in self._probed.values() if not _is_at_its_name(probed)}

    def release_unused(self, inodes: set[int], pids: Iterable[int]) -> None:
        """Releases those of the files that no process maps. `detach_one` then removes their probes."""
        unused = inodes - _inodes_in_use(pids)
        for file in [file for file, probed in self._probed.items() if _inode(probed) in unused]:
            self._release(file)

    def release_overwritten(self, running: Callable[[], Iterable[int]]) -> set[int]:
        """Removes the probes that would corrupt an overwritten file, and returns the inodes of those files."""
        inodes = {_inode(probed) for probed in self._released if _is_overwritten(probed)}
        for file, probed in list(self._probed.items()):
            if _is_overwritten(probed):
                inodes.add(_inode(probed))
                self._release(file)
                if _inode(probed) in _inodes_in_use(running()):
                    self._cannot_probe(str(probed.name), "it was opened for writing while in use")
        for inode in inodes:
            self._detach_all(inode)
        return inodes

    def detach_one(self) -> bool:
        """Detaches one released probe, if there is any. Each takes up to 0.1 s, so other work goes in between."""
        if not self._released:
            return False
        probed = self._released[0]
        self._bpf.detach(probed.attachments.pop())
        if not probed.attachments:
            os.close(self._released.pop(0).fd)
        return True

    def _inspect_pinned(self, path: Path) -> None:
        status = path.stat()
        file = status.st_dev, status.st_ino
        if not stat.S_ISREG(status.st_mode) or self._versions.get(file) == _version(status):
            return
        if file in self._probed:
            self._release(file)
        self._detach_all(status.st_ino & INODE_BITS)
        if len(self._versions) >= _VERSIONS_KEPT:
            self._versions = {file: _version(probed.status) for file, probed in self._probed.items()}
        self._versions[file] = _version(status)
        on_overlay = _is_on_overlay(path)
        # Containers of one image see one file on several devices, and a second probe would double its bytes.
        for probed in self._probed.values():
            if (on_overlay or probed.on_overlay) and _beneath_overlay(probed.status) == _beneath_overlay(
                status
            ):
                return
        name, attachments = path.readlink(), []
        try:
            fd = os.open(path, os.O_RDONLY)
        except OSError as error:
            self._cannot_probe(str(name), error.strerror)
            return
        try:
            sites, failures = self._locate(fd, status)
            for failure in failures:
                self._cannot_probe(str(name), failure)
            for site in sites:
                attachments.append(
                    self._bpf.attach_uprobe(site.program, str(path), site.offset, on_return=site.on_return)
                )
        except OSError as error:
            self._cannot_probe(str(name), error.strerror)
        if attachments:
            self._probed[file] = _Probed(name, status, on_overlay, attachments, fd, _lease(fd))
            self.files_probed += 1
        else:
            os.close(fd)

    def _release(self, file: tuple[int, int]) -> None:
        self._released.append(probed := self._probed.pop(file))
        # Also forget the same file on other overlays, which relied on these probes.
        for twin in [twin for twin in self._versions if twin[1] & INODE_BITS == _inode(probed)]:
            if twin not in self._probed:
                del self._versions[twin]

    def _detach_all(self, inode: int) -> None:
        self._released.sort(key=lambda probed: _inode(probed) != inode)
        while self._released and _inode(self._released[0]) == inode:
            self.detach_one()

    def _locate(self, fd: int, status: os.stat_result) -> Located:
        try:
            return locate_cached(Elf(FileBytes(fd, _SECONDS_FOR_A_FILE)), status, self._cache)
        except ValueError:  # Not ELF: a JIT maps such files too.
            return Located([], [])
        except TimeoutError:
            return Located([], [f"searching it took more than {_SECONDS_FOR_A_FILE} seconds"])

    def _cannot_probe(self, name: str, reason: str | None) -> None:
        self.warn(f"{name} could not be probed ({reason}), so any calls through it were missed")

    def warn(self, message: str) -> None:
        self._tell(Frame.WARNING, os.fsencode(message))


def _inode(probed: _Probed) -> int:
    return probed.status.st_ino & INODE_BITS


def _version(status: os.stat_result) -> tuple[int, int]:
    return status.st_size, status.st_mtime_ns


def _lease(fd: int) -> bool:
    """Takes a lease, which makes writers wait until we close the file. Not every file system or user can."""
    try:
        fcntl.fcntl(fd, fcntl.F_SETSIG, signal.SIGURG)  # Unlike SIGIO, it does nothing by default.
        fcntl.fcntl(fd, fcntl.F_SETLEASE, fcntl.F_RDLCK)
    except OSError:
        return False
    return True


def _is_overwritten(probed: _Probed) -> bool:
    """Whether the file has changed, or a writer is waiting for our lease."""
    if probed.is_leased:
        return fcntl.fcntl(probed.fd, fcntl.F_GETLEASE) != fcntl.F_RDLCK
    return _version(os.fstat(probed.fd)) != _version(probed.status)


def _inodes_in_use(pids: Iterable[int]) -> set[int]:
    return {inode & INODE_BITS for pid in pids for _, inode in _mapped_code(pid)}


def _mapped_code(pid: int) -> list[tuple[str, int]]:
    try:
        lines = Path(f"/proc/{pid}/maps").read_bytes().splitlines()
    except OSError:  # It may end at any moment.
        return []
    found = []
    for span, permissions, _, _, inode, *_ in map(bytes.split, lines):
        if b"x" in permissions and int(inode):
            start, end = (int(address, 16) for address in span.split(b"-"))
            found.append((f"/proc/{pid}/map_files/{start:x}-{end:x}", int(inode)))
    return found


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
