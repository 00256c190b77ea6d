"""A fleet, as `query.Queries` reads it."""

import base64
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from itertools import islice
from typing import TYPE_CHECKING

import msgspec

from witty_insight.atif import reading
from witty_insight.errors import WittyError
from witty_insight.fleet import parts, queries
from witty_insight.fleet.cluster import Cluster, Unavailable
from witty_insight.fleet.queries import all_of, matching, term
from witty_insight.fleet.shipment import SESSION_KEY
from witty_insight.model.call import Kind
from witty_insight.model.counts import ByTag, Counts, Dimension, Totals
from witty_insight.model.exchange import Exchange
from witty_insight.model.filters import Filters
from witty_insight.model.finding import Finding
from witty_insight.model.group import Group, session_id_of
from witty_insight.model.imported import Imported
from witty_insight.model.json_text import Json
from witty_insight.model.message import digest
from witty_insight.model.placement import parse_id
from witty_insight.model.recording import Recording
from witty_insight.model.trajectory import OutOfOrder
from witty_insight.pricing.prices import Prices
from witty_insight.trajectory.assembly import Followed

if TYPE_CHECKING:
    from witty_insight.atif.bundle import Bundle

_PARTS_A_REQUEST = 500
_MOST_WORDS = 16
_LONGEST_ID = 1000
_read_group = msgspec.json.Decoder(Group).decode


