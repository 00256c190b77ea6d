"""Decides which files to probe, and when. It has a thread of its own, so that nothing waits for the recorder."""

import contextlib
import math
import os
import select
import threading
import time
from collections.abc import Callable
from pathlib import Path

from witty_insight.capture.ebpf import records
from witty_insight.capture.ebpf.delay import Pulse, hasten
from witty_insight.capture.ebpf.dozing import TICK_SECONDS, Dozing
from witty_insight.capture.ebpf.libbpf import BpfObject
from witty_insight.capture.ebpf.mappings import INODE_BITS, MappedFiles
from witty_insight.capture.ebpf.probes import Probes, lease_signals
from witty_insight.capture.ebpf.records import FrameKind
from witty_insight.capture.ebpf.ring import Ring
from witty_insight.capture.ebpf.scope import Scope
from witty_insight.capture.ebpf.searches import WAITING, Need, Searches

_LOOK_SECONDS = 0.2
# Among many processes a look for idle files is slow, so a pause of this many times its length follows.
_LOOK_SPACING = 20
_STDIN = 0


class _Question:
    """The kernel's request to look at a process, which has mapped files that were not inspected yet."""

    def __init__(self, due: float) -> None:
        self.due, self.asked_ns = due, 0
        """It is due at infinity while it waits for a search."""
        self.files: set[bytes] = set()
        self.sockets: list[int] = []
        """The sockets that the process has connected since, whose handshakes may be waiting."""


