"""The recorder's side of keeping the contents of files: it prompts the follower, and redacts what that finds."""

import select
import socket
import threading
import time
from collections.abc import Callable, Iterator
from multiprocessing.connection import Connection

from msgspec.structs import replace

from witty_insight.model.exchange import Action, Activity, Annotation, Exchange, Process, subject_of
from witty_insight.model.files import FileChange, FileFacts, FileVersion, hash_of
from witty_insight.redact import Redactor
from witty_insight.workspace.follower import Prompting

_MOST_FOLDERS = 100
_PAUSE_NS = 10**9
"""After this long without a call, the user may have edited files, which the kernel does not report."""
_SLICE_SECONDS, _PATIENCE_SECONDS = 0.2, 60
_WRITES = (Action.CREATED, Action.MODIFIED, Action.DELETED, Action.RENAMED)


class ContentKeeper:
    def __init__(self, follower: socket.socket, redactor: Redactor, *, has_effects: bool) -> None:
        self._follower, self._redactor = Connection(follower.detach()), redactor
        self._has_effects = has_effects
        self._lock = threading.Lock()
        self._next = Prompting(written=None)
        self._callers: set[str] = set()
        self._replied_ns = 0
        self._redacted: dict[str, str] = {}
        """For the hash of a content with secrets, the hash of what is kept of it."""
        self.remarks: dict[str, None] = {}

    def notice(self, asking: set[Process | None], exchanges: list[Exchange], facts: list[Annotation]) -> None:
        """Takes each batch as it comes, with the processes that began a request in it. Any thread may call this."""
        with self._lock:
            written = self._next.written
            for fact in facts if written is not None else ():
                if isinstance(fact, Activity) and fact.action in _WRITES and written is not None:
                    written.update(path[: path.rfind("/") + 1] for path in (fact.path, fact.old_path))
            is_after_pause = bool(asking) and time.time_ns() > self._replied_ns + _PAUSE_NS
            if is_after_pause or len(written or ()) > _MOST_FOLDERS:
                self._next.written = None
            self._replied_ns = max([self._replied_ns, *(one.ended_ns or 0 for one in exchanges)])
            self._next.folders.update(map(_folder_of, asking))
            self._prompt()

    def note_call(self, process: Process | None) -> None:
        if process and (subject := subject_of(process)) not in self._callers:
            self._callers.add(subject)
            with self._lock:
                self._next.callers[subject] = _folder_of(process)
                self._prompt()

    def ask_for_last(self) -> None:
        with self._lock:
            self._next.is_last, self._next.written = bool(self._callers), None
            self._prompt()

    def take(
        self, learn: Callable[[str], None], is_hurried: Callable[[], bool] | None = None
    ) -> Iterator[FileFacts]:
        """Gives what has come, or with `is_hurried` waits for the last. `learn` is given each file of credentials."""
        until = time.monotonic() + (_PATIENCE_SECONDS if is_hurried else _SLICE_SECONDS)
        while self._callers and not self._follower.closed and time.monotonic() < until:
            with self._lock:
                self._prompt()
            try:
                if not self._follower.poll(_SLICE_SECONDS if is_hurried else 0):
                    if is_hurried and not is_hurried():
                        continue
                    break
                facts: FileFacts | None = self._follower.recv()
            except (EOFError, OSError):
                with self._lock:
                    self._follower.close()
                break
            if facts is None:
                return
            folder, refusal = facts.tracking.folder, facts.tracking.start.refusal
            if refusal:
                self.remarks[self._redactor.note(f"the files of {folder} were not kept, as {refusal}")] = None
            for change in facts.changes:
                if change.lack == "credentials":
                    learn(f"{folder}/{change.path}")
            yield self._without_secrets(facts)
        if is_hurried and self._callers:
            self.remarks[
                "the last changes to files were not kept, as the process that reads them did not finish"
            ] = None

    def _prompt(self) -> None:
        """If the follower is not listening, it hears of all this the next time."""
        prompting, follower = self._next, self._follower
        is_due = prompting.folders or prompting.callers or prompting.is_last
        if is_due and not follower.closed and select.select([], [follower], [], 0)[1]:
            self._next = Prompting(written=set() if self._has_effects else None)
            try:
                follower.send(prompting)
            except OSError:
                return  # `take` notices that it has gone.

    def _without_secrets(self, facts: FileFacts) -> FileFacts:
        contents, tracking = {}, facts.tracking
        for name, content in facts.contents.items():
            if (hidden := self._redactor.file(content)) != content:
                self._redacted[name] = name = hash_of(hidden)
            contents[name] = hidden
        start = replace(
            tracking.start,
            command=self._redactor.command(tracking.start.command),
            **{
                name: self._name(getattr(tracking.start, name)) for name in ("branch", "subfolder", "refusal")
            },
        )
        tracking = replace(tracking, folder=self._name(tracking.folder), start=start)
        return FileFacts(tracking, facts.callers, list(map(self._change, facts.changes)), contents)

    def _change(self, change: FileChange) -> FileChange:
        path = self._name(change.path)

        def kept(version: FileVersion | None) -> FileVersion | None:
            if version and version.hash and (version.hash in self._redacted or path != change.path):
                return FileVersion(version.mode, self._redacted.get(version.hash, version.hash), "redacted")
            return version

        return replace(change, path=path, before=kept(change.before), after=kept(change.after))

    def _name(self, name: str) -> str:
        return self._redactor.file(name.encode(errors="surrogateescape")).decode(errors="surrogateescape")


def _folder_of(process: Process | None) -> str:
    """In a container, a folder's path leads elsewhere than it does here."""
    return process.cwd if process and not process.container else ""
