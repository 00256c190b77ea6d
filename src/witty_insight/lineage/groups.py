"""Sums up placed calls for lists."""

from collections import defaultdict
from collections.abc import Iterable, Iterator

from witty_insight.model.call import Kind, total
from witty_insight.model.fingerprint import Fingerprint
from witty_insight.model.group import Group, timestamp
from witty_insight.model.placement import Placement

Placed = tuple[Fingerprint, Placement]


def summarise(placed: Iterable[Placed]) -> Iterator[Group]:
    members: dict[tuple[Kind, str], list[Placed]] = defaultdict(list)
    for call, place in sorted(placed, key=lambda pair: (pair[0].started_ns, pair[0].id)):
        if place.is_copy:
            continue
        members["session", place.session].append((call, place))
        members["trace", place.trace].append((call, place))
        members["conversation", place.conversation].append((call, place))
    for (kind, id), calls in members.items():
        yield _group(kind, id, calls)


def _group(kind: Kind, id: str, calls: list[Placed]) -> Group:
    main = [pair for pair in calls if pair[1].thread == "main"] or calls
    lead, lead_place = main[0]
    usages = [call.usage for call, place in calls if not place.failed]
    return Group(
        id=id,
        session_id=None if kind == "session" else lead_place.session,
        thread=lead_place.thread if kind == "conversation" else None,
        started=timestamp(calls[0][0].started_ns),
        ended=timestamp(max(call.ended_ns for call, _ in calls)),
        agent=lead.agent,
        agent_version=lead.agent_version,
        model=next((call.model for call, place in main if not place.failed), lead.model),
        query=next((place.query for _, place in main if place.query), ""),
        calls=len(calls),
        failed_calls=len(calls) - len(usages),
        prompt_tokens=total(*(usage.prompt_tokens for usage in usages)),
        completion_tokens=total(*(usage.completion_tokens for usage in usages)),
        cached_tokens=total(*(usage.cached_tokens for usage in usages)),
    )
