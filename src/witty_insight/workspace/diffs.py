"""What a session's steps did to the files, one by one or in the end."""

import stat
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from math import inf
from typing import Literal, NamedTuple

from msgspec.structs import replace

from witty_insight.model.files import LACKS, Diff, FileChange, FileDiff, ReadContent, Tracking
from witty_insight.model.places import is_within
from witty_insight.model.trajectory import Trajectory
from witty_insight.workspace.lines import is_binary, most_alike
from witty_insight.workspace.patches import patch_of
from witty_insight.workspace.timeline import PlacedChange, StepTimes, started_ns

_NAMED = 5
_MOST_RENAMES_TRIED = 2500


class RawDiff(NamedTuple):
    file: FileDiff
    patch: bytes
    """Unlike the text in `file`, it has each byte as it was."""


@dataclass
class SessionFiles:
    session: Trajectory
    trackings: list[Tracking]
    timeline: StepTimes
    changes: list[PlacedChange]
    """All that the trackings saw, whoever made them."""
    read: ReadContent

    def diff(self, step: int | None = None, paths: Iterable[str] = ()) -> tuple[Diff, list[bytes]]:
        """Also gives the patches as bytes. A change that several steps share is in the patch of the last."""
        id, wanted = self.session.id, [one for one in self.changes if is_among(one, paths)]
        own = [one for one in wanted if one.steps_in(id)]
        found = self._files([one for one in own if step in (None, one.steps_in(id)[-1])])
        later: dict[int, list[str]] = defaultdict(list)
        for one in own:
            if step in (steps := one.steps_in(id))[:-1]:
                later[steps[-1]].append(one.change.path)
        notes = [
            f"Its share in {some(paths)} is in the patch of step {last}." for last, paths in later.items()
        ]
        if step is None and (others := self.changed_by_others(wanted, 1)):
            notes.append(f"The changes to {some(others)} that no step made are left out.")
        if step is None and (mixed := list(_after_others(wanted, id))):
            notes.append(
                f"The patch does not fit the starting files, as somebody else changed {some(mixed)} before a step did. "
                "If `git apply` refuses it, take one step at a time: `restore --into` builds the files that each fits."
            )
        return self._summed(step, found, [*notes, *unwatched(wanted), *self.gaps()]), [
            one.patch for one in found
        ]

    def by_step(self) -> list[Diff]:
        own: dict[int, list[PlacedChange]] = defaultdict(list)
        for one in self.changes:
            if steps := one.steps_in(self.session.id):
                own[steps[-1]].append(one)
        return [self._summed(step, found, []) for step in sorted(own) if (found := self._files(own[step]))]

    def put_on(self, trajectory: Trajectory) -> None:
        """It may be a part of the session, with other numbers for its steps."""
        steps = self.session.steps
        changed = {steps[(one.step_id or 0) - 1].call.call_id: one.files for one in self.by_step()}
        for step in trajectory.calls:
            step.changes = changed.get(step.call.call_id, [])

    def gaps(self, first: int = 1, end: float = inf) -> Iterator[str]:
        """Says where changes may be missing, from one step until before another."""
        spans = sorted(
            span for author, span in self.timeline.spans.items() if author.session == self.session.id
        )
        unknown, early = [], []
        for span in (span for span in spans if span.step.tools and first <= span.author.step < end):
            tracking = self.tracking_at(span.opened_ns)
            is_cut = tracking.looked_ns < (
                span.opened_ns if span.is_interrupted or span.is_last else span.closed_ns - 10**7
            )
            if tracking.start.refusal or is_cut or tracking.started_ns > span.closed_ns:
                unknown.append(str(span.author.step))
            elif span.opened_ns < tracking.start.read_ns:
                early.append(str(span.author.step))
        if unknown:
            yield f"The files were not followed during step {some(unknown)}."
        if early:
            yield f"The workspace was still being read during step {some(early)}, so a deleted file may be missing."

    def tracking_at(self, at_ns: int) -> Tracking:
        return next((one for one in reversed(self.trackings) if one.started_ns <= at_ns), self.trackings[0])

    def time_of(self, step: int) -> int:
        """When the step's tools could begin, or else those of the first call after it."""
        call = next((one for one in self.session.steps[step - 1 :] if one.is_call), self.session.steps[-1])
        span = self.timeline.spans.get((self.session.id, call.number))  # type: ignore[call-overload]
        return span.opened_ns if span else started_ns(call)

    def changed_by_others(self, changes: list[PlacedChange], step: int) -> list[str]:
        """From a step on, and while the session lasted."""
        start_ns, id = self.time_of(step), self.session.id
        others = (one for one in changes if not one.steps_in(id) and one.change.written_ns >= start_ns)
        return [
            one.change.path for one in others if not one.change.is_restore and one.change.lack != "ignored"
        ]

    def _summed(self, step: int | None, found: list[RawDiff], notes: list[str]) -> Diff:
        files = [one.file for one in found]
        added, removed = sum(one.added for one in files), sum(one.removed for one in files)
        return Diff(
            session_id=self.session.id, step_id=step, added=added, removed=removed, files=files, notes=notes
        )

    def _files(self, changes: list[PlacedChange]) -> list[RawDiff]:
        runs = _joined(changes)
        sources = self._renames([run[0] for run in runs if len(run) == 1])
        moved = {(one.tracking, one.change.path) for one in sources.values()}
        found = []
        # A file must go before a folder of the same name can come.
        for run in sorted(runs, key=lambda run: (run[-1].change.after is not None, run[0].change.path)):
            for one in run:
                key = one.tracking, one.change.path
                if source := sources.get(key):
                    one = _followed_by(source, one)
                if key not in moved:
                    found.append(self._file(one, source.change.path if source else one.change.path))
        return [one for one in found if one.patch or one.file.not_kept]

    def _renames(self, changes: list[PlacedChange]) -> dict[tuple[Tracking, str], PlacedChange]:
        """For each new file that was a deleted one, that deletion. `git apply` stumbles over renamed links."""
        kept = [
            one
            for one in changes
            if one.change.lack in ("", "redacted")
            and (version := one.change.after or one.change.before)
            and stat.S_ISREG(version.mode)
        ]
        gone: dict[str, list[PlacedChange]] = defaultdict(list)
        for one in kept:
            if (old := one.change.before) and not one.change.after:
                gone[old.hash].append(one)
        sources, unmatched = {}, []
        for one in kept:
            if (new := one.change.after) and not one.change.before:
                if same := gone.get(new.hash):
                    sources[one.tracking, one.change.path] = same.pop(0)
                else:
                    unmatched.append((one, new))
        left = [(one, old) for same in gone.values() for one in same if (old := one.change.before)]
        for one, new in unmatched if 0 < len(left) * len(unmatched) <= _MOST_RENAMES_TRIED else ():
            alike = ((pair, self.read(pair[1])) for pair in left)
            if best := most_alike(self.read(new) or b"", alike):
                left.remove(best)
                sources[one.tracking, one.change.path] = best[0]
        return sources

    def _file(self, placed: PlacedChange, old_path: str) -> RawDiff:
        change, id = placed.change, self.session.id
        old, new = (self.read(version) if version else b"" for version in (change.before, change.after))
        not_kept = LACKS.get(change.lack, "the store has lost it" * (old is None or new is None))
        patch, added, removed = (
            (b"", 0, 0) if old is None or new is None else patch_of(change, old_path, old, new)
        )
        if change.lack and (b"[REDACTED" in patch or b"\nGIT binary patch\n" in patch):
            # Applying it would fail, or put the mark in the secret's place.
            patch = b"# " + patch[:-1].replace(b"\n", b"\n# ") + b"\n"
        steps = placed.steps_in(id)
        doubts = ["another session"] * (len(steps) < len(placed.authors)) + ["the user"] * placed.may_be_users
        action: Literal["created", "modified", "deleted", "renamed"] = (
            "renamed"
            if old_path != change.path
            else "deleted"
            if not change.after
            else "modified"
            if change.before
            else "created"
        )
        file = FileDiff(
            path=shown(change.path),
            action=action,
            old_path=shown(old_path) if action == "renamed" else None,
            step_ids=steps,
            added=added,
            removed=removed,
            is_binary=is_binary(old or b"") or is_binary(new or b""),
            not_kept=not_kept,
            doubt=" or ".join(doubts),
            patch=patch.decode(errors="replace"),
        )
        return RawDiff(file, patch)


