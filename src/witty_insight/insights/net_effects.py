"""What a run of effects comes to in the end."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from msgspec.structs import replace

from witty_insight.model.effect import Effect
from witty_insight.model.places import is_within

_GIT_INTERNAL = re.compile(r"/\.git/(?!config$|hooks/[^/.]+$)")


class Net(NamedTuple):
    files: list[Effect]
    """For each path that differs from before, the effect that created it or else its last one. Then the commits."""
    credentials: list[Effect]
    failed_commands: list[Effect]
    servers: list[Effect]


def net_result(effects: list[Effect]) -> Net:
    """Takes effects in time order."""
    return Net(
        _changed([one for one in effects if one.action and one.action != "read"]),
        list({one.path: one for one in effects if one.reads_credentials}.values()),
        list({(one.pid, one.step_id): one for one in effects if one.has_failed}.values()),
        list({one.server: one for one in effects if one.kind == "connection"}.values()),
    )


def touches(effect: Effect, path: str) -> bool:
    """Whether it concerns the path, a file in that folder, or a folder around it. A relative path is an ending."""
    for own in filter(None, (effect.path, effect.old_path)):
        if not path.startswith("/"):
            if f"/{path}/" in f"{own}/":
                return True
        elif is_within(own, path) or ((effect.count or effect.old_path) and is_within(path, own)):
            return True
    return False


def _changed(changes: list[Effect]) -> list[Effect]:
    """Commits stand for all in .git but its settings and hooks, which can make git run a program."""
    files = _Files()
    for change in changes:
        if not (change.count or change.commit or _GIT_INTERNAL.search(change.path or "")):
            files.apply(change)
    summaries = (one for one in changes if one.count and not _GIT_INTERNAL.search(one.path or ""))
    return [*files.net(), *summaries, *(one for one in changes if one.commit)]


class _Files:
    """Follows each file through its renames."""

    def __init__(self) -> None:
        self._existed: dict[str, bool] = {}
        self._last: dict[str, Effect] = {}
        self._creations: dict[str, Effect] = {}
        self._origins: dict[str, str | None] = {}
        """For each touched path that exists now, the path that its file had at the start, or None for a new file."""
        self._written: set[str | None] = set()
        """By origin."""
        self._folders: set[str] = set()

    def apply(self, change: Effect) -> None:
        path, old = change.path or "", change.old_path
        if old:
            self._touch(old, change, existed=True)
            self._touch(path, change, existed=change.overwrote)
            self._origins[path] = self._origins.pop(old, old)
            for inner in (
                [one for one in self._last if one.startswith(f"{old}/")] if old in self._folders else ()
            ):
                self._move(inner, path + inner.removeprefix(old))
            return
        self._touch(path, change, existed=change.action != "created")
        if change.action == "deleted":
            self._origins.pop(path, None)
        elif change.action == "created":
            self._origins[path] = None
        else:
            self._written.add(self._origins.setdefault(path, path))

    def net(self) -> Iterator[Effect]:
        moved = {
            old: path
            for path, old in self._origins.items()
            if self._existed.get(old or "") and old not in self._origins
        }
        for path, last in sorted(self._last.items()):
            origin, folder = self._origins.get(path), path.rpartition("/")[0]
            net = replace(last, path=path, old_path=None)
            if path not in self._origins:
                # A folder that is gone stands for all that was in it.
                is_folder_gone = folder in self._last and folder not in self._origins
                if self._existed[path] and path not in moved and not is_folder_gone:
                    yield replace(net, action="deleted")
            elif origin and moved.get(origin) == path:
                yield replace(net, action="renamed", old_path=origin)
            elif not self._existed[path]:
                yield replace(self._creations.get(path, net), path=path, old_path=None, action="created")
            elif origin != path or path in self._written:
                yield replace(net, action="modified")

    def _touch(self, path: str, change: Effect, *, existed: bool) -> None:
        self._existed.setdefault(path, existed)
        # An editor may take a file away for a moment, to put a new one in its place.
        if path not in self._origins and (
            path not in self._last or self._last[path].step_id != change.step_id
        ):
            self._creations[path] = change
        self._last[path] = change
        while (path := path.rpartition("/")[0]) and path not in self._folders:
            self._folders.add(path)

    def _move(self, old: str, new: str) -> None:
        self._touch(new, self._last.pop(old), existed=self._existed.pop(old))
        if old in self._origins:
            self._origins[new] = self._origins.pop(old)
