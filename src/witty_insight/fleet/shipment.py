"""All that the cluster should hold of one session."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

from msgspec.structs import replace

from witty_insight.fleet.mappings import LONGEST_KEYWORD
from witty_insight.fleet.parts import Packer
from witty_insight.fleet.tags import keywords
from witty_insight.model.counts import Indexed
from witty_insight.model.finding import in_order
from witty_insight.model.group import Group
from witty_insight.model.json_text import Json, dumps
from witty_insight.model.step import images_of
from witty_insight.pipeline.reader import LocalReader
from witty_insight.store.derived import Derived

SESSION_KEY = "session"


class SendingHost(NamedTuple):
    host: str
    store: str
    """Lasts when the host is renamed."""


class Shipment(NamedTuple):
    parts: dict[str, Json | None]
    summaries: dict[str, Json]


def shipment(
    reader: LocalReader, indexed: Indexed, sender: SendingHost, is_sent: Callable[[str], bool]
) -> Shipment:
    """Runs while the reader is reading."""
    session = indexed.groups[0].group
    packer = Packer(session.id, is_sent)
    heads = _pack(reader, packer, [listed.group for listed in indexed.groups])
    names = Derived(reader.database).names_in(session.id)
    summaries = dict(_sums(indexed))
    for group, models, has_errors in indexed.groups:
        summaries[SESSION_KEY if group is session else group.id] = {
            "type": group.kind,
            "id": group.id,
            "names": [name for name in names.get(group.id, []) if len(name) <= LONGEST_KEYWORD],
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
            "head": heads[group.id],
            "data": dumps(replace(group, host=sender.host)),
        }
    common = {
        "session": session.id,
        "host": sender.host,
        "project": _short(session.project or ""),
        "tags": keywords(session.tags or {}),
    }
    return Shipment(packer.parts, {key: summary | common for key, summary in summaries.items()})


def _pack(reader: LocalReader, packer: Packer, groups: list[Group]) -> dict[str, str]:
    if bundle := reader.bundle(groups[0]):
        files = list(bundle.files.values())
        media = {target for file in files for target in file.links.values() if "." in target}
        ordered = [replace(file, repeated_calls=sorted(file.repeated_calls)) for file in files]
        heads = dict.fromkeys((group.id for group in groups), packer.imported(ordered, bundle.steps))
    else:
        heads = {
            group.id: packer.document(reader.with_token_ids(reader.follow(group).trajectory))
            for group in groups
        }
        steps = reader.follow(groups[0]).trajectory.steps
        bodies = (body for step in steps for body in (step.message, *(use.result for use in step.uses)))
        media = {path.removeprefix("images/") for body in bodies for path in images_of(body)}
    for name in media:
        if (data := reader.file(name)) is not None:
            packer.file(name, data)
    return heads


def _sums(indexed: Indexed) -> Iterator[tuple[str, Json]]:
    """Each has what the filters ask of its session, since the cluster cannot join."""
    session, models, has_errors = indexed.groups[0]
    of_session = {"started": session.started, "agent": _short(session.agent), "has_errors": has_errors}
    for at, (bucket, model, tool, role, counts) in enumerate(
        sorted(indexed.tallies, key=lambda one: one[:4])
    ):
        names = {"model": _short(model), "tool": _short(tool), "role": _short(role)}
        own = {"bucket": bucket, **names, "counts": counts._asdict()}
        yield f"tally-{at}", {"type": "tool" if tool else "calls", **of_session, **own}
    for at, finding in enumerate(in_order(indexed.findings)):
        own = {"finding": finding.kind, "at": finding.timestamp, "position": at, "data": dumps(finding)}
        yield f"finding-{at}", {"type": "finding", "model": sorted(map(_short, models)), **of_session, **own}


def _short(name: str) -> str:
    return name[:LONGEST_KEYWORD]
