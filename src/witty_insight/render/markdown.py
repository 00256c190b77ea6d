"""A trajectory as compact Markdown, within a size."""

import re
from bisect import bisect_left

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


def markdown(trajectory: Trajectory, size: int) -> str:
    """Shortens the longest texts first, then leaves out steps from the middle."""
    head = f"# {trajectory.id}\n{_code(shortened(heading(trajectory), 160))}\n"
    if notes := trajectory.notes:
        head += f"Incomplete: {_code(shortened(notes, max(80, size // 10)))}\n"
    steps: list[list[Paragraph]] = []
    for item in Transcript(trajectory).items(trajectory.steps):
        if item.step_id:
            steps.append([])
        steps[-1].append(item._replace(text=printable(item.text, keep_lines=True)))

    def written(length: int, left_out: int = 0) -> str:
        start = (len(steps) - left_out + 1) // 2
        mark = [f"\n[… steps {start + 1} to {start + left_out} cut …]\n"] if left_out else []
        blocks = [
            ["".join(_block(item, length) for item in step) for step in part]
            for part in (steps[:start], steps[start + left_out :])
        ]
        return "".join([head, *blocks[0], *mark, *blocks[1]])

    if len(written(_SHORTEST_TEXT)) > size:
        left_out = bisect_left(
            range(len(steps)), True, key=lambda count: len(written(_SHORTEST_TEXT, count)) <= size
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
