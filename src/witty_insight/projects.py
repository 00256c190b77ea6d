"""Finds the repository that a folder is in, without running git."""

import os
from pathlib import Path
from typing import NamedTuple

_LONGEST_POINTER = 4096


class Project(NamedTuple):
    root: str = ""
    """Empty if the folder is in no repository. A worktree has the root of the repository that it belongs to."""
    branch: str = ""
    git_folder: str = ""


def project_of(folder: str) -> Project:
    """The folder itself may be gone, as a worktree often is."""
    for root in (Path(folder), *Path(folder).parents) if os.path.isabs(folder) else ():  # noqa: PTH117
        git = root / (_text(root / ".git").removeprefix("gitdir: ") or ".git")
        if head := _text(git / "HEAD"):
            common = Path(os.path.normpath(git / _text(git / "commondir")))
            branch = head.removeprefix("ref: refs/heads/") if head.startswith("ref: ") else ""
            return Project(str(common.parent if common.name == ".git" else root), branch, str(common))
    return Project()


def _text(path: Path) -> str:
    """It is empty for anything but a readable file."""
    try:
        with open(
            path, "rb", 0, opener=lambda name, flags: os.open(name, flags | os.O_NONBLOCK | os.O_NOFOLLOW)
        ) as file:
            return (file.read(_LONGEST_POINTER) or b"").decode("utf-8", "replace").strip()
    except (OSError, ValueError):
        return ""
