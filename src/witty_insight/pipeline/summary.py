"""The totals of what one recording or import has added."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from witty_insight.lineage.split_calls import whole_calls
from witty_insight.model.call import total
from witty_insight.pipeline.bundles import Bundles
from witty_insight.store.database import Database
from witty_insight.store.derived import Derived


class Summary(NamedTuple):
    calls: int
    failed_calls: int
    incomplete_calls: int
    prompt_tokens: int | None
    completion_tokens: int | None
    uncounted_calls: int
    """Those that did not fail, and whose tokens the totals lack."""
    session_ids: list[str]
    documents: int
    known: int = 0
    """Exchanges and documents that the store already had."""
    other_exchanges: int = 0
    """Those that were not model calls, and were not stored."""


def summary_of(database: Database, rows: Iterable[int], documents: Sequence[str]) -> Summary:
    """The rows must have been derived."""
    derived = Derived(database)
    calls = failed = incomplete = uncounted = 0
    prompt = completion = None
    sessions: dict[str, int] = {}
    with database.reading():
        members = {member.call.id: member for member in filter(None, map(derived.member, rows))}
        for call in whole_calls(member.call for member in members.values()):
            place = members[call.id].placement
            if place is None or place.is_copy:
                continue
            calls, failed, incomplete = (
                calls + 1,
                failed + place.failed,
                incomplete + (call.partial or call.cut_short),
            )
            sessions[place.session] = min(call.started_ns, sessions.get(place.session, call.started_ns))
            if not place.failed:
                prompt = total(prompt, call.usage.prompt_tokens)
                completion = total(completion, call.usage.completion_tokens)
                uncounted += None in (call.usage.prompt_tokens, call.usage.completion_tokens)
        imported = [Bundles(database).session_of(id) for id in documents]
    return Summary(
        calls=calls,
        failed_calls=failed,
        incomplete_calls=incomplete,
        prompt_tokens=prompt,
        completion_tokens=completion,
        uncounted_calls=uncounted,
        session_ids=list(dict.fromkeys([*sorted(sessions, key=sessions.__getitem__), *imported])),
        documents=len(documents),
    )
