"""Fits recorded replies to the present run: its folders, its ids, and the secrets that were redacted."""

import os
from collections.abc import Sequence

from witty_insight.comparing.renaming import Change, Renaming
from witty_insight.errors import WittyError
from witty_insight.replay.folders import Whereabouts, breaks_command, moved_folders, other_names
from witty_insight.replay.originals import is_exposed, way_to_original
from witty_insight.replay.plan import Recorded
from witty_insight.replay.redacted import Secrets
from witty_insight.replay.rewriting import changes_in, rewritten


class Adapter:
    def __init__(self, here: str, secrets: Secrets, safe: Sequence[str] = ()) -> None:
        """`here` is the folder in which `replay` was started. Replies may reach into the `safe` folders."""
        self._here, self._secrets, self._safe = here, secrets, safe
        self._folders: dict[str, str] = {}
        self._noticed: set[tuple[Whereabouts, Whereabouts]] = set()
        self.renaming = Renaming()
        self.used: dict[str, str] = {}
        """The folders that a reply has named, with their new names."""

    def notice(self, recorded: Whereabouts, present: Whereabouts) -> None:
        if (recorded, present) not in self._noticed:
            self._noticed.add((recorded, present))
            self._add(moved_folders(recorded, present, self._here))

    def body(self, recorded: Recorded, body: bytes) -> bytes:
        """Raises WittyError if the new folder's name would turn a command into another, or one could reach the old."""
        for action in recorded.actions:
            changes_in(action, self._check)
        return rewritten(body, self._changes) if self.renaming or recorded.has_marks else body

    def _add(self, folders: dict[str, str]) -> None:
        self._folders |= {old: new for old, new in folders.items() if self._folders.get(old, old) == old}
        self.renaming.add(folders)

    def _check(self, text: str) -> list[Change]:
        if not self._folders or any(old != new for old, new in self._folders.items()):
            self._add(other_names(text, self._folders, self._here))
        for start, end, new in self.renaming.changes(text):
            if "/" in new and breaks_command(text[:start], text[start:end], new):
                raise WittyError(
                    f"its reply names {text[start:end]} in a way that would not fit {new}; "
                    "replay in a folder whose path has no spaces or special characters"
                )
        for old, new in self._folders.items():
            is_at_risk = old != new and is_exposed(old, (*self._safe, os.path.realpath(new)))
            if is_at_risk and (path := way_to_original(self.renaming.apply(text), old, new)):
                raise WittyError(
                    f"its reply names {path}, from where a tool could change the original {old}; "
                    "move that away, or go on with --allow-original"
                )
        return []

    def _changes(self, text: str) -> list[Change]:
        renamed = self.renaming.changes(text)
        named = (text[start:end] for start, end, _ in renamed)
        self.used |= {old: self._folders[old] for old in named if old in self._folders and "/" in old}
        restored = self._secrets.changes(text)
        apart = (one for one in renamed if not any(start <= one[0] < end for start, end, _ in restored))
        return sorted([*apart, *restored])