def unwatched(changes: list[PlacedChange]) -> list[str]:
    left_out = (one.change for one in changes if one.change.lack == "ignored")
    folders = [one.path for one in left_out if one.after and stat.S_ISDIR(one.after.mode)]
    return [f"Changes inside ignored folders are not watched: {some(folders)}."] * bool(folders)


def _after_others(changes: list[PlacedChange], session: str) -> Iterator[str]:
    """The paths that a step changed after somebody else had."""
    others = set[str]()
    for one in (one for one in changes if one.change.until_ns and one.change.lack != "ignored"):
        if not one.steps_in(session):
            others.add(one.change.path)
        elif one.change.path in others:
            yield one.change.path


def _joined(changes: list[PlacedChange]) -> list[list[PlacedChange]]:
    """For each path, its changes as one, or as several where somebody else changed it in between."""
    runs: dict[tuple[str, str], list[PlacedChange]] = defaultdict(list)
    for one in changes:
        run = runs[one.tracking.folder, one.change.path]
        run.append(_followed_by(run.pop(), one) if run and run[-1].change.after == one.change.before else one)
    real = ([one for one in run if not is_void(one.change)] for run in runs.values())
    return [run for run in real if run]


def _followed_by(first: PlacedChange, second: PlacedChange) -> PlacedChange:
    return second._replace(
        change=replace(second.change, before=first.change.before),
        authors=first.authors | second.authors,
        may_be_users=first.may_be_users or second.may_be_users,
    )


def is_void(change: FileChange) -> bool:
    """Two versions that were not kept whole may differ though they look alike."""
    return change.before == change.after and not change.lack


def is_among(placed: PlacedChange, paths: Iterable[str]) -> bool:
    """A path is a file or a folder, and is whole or starts at the workspace. With none, all count."""
    folder = placed.tracking.folder
    whole = f"{folder}/{placed.change.path}"
    return not paths or any(
        is_within(whole, path if path[:1] == "/" else f"{folder}/{path}") for path in paths
    )


def shown(path: str) -> str:
    return path.encode(errors="surrogateescape").decode(errors="backslashreplace")


def some(names: Iterable[str]) -> str:
    distinct = list(dict.fromkeys(names))
    more = f" and {len(distinct) - _NAMED:,} more" if len(distinct) > _NAMED else ""
    return ", ".join(map(shown, distinct[:_NAMED])) + more
