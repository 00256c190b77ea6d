"""What `replay` says at its end."""

from collections.abc import Iterator

from witty_insight.model.printable import printable
from witty_insight.render.terminal import counted
from witty_insight.replay.inputs import Difference
from witty_insight.replay.player import Differing, Report

_STEPS_NAMED = 20


def has_failed(report: Report, *, is_strict: bool) -> bool:
    """Side calls come and go with an agent's timing, so they decide nothing."""
    if report.faults or any(not one.is_side for one in report.unanswered):
        return True
    sides = [*(one.is_side for one in report.differing), *(is_side for _, is_side in report.never_asked)]
    return is_strict and not all(sides)


def summary_lines(report: Report, session: str) -> Iterator[str]:
    live = f", and sent {report.live:,} to the provider" if report.live else ""
    verdict = (
        f"the input differed at {counted(len(report.differing), 'step')}"
        if report.differing
        else "no input differed"
    )
    yield f"replayed {counted(report.replayed, 'call')} of {session}{live}; {verdict}"
    # A changed system prompt is in every request, and is told once.
    told: set[Difference] = set()
    lines, first = [], None
    for one in sorted(report.differing, key=lambda one: one.is_side):
        if new := [difference for difference in one.differences if difference not in told]:
            told.update(
                difference
                for difference in new
                if not difference.what.startswith(("the result", "a message"))
            )
            lines.append(f"step {one.step}{' (a side call)' * one.is_side}: {_differing(one, new)} differed")
            first = first or new[0]
    yield from lines[:1]
    yield from _diff(first)
    yield from _some(lines[1:])
    lines = [
        f"a {'side ' * one.is_side}call had no recorded answer; the nearest is step {one.nearest_step}, but {one.why}"
        for one in report.unanswered
    ]
    yield from _some(list(dict.fromkeys(lines)))
    if not first:
        yield from _diff(
            next(
                (one.differences[0] for one in report.unanswered if one.differences and not one.is_side), None
            )
        )
    if steps := [f"{step}{' (a side call)' * is_side}" for step, is_side in report.never_asked]:
        yield f"never asked for: step {', '.join(_some(steps))}"
    yield from (
        f"witty-insight failed on a call ({fault}); please report this"
        for fault in dict.fromkeys(report.faults)
    )


def _differing(one: Differing, differences: list[Difference]) -> str:
    where = f" in step {one.after_step}" if one.after_step else ""
    names = (name + where * name.startswith("the result") for name, _, _ in differences)
    return printable(" and ".join(dict.fromkeys(names)))


def _diff(difference: Difference | None) -> Iterator[str]:
    if difference:
        yield from (f"    {printable(line)}" for line in ["--- recorded", "+++ replayed", *difference.diff()])


def _some(lines: list[str]) -> list[str]:
    return lines[:_STEPS_NAMED] + [f"and {len(lines) - _STEPS_NAMED:,} more"] * (len(lines) > _STEPS_NAMED)
