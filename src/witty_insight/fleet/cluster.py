"""Requests to the cluster. An answer is whole, or it is an error."""

import base64
import logging
import os
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import Any

import msgspec

from witty_insight.errors import StoreError, WittyError
from witty_insight.fleet import address, mappings
from witty_insight.fleet.address import FleetAddress
from witty_insight.fleet.mappings import Name
from witty_insight.model.json_text import Json, as_dict

try:
    import opensearchpy
except ImportError:
    raise WittyError("a fleet needs the [fleet] extra: in the clone, run pip install '.[fleet]'") from None

PAGE = 1000
RAISE_LIMIT = "raise its http.max_content_length, or the limit of the gateway before it"
_TIMEOUT_SECONDS = 60


class Unavailable(StoreError):
    """It may pass."""


class RequestTooLarge(WittyError):
    """The cluster, or a gateway before it, takes no request of this size."""


@lru_cache(maxsize=4)
def _client(
    where: FleetAddress, credentials: bytes | None, authorities: str | None
) -> opensearchpy.OpenSearch:
    # Its log repeats requests, and a traceback for each failure.
    logging.getLogger("opensearch").disabled = True
    return opensearchpy.OpenSearch(
        [{"host": where.host, "port": where.port, "use_ssl": where.is_tls}],
        ssl_context=address.trust(authorities) if where.is_tls else None,
        headers={"authorization": f"Basic {base64.b64encode(credentials).decode()}"} if credentials else None,
        timeout=_TIMEOUT_SECONDS,
        max_retries=0,
        pool_maxsize=16,
    )


