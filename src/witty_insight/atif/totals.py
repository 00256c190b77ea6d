"""A document's `final_metrics`."""

from collections.abc import Sequence

from witty_insight.atif import walk
from witty_insight.model.gaps import is_uncounted, is_unpriced
from witty_insight.model.json_text import Json

_COST_DIGITS = 10


def final_metrics(steps: list[Json], subagents: Sequence[Json] = ()) -> Json:
    """Takes steps whose counts are numbers. As ATIF defines it, the cost alone includes embedded sub-agents."""
    paid = steps + [step for child in subagents for _, one in walk.family(child) for step in one["steps"]]
    metrics = _metrics(steps)
    tokens = _sums(metrics, ("prompt_tokens", "completion_tokens", "cached_tokens"))
    cost = _sums(_metrics(paid), ("cost_usd",))
    extra = _sums([found.get("extra", {}) for found in metrics], ("cache_write_tokens", "reasoning_tokens"))
    if tokens and (uncounted := sum(map(is_uncounted, steps))):
        extra["uncounted_calls"] = uncounted
    if cost and (unpriced := sum(map(is_unpriced, paid))):
        extra["unpriced_calls"] = unpriced
    return tokens | cost | {"total_steps": len(steps)} | ({"extra": extra} if extra else {})


def _metrics(steps: list[Json]) -> list[Json]:
    """Steps that were copied from elsewhere were counted there."""
    return [step["metrics"] for step in steps if "metrics" in step and not step.get("is_copied_context")]


def _sums(of: list[Json], names: Sequence[str]) -> Json:
    found = {name: [counts[name] for counts in of if name in counts] for name in names}
    return {f"total_{name}": round(sum(values), _COST_DIGITS) for name, values in found.items() if values}
