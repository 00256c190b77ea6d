"""Tools that failed, were called in circles, or returned too much."""

import re
from collections import defaultdict
from collections.abc import Iterator

import msgspec

from witty_insight.insights.findings.finding import Finding, finding, tokens_of
from witty_insight.insights.findings.results import has_failed, without_noise
from witty_insight.insights.steps import ToolUse, call_text, shortened, text_of, tool_uses
from witty_insight.insights.tokens import Breakdown
from witty_insight.lineage.profile import Profile
from witty_insight.model.json_text import Json
from witty_insight.pricing.cost import total_cost

LOOP_REPEATS = 3
# Further apart than this, a repeated call is a check on work done in between.
LOOP_SPAN = 3
OVERSIZED_TOKENS = 10_000

_WAITS = re.compile(r"(?i)wait|sleep|poll")


def errors(calls: list[Json], profile: Profile) -> Iterator[Finding]:
    for use in (use for step in calls for use in tool_uses(step) if has_failed(use, profile)):
        yield finding(
            "tool_error",
            use.step,
            f"{shortened(call_text(use), 100)} failed",
            shortened(without_noise(use, profile), 300),
            "If the model could have known better, say so in the tool's description or the prompt; else mend the tool.",
        )


def loops(calls: list[Json], profile: Profile) -> Iterator[Finding]:
    """The same call with the same result, again and again within one trace."""
    runs: dict[tuple[str, bytes, str], list[list[tuple[int, ToolUse]]]] = defaultdict(list)
    for position, step in enumerate(calls):
        for use in tool_uses(step):
            if use.content is None or _WAITS.search(use.name):
                continue
            asked = msgspec.json.encode(
                [use.name, use.arguments] if use.name else step["message"], order="sorted"
            )
            same = runs[step["extra"]["trace_id"], asked, without_noise(use, profile)]
            if not same or position - same[-1][-1][0] > LOOP_SPAN:
                same.append([])
            same[-1].append((position, use))
    reported: set[int] = set()
    for run in sorted((run for same in runs.values() for run in same), key=lambda run: run[0][0]):
        steps = list({position: use.step for position, use in run}.values())
        # The calls of one cycle are one loop.
        if (
            len(steps) < LOOP_REPEATS
            or run[0][0] in reported
            or not _only_repeats(calls[run[0][0] : run[-1][0] + 1])
        ):
            continue
        reported.update(range(run[0][0], run[-1][0] + 1))
        wasted = calls[run[1][0] : run[-1][0] + 1]
        yield finding(
            "loop",
            steps[LOOP_REPEATS - 1],
            f"{shortened(call_text(run[0][1]), 100)} was called {len(steps)} times with the same result",
            f"Steps {shortened(', '.join(str(step['step_id']) for step in steps), 60)}: "
            + shortened(text_of(run[0][1].content), 200),
            "Make the result say what to do instead, or stop the agent after a repeated call.",
            tokens_of(wasted),
            total_cost(wasted),
        )


def _only_repeats(between: list[Json]) -> bool:
    """Running the tests after each of several different edits is progress, whatever they say."""
    made = [call_text(use) for step in between for use in tool_uses(step)]
    return len(made) >= 2 * len(set(made))


def oversized_inputs(document: Json, tokens: Breakdown) -> Iterator[Finding]:
    for share in tokens.parts:
        step = document["steps"][share.step_id - 1]
        # A side call's prompt is the dialogue that it summarises.
        if share.category not in ("tool_result", "user_text", "context") or step["extra"]["thread"] == "side":
            continue
        if share.size >= OVERSIZED_TOKENS:
            what = {"tool_result": "A tool's result", "user_text": "A query", "context": "Injected context"}
            yield finding(
                "oversized_input",
                step,
                f"{what[share.category]} of about {share.size:,} tokens was sent in {share.times_sent} call(s)",
                share.label,
                "Return less (a range, a filter, the first lines), or drop it from the history once it is used.",
                share.tokens,
                share.cost_usd,
            )
