"""Names the role or sub-agent that made each call, where the wire shows one."""

from witty_insight.lineage.profile import Profile, compiled
from witty_insight.model.json_text import Json
from witty_insight.trajectory.entry import Entry

_LONGEST_NAME = 80

_Setup = tuple[str, frozenset[str]]


class Roles:
    """Takes a session's entries in time order."""

    def __init__(self) -> None:
        self._by_call: dict[str, tuple[Entry, Profile]] = {}
        self._known: dict[tuple[str, _Setup], str] = {}
        self._latest_main: Entry | None = None

    def add(self, entry: Entry, profile: Profile, stated: str) -> None:
        """`stated` is the role that the request itself names."""
        place, previous = entry.place, entry.previous
        is_as_before = (
            previous and previous.stable_system == entry.stable_system and previous.tools == entry.tools
        )
        if previous and is_as_before and not stated and place.thread != "side":
            entry.role = previous.role
        else:
            self._name(entry, profile, stated)
        self._by_call[entry.call.id] = entry, profile
        self._latest_main = entry if place.thread == "main" else self._latest_main

    def _name(self, entry: Entry, profile: Profile, stated: str) -> None:
        place, previous = entry.place, entry.previous
        key = place.conversation, _setup(entry)
        role = _name(stated)
        if role or place.thread == "side":
            entry.role = role
        elif previous:
            entry.role = _handed_over(previous, entry, profile) or self._known.get(
                key, _kept(previous, entry)
            )
        elif place.thread == "main" and self._latest_main:
            entry.role = _handed_over(self._latest_main, entry, profile)
        elif origin := self._by_call.get(place.origin):
            entry.role = _started_as(origin[0], entry, origin[1])
        self._known[key] = entry.role


def _setup(entry: Entry) -> _Setup:
    return entry.stable_system, frozenset(tool["function"]["name"] for tool in entry.tools)


def _kept(previous: Entry, entry: Entry) -> str:
    """A prompt may hold the time, and tools come and go. When both change, another agent speaks."""
    (system, tools), (system_now, tools_now) = _setup(previous), _setup(entry)
    is_same = entry.place.thread == "subagent" or system == system_now or tools == tools_now
    return previous.role if is_same else ""


def _handed_over(previous: Entry, entry: Entry, profile: Profile) -> str:
    """A hand-off that changes neither prompt nor tools was refused, or was to a person."""
    if _setup(previous) != _setup(entry):
        for call in previous.tool_calls:
            if found := compiled(profile.handoff_tools).fullmatch(call.name):
                return role_among(call.arguments, profile) or _name(found[1] if found.lastindex else "")
    return ""


def _started_as(origin: Entry, first: Entry, profile: Profile) -> str:
    at = first.place.origin_tool
    if at is None or at >= len(origin.tool_calls):
        return ""
    call = origin.tool_calls[at]
    is_the_agent = first.place.evidence == "task" and not compiled(profile.general_tools).fullmatch(call.name)
    return role_among(call.arguments, profile) or (_name(call.name) if is_the_agent else "")


def role_among(arguments: Json, profile: Profile) -> str:
    return next(filter(None, (_name(arguments.get(key)) for key in profile.role_arguments)), "")


def _name(value: object) -> str:
    """Anything longer than a short line is prose."""
    name = value.strip() if isinstance(value, str) else ""
    return name if len(name) <= _LONGEST_NAME and "\n" not in name else ""
