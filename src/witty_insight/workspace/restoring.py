"""Works out how to put files back as they were before a step, and does it."""

import os
import re
import stat
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from witty_insight.errors import WittyError
from witty_insight.model.files import LACKS, FileVersion, Lack, ReadContent, Tracking, hash_of
from witty_insight.model.json_text import dumps
from witty_insight.model.places import is_within
from witty_insight.workspace.diffs import SessionFiles, is_among, shown, some, unwatched
from witty_insight.workspace.timeline import Author, PlacedChange
from witty_insight.workspace.tracker import read_file

_DRAFT = ".witty-insight-restore"
_COARSEST_CLOCK_NS = 2 * 10**9
_MOVED = re.compile(r"""(?:\b|\\n)mv +(?:-\S+ +)*[\\"']*([^\s\\"']+)""")


class Swap(NamedTuple):
    tracking: Tracking
    path: str
    present: FileVersion | None
    wanted: FileVersion | None

    @property
    def file(self) -> Path:
        return Path(self.tracking.folder, self.path)

    def reversed(self) -> "Swap":
        return self._replace(present=self.wanted, wanted=self.present)


@dataclass
class RestorePlan:
    read: ReadContent
    swaps: list[Swap] = field(default_factory=list)
    settled: list[Swap] = field(default_factory=list)
    """They need no work, after an attempt that was cut off, but an undo must take them back too."""
    conflicts: list[str] = field(default_factory=list)
    """If there are any, nothing may be changed. Like the remarks, each is a sentence."""
    remarks: list[str] = field(default_factory=list)
    contents: dict[str, bytes] = field(default_factory=dict)

    def want(
        self,
        tracking: Tracking,
        path: str,
        wanted: FileVersion | None,
        known: set[FileVersion | None],
        risk: str = "",
    ) -> None:
        """The file may be replaced only if it is one of the `known` versions, so that nothing is lost."""
        try:
            present = _version_on_disk(tracking.folder, path)
        except OSError as error:
            return self.refuse(path, f"it cannot be read ({error.strerror})")
        if _is_same(present, wanted):
            return None
        if not any(_is_same(present, one) for one in known):
            return self.refuse(path, "it has changed since")
        if risk:
            return self.refuse(path, f"{risk}; name the file with --path to restore it all the same")
        for version in filter(None, (present, wanted)):
            if (content := self.read(version)) is None or hash_of(content) != version.hash:
                return self.refuse(path, "the store has lost it")
            self.contents[version.hash] = content
        return self.swaps.append(Swap(tracking, path, present, wanted))

    def refuse(self, path: str, why: str) -> None:
        self.conflicts.append(f"{shown(path)} cannot be restored, as {why}")

    def check_room(self) -> "RestorePlan":
        """A file must not take the place of others, nor be written through a link."""
        going = {swap.file for swap in self.swaps if not swap.wanted}
        for swap in (swap for swap in self.swaps if swap.wanted):
            around = (Path(swap.tracking.folder, one) for one in Path(swap.path).parents)
            blocker = next((one for one in reversed(list(around)) if one.is_symlink() or one.is_file()), None)
            inside = [] if blocker or swap.present else swap.file.rglob("*")
            for other in (
                [blocker] if blocker else (one for one in inside if one.is_symlink() or not one.is_dir())
            ):
                if other not in going:
                    self.refuse(swap.path, f"{shown(str(other))} is in its way")
                    break
        return self

    def carry_out(self) -> None:
        """Raises OSError, once what was done has been taken back."""
        done: list[Swap] = []
        try:
            for swap in sorted(self.swaps, key=lambda swap: swap.wanted is not None):
                done.append(swap)
                self._make(swap)
        except BaseException:
            for swap in reversed(done):
                with suppress(OSError):
                    self._make(swap.reversed())
            raise

    def _make(self, swap: Swap) -> None:
        wanted = swap.wanted
        put(
            Path(swap.tracking.folder),
            swap.path,
            wanted.mode if wanted else None,
            self.contents[wanted.hash] if wanted else b"",
        )


