"""Finds lines in what an agent's own edit tools were given, for sessions whose files were not kept."""

import os
import re
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from witty_insight.insights.findings.results import has_failed, profile_of, was_stopped
from witty_insight.model.json_text import Json, as_dicts, as_str
from witty_insight.model.step import Step, ToolUse
from witty_insight.model.trajectory import Trajectory
from witty_insight.workspace.lines import differences, lines_of, shared_blocks

_EDITING = re.compile(r"(?i)edit|write|replace|create")
_WRITING_NOTHING = re.compile(
    r"(?i)read|grep|glob|list_dir|web_?(fetch|search)|ask_?user|exit_?plan|todo|update_plan"
)
_PATH = ("file_path", "filePath", "path", "absolute_path")
_OLD, _NEW = (
    ("old_string", "oldString", "oldText", "old_str"),
    ("new_string", "newString", "newText", "new_str"),
)
_WHOLE = ("content", "file_text")
_PATCHED_FILE = re.compile(
    r"^\*\*\* (Add|Update) File: (.+)\n(?:\*\*\* Move to: (.+)\n)?((?:[ +\-@].*\n|\n)*)", re.MULTILINE
)
_TELLING = 8
"""A shorter text could be anybody's."""


class ToolEdit(NamedTuple):
    old: bytes | None
    """None if the whole file was written."""
    new: bytes


def edits_to(file: str, session: Trajectory, folder: str) -> Iterator[tuple[Step, ToolEdit]]:
    """Those that succeeded. Relative paths start at `folder`."""
    profile = profile_of(session)
    for step in session.steps:
        for use in step.tools:
            start = Path(folder, as_str(use.arguments.get("workdir")).replace("\0", ""))
            own = [edit for path, edit in _edits_in(use) if os.path.realpath(start / path) == file]
            if (
                own
                and use.result is not None
                and not (was_stopped(use, profile) or has_failed(step, use, profile))
            ):
                yield from ((step, edit) for edit in own)


def may_write(use: ToolUse, file: str, folder: str) -> bool:
    """A command may write any file, and so may a tool that is not known."""
    named = [path for path, _ in _edits_in(use)]
    if named and _EDITING.search(use.name):
        return not use.is_error and os.path.realpath(file) in (
            os.path.realpath(Path(folder, one)) for one in named
        )
    if use.name == "apply_patch":
        return any(Path(file).name in str(value) for value in use.arguments.values())
    return not _WRITING_NOTHING.match(use.name)


def lines_written(edit: ToolEdit, content: bytes) -> set[int]:
    """The lines of a file's present content that the edit wrote, counted from 0."""
    lines, old, new = lines_of(content), (edit.old or b"").splitlines(), edit.new.splitlines()
    changed = {at for _, added in differences(old, new) for at in range(added.start, added.stop)}
    if content.count(edit.new) == 1 and len(b"".join(edit.new.split())) >= _TELLING:
        first = content.count(b"\n", 0, content.index(edit.new))
        return {first + at for at in changed if first + at < len(lines)}
    # It has been edited since, so only runs of lines count that cannot be mistaken.
    bare = [line.rstrip(b"\r\n") for line in lines]
    times = Counter(bare)
    return {
        file_at + at
        for new_at, file_at, size in shared_blocks(new, bare)
        if any(times[line] == 1 and len(line.strip()) >= _TELLING for line in new[new_at : new_at + size])
        for at in range(size)
        if new_at + at in changed
    }


def _edits_in(use: ToolUse) -> Iterator[tuple[str, ToolEdit]]:
    arguments = use.arguments
    if (path := _first(arguments, _PATH)) and "\0" not in path and _EDITING.search(use.name):
        for one in as_dicts(arguments.get("edits")) or [arguments]:
            if (new := _first(one, _NEW)) is not None:
                yield path, _edit(_first(one, _OLD) or "", new)
            elif (new := _first(one, _WHOLE)) is not None:
                yield path, _edit(None, new)
    # Codex's patches come as a tool's text, or inside a shell's command.
    texts = (text for value in arguments.values() for text in (value if isinstance(value, list) else [value]))
    for patch in (
        text for text in texts if isinstance(text, str) and "*** Begin Patch\n" in text and "\0" not in text
    ):
        for _, name, moved, body in _PATCHED_FILE.findall(patch):
            for hunk in re.split(r"(?m)^@@.*\n", body):
                old, new = (
                    "".join(f"{line[1:]}\n" for line in hunk.splitlines() if line[:1] != sign)
                    for sign in "+-"
                )
                yield (moved or name).strip(), _edit(old, new)


def _edit(old: str | None, new: str) -> ToolEdit:
    return ToolEdit(None if old is None else old.encode(errors="replace"), new.encode(errors="replace"))


def _first(arguments: Json, names: tuple[str, ...]) -> str | None:
    return next((value for name in names if isinstance(value := arguments.get(name), str)), None)
