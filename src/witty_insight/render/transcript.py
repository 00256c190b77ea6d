"""A document as a flat list of things to show, one after the other."""

from collections.abc import Iterator
from typing import Literal, NamedTuple

from witty_insight.insights.findings.results import has_failed, profile_of
from witty_insight.insights.steps import dollars, duration, is_call, text_of, tool_uses
from witty_insight.lineage.profile import Profile
from witty_insight.model.json_text import Json, dumps

Style = Literal["user", "agent", "context", "reasoning", "call", "result", "error", "doubt"]


class Item(NamedTuple):
    key: tuple[object, ...]
    """Stays the same as the session grows, which a step's number may not."""
    step_id: int | None
    """On the first item of a step."""
    depth: int
    """How many sub-agents deep. A side call is one deeper than what it serves."""
    style: Style
    title: str
    text: str


def heading(document: Json) -> str:
    agent, final = document["agent"], document["final_metrics"]
    name = agent["name"] if agent["version"] == "unknown" else f"{agent['name']} {agent['version']}"
    calls = sum(map(is_call, document["steps"]))
    totals = {key.removeprefix("total_"): value for key, value in final.items()}
    facts = [name, agent.get("model_name"), f"{calls:,} call{'s' * (calls != 1)}", *_counts(totals)]
    if uncounted := final.get("extra", {}).get("uncounted_calls"):
        facts.append(f"{uncounted:,} without token counts")
    if unpriced := final.get("extra", {}).get("unpriced_calls"):
        facts.append(f"{unpriced:,} not priced")
    return ", ".join(filter(None, facts))


def conversation_depths(document: Json) -> dict[str, int]:
    """An imported conversation may have no call."""
    depths: dict[str, int] = {}
    depth_of_call: dict[str, int] = {}
    for step in filter(is_call, document["steps"]):
        extra = step["extra"]
        is_nested = extra["thread"] != "main" and document["extra"]["kind"] != "conversation"
        depth = depth_of_call.get(extra.get("origin_call_id", ""), 0) + 1 if is_nested else 0
        depth_of_call[extra["call_id"]] = depths.setdefault(extra["conversation_id"], depth)
    return {step["extra"]["conversation_id"]: 0 for step in document["steps"]} | depths


def items(document: Json) -> Iterator[Item]:
    depths, profile = conversation_depths(document), profile_of(document)
    for step in document["steps"]:
        extra = step["extra"]
        where = extra.get("call_id") or (
            extra["conversation_id"],
            step["source"],
            step["timestamp"],
            text_of(step["message"]),
        )
        for number, (part, style, title, text) in enumerate(_parts(step, profile)):
            step_id = None if number else step["step_id"]
            yield Item((where, part), step_id, depths[extra["conversation_id"]], style, title, text)


def _parts(step: Json, profile: Profile) -> Iterator[tuple[str, Style, str, str]]:
    extra, message = step["extra"], text_of(step["message"])
    thread = "" if extra["thread"] == "main" else f"{extra['thread']} "
    if step["source"] == "user":
        yield "", "user", f"{thread}{'task' if thread else 'user'}", message
    elif not is_call(step):
        yield "", "context", thread + extra.get("kind", "system").replace("_", " "), message
    else:
        facts = _counts(step.get("metrics", {}))
        if "duration_ms" in extra:
            facts.append(duration(extra["duration_ms"]))
        if extra.get("compacted"):
            facts.append("after a compaction")
        role = f"{extra['role']}: " if "role" in extra else ""
        title = f"{thread}{role}{step.get('model_name') or 'call'}" + (
            f" ({', '.join(facts)})" if facts else ""
        )
        thought = step.get("reasoning_content")
        is_failure = extra.get("kind") == "failed_call"
        yield "", "agent", title, "" if thought or is_failure else message
        if thought:
            yield "reasoning", "reasoning", "reasoning", thought
            if message:
                yield "message", "agent", "", message
        if error := extra.get("error"):
            yield "error", "error", f"failed, status {error['status']}", error["message"]
    for doubt in extra.get("doubts", ()):
        yield f"doubt {doubt}", "doubt", "doubt", doubt
    for number, use in enumerate(tool_uses(step)):
        if use.name:
            yield f"call {number}", "call", use.name, dumps(use.arguments)
        if use.content is not None:
            failed = has_failed(use, profile)
            title = f"{use.name} {'error' if failed else 'result'}".strip()
            yield f"result {number}", "error" if failed else "result", title, text_of(use.content)


def _counts(metrics: Json) -> list[str]:
    facts = []
    if "prompt_tokens" in metrics:
        facts.append(f"{metrics['prompt_tokens']:,} in")
    if metrics.get("cached_tokens"):
        facts.append(f"{metrics['cached_tokens']:,} cached")
    if "completion_tokens" in metrics:
        facts.append(f"{metrics['completion_tokens']:,} out")
    if "cost_usd" in metrics:
        is_partial = metrics.get("extra", {}).keys() & {"cost_lacks", "unpriced_calls"}
        facts.append(dollars(metrics["cost_usd"]) + "+" * bool(is_partial))
    return facts


def cut(text: str, length: int) -> str:
    """Keeps the start and the end, where a command's verdict usually is, and says how much went."""
    if len(text) <= length + 30:
        return text
    start = length - length // 3
    return f"{text[:start]}[… {len(text) - length:,} characters cut …]{text[len(text) - length // 3 :]}"
