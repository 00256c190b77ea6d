"""Builds a workspace anew, from its commit and what was kept, or from a bundle that holds it all."""

import os
import stat
import tempfile
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from urllib.parse import quote, unquote

from msgspec import Struct

from witty_insight.errors import WittyError
from witty_insight.model.files import LACKS, LARGEST_FILE, FileVersion, ReadContent, Tracking
from witty_insight.model.places import is_within
from witty_insight.workspace.diffs import SessionFiles, shown, some
from witty_insight.workspace.git import GitFailed, check_out, git
from witty_insight.workspace.restoring import put
from witty_insight.workspace.tracker import read_file

LARGEST_BUNDLE = 128 << 20


class BundledFile(Struct, frozen=True, omit_defaults=True):
    path: str
    """With the escapes of a URL, since a name need not be text."""
    mode: int | None = None
    """None for a file that was deleted."""
    content: bytes = b""


class StartBundle(Struct, frozen=True, kw_only=True):
    """A run's starting point, whole."""

    command: tuple[str, ...]
    subfolder: str
    branch: str | None
    """None if it was no repository."""
    committed: list[BundledFile]
    uncommitted: list[BundledFile]
    notes: list[str]


def build_step(files: SessionFiles, step: int, target: Path) -> list[str]:
    """Fills an empty folder with the workspace as it was before a step. Returns what that lacks, in sentences."""
    at_ns, id = files.time_of(step), files.session.id
    tracking, versions, frozen = files.tracking_at(at_ns), dict[str, FileVersion | None](), set[str]()
    for one in (one for one in files.changes if one.tracking == tracking and not one.change.is_restore):
        change, steps = one.change, one.steps_in(id)
        if steps and steps[0] < step <= steps[-1]:
            raise WittyError(
                f"the change to {shown(change.path)} belongs to steps {steps[0]} to {steps[-1]} together; "
                f"choose a step up to {steps[0]} or after {steps[-1]}"
            )
        if change.path in frozen:
            continue
        if steps[0] < step if steps else change.written_ns < at_ns:
            versions[change.path] = change.after
        else:
            # Unlike a checkout, this has the very mode and line ends that the file had.
            versions[change.path] = change.before
            frozen.add(change.path)
    _check_out(tracking, target)
    return [*_lay_over(versions, files.read, target), *files.gaps(1, step)]


def bundle_start(
    files: SessionFiles, is_credential: Callable[[str], bool], redact: Callable[[bytes], bytes]
) -> StartBundle:
    """Committed files have not been in the store, so they are judged and redacted here."""
    tracking, start = files.tracking_at(at_ns := files.time_of(1)), files.tracking_at(at_ns).start
    notes, states, size = list[str](), list[dict[str, BundledFile]](), 0
    with tempfile.TemporaryDirectory() as committed, tempfile.TemporaryDirectory() as whole:
        _check_out(tracking, Path(committed))
        notes += build_step(files, 1, Path(whole))
        left_out, redacted = [], []
        for folder in (committed, whole):
            states.append({})
            for path in _paths_in(folder):
                content, status = read_file(f"{folder}/{path}")
                if (
                    len(content) > LARGEST_FILE
                    or is_credential(f"{tracking.folder}/{path}")
                    or _leads_out(Path(folder, path), Path(folder))
                ):
                    left_out.append(path)
                    continue
                name = quote(redact(os.fsencode(path)))
                file = BundledFile(name, status.st_mode, redact(content))
                redacted += [path] * (file.content != content)
                if (same := states[0].get(name)) != file and (size := size + len(content)) > LARGEST_BUNDLE:
                    raise WittyError(
                        f"the workspace has more than {LARGEST_BUNDLE >> 20} MB; export it without its files"
                    )
                states[-1][name] = same if same == file else file
    notes += [
        f"{some(left_out)} was left out, as it holds credentials, is too large, or is a link that leads outside"
    ] * bool(left_out)
    notes += [f"a secret in {some(redacted)} was redacted"] * bool(redacted)
    old, new = states
    return StartBundle(
        command=tuple(map(shown, start.command)),
        subfolder=quote(os.fsencode(start.subfolder)),
        branch=start.branch if "" in start.commits else None,
        committed=list(old.values()),
        uncommitted=[
            *(BundledFile(name) for name in old if name not in new),
            *(one for one in new.values() if one != old.get(one.path)),
        ],
        notes=[os.fsdecode(redact(os.fsencode(note))) for note in notes],
    )


