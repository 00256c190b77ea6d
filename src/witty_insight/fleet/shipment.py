"""All that the cluster should hold of one session, kept up to date as the session grows."""

from collections.abc import Callable, Collection, Iterator
from functools import partial
from typing import Any, NamedTuple

import msgspec
from msgspec.structs import replace

from witty_insight.fleet.documents import PackedDocuments
from witty_insight.fleet.mappings import LONGEST_KEYWORD
from witty_insight.fleet.parts import Packer
from witty_insight.fleet.tags import keywords
from witty_insight.insights.examination import Examination
from witty_insight.model.counts import Indexed, Listed, Tally
from witty_insight.model.finding import Finding, in_order
from witty_insight.model.json_text import Json, dumps
from witty_insight.model.trajectory import Change, OutOfOrder
from witty_insight.pipeline.reader import LocalReader
from witty_insight.store.derived import Derived

SESSION_KEY = "session"

_Recipe = tuple[Callable[..., Json], tuple[Any, ...]]
"""A function that makes a summary, with its arguments. The summary is made again when these change."""


class SendingHost(NamedTuple):
    host: str
    store: str
    """Lasts when the host is renamed."""


class Unshipped(NamedTuple):
    parts: dict[str, bytes]
    """The sources of those that were not sent, by their keys."""
    summaries: dict[str, bytes]
    """The sources of those that may have changed."""
    retired: set[str]
    """The parts that were sent and are no longer needed."""


class Shipment:
    def __init__(self, reader: LocalReader, session: str, sender: SendingHost) -> None:
        self._reader, self._id, self._sender = reader, session, sender
        self._derived, self.packer = Derived(reader.database), Packer(session)
        self._documents: PackedDocuments | None = None
        self._examination: Examination | None = None
        self._groups: dict[str, Listed] = {}
        self._tallies: dict[tuple[object, ...], Tally] = {}
        self._findings: dict[str, list[Finding]] = {}
        self._recipes: dict[str, _Recipe] = {}
        self._common: Json = {}

    @property
    def may_grow(self) -> bool:
        return bool(self._documents and not self._documents.followed.trajectory.has_ended)

    def lacks(self, key: str) -> bool:
        return key not in self._recipes and key not in self.packer.needed

    def take_news(self, sent: Collection[str]) -> Unshipped:
        """Runs while the reader is reading. After OutOfOrder, this shipment is of no more use."""
        packer = self.packer
        packer.sent, packer.released = sent, set(() if self._groups else sent)
        indexed = self._advance() if self._groups else self._begin()
        self._groups.update((listed.group.id, listed) for listed in indexed.groups)
        self._tallies.update((tally[:4], tally) for tally in indexed.tallies)
        self._findings = {key: found for key, found in (self._findings | indexed.findings).items() if found}
        parts = {key: msgspec.json.encode(packer.unsent.pop(key)) for key in list(packer.unsent)}
        return Unshipped(parts, self._summaries(), set(filter(self.lacks, packer.released)))

    def _begin(self) -> Indexed:
        indexed, followed, self._examination = self._reader.examined(self._id)
        assert indexed
        session = indexed.groups[0].group
        if bundle := self._reader.bundle(session):
            files = [
                replace(file, repeated_calls=sorted(file.repeated_calls)) for file in bundle.files.values()
            ]
            self.packer.imported((listed.group.id for listed in indexed.groups), files, bundle.steps)
            for name in {target for file in files for target in file.links.values() if "." in target}:
                self.packer.file(name, self._reader.file)
        else:
            followed = followed or self._reader.follow(session)
            self._documents = PackedDocuments(self._reader, followed, self.packer)
            self._documents.add(Change(followed.trajectory.steps, [], [], []), indexed.costs)
        return indexed

    def _advance(self) -> Indexed:
        if not (self._documents and self._examination):
            raise OutOfOrder
        if not (change := self._reader.advance(self._documents.followed)):
            return Indexed([], [], {})
        self._examination.add(change)
        indexed = self._examination.take_changes(partial(self._derived.group_in, self._id))
        self._documents.add(change, indexed.costs)
        return indexed

    def _summaries(self) -> dict[str, bytes]:
        session = self._groups[self._id].group
        common = {
            "session": session.id,
            "host": self._sender.host,
            "project": _short(session.project or ""),
            "tags": keywords(session.tags or {}),
        }
        known = self._recipes if common == self._common else {}
        self._recipes, self._common = dict(self._all_recipes()), common
        return {
            key: msgspec.json.encode(recipe[0](*recipe[1]) | common)
            for key, recipe in self._recipes.items()
            if recipe != known.get(key)
        }

    def _all_recipes(self) -> Iterator[tuple[str, _Recipe]]:
        """Sums and findings have what the filters ask of their session, since the cluster cannot join."""
        session, models, has_errors = self._groups[self._id]
        of_session = {"started": session.started, "agent": _short(session.agent), "has_errors": has_errors}
        with_models = {"model": sorted(map(_short, models)), **of_session}
        for at, key in enumerate(sorted(self._tallies)):
            yield f"tally-{at}", (_tally, (self._tallies[key], of_session))
        for at, finding in enumerate(in_order(self._findings)):
            yield f"finding-{at}", (_finding, (finding, at, with_models))
        names, heads = self._derived.names_in(self._id), self.packer.heads
        for id, listed in self._groups.items():
            yield (
                SESSION_KEY if id == self._id else id,
                (_group, (listed, names.get(id, []), heads[id], self._sender)),
            )


def _group(listed: Listed, names: list[str], head: str, sender: SendingHost) -> Json:
    group, models, has_errors = listed
    return {
        "type": group.kind,
        "id": group.id,
        "names": [name for name in names if len(name) <= LONGEST_KEYWORD],
        "started": group.started,
        "ended": group.ended,
        "agent": _short(group.agent),
        "model": sorted(map(_short, models)),
        "pod": group.pod,
        "namespace": group.namespace,
        "has_errors": has_errors,
        "complete": group.complete,
        "position": group.calls + (group.steps or 0),
        "store": sender.store,
        "head": head,
        "data": dumps(replace(group, host=sender.host)),
    }


def _tally(tally: Tally, of_session: Json) -> Json:
    names = {"model": _short(tally.model), "tool": _short(tally.tool), "role": _short(tally.role)}
    own = {"bucket": tally.bucket, **names, "counts": tally.counts._asdict()}
    return {"type": "tool" if tally.tool else "calls", **of_session, **own}


def _finding(finding: Finding, position: int, of_session: Json) -> Json:
    own = {"finding": finding.kind, "at": finding.timestamp, "position": position, "data": dumps(finding)}
    return {"type": "finding", **of_session, **own}


def _short(name: str) -> str:
    return name[:LONGEST_KEYWORD]
