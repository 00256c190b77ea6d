"""Sums over exactly the period that was asked for.

The index has sums for each quarter of an hour. The few sessions that ran in the rest of the period's first or last
quarter are left out of those, and counted call by call.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime, timedelta

from msgspec.structs import replace

from witty_insight.insights.examination import Examination
from witty_insight.insights.usage import Tallies, added, dearest_first
from witty_insight.model.counts import (
    BUCKET_SECONDS,
    UNKNOWN_PROJECT,
    UNTAGGED,
    ByTag,
    Counts,
    Dimension,
    Tally,
)
from witty_insight.model.filters import Filters, name_passes
from witty_insight.model.group import Group
from witty_insight.model.tags import value_of
from witty_insight.paths import this_host
from witty_insight.pricing.prices import Prices
from witty_insight.query.reader import Reader

Rows = list[tuple[str, Counts]]


def exact_counts(
    reader: Reader, prices: Prices, dimensions: Sequence[Dimension | ByTag], filters: Filters
) -> list[Rows]:
    """The rows for each dimension. Days and sessions come oldest first, and the rest by cost."""

    def sessions(which: Filters) -> list[Group]:
        return reader.groups("session", which, None, None, newest_first=False)

    near = {one.id: one for margin in _margins(filters) for one in sessions(margin)}
    tallies = [(one, tally) for one in near.values() for tally in _tallies(reader, prices, one, filters)]
    tables = []
    for by in dimensions:
        rows = reader.counts(by, replace(filters, without=tuple(near)))
        if tallies:
            sums = defaultdict(list, {key: [counts] for key, counts in rows})
            for session, tally in tallies:
                if bool(tally.tool) == (by == "tool"):
                    sums[_key(by, session, tally)].append(tally.counts)
            keys = [one.id for one in sessions(filters)] if by == "session" else sorted(sums)
            rows = [(key, added(sums[key])) for key in keys if key in sums]
            if by not in ("day", "session"):
                rows.sort(key=dearest_first)
        tables.append(rows)
    return tables


def _margins(filters: Filters) -> Iterator[Filters]:
    """The stretches that share a quarter of an hour with the period, and are not in it."""
    if (since := filters.since) and (past := _past_quarter(since)):
        yield replace(filters, since=since - past, until=since)
    if (until := filters.until) and (past := _past_quarter(until)):
        rest = min(timedelta(seconds=BUCKET_SECONDS) - past, datetime.max.replace(tzinfo=UTC) - until)
        yield replace(filters, since=until, until=until + rest)


def _past_quarter(moment: datetime) -> timedelta:
    return (moment - datetime.fromtimestamp(0, UTC)) % timedelta(seconds=BUCKET_SECONDS)


def _tallies(reader: Reader, prices: Prices, session: Group, filters: Filters) -> list[Tally]:
    def overlaps(start: datetime, end: datetime) -> bool:
        return (not filters.since or end >= filters.since) and (not filters.until or start < filters.until)

    # One that could not be examined is in no sum.
    if session.findings is None or not overlaps(
        *map(datetime.fromisoformat, (session.started, session.ended))
    ):
        return []
    tallies = Tallies(lambda step: overlaps(step.time, step.time))
    Examination(reader.follow(session).trajectory, prices, tallies=tallies)
    return [tally for tally in tallies.changes() if name_passes(tally.model, filters.model)]


def _key(by: Dimension | ByTag, session: Group, tally: Tally) -> str:
    if isinstance(by, ByTag):
        return value_of(session.tags, by.key) or UNTAGGED
    return {
        "session": session.id,
        "agent": session.agent,
        "host": session.host or this_host(),
        "project": session.project or UNKNOWN_PROJECT,
        "role": tally.role,
        "model": tally.model,
        "tool": tally.tool,
        "day": str(datetime.fromtimestamp(tally.bucket).date()),
    }[by]
