"""The process that follows a run's workspaces. It is apart so that the recorder never waits for a disk."""

import os
import socket
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from multiprocessing.connection import Connection
from pathlib import Path
from queue import Empty, SimpleQueue
from typing import NoReturn

from msgspec import Struct
from msgspec.structs import replace

from witty_insight.errors import WittyError, fault
from witty_insight.model.files import FileChange, FileFacts, StartingPoint, Tracking
from witty_insight.model.places import is_within
from witty_insight.projects import project_of
from witty_insight.workspace.git import ignored_in
from witty_insight.workspace.tracker import Tracker

_MOST_FOLLOWED = _CALLERS_REPEATED = 8
_BUSY_PAUSE, _IDLE_PAUSE, _LONGEST_PAUSE = 0.05, 0.5, 60
_BUSY_SECONDS = 5
_POLL_SPACING, _SCAN_SPACING = 50, 10
"""A look at everything is followed by a pause of this many times its length, unless it is asked for."""
_MESSAGE_BYTES, _MESSAGE_CHANGES = 2 << 20, 1000


class Prompting(Struct):
    """What the recorder tells the follower."""

    folders: set[str] = set()
    """Those of the processes that have begun a request, so that their tools have ended."""
    written: set[str] | None = set()
    """The folders in which the kernel saw a change. With None, it may be anywhere."""
    callers: dict[str, str] = {}
    """The processes that have turned out to call a model, each with its folder."""
    is_last: bool = False
    """It is answered with None, after all that is known."""


class _Workplace:
    def __init__(self, tracking: Tracking, tracker: Tracker | None) -> None:
        self.tracking, self.tracker = tracking, tracker
        self.callers: list[str] = []
        self.callers_sent = 0
        self.scanned_at, self.scan_seconds = (
            time.monotonic(),
            (tracking.start.read_ns - tracking.started_ns) / 1e9,
        )

    def look(self, written: set[str] | None) -> None:
        if not (tracker := self.tracker):
            return
        looked_ns, top = time.time_ns(), f"{tracker.root}/"
        if written:
            tracker.look(path.removeprefix(top) for path in written if path.startswith(top))
        if written is None or time.monotonic() > self.scanned_at + _SCAN_SPACING * self.scan_seconds:
            began = time.thread_time()
            tracker.look()
            self.scanned_at, self.scan_seconds = time.monotonic(), time.thread_time() - began
        self.tracking = replace(self.tracking, looked_ns=looked_ns)

    def take_facts(self) -> Iterator[FileFacts]:
        """The callers are repeated, in case their earlier sessions have been pruned."""
        callers = self.callers[min(self.callers_sent, max(0, len(self.callers) - _CALLERS_REPEATED)) :]
        self.callers_sent, tracker = len(self.callers), self.tracker
        changes, contents, size = list[FileChange](), dict[str, bytes](), 0
        # The recorder learns secrets from the files of credentials, so those come first.
        for change in sorted(tracker.changes if tracker else (), key=lambda one: one.lack != "credentials"):
            changes.append(change)
            for version in filter(None, (change.before, change.after)):
                if tracker and version.hash in tracker.contents:
                    contents[version.hash] = tracker.contents.pop(version.hash)
                    size += len(contents[version.hash])
            if size > _MESSAGE_BYTES or len(changes) >= _MESSAGE_CHANGES:
                yield FileFacts(replace(self.tracking, looked_ns=0), callers, changes, contents)
                changes, contents, size = [], {}, 0
        if tracker:
            tracker.changes = []
        yield FileFacts(self.tracking, callers, changes, contents)


