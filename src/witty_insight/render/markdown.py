"""A trajectory as compact Markdown, within a size."""

import re
from bisect import bisect_left
from collections.abc import Container

from witty_insight.model.printable import printable, shortened
from witty_insight.model.trajectory import Trajectory
from witty_insight.render.transcript import Paragraph, Transcript, cut, heading

SMALLEST = 500
_SHORTEST_TEXT = 80
# What the user and the model said is worth more room than what was sent along.
_ROOM = {
    "user": 4.0,
    "agent": 4.0,
    "error": 2.0,
    "doubt": 2.0,
    "call": 1.0,
    "effect": 1.0,
    "result": 1.0,
    "reasoning": 0.5,
    "context": 0.25,
}


def markdown(trajectory: Trajectory, size: int | None, *, steps: Container[int] | None = None) -> str:
    """Shortens the longest texts first, then leaves out steps from the middle. Without a size, it is whole."""
    is_full, size = size is None, size or 1 << 62
    head = f"# {trajectory.id}\n{_code(shortened(heading(trajectory), 160))}\n"
    if notes := trajectory.notes:
        head += f"Incomplete: {_code(shortened(notes, max(80, size // 10)))}\n"
    shown: list[list[Paragraph]] = []
    for item in Transcript(trajectory, is_full=is_full).items(trajectory.steps, steps):
        if item.step_id:
            shown.append([])
        shown[-1].append(item._replace(text=printable(item.text, keep_lines=True)))

    def written(length: int, left_out: int = 0) -> str:
        start = (len(shown) - left_out + 1) // 2
        gone = [step[0].step_id for step in shown[start : start + left_out]]
        mark = [f"\n[… steps {gone[0]} to {gone[-1]} cut …]\n"] if gone else []
        blocks = [
            ["".join(_block(item, length) for item in step) for step in part]
            for part in (shown[:start], shown[start + left_out :])
        ]
        return "".join([head, *blocks[0], *mark, *blocks[1]])

    if len(written(_SHORTEST_TEXT)) > size:
        left_out = bisect_left(
            range(len(shown)), True, key=lambda count: len(written(_SHORTEST_TEXT, count)) <= size
        )
        return written(_SHORTEST_TEXT, left_out)
    lengths = range(_SHORTEST_TEXT, min(4 * size, 1 << 32))
    too_long = bisect_left(lengths, True, key=lambda length: len(written(length)) > size)
    return written(lengths[too_long - 1])


def _block(item: Paragraph, length: int) -> str:
    text = cut(item.text.strip("\n"), int(length * _ROOM[item.style]))
    title = _code(item.title) if item.title else ""
    start = (
        f"\n{'#' * min(2 + item.depth, 6)} {item.step_id}. {title}\n"
        if item.step_id
        else title and f"{title}\n"
    )
    if not text.strip():
        return start
    fence = _fence(text, 3)
    return f"{start}{fence}\n{text}\n{fence}\n"


def _fence(text: str, shortest: int) -> str:
    """Longer than any run inside, so that recorded text cannot close it and become markup."""
    return "`" * max([shortest, *(len(run) + 1 for run in re.findall("`+", text))])


def _code(text: str) -> str:
    line = printable(text)
    return f"{_fence(line, 1)} {line} {_fence(line, 1)}" if "`" in line else f"`{line}`"
