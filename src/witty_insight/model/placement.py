"""Where a call belongs, and the ids of sessions, traces and conversations."""

import re

from msgspec import Struct

from witty_insight.model.call import Kind, Thread

_KINDS: dict[str, Kind] = {"s": "session", "t": "trace", "c": "conversation"}


class Placement(Struct, frozen=True, kw_only=True, array_like=True):
    """The session, trace and conversation of one call, and how it relates to other calls, named by their ids."""

    session: str
    trace: str
    conversation: str
    thread: Thread
    evidence: str
    """What tied the call to an earlier one; "first" if nothing did."""
    doubts: tuple[str, ...] = ()
    """Where the evidence was weak, a sentence for each choice that may be wrong."""
    failed: bool = False
    cancelled: bool = False
    abandoned: bool = False
    queries: tuple[int, ...] = ()
    """The digests of the parts that are a new query."""
    results: tuple[int, ...] = ()
    """The digests of the parts in the user's role that are a result of the parent's reply."""
    parent: str = ""
    parent_turn: int = 0
    """The number of unrecorded replies that come after the parent's reply in the history."""
    extends_parent: bool = False
    compacted: bool = False
    retells_plan: bool = False
    """True if the agent itself wrote the last assistant turn, in which case any query comes before that turn."""
    repeats: str = ""
    """An earlier attempt, whose input this call sends again."""
    prelude: str = ""
    origin: str = ""
    """The call that started this sub-agent, or that this side call serves."""
    origin_tool: int | None = None
    pieces: tuple[str, ...] = ()
    """The exchanges that sent its input ahead, or fetched its reply."""


def group_id(kind: Kind, first_call: str) -> str:
    """An id names a call, and means whichever group holds that call now. So it survives merges and rebuilds."""
    return f"{kind[0]}-{first_call}"


def parse_id(id: str) -> tuple[Kind, str] | None:
    found = re.fullmatch(r"([stc])-([0-9a-f]{20})", id)
    return (_KINDS[found[1]], found[2]) if found else None
