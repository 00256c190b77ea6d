"""Follows each line of a file from the change that brought it to the present."""

import os
from collections.abc import Callable, Container
from contextlib import suppress
from math import inf
from typing import NamedTuple, Protocol

from msgspec.structs import replace

from witty_insight.model.files import FileChange, FileVersion, ReadContent, Tracking, hash_of
from witty_insight.workspace.git import GitFailed, blob_id, git
from witty_insight.workspace.lines import lines_of, most_alike, shared_blocks
from witty_insight.workspace.timeline import Author, PlacedChange

_MOST_GONE_TRIED = 50
_LOG_OF_BLOBS = "log", "--full-history", "--format=", "--raw", "--no-abbrev", "--no-show-signature"


class FileHistory(Protocol):
    def changes(self, tracking: Tracking, path: str | None = None) -> list[FileChange]: ...

    def possible_sources(self, tracking: Tracking, change: FileChange) -> list[FileChange]: ...

    def latest_changes(self, tracking: Tracking, most: int) -> list[FileChange]: ...


_Seen = tuple[Tracking, FileChange]


class _Traced(NamedTuple):
    lines: list[bytes] = []  # noqa: RUF012
    origins: list[_Seen | None] = []  # noqa: RUF012

    def carried_to(self, content: bytes, origin: _Seen | None) -> "_Traced":
        lines = lines_of(content)
        origins = [origin] * len(lines)
        for old_at, new_at, size in shared_blocks(self.lines, lines):
            origins[new_at : new_at + size] = self.origins[old_at : old_at + size]
        return _Traced(lines, origins)


