"""The order of calls in a document: trace by trace, a sub-agent's calls together after the one that started it."""

from collections import defaultdict
from collections.abc import Sequence

from witty_insight.trajectory.entry import Entry


def in_reading_order(entries: Sequence[Entry]) -> list[Entry]:
    """Takes the document's calls in time order."""
    by_id = {entry.call.id: entry for entry in entries}
    anchors: dict[Entry, Entry | None] = {}
    latest: dict[str, Entry | None] = {}
    for entry in entries:
        if entry.place.thread == "subagent":
            origin = by_id.get(entry.place.origin)
            anchors[entry] = latest[entry.place.conversation] = origin or latest.get(entry.place.conversation)
    first_calls: dict[str, int] = {}
    blocks: dict[Entry | None, list[Entry]] = defaultdict(list)
    for position, entry in enumerate(entries):
        first_calls.setdefault(entry.place.conversation, position)
        first_calls.setdefault(entry.place.trace, position)
        served = by_id.get(entry.place.origin, entry) if entry.place.thread == "side" else entry
        blocks[anchors.get(served)].append(entry)

    def rank(entry: Entry) -> int:
        served = by_id.get(entry.place.origin, entry) if entry.place.thread == "side" else entry
        return first_calls[served.place.conversation]

    ordered = []
    # A stack rather than recursion, since sub-agents can nest to any depth.
    waiting = sorted(blocks[None], key=lambda entry: first_calls[entry.place.trace])[::-1]
    while waiting:
        ordered.append(waiting.pop())
        waiting += sorted(blocks.get(ordered[-1], []), key=rank)[::-1]
    return ordered
