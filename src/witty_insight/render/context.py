"""A prompt as rows: a line for each part, and one for all the tools of a server."""

from collections.abc import Iterator
from itertools import groupby
from typing import NamedTuple

from witty_insight.insights.context import ContextPart, SentContext, Stay
from witty_insight.render.terminal import counted


class ContextRow(NamedTuple):
    what: str
    step_id: int | None
    tokens: int
    change: str
    text: str


def fullness(context: SentContext) -> str:
    tokens, window = context.prompt_tokens, context.window_tokens
    sent = "its prompt" if tokens is None else counted(tokens, "token")
    share = f", {tokens / window:.0%} of the model's window of {window:,}" if tokens and window else ""
    return f"Step {context.step_id} sent {sent} to {context.model}{share}."


def context_rows(parts: list[ContextPart], *, has_each_tool: bool = False) -> Iterator[ContextRow]:
    def owner(part: ContextPart) -> tuple[str, str]:
        return part.server, part.change or ""

    for is_tools, run in groupby(parts, key=lambda part: part.kind == "tool" and not has_each_tool):
        for (server, change), some in groupby(sorted(run, key=owner), key=owner) if is_tools else ():
            tools = list(some)
            what = counted(len(tools), "tool") + f" of {server}" * bool(server)
            names = ", ".join(one.name.rpartition("__")[2] for one in tools)
            yield ContextRow(what, None, sum(one.tokens for one in tools), change, names)
        for part in () if is_tools else run:
            what = f"{part.kind.replace('_', ' ')} {part.name}".strip()
            yield ContextRow(what, part.step_id, part.tokens, part.change or "", part.text)


def stay_sentence(stay: Stay) -> str:
    source = f"the {stay.kind.replace('_', ' ')}" + f" of step {stay.from_step_id}" * bool(stay.from_step_id)
    end = (
        f"It was gone at step {stay.gone_at_step_id}"
        if stay.gone_at_step_id
        else "It stayed to the last call"
    )
    if stay.gone_at_step_id and not stay.from_request:
        end = f"The history was cut at step {stay.gone_at_step_id}, and the steps do not show whether it was kept"
    place = "" if stay.thread == "main" else f"In the {stay.thread} conversation {stay.conversation_id}: "
    start = (
        f"It entered at step {stay.first_step_id}, in {source}, and was sent up to step {stay.last_step_id}"
    )
    return f"{place}{start}. {end}."