class Blame:
    def __init__(
        self,
        trackings: list[Tracking],
        history: FileHistory,
        read: ReadContent,
        place: Callable[[Tracking, FileChange], PlacedChange],
    ) -> None:
        """Placing a change means reading its session, so that is done only for those that matter."""
        self._trackings, self._history, self._read, self._place = trackings, history, read, place

    def changes_of(self, file: str) -> list[_Seen]:
        around = (one for one in self._trackings if file.startswith(f"{one.folder}/"))
        found = [
            (one, change)
            for one in around
            for change in self._history.changes(one, file[len(one.folder) + 1 :])
        ]
        return sorted((seen for seen in found if seen[1].until_ns), key=_order)

    def authors(self, file: str, content: bytes) -> list[Author | None]:
        """For each line of the file's present content."""
        sources, files, former_names = self._related(file, content)
        latest: dict[str, _Traced] = {}
        origins: dict[str, list[_Seen | None]] = {}
        """By the hash of a content."""

        def as_found(path: str, version: FileVersion | None) -> _Traced:
            """What differs from the last known state is somebody else's."""
            known = latest.get(path) or latest.get(former_names.get(path, ""), _Traced())
            if not version or (data := self._read(version)) is None:
                return known
            if version.hash in origins:
                return _Traced(lines_of(data), origins[version.hash])
            traced = known.carried_to(data, None)
            origins[version.hash] = traced.origins
            return traced

        for path, seen in (ordered := self._without_halves(files)):
            tracking, change = seen
            old = latest[path] = as_found(path, change.before) if change.before else _Traced()
            if source := sources.get(seen):
                old = as_found(f"{tracking.folder}/{source.path}", source.before)
            if change.after and (data := self._read(change.after)) is not None:
                if change.after.hash in origins and (source or not self._author(seen)):
                    latest[path] = as_found(path, change.after)
                else:
                    latest[path] = old.carried_to(data, seen)
                    origins[change.after.hash] = latest[path].origins
        found = origins.get(hash_of(content)) or as_found(file, None).carried_to(content, None).origins

        def credit(text: bytes, found: list[_Seen | None], before_ns: float) -> list[Author | None]:
            """What git brings back, as from a stash, belongs to whoever wrote it before git took it away."""
            authors = {seen: self._author(seen) for seen in set(found) if seen}
            credited = [seen and authors[seen] for seen in found]
            for back in (seen for seen, author in authors.items() if not author and _order(seen) < before_ns):
                own = [seen for _, seen in ordered if seen[0] == back[0] and seen[1].path == back[1].path]
                if shelving := self._shelving(own, back):
                    (_, away), stasher = shelving
                    shelved = as_found("", away.before).carried_to(text, back).origins
                    for at, author in enumerate(credit(text, shelved, _order(back))):
                        if found[at] == back:
                            credited[at] = stasher if shelved[at] == back else author
            return credited

        return credit(content, found, inf)

    def merged_authors(
        self, top: str, path: str, content: bytes, elsewhere: list[Tracking]
    ) -> list[Author | None]:
        """A version from another worktree or clone counts if a commit has brought it into this one's history."""
        lines = lines_of(content)
        credited: list[Author | None] = [None] * len(lines)
        for tracking in (one for one in elsewhere[-_MOST_GONE_TRIED:] if "" in one.start.commits):
            with suppress(GitFailed):  # It may be another project.
                commit = tracking.start.commits[""]
                log = git(top, *_LOG_OF_BLOBS, f"{commit}..HEAD", "--", path, GIT_LITERAL_PATHSPECS="1")
                changes = reversed(self._history.changes(tracking, path))
                kept = (self._read(one.after) for one in changes if one.after)
                if old := next(
                    (one for one in kept if one and blob_id(one, is_long=len(commit) > 40) in log), None
                ):
                    there = Blame(elsewhere, self._history, self._read, self._place)
                    authors = there.authors(f"{tracking.folder}/{path}", old)
                    for old_at, new_at, size in shared_blocks(lines_of(old), lines):
                        for at in range(size):
                            credited[new_at + at] = credited[new_at + at] or authors[old_at + at]
        return credited

    def _shelving(self, changes: list[_Seen], back: _Seen) -> tuple[_Seen, Author | None] | None:
        """The change by which git took lines away, and the step that wrote those which went before they were seen."""
        at, placed = changes.index(back), self._place(*back)
        if not placed.is_from_git:
            return None
        if placed.stash == "push":  # It may have been read just before it was stashed.
            later = (self._place(*one) for one in changes[at + 1 :] if one[1].after == back[1].after)
            return (back, _sole_author(placed)) if any(one.stash == "pop" for one in later) else None
        for away in reversed(changes[:at]):
            earlier = self._place(*away)
            if (
                earlier.is_from_git
                and earlier.authors != placed.authors
                and away[1].before
                and away[1].before.hash
            ):
                is_pair = (earlier.stash, placed.stash) == ("push", "pop") and away == changes[at - 1]
                return away, _sole_author(earlier) if is_pair and _sole_author(placed) else None
        return None

    def _author(self, seen: _Seen) -> Author | None:
        placed, before = self._place(*seen), seen[1].before
        # If what was there before is not known, neither is what is new.
        is_known = not placed.change.before or not before or self._read(before) is not None
        return _sole_author(placed) if is_known and not placed.is_from_git else None

    def _related(
        self, present: str, content: bytes
    ) -> tuple[dict[_Seen, FileChange], dict[str, list[_Seen]], dict[str, str]]:
        """Gives the changes that moved it, the changes of each path that it has had, and its unseen renames."""
        sources, files, former_names, waiting = {}, dict[str, list[_Seen]](), {}, [present]
        for file in waiting:
            if file not in files:
                changes = files[file] = self.changes_of(file)
                for tracking, change in changes:
                    if source := self._source_of(tracking, change):
                        sources[tracking, change] = source
                        waiting.append(f"{tracking.folder}/{source.path}")
                first = changes[0][1].before if changes else None
                earliest = self._read(first) if first else None if changes or file != present else content
                if earliest and (name := self._former_name(file, earliest, files.keys())):
                    former_names[file] = name
                    waiting.append(name)
        return sources, files, former_names

    def _source_of(self, tracking: Tracking, change: FileChange) -> FileChange | None:
        if not (change.after and change.after.hash):
            return None
        candidates = [
            (one, one.before) for one in self._history.possible_sources(tracking, change) if one.before
        ]
        if same := [one for one, old in candidates if old.hash == change.after.hash]:
            return same[0]
        alike = ((one, self._read(old)) for one, old in candidates[:_MOST_GONE_TRIED])
        return most_alike(self._read(change.after) or b"", alike) if candidates else None

    def _former_name(self, file: str, content: bytes, taken: Container[str]) -> str | None:
        """A person may have renamed the file while nothing was recorded."""
        latest = {
            f"{tracking.folder}/{change.path}": (tracking, change.after)
            for tracking in self._trackings[-_MOST_GONE_TRIED:]
            for change in self._history.latest_changes(tracking, _MOST_GONE_TRIED)
        }
        gone = [
            (path, one)
            for path, (_, one) in latest.items()
            if one and path not in taken and not os.path.lexists(path)
        ]
        name = most_alike(content, ((path, self._read(one)) for path, one in gone[-_MOST_GONE_TRIED:]))
        # If both were there at once, the other was a copy.
        return name if name and not self._may_have_had(latest[name][0], file) else None

    def _may_have_had(self, tracking: Tracking, file: str) -> bool:
        path = file.removeprefix(f"{tracking.folder}/")
        try:
            return bool(self._history.changes(tracking, path)) or any(
                git(
                    f"{tracking.folder}/{top}",
                    "ls-tree",
                    commit,
                    "--",
                    path.removeprefix(top),
                    GIT_LITERAL_PATHSPECS="1",
                )
                for top, commit in tracking.start.commits.items()
                if path.startswith(top)
            )
        except GitFailed:
            return True

    def _without_halves(self, files: dict[str, list[_Seen]]) -> list[tuple[str, _Seen]]:
        """In time order. A file may have been read while it was being written, or between its deletion and return."""
        found: list[tuple[str, _Seen]] = []
        for path, changes in files.items():
            for at, (tracking, change) in enumerate(changes):
                last = found[-1][1] if at else None
                if last and last[0] == tracking and self._is_half(last, (tracking, change)):
                    found.pop()
                    change = replace(change, before=last[1].before)
                found.append((path, (tracking, change)))
        return sorted(found, key=lambda pair: _order(pair[1]))

    def _is_half(self, first: _Seen, second: _Seen) -> bool:
        old, half, new = (
            self._read(one) or b"" if one else b""
            for one in (first[1].before, first[1].after, second[1].after)
        )
        is_cut = len(half) < len(old) and new.startswith(half) and bool(new)
        return is_cut and self._place(*first).authors == self._place(*second).authors


def _sole_author(placed: PlacedChange) -> Author | None:
    return next(iter(placed.authors)) if len(placed.authors) == 1 and not placed.may_be_users else None


def _order(seen: _Seen) -> int:
    return seen[1].until_ns
