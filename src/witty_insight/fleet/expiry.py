"""Deletes old sessions from a fleet."""

from collections.abc import Iterator
from datetime import datetime

import msgspec

from witty_insight.errors import WittyError
from witty_insight.fleet import bulk
from witty_insight.fleet.bulk import BulkAction, Patience
from witty_insight.fleet.cluster import Cluster
from witty_insight.fleet.queries import all_of, term
from witty_insight.fleet.shipment import SESSION_KEY
from witty_insight.model.group import timestamp_of
from witty_insight.model.json_text import Json

_BATCH = 500


def idle_since(cluster: Cluster, moment: datetime) -> Iterator[list[Json]]:
    """The summaries of those sessions, in batches."""
    query = all_of(term("type", "session"), {"range": {"ended": {"lt": timestamp_of(moment)}}})
    after: list[str] = []
    while batch := list(cluster.hits(query, [{"id": "asc"}], after=after, limit=_BATCH)):
        yield batch
        after = [batch[-1]["id"]]


def expire(cluster: Cluster, sessions: list[Json], patiently: Patience) -> None:
    """A session's own summary goes last, so that a run which is killed is finished by the next."""
    # Until then it is no store's, and a host on which it is resumed sends all of it.
    disowned = [
        BulkAction("summaries", one["id"], SESSION_KEY, msgspec.json.encode(one | {"store": ""}))
        for one in sessions
    ]
    if rejected := bulk.send(cluster, disowned, patiently):
        raise WittyError(f"the cluster rejected a change ({next(iter(rejected.values()))})")
    cluster.refresh()
    theirs = {"terms": {"session": [one["id"] for one in sessions]}}
    cluster.delete("parts", theirs)
    cluster.delete("summaries", {"bool": {"filter": theirs, "must_not": term("type", "session")}})
    cluster.delete("summaries", theirs)
