"""Reads a trajectory from a v1.6 document in our own form: a fleet's, or that made of an imported one."""

from msgspec import convert
from msgspec.structs import replace

from witty_insight.atif import walk
from witty_insight.model.call import Billing, TokenIds, Usage
from witty_insight.model.effect import IN_TEXT, Effect
from witty_insight.model.json_text import Json
from witty_insight.model.step import Asides, Body, CallDetails, Metrics, NamedCall, Step, ToolUse
from witty_insight.model.trajectory import Caller, Trajectory


def read(document: Json) -> Trajectory:
    agent, extra = document["agent"], document["extra"]
    return Trajectory(
        id=document["session_id"],
        kind=extra["kind"],
        session_id=extra["session_id"],
        agent=agent["name"],
        agent_version=agent["version"],
        model=agent.get("model_name", ""),
        tools={tool["function"]["name"]: tool for tool in agent.get("tool_definitions", ())},
        steps=list(map(read_step, document["steps"])),
        callers=convert(extra.get("processes", []), list[Caller]),
        tags=extra.get("tags", {}),
        agent_session_id=extra.get("agent_session_id", ""),
        project=extra.get("project", ""),
        branch=extra.get("branch", ""),
        sources={name: source["lacks"] for name, source in extra.get("sources", {}).items()},
        stated_notes=document.get("notes", ""),
    )


def read_step(step: Json) -> Step:
    extra, results = step["extra"], walk.results_of(step)
    ids = [call["tool_call_id"] for call in step.get("tool_calls", ())]
    bodies = [
        (one.get("source_call_id"), convert(one["content"], Body)) for one in results if "content" in one
    ]
    by_call = dict(bodies)
    asides = extra | {"cited_sources": [{"type": "citation"} | one for one in extra.get("cited_sources", ())]}
    return Step(
        number=step.get("step_id", 0),
        timestamp=step["timestamp"],
        source=step["source"],
        thread=extra["thread"],
        conversation=extra["conversation_id"],
        trace=extra["trace_id"],
        kind=extra.get("kind", ""),
        message=convert(step["message"], Body),
        is_abandoned=extra.get("abandoned") is True,
        is_copied=step.get("is_copied_context", False),
        copied_calls=convert(extra.get("tool_calls", []), list[NamedCall]),
        model_name=step.get("model_name") or extra.get("model", ""),
        reasoning_effort=step.get("reasoning_effort", ""),
        reasoning=step.get("reasoning_content", ""),
        tools=[
            ToolUse(
                id,
                call["function_name"],
                call["arguments"],
                by_call.get(id),
                id in extra.get("failed_tool_calls", ()),
                id in extra.get("server_tool_calls", ()),
            )
            for id, call in zip(ids, step.get("tool_calls", ()), strict=True)
        ],
        loose_results=[body for id, body in bodies if id is None],
        effects={
            ids.index(id) if id else IN_TEXT: [
                replace(one, session_id="", step_id=None, tool_call_id=None)
                for one in convert(effects, list[Effect])
            ]
            for id, effects in extra.get("effects", {}).items()
            if not id or id in ids
        },
        metrics=_metrics(step.get("metrics", {})),
        metrics_before_error=_metrics(extra.get("usage_before_error", {})),
        token_ids=ids_given
        if (ids_given := convert(step.get("metrics", {}), TokenIds)) != TokenIds()
        else None,
        call=convert(extra, CallDetails),
        asides=convert(asides, Asides),
        subagents=[
            (ref["session_id"], ids.index(one["source_call_id"]) if "source_call_id" in one else None)
            for one in results
            for ref in one.get("subagent_trajectory_ref", ())
        ],
        notes=extra.get("notes", []),
    )


def _metrics(given: Json) -> Metrics:
    extra, cost = given.get("extra", {}), given.get("cost_usd")
    billing = {
        "stated_cost_usd": cost if extra.get("cost_is_stated") else None,
        "advisor_passes": [{"model": one["model"], "usage": one} for one in extra.get("advisor_passes", ())],
    }
    return Metrics(
        convert(extra | given, Usage),
        convert(extra | billing, Billing),
        extra.get("billed_model", ""),
        cost,
        tuple(extra.get("cost_lacks", ())),
    )