class Follower:
    def __init__(
        self,
        command: tuple[str, ...],
        store: Path,
        outputs: set[tuple[int, int]],
        is_credential: Callable[[str], bool],
    ) -> None:
        """`outputs` has the inode and device of the files that the command's own output goes to."""
        self._command, self._outputs, self._is_credential = command, outputs, is_credential
        self._home, self._temporary = str(Path.home().resolve()), os.path.realpath(tempfile.gettempdir())
        own_files = (os.path.realpath(store) + ending for ending in ("", "-wal", "-shm", "-journal"))
        self._skipped = {self._home, self._temporary, *own_files}
        self._followed: dict[str, _Workplace] = {}
        """By root, with the one that was used last at the end."""

    def serve(self, line: socket.socket) -> NoReturn:
        """Ends the process when the recorder has gone."""
        recorder, folder = Connection(line.detach()), str(Path.cwd())
        os.chdir("/")  # So that it keeps no disk mounted.
        incoming, outgoing = SimpleQueue[Prompting](), SimpleQueue[FileFacts | None]()
        for work in (lambda: _receive(recorder, incoming), lambda: _send(recorder, outgoing)):
            threading.Thread(target=work, daemon=True).start()
        self._first = self._follow(folder, self._command)
        os.nice(5)
        asked_at, backoff = time.monotonic(), 1
        while True:
            # Between calls the user may edit. Looking meanwhile also tells steps apart that follow each other fast.
            pause = _BUSY_PAUSE if time.monotonic() < asked_at + _BUSY_SECONDS else _IDLE_PAUSE
            cost = sum(one.scan_seconds for one in self._followed.values() if one.tracker)
            try:
                promptings = [
                    incoming.get(timeout=min(max(pause, _POLL_SPACING * cost) * backoff, _LONGEST_PAUSE))
                ]
            except Empty:
                backoff = min(2 * backoff, 2048) if self._look(None, outgoing, is_asked=False) else 1
                continue
            promptings += [incoming.get() for _ in range(incoming.qsize())]
            self._answer(promptings, outgoing)
            asked_at, backoff = time.monotonic(), 1

    def _answer(self, promptings: list[Prompting], outgoing: "SimpleQueue[FileFacts | None]") -> None:
        written: set[str] | None = set()
        for prompting in promptings:
            written = None if written is None or prompting.written is None else written | prompting.written
            for folder in prompting.folders:
                self._follow(folder)
            for subject, folder in prompting.callers.items():
                own = self._follow(folder)
                (own if own.tracker else self._first).callers.append(subject)
        self._look(written, outgoing, is_asked=True)
        if any(prompting.is_last for prompting in promptings):
            outgoing.put(None)

    def _look(
        self, written: set[str] | None, outgoing: "SimpleQueue[FileFacts | None]", *, is_asked: bool
    ) -> bool:
        """Returns whether anything had changed. Nothing is handed on before a model has been called."""
        has_found = False
        for followed in list(self._followed.values())[::-1]:
            tracker = followed.tracker
            known = len(tracker.changes) if tracker else 0
            followed.look(written)
            has_found |= (is_changed := bool(tracker and len(tracker.changes) > known))
            if followed.callers and (is_asked or is_changed):
                for facts in followed.take_facts():
                    outgoing.put(facts)
                if tracker and is_asked:
                    tracker.renew_room()
        while len(self._followed) > _MOST_FOLLOWED:
            del self._followed[next(root for root, one in self._followed.items() if one is not self._first)]
        return has_found

    def _follow(self, folder: str, command: tuple[str, ...] = ()) -> _Workplace:
        """An agent may work elsewhere than where its command was started, as a daemon does."""
        if not folder:
            return self._first
        covering = (
            root for root, one in self._followed.items() if one.tracker and one.tracker.covers(folder)
        )
        root = folder if folder in self._followed else max(covering, default="")
        if not root:
            tracker, started_ns, start = None, time.time_ns(), StartingPoint(command=command)
            try:
                if (root := self._root_of(folder)) in self._followed:
                    return self._followed[root]
                tracker = Tracker(root, self._is_credential, self._is_skipped)
                commits = {top: one.commit for top, one in tracker.repositories.items() if one.commit}
                start = replace(
                    start, commits=commits, branch=project_of(root).branch, read_ns=time.time_ns()
                )
                start = replace(start, subfolder=folder.removeprefix(root).lstrip("/"))
            except Exception as error:
                why = (
                    str(error) if isinstance(error, WittyError) else f"witty-insight failed ({fault(error)})"
                )
                root, start = folder, replace(start, refusal=why)
            self._followed[root] = _Workplace(Tracking(root, started_ns, start), tracker)
        self._followed[root] = self._followed.pop(root)
        return self._followed[root]

    def _root_of(self, folder: str) -> str:
        """The top of the repository around a folder, or else the folder."""
        top = next(
            (str(one) for one in (Path(folder), *Path(folder).parents) if (one / ".git").exists()), folder
        )
        inner = folder.removeprefix(f"{top}/")
        if top != folder and (self._is_too_wide(top) or ignored_in(top, [inner], is_repository=True)):
            top = folder
        if self._is_too_wide(top):
            raise WittyError("it holds a home or all temporary files, and no single project")
        return top

    def _is_too_wide(self, folder: str) -> bool:
        is_above_home = is_within(self._home, folder) and folder.count("/") < 2
        return is_above_home or folder in (self._home, self._temporary, os.path.realpath("/tmp"))

    def _is_skipped(self, path: str, status: os.stat_result) -> bool:
        return path in self._skipped or (status.st_ino, status.st_dev) in self._outputs


def _receive(recorder: Connection, incoming: "SimpleQueue[Prompting]") -> None:
    with suppress(EOFError, OSError):
        while True:
            incoming.put(recorder.recv())
    os._exit(0)


def _send(recorder: Connection, outgoing: "SimpleQueue[FileFacts | None]") -> None:
    with suppress(OSError):
        while True:
            recorder.send(outgoing.get())
