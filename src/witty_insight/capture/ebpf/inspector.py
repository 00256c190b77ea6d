"""Decides which files to probe, and when. It has a thread of its own, so that nothing waits for the recorder."""

import contextlib
import select
import time
from collections.abc import Callable
from pathlib import Path

from witty_insight.capture.ebpf import records
from witty_insight.capture.ebpf.delay import hasten
from witty_insight.capture.ebpf.libbpf import BpfObject
from witty_insight.capture.ebpf.probes import INODE_BITS, Probes
from witty_insight.capture.ebpf.ring import Ring
from witty_insight.capture.ebpf.scope import Scope

_TICK_SECONDS = 0.1
_RELEASE_SECONDS = 60
_STDIN = 0


class _Question:
    """The kernel's request to look at a process, which has mapped files that were not inspected yet."""

    def __init__(self, due: float) -> None:
        self.due, self.asked_ns = due, 0
        self.files: set[bytes] = set()
        self.sockets: list[int] = []
        """The sockets that the process has connected since, whose handshakes may be waiting."""


class Inspector:
    def __init__(self, bpf: BpfObject, probes: Probes, scope: Scope, probed_late: Callable[[], None]) -> None:
        self._probes = probes
        self._scope = scope
        self._probed_late = probed_late
        self._known_files, self._answers, ring = map(bpf.map, ("known_files", "answers", "questions"))
        self._ring = Ring(ring.fd, ring.capacity)
        self._questions: dict[int, _Question] = {}
        self._wakeups = select.epoll()
        self._wakeups.register(ring.fd, select.EPOLLIN | select.EPOLLET)

    def inspect_running(self) -> None:
        """Probes what runs now, and the system's TLS libraries under each process's root for later programs."""
        roots = {_identity(Path("/")): Path("/")}
        for pid in self._scope.running():
            self._probes.inspect_process(pid)
            with contextlib.suppress(OSError):
                roots.setdefault(_identity(root := Path(f"/proc/{pid}/root")), root)
        for root in roots.values():
            self._probes.inspect_system_libraries(root)

    def serve(self, *, watching: bool, delaying: bool) -> None:
        """Answers the kernel's questions and releases old probes, until stdin ends."""
        deleted_at = strays_at = time.monotonic()
        while not select.select([_STDIN], [], [], 0)[0]:
            self._forget(self._probes.release_overwritten(self._scope.running))
            # If handshakes wait for us, we can wait a moment too, and skip programs that end at once.
            self._take_questions(grace_seconds=_TICK_SECONDS if delaying else 0)
            now = time.monotonic()
            if due := [pid for pid, question in self._questions.items() if question.due <= now]:
                for pid in sorted(due, key=lambda pid: self._questions[pid].due):
                    self._answer(pid, self._questions.pop(pid))
            if now >= strays_at + _RELEASE_SECONDS:
                self._release(self._probes.strays())
                strays_at = now
            elif (
                not watching and now >= deleted_at + _TICK_SECONDS
            ):  # That search is too costly to repeat so often under `watch`.
                self._release(self._probes.deleted())
                deleted_at = now
            if not self._probes.detach_one():
                select.select([_STDIN, self._wakeups.fileno()], [], [], _TICK_SECONDS)
                self._wakeups.poll(0)
        self._take_questions(grace_seconds=0)  # To report any last handshakes that could not wait.

    def _take_questions(self, grace_seconds: float) -> None:
        due = time.monotonic() + grace_seconds
        for (identity, *_, asked_ns, kind, _, _), payload in self._ring.drain():
            _, fd, pid, _ = records.IDENTITY.unpack(identity)
            question = self._questions.setdefault(pid, _Question(due))
            question.asked_ns = max(question.asked_ns, asked_ns)
            if kind == records.CONNECTING:
                question.due = 0
                question.sockets.append(fd)
            elif kind == records.OVERDUE:
                self._probes.warn("a TLS handshake could not wait for its probes, so calls may be missing")
            else:
                question.files.add(payload)

    def _answer(self, pid: int, question: _Question) -> None:
        before = self._probes.files_probed
        is_ours = self._scope.may_look_into(pid)
        inodes = self._probes.inspect_process(pid) if is_ours else set()
        if self._probes.files_probed != before:
            self._probed_late()
        for file in question.files:
            # Otherwise the process had moved on, and the next one to map the file announces it again.
            if records.FILE_KEY.unpack(file)[0] in inodes:
                self._known_files.set(file, bytes(4))
        self._answers.set(records.PID.pack(pid), records.TIME.pack(question.asked_ns))
        for fd in question.sockets if is_ours else ():
            hasten(pid, fd)

    def _release(self, inodes: set[int]) -> None:
        if inodes:
            # Forget them first, so that a file which is mapped from now on is announced and probed again.
            self._forget(inodes)
            self._probes.release_unused(inodes, self._scope.running())

    def _forget(self, inodes: set[int]) -> None:
        for file, _ in self._known_files.items() if inodes else ():
            if records.FILE_KEY.unpack(file)[0] & INODE_BITS in inodes:
                self._known_files.delete(file)


def _identity(folder: Path) -> tuple[int, int]:
    status = folder.stat()
    return status.st_dev, status.st_ino
