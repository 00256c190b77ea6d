"""From what a user typed to a session, trace or conversation."""

from collections.abc import Callable
from functools import lru_cache

from witty_insight.errors import WittyError
from witty_insight.model.call import Kind
from witty_insight.model.group import Group
from witty_insight.model.trajectory import Trajectory
from witty_insight.query.reader import Reader

HOW_TO_RECORD = "record with `witty-insight run -- CMD`, or `witty-insight import FILE.har`"
_MATCHES_NAMED = 8


class NotFound(WittyError):
    def __init__(self, kind: Kind, id: str, actual_kind: Kind | None, *, is_empty: bool = False) -> None:
        self.kind = kind
        self.id = id
        self.actual_kind = actual_kind
        """Set if the id is that of another kind."""
        if actual_kind:
            remedy = f"it is a {actual_kind}'s id: try `witty-insight export {actual_kind} {id}`"
        elif is_empty:
            remedy = f"the store is empty: {HOW_TO_RECORD}, or name another store with --db"
        else:
            remedy = f"`witty-insight list {kind}s` shows the ids"
        super().__init__(f"{kind} not found: {id}; {remedy}")


class NoSuchCall(WittyError):
    """A step is not in its session, or was never sent."""


class Ambiguous(WittyError):
    def __init__(self, prefix: str, matches: list[str]) -> None:
        self.matches = matches[:_MATCHES_NAMED]
        more = " and more" if len(matches) > _MATCHES_NAMED else ""
        super().__init__(
            f"{prefix} is the start of several ids: {', '.join(self.matches)}{more}; type more of it"
        )


def find(reader: Reader, id: str, kind: Kind | None) -> Group:
    """With no kind, any is accepted, and an id that does not say is a session's."""
    wanted = kind or "session"
    id = id.encode("utf-8", "replace").decode()
    # An agent's own id may have spaces or capitals, so the id is tried as it was typed first.
    spellings = dict.fromkeys((id, id.strip(), id.strip().lower()))
    group = next(filter(None, (_named(reader, spelling, wanted) for spelling in spellings)), None)
    if group is None:
        raise NotFound(wanted, id, None, is_empty=reader.last("session") is None)
    if kind and group.kind != kind:
        raise NotFound(kind, id, group.kind)
    return group


def session_around(reader: Reader, group: Group) -> Group:
    return find(reader, group.session_id, "session") if group.session_id else group


def whole_sessions(reader: Reader) -> Callable[[Group], Trajectory]:
    """Reads a group's session, once for all its traces and conversations. It is for one spell of reading."""
    read = lru_cache(maxsize=8)(lambda session: reader.follow(session).trajectory)
    return lambda group: read(session_around(reader, group))


def check_steps(run: Trajectory, numbers: range | None) -> None:
    if numbers is not None and not any(step.number in numbers for step in run.steps):
        first, last = run.steps[0].number, run.steps[-1].number
        raise NoSuchCall(f"{run.id} has no such step; its first is {first}, and its last is {last}")


def _named(reader: Reader, id: str, kind: Kind) -> Group | None:
    return reader.last(kind) if id == "last" else reader.exact(id, kind) or _by_prefix(reader, id, kind)


def _by_prefix(reader: Reader, prefix: str, kind: Kind) -> Group | None:
    matches = sorted(set(reader.starting_with(prefix, kind, _MATCHES_NAMED + 1))) if prefix else []
    if matches[1:]:
        raise Ambiguous(prefix, matches)
    return reader.exact(matches[0], kind) if matches else None
