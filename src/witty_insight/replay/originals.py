"""The folders of the recorded run that still exist, and that a replay in a copy must not change."""

import os
import re
import tempfile
from collections.abc import Sequence
from pathlib import PurePath

from witty_insight.replay.plan import Plan

_QUOTING = re.compile(r"""["'\\]|(?<=/)/+""")
# A name that a shell would expand is left out, so that the path ends at the folder before it.
_STEPS = r"(?![\w.@+-])((?:/[\w.@+-]++(?![*?\[{$]))*)"


def original_folders(plan: Plan, here: str) -> list[str]:
    """Where the agent began, or the repository around that. The home and /tmp are left out, since agents need them."""
    needed = [PurePath(os.path.realpath(one)) for one in (os.path.expanduser("~"), tempfile.gettempdir())]  # noqa: PTH111
    began = min(plan.calls, key=lambda call: call.is_side).whereabouts
    folders = set()
    for named in filter(os.path.isdir, (began.cwd, began.stated)):
        folder = PurePath(os.path.realpath(named))
        if folder.is_relative_to(here) or any(one.is_relative_to(folder) for one in needed):
            continue
        root = next((one for one in (folder, *folder.parents) if os.path.lexists(one / ".git")), folder)
        is_shared = any(one.is_relative_to(root) for one in (PurePath(here), *needed))
        folders.add(str(folder if is_shared else root))
    return sorted(folders)


def way_to_original(text: str, original: str, copy: str) -> str | None:
    """A path in a text, whose folders have been renamed, from which a command could still reach the original."""
    text, folder = _QUOTING.sub("", text), PurePath(original)
    starts = {str(one): str(one) for one in folder.parents[:-1]}
    starts |= dict.fromkeys(("~", "$HOME", "${HOME}"), os.environ.get("HOME", "/"))
    if folder.name in text:
        starts[".."] = f"{copy}/.."
    for start, steps in re.findall(rf"(?<![\w./~])({'|'.join(map(re.escape, starts))}){_STEPS}", text):
        path = PurePath(os.path.normpath(starts[start] + steps))
        if folder.is_relative_to(path) or (path.is_relative_to(folder) and not path.is_relative_to(copy)):
            return str(start + steps)
    return None


def is_exposed(original: str, safe: Sequence[str]) -> bool:
    """Whether a recorded folder exists outside the `safe` ones."""
    real = PurePath(os.path.realpath(original))
    return original.startswith("/") and os.path.isdir(real) and not any(map(real.is_relative_to, safe))  # noqa: PTH112
