"""Finds what has changed in a workspace since the last look, with the contents before and after.

A look lists folders, from the top down, and reads the files whose stamp differs. The old content of a file that was
as in its commit comes from git. All other files are read in the first look, which gives the starting point.
"""

import os
import stat
import struct
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import cache
from typing import NamedTuple

from witty_insight.errors import WittyError
from witty_insight.model.files import (
    LARGEST_FILE,
    MOST_BYTES,
    MOST_FILES,
    FileChange,
    FileVersion,
    Lack,
    hash_of,
)
from witty_insight.model.places import is_within
from witty_insight.workspace.git import GitFailed, Repository, ignored_in

_STAMP = struct.Struct("=IqQqq")
"""The mode, the size, the inode, and the times of the last write and of the last change of any kind."""
_TICK_NS = 20 * 10**6
"""A file's time comes from a clock that may lag by this much."""
_SECOND_NS = 10**9


class _Found(NamedTuple):
    path: str
    old_stamp: bytes | None
    status: os.stat_result | None
    since_ns: int
    folder_ns: int
    """When its folder last gained or lost a name."""
    moved_ns: int
    """When a folder around it may have been moved here, which leaves the file's own time as it was."""


class Tracker:
    def __init__(
        self,
        root: str,
        is_credential: Callable[[str], bool],
        is_skipped: Callable[[str, os.stat_result], bool],
    ) -> None:
        """Takes the first look. Raises WittyError if the folder cannot be followed."""
        self.root, self._is_credential, self._is_skipped = root, is_credential, is_skipped
        self.started_ns = time.time_ns()
        self.changes: list[FileChange] = []
        self.contents: dict[str, bytes] = {}
        """The caller takes these two away."""
        self.repositories: dict[str, Repository] = {}
        self._stamps: dict[str, dict[str, bytes]] = {"": {}}
        """By folder and name. Here and elsewhere a folder is empty or ends with a slash."""
        self._listed_ns: dict[str, int] = defaultdict(lambda: self.started_ns)
        self._tracked: dict[str, set[str]] = defaultdict(set)
        self._versions: dict[str, FileVersion] = {}
        """For the paths that git cannot give."""
        self._filtered: dict[str, bytes] = {}
        """By hash, the contents that matter only if their file changes."""
        self._is_first, self._has_rules = True, False
        self.renew_room()
        if os.path.lexists(f"{root}/.git"):
            self._add_repository("")
        self.look([""])
        for folder, repository in self.repositories.items():
            gone = (folder + path for path in repository.unsure if not self._has_file(folder + path))
            self.changes[:0] = [FileChange(path, None, None) for path in gone]
            repository.unsure, repository.filtered = {}, set()
        self._is_first = False
        self.renew_room()

    def renew_room(self) -> None:
        """Tracked files have room of their own, so that a flood of others does not crowd them out."""
        self._room = {is_tracked: [MOST_FILES, MOST_BYTES] for is_tracked in (False, True)}

    def covers(self, folder: str) -> bool:
        if not is_within(folder, self.root):
            return False
        if (inner := f"{folder}/".removeprefix(f"{self.root}/")) not in self._stamps:
            self.look([inner])  # It may be new.
        return inner in self._stamps

    def look(self, folders: Iterable[str] | None = None) -> None:
        """Looks at these folders, those above them and the changed ones below them, or else at all."""
        levels: dict[int, dict[str, int]] = defaultdict(dict)
        for folder in self._stamps if folders is None else {one for path in folders for one in _above(path)}:
            levels[folder.count("/")][folder] = 0
        while levels:
            level = levels.pop(depth := min(levels))
            found = [
                one for folder in level if folder in self._stamps for one in self._list(folder, level[folder])
            ]
            ignored = self._ignored([one.path for one in found if one.status])
            for one in found:
                if (moved_ns := self._take(one, one.path in ignored)) is not None:
                    levels[depth + 1][f"{one.path}/"] = moved_ns
        for repository in self.repositories.values():
            repository.rest()

    def _add_repository(self, top: str) -> None:
        repository = self.repositories[top] = Repository(f"{self.root}/{top}")
        for path, mode in repository.take_files():
            folder, name = _parted(top + path)
            for above in () if folder in self._tracked else list(_above(folder))[1:]:
                parent, own = _parted(above[:-1])
                self._tracked[parent].add(own)
                self._stamps.setdefault(above, {})
                self._stamps[parent].setdefault(own, _stamp_from_git(stat.S_IFDIR))
            self._tracked[folder].add(name)
            if mode:
                self._stamps[folder][name] = _stamp_from_git(mode)

    def _list(self, folder: str, moved_ns: int) -> Iterator[_Found]:
        listed_ns = time.time_ns()
        try:
            statuses, folder_ns = _statuses(f"{self.root}/{folder}")
        except (FileNotFoundError, NotADirectoryError):
            statuses, folder_ns = {}, time.time_ns()
        except OSError:
            return
        self._has_rules |= ".gitignore" in statuses
        if statuses.pop(".git", None) and self._is_first and folder:
            with suppress(GitFailed):
                self._add_repository(folder)
        known, since_ns = self._stamps[folder], self._listed_ns[folder]
        self._listed_ns[folder] = listed_ns
        for name in known.keys() - statuses.keys():
            yield _Found(folder + name, known.pop(name), None, since_ns, folder_ns, moved_ns)
        for name, status in statuses.items():
            if (stamp := _stamp(status)) == (old := known.get(name)):
                continue
            is_folder = stat.S_ISDIR(status.st_mode)
            is_in_git = old and self._is_first and not (is_folder or f"{folder}{name}/" in self._stamps)
            if is_in_git and _latest(status.st_ctime_ns) < self.started_ns:
                known[name] = stamp
            elif not (is_folder or stat.S_ISREG(status.st_mode) or stat.S_ISLNK(status.st_mode)):
                if old:
                    yield _Found(folder + name, known.pop(name), None, since_ns, folder_ns, moved_ns)
            elif not self._is_skipped(f"{self.root}/{folder}{name}", status):
                known[name] = stamp
                yield _Found(folder + name, old, status, since_ns, folder_ns, moved_ns)

    def _ignored(self, paths: list[str]) -> set[str]:
        """What was ignored once stays so, since its earlier contents are not known."""
        ignored, asked = set(), defaultdict(list)
        for path in paths:
            if path in self._versions and self._versions[path].lack == "ignored":
                ignored.add(path)
            elif not (self._is_tracked(path) or f"{path}/" in self._stamps):
                top = self._top_of(path)
                asked[top].append(path.removeprefix(top))
        for top, inner in asked.items():
            try:
                found = ignored_in(
                    f"{self.root}/{top}",
                    inner,
                    is_repository=top in self.repositories,
                    has_rules=self._has_rules,
                )
            except GitFailed:
                if self._is_first:
                    raise
                found = set(inner)
            ignored.update(top + path for path in found)
        return ignored

    def _take(self, found: _Found, is_ignored: bool) -> int | None:
        """For a folder that is to be listed, returns its `moved_ns`."""
        path, stamp, status = found[:3]
        is_folder = status is not None and stat.S_ISDIR(status.st_mode)
        moved_ns = 0 if self._is_first else max(found.moved_ns, found.folder_ns)
        if f"{path}/" in self._stamps:
            if status and stamp and is_folder:
                return 0 if _STAMP.unpack(stamp)[2] == status.st_ino else moved_ns
            # Its files went before whatever took its place came.
            gone_ns = min(found.folder_ns, status.st_ctime_ns) if status else found.folder_ns
            for name, inner in self._stamps.pop(f"{path}/").items():
                since_ns = min(found.since_ns, self._listed_ns[f"{path}/"])
                self._take(_Found(f"{path}/{name}", inner, None, since_ns, gone_ns, found.moved_ns), False)
            found = found._replace(old_stamp=None)
        # A new worktree is a copy of what git has. An agent that works in it gets a tracker of its own.
        is_ignored |= is_folder and not self._is_first and os.path.isfile(f"{self.root}/{path}/.git")  # noqa: PTH113
        was_left_out = path in self._versions and stat.S_ISDIR(self._versions[path].mode)
        if is_folder and not (is_ignored or was_left_out) and self._has_room(path):
            self._compare(found._replace(status=None), False)
            self._stamps[f"{path}/"], self._listed_ns[f"{path}/"] = {}, found.since_ns
            return moved_ns
        self._compare(found, is_ignored)
        return None

    def _compare(self, found: _Found, is_ignored: bool) -> None:
        path, stamp, status = found[:3]
        after, content, changed_ns = (
            self._read(path, status, is_ignored) if status else (None, None, found.folder_ns)
        )
        before: FileVersion | None
        is_in_git = stamp is not None and path not in self._versions
        if self._is_first and not stamp:
            if not after or self._is_committed(path, after, content):
                return
            self.changes += [FileChange(path, None, after)] * (
                after.lack != "ignored" or stat.S_ISDIR(after.mode)
            )
            # A tool may have been quicker than we were.
            is_late = _latest(changed_ns) >= self.started_ns and after.lack != "ignored"
            before, old_content = FileVersion(after.mode, lack="unread") if is_late else after, None
            is_changed = is_late
        else:
            before, old_content = (
                self._from_git(path, stamp, content) if stamp and is_in_git else (None, None)
            )
            before = before or self._versions.pop(path, None)
            is_touched = stamp and status and stamp[:-8] == _stamp(status)[:-8]
            is_changed = before != after or not (after is None or after.hash or is_touched)
        if after and (is_changed or not is_in_git):
            self._versions[path] = after
        if is_changed and before and before.hash in self._filtered:
            old_content = self._filtered[before.hash]
        for version, data in ((before, old_content), (after, content)):
            if version and data is not None and (is_changed or not stamp):
                self.contents[version.hash] = data
                self._spend(path, len(data))
        if content == b"":
            changed_ns = 0  # A file that is being emptied gets its new time last.
        if is_changed:
            self.changes.append(FileChange(path, before, after, *_times(found, changed_ns)))

    def _is_committed(self, path: str, version: FileVersion, content: bytes | None) -> bool:
        repository, inner = self.repositories.get(top := self._top_of(path)), path.removeprefix(top)
        if repository and inner in repository.filtered:
            self._versions[path] = version
            if content is not None:
                self._filtered[version.hash] = content
                self._spend(path, len(content))
            return True
        if version.lack == "many" and not repository:
            raise WittyError(
                f"it is no git repository, and has over {MOST_FILES:,} files or {MOST_BYTES >> 20} MB"
            )
        return bool(
            repository and content is not None and repository.has_committed(inner, version.mode, content)
        )

    def _read(
        self, path: str, status: os.stat_result, is_ignored: bool
    ) -> tuple[FileVersion | None, bytes | None, int]:
        """Gives the version, its content and the time of its last change."""
        of_folder: Lack = "ignored" if is_ignored else "many"
        if (
            lack := of_folder
            if stat.S_ISDIR(status.st_mode)
            else self._lack(path, status.st_size, is_ignored)
        ):
            return FileVersion(status.st_mode, lack=lack), None, status.st_ctime_ns
        folder, name = _parted(path)
        read_ns = time.time_ns()
        try:
            content, status = read_file(f"{self.root}/{path}")
        except PermissionError:
            return FileVersion(status.st_mode, lack="unread"), None, status.st_ctime_ns
        except OSError:  # It has just gone, or become something else.
            del self._stamps[folder][name]
            return None, None, time.time_ns()
        if len(content) > LARGEST_FILE:
            return FileVersion(status.st_mode, lack="large"), None, status.st_ctime_ns
        # A second write within the same tick would leave the stamp as it is, so such a file is read again.
        is_settled = _latest(status.st_ctime_ns) < read_ns
        self._stamps[folder][name] = _stamp(status) if is_settled else _stamp(status)[:-8] + bytes(8)
        return FileVersion(status.st_mode, hash_of(content)), content, status.st_ctime_ns

    def _from_git(self, path: str, stamp: bytes, present: bytes | None) -> tuple[FileVersion, bytes | None]:
        mode, size = _STAMP.unpack(stamp)[:2]
        if lack := self._lack(path, size, False):
            return FileVersion(mode, lack=lack), None
        content = self.repositories[top := self._top_of(path)].blob(path.removeprefix(top))
        # git may have changed the ends of its lines.
        if content is not None and len(content) != size and (size >= 0 or b"\r\n" in (present or b"")):
            content = content.replace(b"\r\n", b"\n").replace(b"\n", b"\r\n")
        if content is None or size not in (-1, len(content)):
            return FileVersion(mode, lack="unread"), None
        return FileVersion(mode, hash_of(content)), content

    def _lack(self, path: str, size: int, is_ignored: bool) -> Lack:
        if self._is_credential(f"{self.root}/{path}"):
            return "credentials"
        if is_ignored:
            return "ignored"
        return "large" if size > LARGEST_FILE else "" if self._has_room(path) else "many"

    def _has_room(self, path: str) -> bool:
        return min(self._room[self._is_tracked(path)]) > 0

    def _spend(self, path: str, size: int) -> None:
        room = self._room[self._is_tracked(path)]
        room[:] = room[0] - 1, room[1] - size

    def _is_tracked(self, path: str) -> bool:
        folder, name = _parted(path)
        return name in self._tracked.get(folder, ())

    def _has_file(self, path: str) -> bool:
        folder, name = _parted(path)
        return name in self._stamps.get(folder, ()) and f"{path}/" not in self._stamps

    def _top_of(self, path: str) -> str:
        """The folder of the repository that holds a path."""
        return max((folder for folder in _above(path) if folder in self.repositories), default="")


