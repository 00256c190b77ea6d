"""Filters and sums, as the cluster is asked for them."""

import math
from collections import defaultdict
from collections.abc import Iterator
from datetime import datetime

import msgspec

from witty_insight.fleet.cluster import Cluster
from witty_insight.fleet.mappings import LONGEST_KEYWORD
from witty_insight.fleet.tags import condition
from witty_insight.insights.usage import added, dearest_first
from witty_insight.model.counts import BUCKET_SECONDS, UNTAGGED, ByTag, Counts, Dimension
from witty_insight.model.filters import Filters, whole_name
from witty_insight.model.group import Group, timestamp_of
from witty_insight.model.json_text import Json
from witty_insight.model.tags import TagFilter, value_of

_FRACTIONAL = ("cost_usd", "duration_ms", "first_token_ms")
_SUMS = {name: {"stats": {"field": f"counts.{name}"}} for name in Counts._fields}


def all_of(*conditions: Json) -> Json:
    return {"bool": {"filter": conditions}}


def term(field: str, value: object) -> Json:
    return {"term": {field: value}}


def matching(type: str, filters: Filters, *more: Json) -> Json:
    conditions = [term("type", type), *more, *map(condition, filters.tags)]
    conditions += [term("session", filters.session)] if filters.session else []
    conditions += [term("has_errors", True)] if filters.errors else []
    conditions += [{"bool": {"must_not": {"terms": {"session": filters.without}}}}] if filters.without else []
    for field in ("agent", "model", "host", "project"):
        if whole := whole_name(getattr(filters, field)):
            conditions.append(term(field, whole[:LONGEST_KEYWORD]))
        elif part := getattr(filters, field)[:200]:
            conditions.append({"regexp": {field: f".*{''.join(map(_in_any_case, part))}.*"}})
    return all_of(*conditions, *({"range": bounds} for bounds in _time_bounds(type, filters)))


def _in_any_case(char: str) -> str:
    """The cluster itself ignores the case of ASCII only. In its patterns, \\d is any digit, and \\. a dot."""
    cases = {one for one in (char, char.lower(), char.upper()) if len(one) == 1}
    return f"[{''.join(sorted(cases))}]" if char.isalnum() else f"\\{char}"


def _time_bounds(type: str, filters: Filters) -> Iterator[Json]:
    is_sum = type in ("calls", "tool")
    last, first = ("at", "at") if type == "finding" else ("ended", "started")
    if since := filters.since:
        yield (
            {"bucket": {"gt": int(since.timestamp()) - BUCKET_SECONDS}}
            if is_sum
            else {last: {"gte": timestamp_of(since)}}
        )
    if until := filters.until:
        yield (
            {"bucket": {"lt": math.ceil(until.timestamp())}}
            if is_sum
            else {first: {"lt": timestamp_of(until)}}
        )


def counts(cluster: Cluster, by: Dimension | ByTag, filters: Filters) -> list[tuple[str, Counts]]:
    """In the order that a SQLite store gives."""
    if isinstance(by, ByTag):
        return _counts_by_tag(cluster, by.key, filters)
    fields = {"day": ["bucket"], "session": ["started", "session"]}.get(by, [by])
    query = matching("tool" if by == "tool" else "calls", filters)
    found: dict[str, list[Counts]] = defaultdict(list)
    for bucket in cluster.buckets("summaries", query, fields, _SUMS, filters.session):
        key = bucket["key"][fields[-1]]
        # The cluster sums quarters of an hour, since it does not know the reader's time zone.
        found[str(datetime.fromtimestamp(key).date()) if by == "day" else key or "(unknown)"].append(
            _counts(bucket)
        )
    rows = [(key, added(sums)) for key, sums in found.items()]
    return rows if by in ("day", "session") else sorted(rows, key=dearest_first)


def _counts_by_tag(cluster: Cluster, key: str, filters: Filters) -> list[tuple[str, Counts]]:
    tagged = matching(
        "session", Filters(session=filters.session, tags=(*filters.tags, TagFilter(key.casefold())))
    )
    sessions = (msgspec.json.decode(hit["data"], type=Group) for hit in cluster.hits(tagged, [{"id": "asc"}]))
    values = {session.id: value_of(session.tags, key) for session in sessions}
    found: dict[str, list[Counts]] = defaultdict(list)
    for session, sums in counts(cluster, "session", filters):
        found[values.get(session) or UNTAGGED].append(sums)
    return sorted(((value, added(sums)) for value, sums in found.items()), key=dearest_first)


def by_agent_and_model(cluster: Cluster) -> list[tuple[str, str, Counts]]:
    sums = _SUMS | {"first": {"min": {"field": "bucket"}}}
    buckets = cluster.buckets("summaries", term("type", "calls"), ["agent", "model"], sums)
    ordered = sorted(buckets, key=lambda bucket: bucket["first"]["value"])
    return [(bucket["key"]["agent"], bucket["key"]["model"], _counts(bucket)) for bucket in ordered]


def _counts(bucket: Json) -> Counts:
    return Counts._make(
        (float if name in _FRACTIONAL else round)(bucket[name]["sum"]) if bucket[name]["count"] else default
        for name, default in Counts._field_defaults.items()
    )