def plan_restore(files: SessionFiles, step: int, paths: Sequence[str]) -> RestorePlan:
    """It takes back the session's steps from this one on, and what earlier restores did to them."""
    plan, id, ignored = RestorePlan(files.read), files.session.id, []
    chosen, moved_in = _chosen(files.changes, paths), _moved_in(files, step)
    by_path: dict[tuple[str, str], list[PlacedChange]] = defaultdict(list)
    for one in chosen:
        if one.steps_in(id) or one.change.is_restore:
            by_path[one.tracking.folder, one.change.path].append(one)
    for (folder, path), history in sorted(by_path.items()):
        own = [one for one in history if not one.change.is_restore]
        first = next((at for at, one in enumerate(own) if one.steps_in(id)[-1] >= step), len(own))
        later, restores = own[first:], [one.change for one in history if one.change.is_restore]
        if not (later or (own and restores)):
            continue
        wanted = later[0].change.before if later else own[-1].change.after
        changes = [one.change for one in later]
        known = {wanted, *(one.after for one in (*changes, *restores))}
        lack: Lack = next(
            (one.lack for one in (wanted, changes[-1].after if changes else None) if one and one.lack), ""
        )
        is_named = path in paths or f"{folder}/{path}" in paths
        if lack == "ignored" and not is_named:
            ignored.append(path)
        elif lack:
            plan.refuse(path, LACKS[lack])
        elif shared := next((one for one in later if not _is_wholly_later(one, id, step)), None):
            steps = shared.steps_in(id)
            plan.refuse(
                path,
                f"its change belongs to steps {steps[0]} to {steps[-1]} together"
                if steps[0] < step
                else "another session may have a share in its change",
            )
        elif any(one.before not in known for one in changes):
            plan.refuse(path, "somebody else changed it between two steps")
        else:
            risk = "it may be the only copy of a file that was moved there" * (Path(folder, path) in moved_in)
            if any(one.may_be_users for one in later):
                risk = "the user may have a share in its change"
            whole = {one for one in known if not (one and one.lack)}
            plan.want(history[-1].tracking, path, wanted, whole, "" if is_named else risk)
    own_paths = {path for _, path in by_path}
    others = [path for path in files.changed_by_others(chosen, step) if path not in own_paths]
    for names, why in ((ignored, "are ignored"), (others, "no step changed")):
        plan.remarks += [f"files that {why} stay as they are: {some(names)}"] * bool(names)
    plan.remarks += unwatched(chosen)
    (plan.remarks if paths else plan.conflicts).extend(files.gaps(step))
    if not set(last := _last_restore(files.changes)).isdisjoint(plan.swaps):
        plan.settled = [one for one in set(last) - set(plan.swaps) if _is_done(one)]
    return plan.check_room()


def plan_undo(files: SessionFiles, paths: Sequence[str]) -> RestorePlan:
    """It takes back the last restore, however far that got."""
    plan, chosen = (
        RestorePlan(files.read),
        {(one.tracking, one.change.path) for one in _chosen(files.changes, paths)},
    )
    for swap in (one.reversed() for one in _last_restore(files.changes) if one[:2] in chosen):
        if _is_done(swap):
            plan.settled.append(swap)
        elif lack := next((one.lack for one in (swap.present, swap.wanted) if one and one.lack), None):
            plan.refuse(swap.path, LACKS[lack])
        else:
            plan.want(swap.tracking, swap.path, swap.wanted, {swap.present})
    return plan.check_room()


def _chosen(changes: list[PlacedChange], paths: Sequence[str]) -> list[PlacedChange]:
    """A path may be given twice: whole, and as it was typed."""
    chosen = [one for one in changes if is_among(one, paths)]
    for whole in filter(os.path.isabs, paths):
        forms = [whole, *(one for one in paths if whole.endswith(f"/{os.path.normpath(one)}"))]
        if not any(is_among(one, forms) for one in chosen):
            raise WittyError(f"nothing was changed, as the session has no change to {shown(whole)}")
    return chosen


def _last_restore(changes: list[PlacedChange]) -> list[Swap]:
    restores = [(one.tracking, one.change) for one in changes if one.change.is_restore]
    last_ns = max((one.until_ns for _, one in restores), default=0)
    return [Swap(own, one.path, one.before, one.after) for own, one in restores if one.until_ns == last_ns]


def _is_done(swap: Swap) -> bool:
    with suppress(OSError):
        return _is_same(_version_on_disk(swap.tracking.folder, swap.path), swap.wanted)
    return False