def read_file(path: str) -> tuple[bytes, os.stat_result]:
    """Gives a file's content, up to a byte past the largest, or a link's target. It never waits on a pipe."""
    if stat.S_ISLNK((status := os.lstat(path)).st_mode):
        return os.fsencode(os.readlink(path)), status  # noqa: PTH115 - a Path would tidy the target
    if not stat.S_ISREG(status.st_mode):
        raise IsADirectoryError(path)
    with os.fdopen(os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK), "rb") as file:
        content = file.read(min(status.st_size, LARGEST_FILE) + 1)
        if len(content) > status.st_size:
            content += file.read(LARGEST_FILE + 1 - len(content))
        return content, os.fstat(file.fileno())


def _statuses(folder: str) -> tuple[dict[str, os.stat_result], int]:
    """Also gives the time of the folder's last change."""
    statuses, opened = {}, os.open(folder.rstrip("/"), os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
    try:
        for name in os.listdir(opened):  # noqa: PTH208
            try:  # noqa: SIM105 - this runs for every file, and `suppress` is slow
                statuses[name] = os.lstat(name, dir_fd=opened)
            except FileNotFoundError:
                pass
        return statuses, os.fstat(opened).st_ctime_ns
    finally:
        os.close(opened)


def _stamp(status: os.stat_result) -> bytes:
    return _STAMP.pack(
        status.st_mode, status.st_size, status.st_ino, status.st_mtime_ns % 2**63, status.st_ctime_ns
    )


@cache
def _stamp_from_git(mode: int) -> bytes:
    return _STAMP.pack(mode | 0o777 * stat.S_ISLNK(mode), -1, 0, 0, 0)


def _latest(changed_ns: int) -> int:
    """The latest moment at which a file can have been given this time. Some file systems keep whole seconds."""
    return changed_ns + (_TICK_NS if changed_ns % _SECOND_NS else 2 * _SECOND_NS)


def _times(found: _Found, changed_ns: int) -> tuple[int, int, int]:
    written_ns, now_ns = max(changed_ns, found.moved_ns), time.time_ns()
    # Its time may be unknown, or from a file system with a clock of its own.
    if not changed_ns or _latest(written_ns) < found.since_ns or written_ns > now_ns:
        return found.since_ns, found.since_ns, now_ns
    return found.since_ns, written_ns, min(_latest(written_ns), now_ns + _TICK_NS)


def _parted(path: str) -> tuple[str, str]:
    at = path.rfind("/") + 1
    return path[:at], path[at:]


def _above(path: str) -> Iterator[str]:
    """The folders around a path, from the top down."""
    yield ""
    yield from (path[: at + 1] for at, sign in enumerate(path) if sign == "/")
