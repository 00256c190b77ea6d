"""Prices applied to steps."""

from collections.abc import Iterable

from msgspec.structs import replace

from witty_insight.model.call import Billing, Usage
from witty_insight.model.step import COST_DIGITS, Step
from witty_insight.pricing.charge import Charge
from witty_insight.pricing.prices import Prices


def cost_of(step: Step, prices: Prices, **changes: int | None) -> float | None:
    """What a call's own tokens cost at its rates, or would have cost with other counts. Fees are left out."""
    terms = replace(step.metrics.billing, web_searches=0, file_searches=0)
    charge = _charge(step, prices, replace(step.usage, **changes), terms)
    return charge.usd if charge else None


def add_costs(steps: Iterable[Step], prices: Prices) -> None:
    """A cost that the wire or an imported file states is kept."""
    for step in steps:
        billing = step.metrics.billing
        own = step.metrics.cost_usd is None and _charge(
            step, prices, billing.billed_tokens or step.usage, billing
        )
        if not own:
            continue
        usd, lacks = own.usd, list(own.lacks)
        for advisor in billing.advisor_passes:
            terms = Billing(region=billing.region)
            if charge := prices.charge((advisor.model,), step.call.host, advisor.usage, terms, step.time):
                usd += charge.usd
            else:
                lacks.append(f"the price of the advisor {advisor.model}")
        step.metrics = replace(
            step.metrics, cost_usd=round(usd, COST_DIGITS), cost_lacks=tuple(dict.fromkeys(lacks))
        )


def _charge(step: Step, prices: Prices, usage: Usage, billing: Billing) -> Charge | None:
    names = tuple(filter(None, (step.metrics.billed_model, step.model)))
    return None if step.call.replayed else prices.charge(names, step.call.host, usage, billing, step.time)