def _moved_in(files: SessionFiles, step: int) -> set[Path]:
    """The files that may have come from where no restore puts them back, such as an ignored folder.

    Such a file is older than its arrival, or it appeared in a step that removed or moved one that was not kept.
    """
    later = [one for one in files.changes if max(one.steps_in(files.session.id), default=0) >= step]
    first = {one.change.path: one.change.before for one in reversed(later)}
    put_back = {one.hash for one in first.values() if one}
    unkept = {path for path, one in first.items() if one and not one.hash}
    removers = {
        by for one in later if one.change.path in unkept and not one.change.after for by in one.authors
    }
    removers.update(_movers(files))
    found, hashes, start_ns = set[Path](), set[str](), files.time_of(step)
    for tracking, change, authors, *_ in later:
        if change.after and change.after.hash not in put_back:
            file = Path(tracking.folder, change.path)
            with suppress(OSError):
                if file.lstat().st_mtime_ns < min(start_ns, change.since_ns) - _COARSEST_CLOCK_NS:
                    found.add(file)
            if file in found or change.after.hash in hashes or (authors & removers and not change.before):
                found.add(file)
                hashes.add(change.after.hash)
    return found


def _movers(files: SessionFiles) -> Iterator[Author]:
    """The steps whose command moves something out of a place that is not watched."""
    ignored = [
        Path(one.tracking.folder, one.change.path) for one in files.changes if one.change.lack == "ignored"
    ]
    for author, span in files.timeline.spans.items():
        own = files.tracking_at(span.opened_ns)
        for name in _MOVED.findall(dumps([use.arguments for use in span.step.tools])):
            source = os.path.realpath(Path(own.folder, own.start.subfolder, name))
            if (
                name[0] in "~$"
                or not is_within(source, own.folder)
                or any(one in Path(source).parents for one in ignored)
            ):
                yield author


def leftover_drafts(changes: list[PlacedChange]) -> Iterator[Path]:
    """What a restore that was killed may have left."""
    folders = {Path(one.tracking.folder, one.change.path).parent for one in changes if one.change.is_restore}
    return (folder / _DRAFT for folder in folders if os.path.lexists(folder / _DRAFT))


def put(root: Path, path: str, mode: int | None, content: bytes) -> None:
    """With no mode it deletes the file, and then its folders if they are empty, as git does."""
    file, around = root / path, [root / one for one in Path(path).parents[:-1]]
    if any(one.is_symlink() for one in around):
        raise NotADirectoryError(0, "a link is in its way", str(file))
    if mode is None:
        file.unlink(missing_ok=True)
        with suppress(OSError):
            for folder in around:
                if not folder.samefile("."):
                    folder.rmdir()
        return
    file.parent.mkdir(parents=True, exist_ok=True)
    if file.is_dir() and not file.is_symlink():
        for inner, _, _ in os.walk(file, topdown=False):
            Path(inner).rmdir()
    (draft := file.with_name(_DRAFT)).unlink(missing_ok=True)
    try:
        if stat.S_ISLNK(mode):
            os.symlink(content, draft)  # noqa: PTH211 - a Path would tidy the target
        else:
            with os.fdopen(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb") as opened:
                opened.write(content)
                os.fchmod(opened.fileno(), mode & 0o777)
        _keep_owner(draft, file)
        draft.replace(file)
    finally:
        draft.unlink(missing_ok=True)


def _keep_owner(draft: Path, file: Path) -> None:
    with suppress(OSError):  # Only root needs to, and can.
        status = (file if os.path.lexists(file) else file.parent).lstat()
        os.lchown(draft, status.st_uid, status.st_gid)


def _is_wholly_later(placed: PlacedChange, session: str, step: int) -> bool:
    return all(own == session and number >= step for own, number in placed.authors)


def _version_on_disk(root: str, path: str) -> FileVersion | None:
    if any(Path(root, one).is_symlink() for one in Path(path).parents[:-1]):
        return None
    try:
        content, status = read_file(f"{root}/{path}")
    except (FileNotFoundError, NotADirectoryError, IsADirectoryError):
        return None
    return FileVersion(status.st_mode, hash_of(content))


def _is_same(one: FileVersion | None, other: FileVersion | None) -> bool:
    return one == other or bool(
        one and other and stat.S_ISLNK(one.mode) and stat.S_ISLNK(other.mode) and one.hash == other.hash
    )
