"""Brings a fleet up to a store. Parts go before the summaries that refer to them, so a reader finds all or none."""

import hashlib
import sqlite3
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

import msgspec

from witty_insight.errors import WittyError, fault
from witty_insight.fleet import bulk
from witty_insight.fleet.bulk import BulkAction, Patience
from witty_insight.fleet.cluster import Cluster
from witty_insight.fleet.shipment import SESSION_KEY, SendingHost, Shipment, Unshipped
from witty_insight.model.group import Group
from witty_insight.model.json_text import Json
from witty_insight.model.trajectory import OutOfOrder
from witty_insight.pipeline.reader import LocalReader
from witty_insight.store.derived import Derived
from witty_insight.store.shipped import Held, Shipped

_BATCH_SESSIONS = 500
_BATCH_BYTES = 16 << 20
_FOLLOWED_BYTES = 128 << 20


@dataclass
class _ShippingPlan:
    session: str
    revision: int
    held: Held
    change: Held | None
    """None if the session is gone."""
    parts: list[BulkAction] = field(default_factory=list)
    summaries: list[BulkAction] = field(default_factory=list)
    deletions: list[BulkAction] = field(default_factory=list)
    takes_over: bool = False


class _GrowingSession(NamedTuple):
    shipment: Shipment
    revision: int
    held: Held


