"""What the calls that one recorder has stored cost. A session may hold the calls of others too."""

from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from witty_insight.model.step import COST_DIGITS, total_cost
from witty_insight.pipeline.indexing import Indexer
from witty_insight.store.database import Database
from witty_insight.store.derived import Derived


class Spend(NamedTuple):
    usd: float = 0
    unpriced_calls: int = 0
    is_under_plan: bool = False


def spend_on(database: Database, indexer: Indexer, rows: Iterable[int]) -> Spend:
    """The rows must have been derived. It runs while reading."""
    derived, own = Derived(database), defaultdict(set)
    for member in filter(None, map(derived.member, rows)):
        own[member.session].add(member.linked.call.id)
    parts = []
    for id, calls in own.items():
        if (listed := indexer.index.group(id)) and listed.calls == len(calls):
            parts.append(Spend(listed.cost_usd or 0, listed.unpriced_calls, bool(listed.plan_calls)))
        elif group := derived.group(id):
            steps = [
                one for one in indexer.reader.follow(group).trajectory.calls if one.call.call_id in calls
            ]
            unpriced, is_under_plan = (
                sum(one.is_unpriced for one in steps),
                any(one.call.quota for one in steps),
            )
            parts.append(Spend(total_cost(steps) or 0, unpriced, is_under_plan))
    return Spend(
        round(sum(one.usd for one in parts), COST_DIGITS),
        sum(one.unpriced_calls for one in parts),
        any(one.is_under_plan for one in parts),
    )
