"""Learns secrets from where they come: the variables of recorded programs, and the files that hold credentials."""

import codecs
import os
import stat
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from itertools import filterfalse, islice
from pathlib import Path

from witty_insight.capture.credential_files import CredentialFiles
from witty_insight.model.exchange import Action, Activity, Annotation, Exchange, Process, subject_of
from witty_insight.redact.sources import secrets_in_file, secrets_in_variables

LARGEST_FILE = 1 << 20
MOST_FOLDERS, DEEPEST = 2000, 4
"""How far below a working folder credentials are looked for."""
_OF_OTHERS = frozenset({".git", ".venv", "venv", "node_modules", "site-packages", "__pycache__", "Library"})
_SEARCH_SPACING = 50
"""A search of a folder is followed by a pause of this many times its length."""
_REMEMBERED = 20_000
_READING = (Action.READ, Action.CREATED, Action.MODIFIED, Action.RENAMED)


def known_secrets(folder: Path, environment: Mapping[str, str]) -> set[bytes]:
    """The secret values in an environment, and in the files of credentials that a program in a folder would find."""
    found = secrets_in_variables(environment.items())
    SecretSources(found.update).search(str(folder), environment.get("HOME", ""))
    return {value.encode("utf-8", "replace") for value in found}


class SecretSources:
    """A source that cannot be read is passed over: it has ended, or it is another user's."""

    def __init__(
        self, learn: Callable[[set[str]], None], is_off_limits: Callable[[str], bool] = lambda _: False
    ) -> None:
        self._learn, self._credentials, self._is_off_limits = learn, CredentialFiles(), is_off_limits
        self._variables: set[bytes] = set()
        self._homes: dict[str, str] = {}
        """By the processes that have made calls."""
        self._files: dict[str, tuple[int, int, int]] = {}
        """Each file that was read, with what shows that it has changed."""
        self._search_at: dict[str, float] = {}

    def notice(
        self, exchanges: list[Exchange], annotations: list[Annotation], environments: Iterable[bytes]
    ) -> None:
        """Takes all that a batch holds, before any of it is stored."""
        for memory in (self._variables, self._homes, self._files, self._search_at):
            if len(memory) > _REMEMBERED:
                memory.clear()
        for environment in environments:
            self._read_variables(environment.split(b"\0"))
        for fact in annotations:
            if isinstance(fact, Activity) and fact.action in _READING and self._credentials.hold(fact.path):
                # In a container, the path leads elsewhere than it does here.
                self.read_file(f"/proc/{fact.pid}/root{fact.path}" if _is_apart(fact.pid) else fact.path)
        for process in {exchange.process for exchange in exchanges if exchange.process}:
            home, root = self._home_of(process), f"/proc/{process.pid}/root" * _is_apart(process.pid)
            self.search(root + process.cwd if process.cwd else "", home and root + home)

    def search(self, folder: str, home: str) -> None:
        """Reads the credentials in and below a working folder, and directly in those above it and in the home."""
        began = time.monotonic()
        is_due = began >= self._search_at.get(folder, 0)
        above = [str(parent) for parent in Path(folder).parents if not parent.match("/proc/*")]
        below = islice(self._walk(folder, DEEPEST if is_due else 0), MOST_FOLDERS)
        others = (files for other in {*above, home} for files in self._walk(other, 0)) if is_due else ()
        for files in (*below, *others):
            for file in filterfalse(self._is_off_limits, files):
                self.read_file(file)
        if is_due:
            self._search_at[folder] = began + _SEARCH_SPACING * (time.monotonic() - began)

    def _walk(self, top: str, deepest: int) -> Iterator[list[str]]:
        """The files of credentials in each folder, the nearest first."""
        waiting = deque([(top, 0)])
        while waiting:
            folder, depth = waiting.popleft()
            with suppress(OSError), os.scandir(folder) as listing:
                entries = list(listing)
                yield [entry.path for entry in entries if self._credentials.hold(entry.path)]
                if depth < deepest:
                    folders = (one for one in entries if one.is_dir(follow_symlinks=False))
                    waiting.extend((one.path, depth + 1) for one in folders if one.name not in _OF_OTHERS)

    def read_file(self, path: str) -> None:
        with suppress(OSError):
            status = Path(path).stat()
            version = status.st_ino, status.st_size, status.st_ctime_ns
            # Password managers serve .env from a pipe, and reading that would take it from the agent.
            if stat.S_ISREG(status.st_mode) and self._files.get(path) != version:
                self._files[path] = version
                with os.fdopen(os.open(path, os.O_RDONLY | os.O_NONBLOCK), "rb") as file:
                    data = file.read(LARGEST_FILE)
                is_wide = data.startswith(
                    (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)
                )  # As PowerShell saves it.
                self._learn(
                    secrets_in_file(data.decode("utf-16" if is_wide else "utf-8-sig", "replace"), path)
                )

    def _read_variables(self, variables: list[bytes]) -> None:
        if not self._variables.issuperset(variables):
            # Plain words are judged again, since they show that a password is an ordinary word.
            fresh = (
                one for one in variables if one not in self._variables or one.partition(b"=")[2].isalpha()
            )
            self._learn(
                secrets_in_variables(one.decode(errors="replace").partition("=")[::2] for one in fresh)
            )
            self._variables.update(variables)

    def _home_of(self, process: Process) -> str:
        """Reads the variables of a process that is new, since it may have started before the recording."""
        if (subject := subject_of(process)) not in self._homes:
            import psutil

            variables: dict[str, str] = {}
            with suppress(psutil.Error, OSError):
                variables = psutil.Process(process.pid).environ()
            self._learn(secrets_in_variables(variables.items()))
            self._homes[subject] = variables.get("HOME", "")
        return self._homes[subject]


def _is_apart(pid: int) -> bool:
    """Whether a process sees other files than we do."""
    with suppress(OSError):
        return not Path(f"/proc/{pid}/root").samefile("/")
    return False