class Shipper:
    def __init__(
        self,
        reader: LocalReader,
        cluster: Cluster,
        sender: SendingHost,
        patiently: Patience,
        tell: Callable[[str], None],
    ) -> None:
        self._reader, self._cluster, self._sender = reader, cluster, sender
        self._patiently, self._tell = patiently, tell
        self.sessions = self.documents = 0
        self.refused: dict[str, int] = {}
        """Sessions that could not be shipped whole, with their revisions. They are tried again when they change."""
        self.followed: dict[str, _GrowingSession] = {}
        """Sessions that may go on, the latest last."""
        self._weight = self._most_weight = 0

    def ship(self, fleet: str, *, polling: bool = False) -> None:
        self._most_weight = _FOLLOWED_BYTES * polling
        shipped = Shipped(self._reader.database, fleet)
        shipped.use_prices(self._reader.prices.stamp)
        with self._reader.reading(polling=polling):
            pending = [
                (id, revision) for id, revision in shipped.pending() if self.refused.get(id) != revision
            ]
        for at in range(0, len(pending), _BATCH_SESSIONS):
            plans: list[_ShippingPlan] = []
            size = 0
            for plan in self._plans(pending[at : at + _BATCH_SESSIONS], shipped):
                plans.append(plan)
                size += sum(len(action.source or b"") for action in plan.parts)
                if size > _BATCH_BYTES:
                    self._carry_out(plans, shipped)
                    plans, size = [], 0
            self._carry_out(plans, shipped)

    def _plans(self, pending: list[tuple[str, int]], shipped: Shipped) -> Iterator[_ShippingPlan]:
        # The fleet may have expired a session, or have it from another host.
        theirs = self._patiently(
            lambda: self._cluster.get("summaries", [(id, SESSION_KEY) for id, _ in pending])
        )
        for (id, revision), there in zip(pending, theirs, strict=True):
            with self._reader.database.reading():
                try:
                    plan = self._plan(id, revision, shipped, there)
                except (WittyError, sqlite3.Error):
                    raise
                except Exception as error:  # A fault of ours on one session must not keep the others back.
                    plan = self._refuse(id, revision, f"it could not be exported ({fault(error)})")
            yield from [plan] if plan else []

    def _plan(self, id: str, revision: int, shipped: Shipped, there: Json | None) -> _ShippingPlan | None:
        # A shipment gives each document once, so it can go on only if all of its last round has arrived.
        known = self._take(id)
        shipment, held = (
            (known.shipment, known.held)
            if known and shipped.is_at(id, known.revision)
            else (None, shipped.held(id))
        )
        # One that we shipped and then pruned is as good as another host's.
        is_anothers = there is not None and (there["store"] != self._sender.store or not held.summaries)
        if (ours := Derived(self._reader.database).group(id)) is None:
            # Otherwise it was pruned a moment ago, or the store is being rebuilt.
            if revision or self._reader.exact(id, "session") is None:
                return None
            gone = Held() if is_anothers else held
            return _ShippingPlan(
                id, 0, held, None, deletions=_deletions(id, gone.summaries, gone.parts | gone.retired)
            )
        if there and is_anothers:
            other = msgspec.json.decode(there["data"], type=Group)
            if (ours.started, ours.query) != (other.started, other.query):
                return self._refuse(
                    id, revision, f"the host {other.host} has shipped another session with this id"
                )
            if other.calls >= ours.calls and there["store"]:
                return _ShippingPlan(id, revision, Held(), Held())
        if there is None and held.ended == ours.ended:
            # The fleet has expired it, and it has not been resumed since.
            return _ShippingPlan(id, revision, held, Held(retired=held.retired, ended=held.ended))
        if is_anothers or there is None:
            shipment, held = None, held.in_doubt()
        plan = self._changes(id, revision, held, shipment, ours.ended)
        plan.takes_over = is_anothers
        return plan

    def _changes(
        self, id: str, revision: int, held: Held, shipment: Shipment | None, ended: str
    ) -> _ShippingPlan:
        shipment, news = self._news(id, shipment, held)
        self._keep(id, _GrowingSession(shipment, revision, held))
        digests = {key: hashlib.sha256(source).hexdigest()[:16] for key, source in news.summaries.items()}
        stale = set(filter(shipment.lacks, held.summaries))
        return _ShippingPlan(
            id,
            revision,
            held,
            Held(set(news.parts), news.retired, digests, ended, dropped=news.retired | stale),
            [BulkAction("parts", id, *part) for part in news.parts.items()],
            [
                BulkAction("summaries", id, key, source)
                for key, source in news.summaries.items()
                if digests[key] != held.summaries.get(key)
            ],
            _deletions(id, stale, filter(shipment.lacks, held.retired)),
        )

    def _news(self, id: str, shipment: Shipment | None, held: Held) -> tuple[Shipment, Unshipped]:
        if shipment:
            with suppress(OutOfOrder):
                return shipment, shipment.take_news(held.parts)
        shipment = Shipment(self._reader, id, self._sender)
        return shipment, shipment.take_news(held.parts)

    def _keep(self, id: str, new: _GrowingSession) -> None:
        """The latest session stays, however long it is."""
        if new.shipment.may_grow:
            self.followed[id], self._weight = new, self._weight + new.shipment.packer.weight
        while self._weight > self._most_weight and len(self.followed) > 1:
            self._take(next(iter(self.followed)))

    def _take(self, id: str) -> _GrowingSession | None:
        known = self.followed.pop(id, None)
        self._weight -= known.shipment.packer.weight if known else 0
        return known

    def _carry_out(self, plans: list[_ShippingPlan], shipped: Shipped) -> None:
        # Noted first: if we are killed and the session then changes, these must still be found and deleted.
        shipped.note((plan.session, 0, plan.held, _in_doubt(plan)) for plan in plans)
        whole = self._send(plans, lambda plan: plan.parts)
        for plan in (plan for plan in whole if plan.takes_over):
            self._patiently(self._cluster.refresh)
            self._patiently(partial(self._cluster.delete, "summaries", {"term": {"session": plan.session}}))
        whole = self._send(whole, lambda plan: plan.summaries)
        # A session that became part of another stays until nothing keeps that one out.
        whole = self._send(
            [plan for plan in whole if plan.change is not None or not self.refused],
            lambda plan: plan.deletions,
        )
        shipped.note((plan.session, plan.revision, plan.held, plan.change) for plan in whole)
        self.sessions += sum(bool(plan.summaries) for plan in whole)

    def _send(
        self, plans: list[_ShippingPlan], actions_of: Callable[[_ShippingPlan], list[BulkAction]]
    ) -> list[_ShippingPlan]:
        """Returns the plans of which all was acknowledged."""
        actions = [action for plan in plans for action in actions_of(plan)]
        rejected = bulk.send(self._cluster, actions, self._patiently)
        self.documents += len(actions) - len(rejected)
        causes = {
            action.session: f"the cluster rejected its document {action.key} ({cause})"
            for action, cause in rejected.items()
        }
        for plan in plans:
            self.refused.pop(plan.session, None)
            if plan.session in causes:
                self._refuse(plan.session, plan.revision, causes[plan.session])
        return [plan for plan in plans if plan.session not in causes]

    def _refuse(self, id: str, revision: int, cause: str) -> _ShippingPlan | None:
        self.refused[id] = revision
        self._tell(f"session {id} is not shipped, as {cause}")
        return None


def _in_doubt(plan: _ShippingPlan) -> Held:
    touched = (action.key for action in plan.summaries + plan.deletions if action.name == "summaries")
    parts = plan.held.retired | {action.key for action in plan.parts}
    return Held(retired=parts, summaries=dict.fromkeys(touched, ""), ended=plan.held.ended)


def _deletions(session: str, summaries: Iterable[str], parts: Iterable[str]) -> list[BulkAction]:
    return [BulkAction("summaries", session, key, None) for key in summaries] + [
        BulkAction("parts", session, key, None) for key in parts
    ]