class Inspector:
    def __init__(
        self,
        bpf: BpfObject,
        scope: Scope,
        tell: Callable[[FrameKind, bytes], None],
        probed_late: Callable[[], None],
    ) -> None:
        self._searches = Searches()
        self.probes = Probes(bpf, tell, MappedFiles(scope.running), self._searches)
        self._scope, self._tell, self._probed_late = scope, tell, probed_late
        self._known_files, self._answers, ring = map(bpf.map, ("known_files", "answers", "questions"))
        self._ring = Ring(ring.fd, ring.capacity)
        self._questions: dict[int, _Question] = {}
        self._wakeups = select.epoll()
        self._wakeups.register(ring.fd, select.EPOLLIN | select.EPOLLET)
        self._dozing, self._is_scope_active = Dozing(bpf, "questions", self._ring), True
        self._stirred, self._lease_signals = os.eventfd(0), lease_signals()
        self._wakeups.register(self._stirred, select.EPOLLIN | select.EPOLLET)
        self._pulse = Pulse(bpf)

    @property
    def has_questions(self) -> bool:
        return bool(self._questions)

    def note_activity(self, *, is_active: bool) -> None:
        """While the scope's processes act, one may end and leave a file idle. Another thread calls this."""
        was_active, self._is_scope_active = self._is_scope_active, is_active
        if is_active and not was_active:
            os.eventfd_write(self._stirred, 1)

    def inspect_running(self) -> None:
        for pid in self._scope.running():
            if not self.probes.inspect_process(pid, WAITING)[1]:
                self._questions[pid] = _Question(math.inf)

    def inspect_system_libraries(self) -> None:
        """Probes those under each process's root, for later programs that cannot wait for their probes."""
        roots = {_identity(Path("/")): Path("/")}
        for pid in self._scope.running():
            with contextlib.suppress(OSError):
                roots.setdefault(_identity(root := Path(f"/proc/{pid}/root")), root)
        for root in roots.values():
            self.probes.inspect_system_libraries(root)

    def serve(self, mark: Callable[[], None], *, delaying: bool) -> None:
        """Answers the kernel's questions and releases idle probes, until stdin ends or the scope is over."""
        if delaying:
            threading.Thread(target=self._pulse.run, daemon=True).start()
        look_at, searches_seen = time.monotonic() + _LOOK_SECONDS, 0
        while not (is_asked := _wait_for([_STDIN], 0)) or _read_request():
            if is_asked:
                self._take_questions(grace_seconds=0)
                mark()
            self._forget(self.probes.release_overwritten())
            # If handshakes wait for us, we can wait a moment too, and skip programs that end at once.
            self._take_questions(grace_seconds=TICK_SECONDS if delaying else 0)
            self._searches.collect()
            if searches_seen != (searches_seen := self._searches.finished):
                for question in self._questions.values():
                    question.due = 0 if question.due == math.inf else question.due
            now = time.monotonic()
            due = [(not one.sockets, one.due, pid) for pid, one in self._questions.items() if one.due <= now]
            if due:  # One at a time, so that a handshake never waits behind the rest.
                self._answer(min(due)[2], delaying)
            if (now := time.monotonic()) >= look_at:
                if self._scope.is_over():
                    self._tell(FrameKind.SCOPE_ENDED, b"")
                    break
                self._forget(self.probes.release_idle(can_wait=delaying))
                look_at = time.monotonic() + max(_LOOK_SECONDS, _LOOK_SPACING * (time.monotonic() - now))
            if not due and not self.probes.detach_one():
                self._rest()

    def _rest(self) -> None:
        is_busy = self._is_scope_active or self.has_questions or self.probes.needs_looking
        seconds = self._dozing.seconds(is_busy=is_busy or self._scope.may_be_over)
        self._pulse.beat_while(not self._dozing.is_dozing)
        _wait_for([_STDIN, self._wakeups.fileno(), self._lease_signals, *self._searches.pipes], seconds)
        self._wakeups.poll(0)
        with contextlib.suppress(BlockingIOError):
            os.read(self._lease_signals, 1024)

    def _take_questions(self, grace_seconds: float) -> None:
        due = time.monotonic() + grace_seconds
        for (identity, *_, asked_ns, kind, _, _), payload in self._ring.drain():
            _, fd, pid, _ = records.IDENTITY.unpack(identity)
            question = self._questions.setdefault(pid, _Question(due))
            question.asked_ns, question.due = max(question.asked_ns, asked_ns), min(question.due, due)
            if kind == records.CONNECTING:
                question.due = 0
                question.sockets.append(fd)
            else:
                question.files.add(payload)
        if self._questions:
            self._pulse.beat_while(True)

    def _answer(self, pid: int, delaying: bool) -> None:
        question, before = self._questions[pid], self.probes.files_probed
        # If nothing holds the process, it may have ended by the time that its file is searched. The file must be
        # probed even then, for the next process.
        need = Need(is_urgent=bool(question.sockets)) if delaying else WAITING
        is_ours = self._scope.may_look_into(pid)
        inodes, is_done = self.probes.inspect_process(pid, need) if is_ours else (set(), True)
        if self.probes.files_probed != before:
            self._probed_late()
        for file in question.files:
            # Otherwise the process had moved on, and the next one to map the file announces it again.
            if records.FILE_KEY.unpack(file)[0] in inodes:
                self._known_files.set(file, bytes(4))
        if not is_done:
            question.due = math.inf
            return
        del self._questions[pid]
        self._answers.set(records.PID.pack(pid), records.TIME.pack(question.asked_ns))
        for fd in question.sockets if is_ours else ():
            hasten(pid, fd)

    def _forget(self, inodes: set[int]) -> None:
        """Has the kernel announce these files again."""
        for file, _ in self._known_files.items() if inodes else ():
            if records.FILE_KEY.unpack(file)[0] & INODE_BITS in inodes:
                self._known_files.delete(file)


def _read_request() -> bytes:
    try:
        return os.read(_STDIN, 1)
    except OSError:
        return b""


def _wait_for(fds: list[int], seconds: float) -> bool:
    waiting = select.poll()
    for fd in fds:
        waiting.register(fd, select.POLLIN)
    return bool(waiting.poll(seconds * 1000))


def _identity(folder: Path) -> tuple[int, int]:
    status = folder.stat()
    return status.st_dev, status.st_ino
