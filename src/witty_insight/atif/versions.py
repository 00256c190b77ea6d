"""An imported document in another version. What an older one cannot hold goes into the nearest `extra`."""

import copy

from witty_insight.atif import schema, walk
from witty_insight.model.json_text import Json, as_dict, as_dicts

KEPT = "newer_atif"
"""In an `extra`: the fields that were taken out, each with its path from the owner of that `extra`."""

_Place = tuple[str | int, ...]


def in_version(document: Json, version: str) -> Json:
    """Steps that the version can hold stay as they are."""
    document = restored(document)
    was = schema.version_of(document)
    for _, one in list(walk.family(document)):
        if version < was:
            _lower(one, version)
        elif version > was == "1.6":
            _raise(one)
        one["schema_version"] = f"ATIF-v{version}"
    return document


def restored(document: Json) -> Json:
    """A copy, with whatever `in_version` had moved into `extra` back in its place."""
    whole = copy.deepcopy(document)
    try:
        for _, one in walk.family(whole):
            _put_back(one)
            for step in one["steps"]:
                _put_back(step)
    except (LookupError, TypeError, ValueError):
        return copy.deepcopy(document)
    return whole


def _lower(document: Json, version: str) -> None:
    for step in document["steps"]:
        _lower_step(step, version)
    moved: list[Json] = [{"path": ["schema_version"], "value": document.get("schema_version", "ATIF-v1.8")}]
    _take(document, (), schema.AtifTrajectory, version, moved)
    _keep(document, moved)


def _lower_step(step: Json, version: str) -> None:
    moved: list[Json] = []
    _take(step, (), schema.AtifStep, version, moved)
    _take_audio(step, "message", (), moved)
    for at, call in enumerate(step.get("tool_calls") or []):
        _take(call, ("tool_calls", at), schema.AtifToolCall, version, moved)
    for at, result in enumerate(walk.results_of(step)):
        place: _Place = ("observation", "results", at)
        _take(result, place, schema.AtifResult, version, moved)
        _take_audio(result, "content", place, moved)
        for number, ref in enumerate(result.get("subagent_trajectory_ref") or []):
            if version == "1.6" and ("trajectory_id" in ref or ref.get("session_id") is None):
                moved.append({"path": [*place, "subagent_trajectory_ref", number], "value": dict(ref)})
                name = ref.pop("trajectory_id", None) or ref.get("trajectory_path")
                ref["session_id"] = ref.get("session_id") or name
    _keep(step, moved)


def _take(owner: Json, place: _Place, model: type[schema.Strict], version: str, moved: list[Json]) -> None:
    moved += [
        {"path": [*place, name], "value": owner.pop(name)}
        for name in model.fields_newer_than(version)
        if name in owner
    ]


def _take_audio(owner: Json, name: str, place: _Place, moved: list[Json]) -> None:
    for at, part in enumerate(as_dicts(owner.get(name))):
        if part["type"] == "audio":
            moved.append({"path": [*place, name, at], "value": part})
            owner[name][at] = {"type": "text", "text": f"[audio: {part['source']['path']}]"}


def _keep(owner: Json, moved: list[Json]) -> None:
    if moved:
        owner["extra"] = as_dict(owner.get("extra")) | {KEPT: moved}


def _put_back(owner: Json) -> None:
    if KEPT not in as_dict(owner.get("extra")):
        return
    for entry in owner["extra"].pop(KEPT):
        *way, last = entry["path"]
        holder = owner
        for key in way:
            holder = holder[key]
        holder[last] = entry["value"]
    if not owner["extra"]:
        del owner["extra"]


def _raise(document: Json) -> None:
    """From v1.7, a session id alone does not name a sub-agent."""
    for step in document["steps"]:
        for _, ref in walk.subagent_refs(step):
            if ref.get("trajectory_path") is None:
                ref["trajectory_id"] = ref["session_id"]