class FleetReader:
    def __init__(self, url: str, prices: Prices) -> None:
        self._cluster, self._prices = Cluster(url), prices
        self._last_head: tuple[str, Json] = ("", {})
        if self._cluster.identity() is None:
            raise WittyError(
                f"nothing has been shipped to {self._cluster.address}; check the URL and its prefix"
            )

    def reading(
        self, *, indexed: bool = False, polling: bool = False, searching: bool = False
    ) -> AbstractContextManager[None]:
        self._last_head = ("", {})
        return nullcontext()

    def close(self) -> None:
        """The connections are kept for the next reader."""

    def version(self) -> object:
        body = {
            "size": 0,
            "query": term("type", "session"),
            "aggs": {"all": {"stats": {"field": "position"}}},
        }
        return self._cluster.search("summaries", body)["aggregations"]

    def exact(self, id: str, kind: Kind) -> Group | None:
        named = all_of(term("names", id), {"terms": {"type": [kind, "session"]}})
        found = self._groups({"bool": {"should": [term("id", id), named]}}, limit=100)
        found.sort(key=lambda group: (group.kind != kind, group.id != id))
        if found or not (parsed := parse_id(id)):
            return next(iter(found), None)
        # It is an id that was listed before two groups became one.
        pages = self._cluster.buckets("parts", term("call_ids", parsed[1]), ["session"], {})
        for session in self._groups(
            all_of(term("type", "session"), {"terms": {"id": [page["key"]["session"] for page in pages]}})
        ):
            for step in self.follow(session).trajectory.calls:
                if step.call.call_id == parsed[1]:
                    ids = {"session": session.id, "trace": step.trace, "conversation": step.conversation}
                    return next(iter(self._groups(term("id", ids[parsed[0]]))), None)
        return None

    def starting_with(self, prefix: str, kind: Kind, limit: int) -> list[str]:
        ours = prefix if prefix[:2] in ("s-", "t-", "c-") else f"{kind[0]}-{prefix}"
        choices = [{"prefix": {"id": ours}}]
        choices += [all_of(term("type", kind), {"prefix": {"names": prefix}})] if kind == "session" else []
        return (
            [group.id for group in self._groups({"bool": {"should": choices}}, limit=limit)]
            if len(ours) < _LONGEST_ID
            else []
        )

    def last(self, kind: Kind) -> Group | None:
        sort = [{"ended" if kind == "session" else "started": "desc"}, {"id": "desc"}]
        return next(
            (_read_group(hit["data"]) for hit in self._cluster.hits(term("type", kind), sort, limit=1)), None
        )

    def every(self, kind: Kind) -> list[Group]:
        return self._groups(term("type", kind))

    def follow(self, group: Group, first_calls: int | None = None) -> Followed:
        if bundle := self.bundle(group):
            trajectory = bundle.trajectory(group, self._prices)
            trajectory.label(group)
        else:
            trajectory = reading.read(parts.unpack(self._head(group), self._fetch_for(group)))
        return Followed(trajectory, self.revision(group), "")

    def advance(self, followed: Followed) -> None:
        """A fleet has whole documents, so one that has changed is read again."""
        group = self.exact(followed.trajectory.id, followed.trajectory.kind)
        if group is None or self.revision(group) != followed.revision:
            raise OutOfOrder

    def revision(self, group: Group) -> int:
        return abs(digest(repr(group)))

    def bundle(self, group: Group) -> "Bundle | None":
        if "files" not in (head := self._head(group)):
            return None
        from witty_insight.atif.bundle import Bundle

        files = parts.values(head["files"], self._fetch_for(group))
        return Bundle(session_id_of(group), msgspec.convert(files, list[Imported]))

    def file(self, name: str) -> bytes | None:
        for hit in self._cluster.search("parts", {"query": term("file", name), "size": 1})["hits"]["hits"]:
            (text,) = parts.read([hit["_source"]["data"]], partial(self._fetch, hit["_source"]["session"]))
            return base64.b64decode(text)
        return None

    def exchange(self, call_id: str) -> Exchange | None:
        """The traffic stays on the hosts."""
        return None

    def recording(self, group: Group) -> Recording:
        raise WittyError(
            f"a fleet holds trajectories, and their traffic stays on the host; export it on {group.host}"
        )

    def groups(
        self, kind: Kind, filters: Filters, after: Group | None, limit: int | None, *, newest_first: bool
    ) -> list[Group]:
        start = (after.started, after.id) if after else ()
        return self._groups(
            matching(kind, filters), "desc" if newest_first else "asc", start, limit, filters.session
        )

    def listed(self, group: Group) -> Group:
        return group

    def counts(self, by: Dimension | ByTag, filters: Filters) -> list[tuple[str, Counts]]:
        return queries.counts(self._cluster, by, filters)

    def findings(self, filters: Filters) -> list[Finding]:
        sort = [{field: "asc"} for field in ("started", "session", "position")]
        hits = self._cluster.hits(matching("finding", filters), sort, session=filters.session)
        return [msgspec.json.decode(hit["data"], type=Finding) for hit in hits]

    def sessions_with(self, words: list[str], filters: Filters) -> Iterator[Group]:
        """The newest sessions are tried first, since a common word is in nearly all."""
        prefixes = [{"prefix": {"words": word}} for word in sorted(set(words), key=len)[-_MOST_WORDS:]]
        having = (
            self._cluster.buckets("parts", all_of(*prefixes), ["session"], {}, filters.session)
            if words
            else iter(())
        )
        few = [bucket["key"]["session"] for bucket in islice(having, _PARTS_A_REQUEST + 1)]
        if words and len(few) <= _PARTS_A_REQUEST:
            yield from self._groups(matching("session", filters, {"terms": {"id": few}}), "desc")
            return
        after = None
        while page := self.groups("session", filters, after, _PARTS_A_REQUEST, newest_first=True):
            among = all_of({"terms": {"session": [group.id for group in page]}}, *prefixes)
            found = {
                bucket["key"]["session"] for bucket in self._cluster.buckets("parts", among, ["session"], {})
            }
            yield from (group for group in page if group.id in found)
            after = page[-1]

    def totals(self) -> Totals:
        def counted(type: str, field: str) -> Json:
            buckets = self._cluster.buckets("summaries", term("type", type), [field], {})
            return {str(bucket["key"][field]): bucket["doc_count"] for bucket in buckets}

        sessions = counted("session", "complete")
        usage = queries.by_agent_and_model(self._cluster)
        return Totals(
            usage, sum(sessions.values()), sessions.get("False", 0), counted("finding", "finding"), None
        )

    def _groups(
        self,
        query: Json,
        order: str = "asc",
        after: Sequence[str] = (),
        limit: int | None = None,
        session: str = "",
    ) -> list[Group]:
        hits = self._cluster.hits(
            query, [{"started": order}, {"id": order}], after=after, limit=limit, session=session
        )
        return [_read_group(hit["data"]) for hit in hits]

    def _head(self, group: Group) -> Json:
        if self._last_head[0] != group.id:
            key = (group.session_id, group.id) if group.session_id else (group.id, SESSION_KEY)
            (summary,) = self._cluster.get("summaries", [key])
            if summary is None:
                raise self._missing(key[0])
            self._last_head = group.id, parts.values([summary["head"]], self._fetch_for(group))[0]
        return self._last_head[1]

    def _fetch_for(self, group: Group) -> parts.Fetch:
        return partial(self._fetch, session_id_of(group))

    def _fetch(self, session: str, keys: Sequence[str]) -> dict[str, str]:
        data = {}
        for at in range(0, len(keys), _PARTS_A_REQUEST):
            asked = keys[at : at + _PARTS_A_REQUEST]
            for key, part in zip(
                asked, self._cluster.get("parts", [(session, key) for key in asked]), strict=True
            ):
                if part is None:
                    raise self._missing(session)
                data[key] = part["data"]
        return data

    def _missing(self, session: str) -> Unavailable:
        return Unavailable(
            f"the fleet lacks a part of session {session}: it has just changed or expired, or the cluster lost data; "
            "try again, or run `ship --again` on its host"
        )
