"""What `replay` says at its end."""

from collections.abc import Iterable, Iterator

from witty_insight.comparing.differences import Difference
from witty_insight.model.printable import printable
from witty_insight.render.terminal import counted
from witty_insight.replay.report import Report, Unanswered

_STEPS_NAMED, _REQUESTS_NAMED = 20, 4


def summary_lines(report: Report, session: str) -> Iterator[str]:
    """The lines of a diff begin with a space."""
    return map(printable, _lines(report, session))


def _lines(report: Report, session: str) -> Iterator[str]:
    live = f", and sent {report.live:,} to the provider" if report.live else ""
    verdict = (
        f"; the input differed at {counted(len(report.differing), 'step')}"
        if report.differing
        else "; no input differed" * bool(report.replayed)
    )
    yield f"replayed {counted(report.replayed, 'call')} of {session}{live}{verdict}"
    yield from (f"in the replies, {old} became {new}" for old, new in report.moved.items())
    for step, is_side, differences in report.differing:
        for difference in differences:
            yield f"step {step}{' (a side call)' * is_side}: {_sentence(difference)}"
            yield from _diff(difference)
    for lines in dict.fromkeys(tuple(_unanswered(one, report)) for one in report.unanswered):
        yield from lines
    if report.never_asked:
        steps = (f"{step}{' (a side call)' * is_side}" for step, is_side in report.never_asked)
        yield f"never asked for: step {_some(steps, _STEPS_NAMED)}"
    if report.not_found:
        requests = sorted(report.not_found, key=lambda request: not report.not_found[request])
        yield f"not in the recording, and answered with 404: {_some(requests, _REQUESTS_NAMED)}"
    yield from (
        f"witty-insight failed on a call ({fault}); please report this"
        for fault in dict.fromkeys(report.faults)
    )


def _unanswered(call: Unanswered, report: Report) -> Iterator[str]:
    is_side, step, why, differences = call
    yield f"a {'side ' * is_side}call had no recorded answer; the nearest is step {step}, but {why}"
    # A side call that was not recorded differs from every other in all its parts.
    for difference in () if is_side and (step, True) not in report.never_asked else differences:
        yield f"  {_sentence(difference)}"
        yield from _diff(difference)


def _sentence(difference: Difference) -> str:
    how = "was missing" if not difference.new else "differed" if difference.old else "was added"
    return f"{difference.what} {how}"


def _diff(difference: Difference) -> Iterator[str]:
    return (f"    {line}" for line in ["--- recorded", "+++ replayed", *difference.diff()])


def _some(names: Iterable[str], most: int) -> str:
    listed = list(names)
    return ", ".join(listed[:most] + [f"and {len(listed) - most:,} more"] * (len(listed) > most))
