"""A recorded document in ATIF v1.7 or later: sub-agents embedded, and the newer fields filled."""

from collections import defaultdict
from collections.abc import Callable

from witty_insight.atif import walk
from witty_insight.atif.totals import final_metrics
from witty_insight.model.json_text import Json

_DEEPEST = 32
"""Sub-agents below this stay as steps of the one above, since readers limit how deep JSON may nest."""


def with_embedded_subagents(document: Json, version: str, conversation: Callable[[str], Json]) -> Json:
    """Takes v1.6. A conversation only names its sub-agents, and `conversation` fetches each."""
    if document["extra"]["kind"] == "conversation":
        return _of_conversation(document, version, conversation, 0)
    steps: dict[str, list[Json]] = defaultdict(list)
    children: dict[str, list[str]] = defaultdict(list)
    for home, step in _homes(document, children):
        steps[home].append(step)

    def build(id: str) -> Json:
        return _document(document, id, steps[id], [build(child) for child in children[id]], version)

    return build(document["session_id"])


def _of_conversation(document: Json, version: str, conversation: Callable[[str], Json], depth: int) -> Json:
    steps = [_newer(step) for step in document["steps"]]
    refs = [ref for step in steps for _, ref in walk.subagent_refs(step)] if depth < _DEEPEST else []
    for ref in refs:
        ref["trajectory_id"] = ref["session_id"]
        del ref["trajectory_path"]
    ids = dict.fromkeys(ref["session_id"] for ref in refs)
    children = [_of_conversation(conversation(id), version, conversation, depth + 1) for id in ids]
    return _document(document, document["session_id"], steps, children, version)


def _homes(document: Json, children: dict[str, list[str]]) -> list[tuple[str, Json]]:
    """Each step with the id of the document that it goes into. A side call goes with what it serves."""
    root: str = document["session_id"]
    steps = [_newer(step) for step in document["steps"]]
    calls = {step["extra"]["call_id"]: step for step in steps if "call_id" in step["extra"]}
    has_main = any(step["extra"]["thread"] == "main" for step in steps)
    homes: dict[str, str] = {}
    depths = {root: 0}
    for step in calls.values():
        extra = step["extra"]
        id, origin = extra["conversation_id"], calls.get(extra.get("origin_call_id"))
        parent: str = homes.get(origin["extra"]["conversation_id"], root) if origin else root
        if id not in homes:
            is_embedded = extra["thread"] == "subagent" and has_main and depths[parent] < _DEEPEST
            homes[id] = id if is_embedded else root if extra["thread"] == "main" else parent
            if is_embedded:
                children[parent].append(id)
                depths[id] = depths[parent] + 1
        if origin and id in children[parent]:
            _refer(origin, extra.get("origin_tool"), id)
    return [(homes[step["extra"]["conversation_id"]], step) for step in steps]


def _refer(origin: Json, tool: int | None, id: str) -> None:
    results = origin.setdefault("observation", {"results": []})["results"]
    called = origin.get("tool_calls", [])[tool : tool + 1] if tool is not None else []
    pairing = {"source_call_id": called[0]["tool_call_id"]} if called else {}
    result = next((found for found in results if pairing and pairing.items() <= found.items()), None)
    if result is None:
        results.append(result := pairing)
    result.setdefault("subagent_trajectory_ref", []).append({"session_id": id, "trajectory_id": id})


def _newer(step: Json) -> Json:
    """A copy, as deep as anything here changes it."""
    extra, step = step["extra"], dict(step)
    results = [dict(result) for result in walk.results_of(step)]
    for result in results:
        if result.get("source_call_id") in extra.get("failed_tool_calls", ()):
            result["extra"] = {"is_error": True}
        if refs := result.get("subagent_trajectory_ref"):
            result["subagent_trajectory_ref"] = [dict(ref) for ref in refs]
    if results:
        step["observation"] = {"results": results}
    if step["source"] == "agent":
        step["llm_call_count"] = 1
    if extra.get("kind") == "summary":
        step["extra"] = extra | {"context_management": {"type": "compaction", "boundary": "replace"}}
    return step


def _document(whole: Json, id: str, steps: list[Json], children: list[Json], version: str) -> Json:
    notes = [
        f"Step {number}: {note}"
        for number, step in enumerate(steps, 1)
        for note in step["extra"].get("notes", ())
    ]
    notes += [f"Sub-agent {child['trajectory_id']} is incomplete." for child in children if "notes" in child]
    agent, extra = whole["agent"], whole["extra"]
    if id != whole["session_id"]:
        offered = {name for step in steps for name in step["extra"].get("tools", ())}
        tools = [tool for tool in agent.get("tool_definitions", []) if tool["function"]["name"] in offered]
        model = next((step["model_name"] for step in steps if "model_name" in step), None)
        agent = agent | {"model_name": model, "tool_definitions": tools}
        extra = {"kind": "conversation", "session_id": extra["session_id"]}
    document = {
        "schema_version": f"ATIF-v{version}",
        "session_id": id,
        "trajectory_id": id,
        "agent": {name: value for name, value in agent.items() if value},
        "steps": [step | {"step_id": number} for number, step in enumerate(steps, 1)],
        "final_metrics": final_metrics(steps, children),
        "extra": extra | {"complete": not notes},
        "notes": "\n".join(notes),
        "subagent_trajectories": children,
    }
    return {name: value for name, value in document.items() if value}
