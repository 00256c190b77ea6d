"""The totals of what one recording or import has added."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from witty_insight.lineage.split_calls import whole_calls
from witty_insight.model.call import Usage, total
from witty_insight.pipeline.bundles import Bundles
from witty_insight.pipeline.spend import Spend
from witty_insight.store.database import Database
from witty_insight.store.derived import Derived


class IngestSummary(NamedTuple):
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
    spend: Spend = Spend()
    """Only a recorder asks for it."""


def summary_of(database: Database, rows: Iterable[int], documents: Sequence[str]) -> IngestSummary:
    """The rows must have been derived."""
    derived = Derived(database)
    with database.reading():
        members = {member.linked.call.id: member for member in filter(None, map(derived.member, rows))}
        imported = [Bundles(database).session_of(id) for id in documents]
    calls = whole_calls(member.linked.call for member in members.values())
    placed = [(call, place) for call in calls if (place := members[call.id].placement)]
    # As on its step, the counts of a call that was stopped are provisional, and it lacks none if it said nothing.
    billed = [
        (call, place) for call, place in placed if not place.failed and (call.reply or not place.cancelled)
    ]
    counts = [Usage() if place.cancelled else call.usage for call, place in billed]
    return IngestSummary(
        calls=len(placed),
        failed_calls=sum(place.failed for _, place in placed),
        incomplete_calls=sum(
            call.partial or (call.cut_short and not place.cancelled) for call, place in placed
        ),
        prompt_tokens=total(*(usage.prompt_tokens for usage in counts)),
        completion_tokens=total(*(usage.completion_tokens for usage in counts)),
        uncounted_calls=sum(None in (usage.prompt_tokens, usage.completion_tokens) for usage in counts),
        session_ids=list(dict.fromkeys([*(place.session for _, place in placed), *imported])),
        documents=len(documents),
    )