class Cluster:
    def __init__(self, url: str) -> None:
        self.address = address.parse(url)
        self._client = _client(
            self.address, address.credentials(self.address), os.environ.get("WITTY_INSIGHT_FLEET_CA")
        )

    def alias(self, name: Name) -> str:
        return f"{self.address.prefix}-{name}"

    def request(
        self, method: str, path: str, body: object = None, allow: Sequence[int] = (), **query: object
    ) -> Json:
        """A status in `allow` gives an empty answer."""
        data = body if body is None or isinstance(body, bytes) else msgspec.json.encode(body)
        try:
            answer = self._client.transport.perform_request(method, path, params=query, body=data)
        except opensearchpy.SSLError:
            raise WittyError(
                f"TLS with {self.address} failed: check that it speaks https, and that its certificate has this "
                "host's name and an authority that is trusted, or in the file that WITTY_INSIGHT_FLEET_CA names"
            ) from None
        except opensearchpy.ConnectionError:
            raise Unavailable(
                f"cannot reach {self.address}: check the URL, and that the cluster is up"
            ) from None
        except opensearchpy.TransportError as error:
            if error.status_code in allow:
                return {}
            raise self._failure(error) from None
        except opensearchpy.SerializationError:
            answer = None
        if not isinstance(answer, dict):
            raise WittyError(f"{self.address} does not answer as OpenSearch does; check the URL")
        return answer

    def identity(self) -> str | None:
        """Another one once the indexes are made anew. None if there are none."""
        names: tuple[Name, ...] = ("summaries", "parts")
        indexes = [
            next(iter(self.request("GET", f"/{self.alias(name)}", allow=[404]).values()), None)
            for name in names
        ]
        for index in filter(None, indexes):
            version = as_dict(as_dict(as_dict(index).get("mappings")).get("_meta")).get("witty_insight")
            if version is None:
                raise WittyError(
                    f"the indexes at {self.address} are another program's; choose another prefix"
                )
            if version > mappings.VERSION:
                raise WittyError(f"the fleet at {self.address} has format {version}; upgrade witty-insight")
        return (
            " ".join(as_dict(index)["settings"]["index"]["uuid"] for index in indexes)
            if all(indexes)
            else None
        )

    def create(self, shards: int) -> str:
        """Makes the indexes that are missing, which another host may be doing too."""
        if identity := self.identity():
            self._add_new_fields()
            return identity
        names: tuple[Name, ...] = ("parts", "summaries")
        for name in names:
            index, definition = (
                f"{self.alias(name)}-v{mappings.VERSION}",
                mappings.definition(name, self.alias(name), shards),
            )
            try:
                self.request("PUT", f"/{index}", definition)
            except WittyError:
                if not self.request("GET", f"/{index}", allow=[404]):
                    raise
        if identity := self.identity():
            return identity
        raise WittyError(f"the indexes at {self.address} could not be made; choose another prefix")

    def _add_new_fields(self) -> None:
        """An index that an earlier release made refuses the fields that it does not know."""
        path = f"/{self.alias('summaries')}"
        for index in self.request("GET", path).values():
            known, wanted = index["mappings"]["properties"], mappings.SUMMARIES
            new_counts = wanted["counts"]["properties"].keys() - known["counts"]["properties"].keys()
            if new_counts or wanted.keys() - known.keys():
                self.request("PUT", f"{path}/_mapping", {"properties": wanted})

    def refresh(self, seconds: float = _TIMEOUT_SECONDS) -> None:
        path = f"/{self.alias('parts')},{self.alias('summaries')}/_refresh"
        if self.request("POST", path, request_timeout=seconds)["_shards"]["failed"]:
            raise self.partial()

    def search(self, name: Name, body: Json, session: str = "") -> Json:
        routing = {"routing": session} if session else {}
        path = f"/{self.alias(name)}/_search"
        answer = self.request(
            "POST",
            path,
            body | {"track_total_hits": False},
            (),
            allow_partial_search_results="false",
            **routing,
        )
        if answer["timed_out"] or answer["_shards"]["successful"] < answer["_shards"]["total"]:
            raise self.partial()
        return answer

    def hits(
        self,
        query: Json,
        sort: Sequence[Json],
        *,
        after: Sequence[object] = (),
        limit: int | None = None,
        session: str = "",
    ) -> Iterator[Json]:
        """Summaries, however many. No two may sort alike."""
        while size := PAGE if limit is None else min(PAGE, limit):
            body = {"query": query, "sort": sort, "size": size} | ({"search_after": after} if after else {})
            page = self.search("summaries", body, session)["hits"]["hits"]
            yield from (hit["_source"] for hit in page)
            if len(page) < size:
                return
            after, limit = page[-1]["sort"], limit and limit - size

    def buckets(
        self, name: Name, query: Json, fields: Sequence[str], sums: Json, session: str = ""
    ) -> Iterator[Json]:
        composite: Json = {
            "size": PAGE,
            "sources": [{field: {"terms": {"field": field, "missing_bucket": True}}} for field in fields],
        }
        while True:
            body = {"query": query, "size": 0, "aggs": {"by": {"composite": composite, "aggs": sums}}}
            page = self.search(name, body, session)["aggregations"]["by"]
            yield from page["buckets"]
            if len(page["buckets"]) < PAGE:
                return
            composite["after"] = page["after_key"]

    def get(self, name: Name, keys: Sequence[tuple[str, str]]) -> list[Json | None]:
        """By session and key. It sees what no refresh has shown yet."""
        docs = [{"_id": f"{session}:{key}", "routing": session} for session, key in keys]
        found = self.request("POST", f"/{self.alias(name)}/_mget", {"docs": docs})["docs"] if docs else []
        if len(found) < len(docs) or any("error" in one for one in found):
            raise self.partial()
        return [one.get("_source") for one in found]

    def delete(self, name: Name, query: Json) -> None:
        while True:
            # In steps, so that none outlasts a request.
            answer = self.request(
                "POST",
                f"/{self.alias(name)}/_delete_by_query",
                {"query": query, "max_docs": 50_000},
                refresh="true",
                conflicts="proceed",
            )
            if answer["timed_out"] or answer["failures"]:
                raise self.partial()
            if not answer["total"]:
                return

    def partial(self) -> Unavailable:
        return Unavailable(
            f"the cluster at {self.address} answered only in part; check its health, and try again"
        )

    def _failure(self, error: Any) -> WittyError:
        status, cause = error.status_code, str(error.error)
        # Anything but the name of an error could be a proxy's page, which may repeat our headers.
        named = f"{status}, {cause}" if cause.isidentifier() and cause.endswith("_exception") else status
        if status in (408, 429) or status >= 500 or cause == "cluster_block_exception":
            return Unavailable(f"the cluster at {self.address} cannot answer now ({named}); check its health")
        if status == 413:
            return RequestTooLarge(
                f"the cluster at {self.address} refused a request as too large (413); {RAISE_LIMIT}"
            )
        if status in (401, 403):
            return address.refused(self.address)
        return WittyError(f"the cluster at {self.address} refused a request ({named}); check the URL")
