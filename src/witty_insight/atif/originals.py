"""Imported documents on their way out again, with their steps as they came."""

import posixpath
from collections.abc import Iterator

from witty_insight.atif import versions, walk
from witty_insight.atif.bundle import Bundle, own_name, stated_tags
from witty_insight.atif.totals import final_metrics
from witty_insight.model.group import Group
from witty_insight.model.imported import Imported
from witty_insight.model.json_text import Json, as_dict
from witty_insight.model.tags import Tags


def original(bundle: Bundle, group: Group, version: str, tags: Tags | None = None) -> Json:
    """A session is its first file. A trace or conversation is its share of the file in which it begins."""
    members = bundle.members(group.id)
    piece = bundle.places[members[0]].piece
    own = [at for at in members if bundle.places[at].piece is piece]
    document = dict(piece.original)
    if len(own) < len(document["steps"]):
        document = _share(document, [bundle.places[at].index for at in own])
        kept = {id(one) for _, one in walk.family(document) if version != "1.6"}
        below = [
            step
            for step, place in zip(bundle.steps, bundle.places, strict=True)
            if id(place.piece.original) in kept
        ]
        document["final_metrics"] = final_metrics([bundle.steps[at] for at in own], below)
    if (name := own_name(document)) not in ("", group.id):
        document["extra"] = as_dict(document.get("extra")) | {"imported_session_id": name}
    if tags is not None and tags != stated_tags(document):
        document["extra"] = _retagged(document, tags)
    return versions.in_version(document | {"session_id": group.id}, version)


def _retagged(document: Json, tags: Tags) -> Json:
    """Another producer may use the name in its own way, and what it wrote there is kept."""
    extra = as_dict(document.get("extra"))
    is_foreign = extra.get("tags", {}) != stated_tags(document)
    return extra | ({"imported_tags": extra["tags"]} if is_foreign else {}) | {"tags": tags}


def _share(document: Json, indexes: list[int]) -> Json:
    steps = [document["steps"][index] | {"step_id": number} for number, index in enumerate(indexes, 1)]
    named = {ref.get("trajectory_id") for step in steps for _, ref in walk.subagent_refs(step)}
    changes = {
        "steps": steps,
        "subagent_trajectories": [
            child for child in walk.embedded(document) if child["trajectory_id"] in named
        ],
        "continued_trajectory_ref": indexes[-1] == len(document["steps"]) - 1
        and document.get("continued_trajectory_ref"),
    }
    return {name: value for name, value in (document | changes).items() if value or name not in changes}


def referred_to(bundle: Bundle, group: Group, version: str) -> Iterator[tuple[str, Json | str]]:
    """Each path, from the folder of `original`, with its document or the name of its media file."""
    first = bundle.places[bundle.members(group.id)[0]].piece.file
    waiting: list[tuple[str, Json, Imported]] = [("", original(bundle, group, "1.8"), first)]
    paths, files = set(), {first.id}
    for folder, document, file in waiting:
        for reference in walk.references(document):
            path = posixpath.normpath(posixpath.join(folder, reference.path))
            if (target := file.links.get(reference.path)) is None or path in paths:
                continue
            paths.add(path)
            if reference.kind == "media":
                yield path, target
            elif child := bundle.files.get(target):
                named = child.document | {"session_id": child.document.get("session_id") or f"s-{child.id}"}
                yield path, versions.in_version(named, version)
                if target not in files:
                    files.add(target)
                    waiting.append((posixpath.dirname(path), versions.restored(child.document), child))
