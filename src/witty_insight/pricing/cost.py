"""Prices applied to steps."""

from collections.abc import Iterable
from datetime import datetime

import msgspec
import xxhash
from msgspec.structs import replace

from witty_insight.model.call import Billing
from witty_insight.model.counts import KnownCosts
from witty_insight.model.step import COST_DIGITS, Metrics, Step
from witty_insight.pricing.price_list import context_window
from witty_insight.pricing.prices import Prices


def cost_of(step: Step, prices: Prices, **changes: int | None) -> float | None:
    """What a call's own tokens cost at its rates, or would have cost with other counts. Fees are left out."""
    if step.call.replayed:
        return None
    terms = replace(step.metrics.billing, web_searches=0, file_searches=0)
    names = _names(step.metrics, step.model)
    charge = prices.charge(names, step.call.url, replace(step.usage, **changes), terms, step.time)
    return charge.usd if charge else None


def add_costs(steps: Iterable[Step], prices: Prices, known: KnownCosts | None = None) -> None:
    """With all of them `known`, the price library need not be imported."""
    for step in filter(needs_price, steps):
        if known and (cost := known.get(price_key(step))):
            step.metrics = replace(step.metrics, cost_usd=cost[0], cost_lacks=cost[1])
        else:
            step.metrics = priced(step.metrics, step.model, step.call.url, step.time, prices)


def known_cost(step: Step) -> tuple[int, tuple[float | None, tuple[str, ...], int | None]]:
    """An item of `KnownCosts`."""
    return price_key(step), (step.metrics.cost_usd, step.metrics.cost_lacks, window_of(step))


def window_of(step: Step, known: KnownCosts | None = None) -> int | None:
    """The most tokens that its model takes. If its cost is `known`, the price library need not be imported."""
    cost = known.get(price_key(step)) if known else None
    return cost[2] if cost else context_window(step.model, step.call.url)


def needs_price(step: Step) -> bool:
    has_counts = step.metrics.usage.prompt_tokens is not None or step.metrics.billing.billed_tokens
    return bool(has_counts) and not step.call.replayed


def price_key(step: Step) -> int:
    """A hash of all that decides its cost."""
    metrics = step.metrics
    terms = (
        metrics.usage,
        metrics.billing,
        metrics.billed_model,
        step.model_name,
        step.call.url,
        step.timestamp,
    )
    return xxhash.xxh3_64_intdigest(msgspec.msgpack.encode(terms))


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