def unpack(bundle: StartBundle, target: Path) -> Path:
    """The bundle may be anybody's. Returns the folder in which its command is to run."""

    def lay(files: list[BundledFile]) -> None:
        for file in files:
            put(target, _inner_path(file.path), file.mode, file.content)

    try:
        lay(bundle.committed)
        with suppress(GitFailed):  # Without git, the files are still of use.
            for words in _first_commit(bundle.branch) if bundle.branch is not None else ():
                git(str(target), *words, GIT_CONFIG_GLOBAL=os.devnull, GIT_CONFIG_NOSYSTEM="1")
        lay(bundle.uncommitted)
        if any(_leads_out(target / path, target) for path in _paths_in(str(target))):
            raise WittyError("a link in its workspace leads outside that folder")
        folder = target / _inner_path(bundle.subfolder) if bundle.subfolder else target
        folder.mkdir(parents=True, exist_ok=True)
    except (OSError, ValueError, RuntimeError, OverflowError) as error:
        raise WittyError(f"its workspace cannot be built: {error}") from None
    return folder


def _leads_out(file: Path, folder: Path) -> bool:
    return file.is_symlink() and not is_within(os.path.realpath(file), os.path.realpath(folder))


def _first_commit(branch: str) -> Iterator[tuple[str, ...]]:
    yield "init", "-q", "--template=", f"--initial-branch={branch or 'main'}"
    yield "add", "--all", "--force"
    yield (
        "-c",
        "user.name=replay",
        "-c",
        "user.email=",
        "commit",
        "-q",
        "--allow-empty",
        "-m",
        "The starting point",
    )


def _inner_path(quoted: str) -> str:
    """A file in .git could make git run a program, however the file system lets that name be spelled."""
    path = unquote(quoted, errors="surrogateescape")
    for name in path.split("/"):
        if name in ("", ".", "..") or name.encode("ascii", "ignore").lower().rstrip(b". ") in (
            b".git",
            b"git~1",
        ):
            raise WittyError(
                f"the path {shown(path)} in its workspace leads outside that folder, or into .git"
            )
    return path


def _check_out(tracking: Tracking, target: Path) -> None:
    for top, commit in tracking.start.commits.items():
        try:
            check_out(f"{tracking.folder}/{top}", commit, target / top)
        except GitFailed as error:
            raise WittyError(
                f"the session began at the commit {commit[:12]}, which is needed: {error}"
            ) from None


def _lay_over(versions: dict[str, FileVersion | None], read: ReadContent, target: Path) -> Iterator[str]:
    contents = {path: read(version) for path, version in versions.items() if version}
    for path in versions:
        file = target / path
        if not any((target / one).is_symlink() for one in Path(path).parents[:-1]) and (
            file.is_symlink() or file.is_file()
        ):
            put(target, path, None, b"")
    lacking: dict[str, list[str]] = {}
    for path, version in versions.items():
        if version and (content := contents[path]) is not None:
            put(target, path, version.mode, content)
        if version and version.lack != "ignored" and (version.lack or contents[path] is None):
            fate = "has a mark" if contents[path] is not None else "is missing"
            lacking.setdefault(f"{fate}, as {LACKS.get(version.lack, 'the store has lost it')}", []).append(
                path
            )
    return (f"{some(paths)} {why}" for why, paths in lacking.items())


def _paths_in(folder: str) -> Iterator[str]:
    for parent, folders, names in os.walk(folder):
        paths = (Path(parent, name) for name in sorted(folders + names))
        yield from (str(one.relative_to(folder)) for one in paths if not stat.S_ISDIR(one.lstat().st_mode))
