"""A document's `final_metrics`."""

from collections.abc import Sequence

from witty_insight.model.call import total
from witty_insight.model.json_text import Json
from witty_insight.model.step import Step, total_cost


def final_metrics(steps: list[Step], embedded: Sequence[Step] = ()) -> Json:
    """As ATIF defines it, only the cost includes the steps of embedded sub-agents."""

    def sums(*names: str) -> Json:
        found = {name: total(*(getattr(step.usage, name) for step in steps)) for name in names}
        return {f"total_{name}": value for name, value in found.items() if value is not None}

    paid = [*steps, *embedded]
    totals = sums("prompt_tokens", "completion_tokens", "cached_tokens")
    extra = sums("cache_write_tokens", "reasoning_tokens")
    if totals and (uncounted := sum(step.is_uncounted for step in steps)):
        extra["uncounted_calls"] = uncounted
    if (cost := total_cost(paid)) is not None:
        totals["total_cost_usd"] = cost
        if unpriced := sum(step.is_unpriced for step in paid):
            extra["unpriced_calls"] = unpriced
    return totals | {"total_steps": len(steps)} | ({"extra": extra} if extra else {})
