"""Prices applied to steps."""

from collections.abc import Iterable
from datetime import datetime

from msgspec.structs import replace

from witty_insight.model.call import Billing
from witty_insight.model.step import COST_DIGITS, Metrics, Step
from witty_insight.pricing.prices import Prices


def cost_of(step: Step, prices: Prices, **changes: int | None) -> float | None:
    """What a call's own tokens cost at its rates, or would have cost with other counts. Fees are left out."""
    if step.call.replayed:
        return None
    terms = replace(step.metrics.billing, web_searches=0, file_searches=0)
    names = _names(step.metrics, step.model)
    charge = prices.charge(names, step.call.url, replace(step.usage, **changes), terms, step.time)
    return charge.usd if charge else None


def add_costs(steps: Iterable[Step], prices: Prices) -> None:
    for step in steps:
        has_counts = step.metrics.usage.prompt_tokens is not None or step.metrics.billing.billed_tokens
        if has_counts and not step.call.replayed:
            step.metrics = priced(step.metrics, step.model, step.call.url, step.time, prices)


def priced(metrics: Metrics, model: str, url: str, time: datetime, prices: Prices) -> Metrics:
    """A cost that the wire or an imported file states is kept."""
    billing, names = metrics.billing, _names(metrics, model)
    own = metrics.cost_usd is None and prices.charge(
        names, url, billing.billed_tokens or metrics.usage, billing, time
    )
    if not own:
        return metrics
    usd, lacks = own.usd, list(own.lacks)
    for advisor in billing.advisor_passes:
        if charge := prices.charge(
            (advisor.model,), url, advisor.usage, Billing(region=billing.region), time
        ):
            usd += charge.usd
        else:
            lacks.append(f"the price of the advisor {advisor.model}")
    return replace(metrics, cost_usd=round(usd, COST_DIGITS), cost_lacks=tuple(dict.fromkeys(lacks)))


def _names(metrics: Metrics, model: str) -> tuple[str, ...]:
    return tuple(filter(None, (metrics.billed_model, model)))
