"""Writes a trajectory as an ATIF document."""

from collections.abc import Callable
from dataclasses import replace as changed

from msgspec import to_builtins
from msgspec.structs import asdict, replace

from witty_insight.atif.embedding import Tree, tree_of
from witty_insight.atif.totals import final_metrics
from witty_insight.model.call import Billing
from witty_insight.model.json_text import Json
from witty_insight.model.step import Metrics, Step
from witty_insight.model.trajectory import Trajectory

TOKEN_FIELDS = ("prompt_tokens", "completion_tokens", "cached_tokens")
"""The counts that ATIF has fields for. The others go into `metrics.extra`."""


def write(trajectory: Trajectory) -> Json:
    """Gives version 1.6, in which a sub-agent is a run of steps or a file of its own."""
    steps, notes = trajectory.steps, trajectory.notes
    return {
        "schema_version": "ATIF-v1.6",
        "session_id": trajectory.id,
        "agent": _agent(trajectory),
        "steps": [_step(step, trajectory.session_id, None) for step in steps],
        "final_metrics": final_metrics(steps),
        "extra": _extra(trajectory, notes),
        **_said(notes=notes),
    }


def write_embedded(trajectory: Trajectory, version: str, conversation: Callable[[str], Trajectory]) -> Json:
    """Gives version 1.7 or later. A conversation only names its sub-agents, and `conversation` fetches each."""
    return _embedded(tree_of(trajectory, conversation), version)


def _embedded(tree: Tree, version: str) -> Json:
    steps = [replace(step, number=number) for number, step in enumerate(tree.trajectory.steps, 1)]
    trajectory = changed(tree.trajectory, steps=steps)
    children = [_embedded(child, version) for child in tree.children]
    notes = [f"Step {step.number}: {note}" for step in steps for note in step.notes]
    notes += [f"Sub-agent {child['trajectory_id']} is incomplete." for child in children if "notes" in child]
    embedded = {child.trajectory.id for child in tree.children}
    return {
        "schema_version": f"ATIF-v{version}",
        "session_id": trajectory.id,
        "trajectory_id": trajectory.id,
        "agent": _agent(trajectory),
        "steps": [_step(step, trajectory.session_id, embedded) for step in steps],
        "final_metrics": final_metrics(steps, tree.steps_below()),
        "extra": _extra(trajectory, "\n".join(notes)),
        **_said(notes="\n".join(notes), subagent_trajectories=children),
    }


def _agent(trajectory: Trajectory) -> Json:
    known = _said(model_name=trajectory.model, tool_definitions=list(trajectory.tools.values()))
    return {"name": trajectory.agent, "version": trajectory.agent_version, **known}


def _extra(trajectory: Trajectory, notes: str) -> Json:
    known = _said(
        imported=trajectory.is_imported,
        processes=to_builtins(trajectory.callers),
        recorded_through=trajectory.recorded_through,
        replay_of=trajectory.replay_of,
        agent_session_id=trajectory.agent_session_id,
        project=trajectory.project,
        branch=trajectory.branch,
        sources={name: {"lacks": lacks} for name, lacks in trajectory.sources.items()},
        tags=trajectory.tags,
    )
    return {"kind": trajectory.kind, "session_id": trajectory.session_id, "complete": not notes, **known}


def _step(step: Step, session: str, embedded: set[str] | None) -> Json:
    """`embedded` is None for version 1.6, and otherwise has the ids of the sub-agents in the document."""
    is_agent, is_newer = step.source == "agent", embedded is not None
    calls = [
        {"tool_call_id": use.id, "function_name": use.name, "arguments": use.arguments} for use in step.tools
    ]
    results = _results(step, embedded)
    return {
        "step_id": step.number,
        "timestamp": step.timestamp,
        "source": step.source,
        **_said(model_name=is_agent and step.model_name, reasoning_effort=step.reasoning_effort),
        "message": to_builtins(step.message),
        **_said(reasoning_content=step.reasoning, tool_calls=calls),
        **_said(observation=results and {"results": results}),
        **_said(
            is_copied_context=step.is_copied,
            metrics=_metrics(step.metrics) | to_builtins(step.token_ids or {}),
        ),
        "extra": _step_extra(step, is_newer) | _said(effects=to_builtins(step.effects_in(session))),
        **_said(llm_call_count=int(is_newer and is_agent)),
    }


def _step_extra(step: Step, is_newer: bool) -> Json:
    asides = step.asides
    unanswered = [use.id for use in step.tools if use.result is None and not use.on_server]
    is_compaction = is_newer and step.kind == "summary"
    return {
        "thread": step.thread,
        "conversation_id": step.conversation,
        "trace_id": step.trace,
        **to_builtins(step.call),
        **_said(
            usage_before_error=_metrics(step.metrics_before_error),
            failed_tool_calls=[use.id for use in step.tools if use.is_error],
            unanswered_tool_calls=not step.loose_results and unanswered,
            server_tool_calls=[use.id for use in step.tools if use.on_server],
            **to_builtins(asides) | {"cited_sources": [_said(**asdict(one)) for one in asides.cited_sources]},
            abandoned=step.is_abandoned,
            kind=step.kind,
            model=step.source != "agent" and step.model_name,
            tool_calls=to_builtins(step.copied_calls),
            notes=list(step.notes),
            context_management=is_compaction and {"type": "compaction", "boundary": "replace"},
        ),
    }


def _results(step: Step, embedded: set[str] | None) -> list[Json]:
    results: list[Json] = [
        {**_said(source_call_id=use.id), "content": to_builtins(use.result)}
        | _said(extra=embedded is not None and use.is_error and {"is_error": True})
        for use in step.uses
        if use.result is not None
    ]
    for conversation, at in step.subagents:
        id = None if at is None or at >= len(step.tools) else step.tools[at].id
        result = next((found for found in results if id and found.get("source_call_id") == id), None)
        if result is None:
            results.append(result := _said(source_call_id=id))
        is_inside = conversation in (embedded or ())
        place = {"trajectory_id": conversation} if is_inside else {"trajectory_path": f"{conversation}.json"}
        result.setdefault("subagent_trajectory_ref", []).append({"session_id": conversation, **place})
    return results


def _metrics(metrics: Metrics) -> Json:
    billing, extra = metrics.billing, to_builtins(metrics.usage)
    written = {name: extra.pop(name) for name in TOKEN_FIELDS if name in extra}
    if billing.stated_cost_usd is not None:
        written["cost_usd"], extra["cost_is_stated"] = billing.stated_cost_usd, True
    extra |= _said(
        **{name: getattr(billing, name) for name in (*Billing.TERMS, "web_searches", "file_searches")},
        billed_tokens=to_builtins(billing.billed_tokens),
        advisor_passes=[{"model": one.model, **to_builtins(one.usage)} for one in billing.advisor_passes],
        billed_model=metrics.billed_model,
    )
    written |= {} if metrics.cost_usd is None else {"cost_usd": metrics.cost_usd}
    return written | _said(extra=extra | _said(cost_lacks=list(metrics.cost_lacks)))


def _said(**values: object) -> Json:
    """Leaves out what is empty, since a document has no nulls."""
    return {name: value for name, value in values.items() if value}
