"""Gives an imported document its id, so that all the copies of one run are stored as one."""

import hashlib

import msgspec

from witty_insight.atif.copies import has_times, holds
from witty_insight.atif.imported_steps import time_of
from witty_insight.model.json_text import Json, as_dict
from witty_insight.store.documents import Documents


def add_document(
    documents: Documents, document: Json, name: str, at_ns: int, calls: list[str]
) -> tuple[str | None, bool]:
    """Returns its id, and whether the store gained anything. A longer copy of a run replaces a shorter.

    `calls` are the ids in an export of ours. If all were recorded here, it has no id.
    """
    opening = opening_of(document, name)
    earlier = None
    # A document with no name is exported under its id.
    for other in documents.candidates(opening, name[2:] if name.startswith("s-") else ""):
        stored = documents.content(other[0])
        if stored and holds(stored, document):
            return other[0], False
        if stored and not earlier and holds(document, stored):
            earlier = other
    if earlier:
        id, opening = earlier
    else:
        is_distinct = name or has_times(document)
        id = _digest([name, _story(document), _results(document)] if is_distinct else document)
        # A damaged document gives up its id, so that importing its file again mends it.
        while documents.content(id):
            id = _digest([id, document])
    return (id, True) if documents.put(id, opening, at_ns, document, calls) else (None, False)


def _digest(value: object) -> str:
    return hashlib.sha256(msgspec.json.encode(value, order="sorted")).hexdigest()[:20]


def _story(document: Json) -> list[object]:
    """What all copies of a run share. Stored documents are looked up by it, so it must not change."""
    return [
        [
            step["source"],
            step.get("timestamp") and time_of(step),
            step["message"] if isinstance(step["message"], str) else None,
        ]
        + [call["arguments"] for call in step.get("tool_calls") or []]
        for step in document["steps"]
    ]


def opening_of(document: Json, name: str) -> str:
    """The digest by which the copies of a run are looked up."""
    steps = document["steps"]
    acted = next((at for at, step in enumerate(steps) if step["source"] == "agent"), len(steps))
    return _digest([name, _story({"steps": steps[: acted + 1]})])


def _results(document: Json) -> list[object]:
    observations = (as_dict(step.get("observation")).get("results", []) for step in document["steps"])
    return [
        [result.get("content") for result in results if isinstance(result.get("content"), str)]
        for results in observations
    ]
