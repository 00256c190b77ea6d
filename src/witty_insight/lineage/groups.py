"""Sums up placed calls for lists."""

from collections.abc import Iterable

from msgspec.structs import replace

from witty_insight.model.call import Kind, Usage, total
from witty_insight.model.fingerprint import Fingerprint
from witty_insight.model.group import Group, timestamp
from witty_insight.model.placement import Placement

_KINDS: tuple[Kind, ...] = ("session", "trace", "conversation")


class Groups:
    """The result does not depend on the order in which calls are added."""

    def __init__(self) -> None:
        self._groups: dict[str, Group] = {}
        self._ranks: dict[tuple[str, str], tuple[object, ...]] = {}

    def get(self, id: str) -> Group | None:
        return self._groups.get(id)

    def add(self, placed: Iterable[tuple[Fingerprint, Placement]]) -> list[Group]:
        """Returns the groups that changed."""
        changed = {}
        for call, place in placed:
            for kind in () if place.is_copy else _KINDS:
                id = getattr(place, kind)
                changed[id] = self._groups[id] = self._added(id, _alone(id, kind, call, place), call, place)
        return list(changed.values())

    def _added(self, id: str, new: Group, call: Fingerprint, place: Placement) -> Group:
        old = self._groups.get(id)
        # Each name comes from the first call that has one, and from the main thread if there is one.
        lacking = {"agent": False, "agent_version": False, "model": place.failed, "query": not place.query}
        names = {}
        for name, lacks in lacking.items():
            rank = place.thread != "main", lacks, call.started_ns, call.id
            if old is None or rank < self._ranks[id, name]:
                self._ranks[id, name], names[name] = rank, getattr(new, name)
        if old is None:
            return new
        sums = {
            name: total(getattr(old, name), getattr(new, name))
            for name in ("calls", "failed_calls", "prompt_tokens", "completion_tokens", "cached_tokens")
        }
        return replace(
            old, **names, **sums, started=min(old.started, new.started), ended=max(old.ended, new.ended)
        )


def _alone(id: str, kind: Kind, call: Fingerprint, place: Placement) -> Group:
    usage = Usage() if place.failed else call.usage
    return Group(
        id=id,
        session_id=None if kind == "session" else place.session,
        thread=place.thread if kind == "conversation" else None,
        started=timestamp(call.started_ns),
        ended=timestamp(call.ended_ns),
        agent=call.agent,
        agent_version=call.agent_version,
        model=call.model,
        query=place.query,
        calls=1,
        failed_calls=int(place.failed),
        prompt_tokens=usage.prompt_tokens,
        completion_tokens=usage.completion_tokens,
        cached_tokens=usage.cached_tokens,
    )
