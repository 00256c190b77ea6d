"""Tells a copy of a run, which may have grown or changed its version, from another run that looks like it."""

from collections.abc import Iterator

from witty_insight.atif import versions, walk
from witty_insight.atif.imported_steps import time_of
from witty_insight.model.json_text import Json, as_dict

TRIAL = "harbor_trial"
"""The key in a document's `extra` for the id of the trial that it came from."""

_Path = tuple[str | int, ...]
_Facts = dict[_Path, object]

# Compared whole, since a longer one is another one.
_WHOLE = ("message", "arguments", "content")
# An export of ours may add or change these.
_NAMING = ("schema_version", "session_id", "trajectory_id", "imported_session_id")
# With equal times, only these tell runs apart. A producer may revise the rest, such as a cost or a status.
_ESSENTIAL = (*_WHOLE, "source", "timestamp", "model_name", "reasoning_content", "function_name")
_TOKENS = ("prompt_tokens", "completion_tokens", "cached_tokens")


def holds(whole: Json, part: Json) -> bool:
    """Whether `part` is the run that `whole` is, and says nothing more about it."""
    trials = [id for one in (whole, part) if (id := as_dict(one.get("extra")).get(TRIAL))]
    return trials[:1] == trials[-1:] and _holds(versions.restored(whole), versions.restored(part))


def has_times(document: Json) -> bool:
    return any(step.get("timestamp") for step in document["steps"])


def _holds(whole: Json, part: Json) -> bool:
    is_timed = has_times(part)
    more, fewer = ([_of_step(one, step, is_timed) for step in one["steps"]] for one in (whole, part))
    if is_timed and 0 < len(fewer) < len(more):
        # The last step may have been saved while its tokens were still being counted.
        fewer[-1] = {path: value for path, value in fewer[-1].items() if path[0] != "metrics"}
    # With no times to say that it is the same run, only the last step may have gained anything.
    settled = 0 if is_timed else max(0, len(fewer) - 1)
    if len(fewer) > len(more) or more[:settled] != fewer[:settled] or not all(map(_includes, more, fewer)):
        return False
    children = {child.get("trajectory_id"): child for child in walk.embedded(whole)}
    pairs = [(children.get(child.get("trajectory_id")), child) for child in walk.embedded(part)]
    if not all(ours and _holds(ours, theirs) for ours, theirs in pairs):
        return False
    has_grown = (
        more != fewer
        or len(children) > len(pairs)
        or not all(ours and _holds(theirs, ours) for ours, theirs in pairs)
    )
    return has_grown or _includes(_of_run(whole, is_timed), _of_run(part, is_timed))


def _includes(more: _Facts, fewer: _Facts) -> bool:
    return all(more.get(path) == value for path, value in fewer.items())


def _of_step(document: Json, step: Json, is_timed: bool) -> _Facts:
    agent = as_dict(document.get("agent"))
    model = step.get("model_name") or (agent.get("model_name") if step["source"] == "agent" else None)
    facts = _facts(
        step | {"timestamp": step.get("timestamp") and time_of(step), "model_name": model}, is_timed
    )
    return facts | {("agent",): (agent.get("name"), agent.get("version"))}


def _of_run(document: Json, is_timed: bool) -> _Facts:
    """What a producer writes anew as a run grows, such as its totals."""
    rest = {name: value for name, value in document.items() if name not in ("steps", "subagent_trajectories")}
    return _facts({"final_metrics": rest.get("final_metrics")} if is_timed else rest, is_timed)


def _facts(owner: Json, is_timed: bool) -> _Facts:
    def counts(path: _Path) -> bool:
        if not is_timed:
            return path[-1] not in _NAMING
        return "extra" not in path and (path[-1] in _ESSENTIAL or str(path[-1]).endswith(_TOKENS))

    return {path: value for path, value in _leaves(owner, ()) if counts(path)}


def _leaves(value: object, path: _Path) -> Iterator[tuple[_Path, object]]:
    if isinstance(value, dict | list) and not (path and path[-1] in _WHOLE):
        for key, inner in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _leaves(inner, (*path, key))
    elif value is not None:
        yield path, value
