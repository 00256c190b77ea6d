"""Tells what git did from the files that it wrote."""

import re
from itertools import pairwise

from witty_insight.model.exchange import Action, Activity

_COMMITTING = frozenset({"commit", "merge", "rebase", "cherry-pick", "revert", "am"})
_COMPARING = _COMMITTING | {"status", "add", "stash", "checkout", "switch", "restore", "reset", "ls-files"}
_OBJECT = re.compile(r"/objects/([0-9a-f]{2})/([0-9a-f]{38,62})$")
_BRANCH = re.compile(r"/(?:refs/heads/.+|HEAD|reftable/tables\.list)\.lock$")


def only_compares(argv: tuple[str, ...]) -> bool:
    """Whether it is git, and reads files only to see whether they have changed."""
    words = [
        word for before, word in pairwise(argv) if not word.startswith("-") and before not in ("-C", "-c")
    ]
    is_git = bool(words) and argv[0].rpartition("/")[2] == "git"
    return is_git and (words[0] in _COMPARING or words in (["diff"], ["diff", "HEAD"]))


class GitWork:
    def __init__(self) -> None:
        self._arguments: dict[int, tuple[str, ...]] = {}
        """By mark, for the processes that are git."""
        self._last_object: dict[int, str] = {}

    def follow(self, activity: Activity) -> str | None:
        """Takes activities in time order. A commit is the last object that git writes before it moves a branch."""
        process = activity.ancestry[0]
        if activity.action == Action.STARTED and not activity.count:
            if activity.argv and activity.argv[0].rpartition("/")[2].partition("-")[0] == "git":
                self._arguments[process] = activity.argv
        elif _COMMITTING.intersection(self._arguments.get(process, ())):
            if found := _OBJECT.search(activity.path):
                self._last_object[process] = found[1] + found[2]
            elif _BRANCH.search(activity.old_path):
                return self._last_object.pop(process, None)
        return None

    def has_done(self, activity: Activity) -> bool:
        """A summary does not name its processes."""
        return activity.ancestry[0] in self._arguments or bool(activity.count and self._arguments)
