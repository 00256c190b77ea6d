"""What a run of effects comes to in the end."""

from collections.abc import Iterable
from typing import NamedTuple

from msgspec.structs import replace

from witty_insight.model.effect import Effect
from witty_insight.model.places import is_within


class Net(NamedTuple):
    files: list[Effect]
    """For each path that differs from before, its last effect with the action that sums up all of them."""
    credentials: list[Effect]
    failed_commands: list[Effect]
    servers: list[Effect]


def net_result(effects: list[Effect]) -> Net:
    """Takes effects in time order."""
    return Net(
        _changed(one for one in effects if one.action and one.action != "read"),
        list({one.path: one for one in effects if one.action == "read"}.values()),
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


def _changed(changes: Iterable[Effect]) -> list[Effect]:
    net: dict[str, Effect] = {}
    summaries = []
    for change in changes:
        path = change.path or ""
        if change.count:
            summaries.append(change)
            continue
        before = net.pop(change.old_path or path, None)
        if change.old_path:
            for inner in [inner for inner in net if is_within(inner, change.old_path)]:
                moved = path + inner.removeprefix(change.old_path)
                net[moved] = replace(net.pop(inner), path=moved)
        if before is None:
            net[path] = change
        elif change.action == "deleted":
            if before.action != "created":
                net[before.old_path or path] = replace(change, path=before.old_path or path)
        elif before.action == "deleted":
            net[path] = replace(change, action="modified")
        elif before.action == "modified":
            net[path] = change
        else:
            net[path] = replace(change, action=before.action, old_path=before.old_path)
    # A deleted folder stands for all that was in it.
    deleted = {path for path, one in net.items() if one.action == "deleted"}
    return [net[path] for path in sorted(net) if path.rpartition("/")[0] not in deleted] + summaries
