"""Why each call of a session was placed as it was, in sentences."""

from collections.abc import Iterator, Sequence

from msgspec import Struct

from witty_insight.model.message import Text
from witty_insight.model.placement import group_id
from witty_insight.model.trajectory import Trajectory
from witty_insight.trajectory.entry import Entry, NewInput

_EXCERPT = 80
_THREADS = {"main": "a turn of the main dialogue", "subagent": "a sub-agent's call", "side": "a side call"}
_EVIDENCE = {
    "first": "nothing ties it to an earlier call",
    "response_id": "it refers to an earlier response, or to a history that the provider keeps",
    "tool_call_id": "it sends back the ids of an earlier reply's tool calls",
    "signature": "it sends back an opaque value that came with an earlier reply",
    "history": "it holds an earlier call's history, and then that call's reply",
    "echo": "it holds an earlier reply, though the history before that has changed",
    "prefix": "it holds an earlier call's history, with an edited reply",
    "hand_off": "it is told, in the user's role, what another agent did for the same query",
    "reordered": "it holds an earlier call's messages and its reply, in another order",
    "rewritten": "its prompt is an earlier call's, written anew with that call's reply in it",
    "same_task": "its prompt is written anew for the task of an earlier call that was waiting on a tool",
    "retry": "it sends an earlier request again",
    "task": "its prompt holds an argument of an earlier tool call",
    "summary": "it holds a summary in place of the history",
    "agent_session_id": "it carries the agent's own id for the session",
    "quotation": "it quotes a nearby query or reply",
    "process": "it comes from the same process, or from one that a tool started",
    "time": "it is near in time to the call that it serves",
}
_TAKEN_FOR = {
    "query": "the query",
    "context": "the agent's own context",
    "summary": "a summary of the history",
    "earlier_query": "a query from before the recording",
    "earlier_reply": "a reply that was not recorded",
    "unpaired_results": "the results of tool calls that were not recorded",
}


class Explained(Struct, frozen=True):
    call_id: str
    step_id: int
    reasons: list[str]
    doubts: list[str]


def explain(entries: Sequence[Entry], trajectory: Trajectory) -> list[Explained]:
    """Calls are named by their steps in the session's trajectory."""
    steps = {step.call.call_id: step for step in trajectory.calls}
    names = {id: f"step {step.number}" for id, step in steps.items()}
    explained = [
        Explained(entry.call.id, step.number, list(_reasons(entry, names)), step.call.doubts)
        for entry in entries
        if (step := steps.get(entry.call.id))
    ]
    return sorted(explained, key=lambda one: one.step_id)


def _reasons(entry: Entry, names: dict[str, str]) -> Iterator[str]:
    place = entry.place

    def name(id: str) -> str:
        return names.get(id, f"the call {id}")

    role = f', made by "{entry.role}"' if entry.role else ""
    yield f"It is {_THREADS[place.thread]}{role}."
    opens_trace = place.trace == group_id("trace", entry.call.id)
    opens_conversation = place.conversation == group_id("conversation", entry.call.id)
    yield (
        f"It {'opens' if opens_trace else 'is in'} the trace {place.trace}, and"
        f" {'opens' if opens_conversation else 'is in'} the conversation {place.conversation}."
    )
    if place.parent:
        yield f"It continues {name(place.parent)}."
    if place.repeats:
        yield f"It sends the input of {name(place.repeats)} again."
    if place.origin:
        yield f"It {'serves' if place.thread == 'side' else 'was started by'} {name(place.origin)}."
    yield f"It is placed so because {_EVIDENCE.get(place.evidence, f'of the evidence `{place.evidence}`')}."
    if place.compacted:
        yield "Its history had just been replaced by a summary."
    if place.cancelled:
        yield "The user stopped it."
    if place.abandoned:
        yield "A later query passed over it, and so took it back."
    for new in entry.inputs:
        what = "its task" if new.kind == "query" and place.thread != "main" else _TAKEN_FOR[new.kind]
        yield f"This was taken for {what}: {_excerpt(new)}"


def _excerpt(new: NewInput) -> str:
    parts = [*new.parts, *(part for result in new.results for part in result.content)]
    text = " ".join(" ".join(part.text for part in parts if isinstance(part, Text)).split())
    return f'"{text[:_EXCERPT]}{"…" * (len(text) > _EXCERPT)}"' if text else "(no text)"
