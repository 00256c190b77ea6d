"""Prices applied to a document."""

from msgspec.structs import replace

from witty_insight.insights.steps import model_of, time_of
from witty_insight.model.call import Billing, Usage
from witty_insight.model.gaps import is_unpriced
from witty_insight.model.json_text import Json
from witty_insight.pricing.charge import DIGITS, Charge
from witty_insight.pricing.prices import Prices


def usage_of(step: Json) -> Usage:
    metrics = step.get("metrics", {})
    return _usage(metrics.get("extra", {}) | metrics)


def cost_of(step: Json, prices: Prices, **changes: int | None) -> float | None:
    """What a call's own tokens cost at its rates, or would have cost with other counts. Fees are left out."""
    charge = _charge(step, prices, replace(usage_of(step), **changes), _terms(step))
    return charge.usd if charge else None


def total_cost(steps: list[Json]) -> float | None:
    costs = [step["metrics"]["cost_usd"] for step in steps if "cost_usd" in step.get("metrics", {})]
    return round(sum(costs), DIGITS) if costs else None


def add_costs(document: Json, prices: Prices) -> None:
    for step in document["steps"]:
        # A cost that the wire or an imported file states is kept.
        if "metrics" in step and "cost_usd" not in step["metrics"]:
            _add_cost(step, prices)
    if (cost := total_cost(document["steps"])) is not None:
        final = document["final_metrics"]
        final["total_cost_usd"] = cost
        extra = final.pop("extra", {})
        extra.pop("unpriced_calls", None)
        if unpriced := sum(map(is_unpriced, document["steps"])):
            extra["unpriced_calls"] = unpriced
        final |= {"extra": extra} if extra else {}


def _add_cost(step: Json, prices: Prices) -> None:
    metrics = step["metrics"]
    extra = metrics.get("extra", {})
    billing = replace(
        _terms(step), **{name: extra.get(name, 0) for name in ("web_searches", "file_searches")}
    )
    usage = _usage(extra["billed_tokens"]) if "billed_tokens" in extra else usage_of(step)
    own = _charge(step, prices, usage, billing)
    if own is None:
        return
    usd, lacks = own.usd, list(own.lacks)
    for advisor in extra.get("advisor_passes", ()):
        host, terms = step["extra"].get("host", ""), Billing(region=billing.region)
        if charge := prices.charge((advisor["model"],), host, _usage(advisor), terms, time_of(step)):
            usd += charge.usd
        else:
            lacks.append(f"the price of the advisor {advisor['model']}")
    metrics["cost_usd"] = round(usd, DIGITS)
    if lacks:
        metrics["extra"] = extra | {"cost_lacks": list(dict.fromkeys(lacks))}


def _usage(counts: Json) -> Usage:
    return Usage(**{name: counts.get(name) for name in Usage.__struct_fields__})


def _terms(step: Json) -> Billing:
    extra = step.get("metrics", {}).get("extra", {})
    return Billing(**{name: extra.get(name, "") for name in ("service_tier", "speed", "region")})


def _charge(step: Json, prices: Prices, usage: Usage, billing: Billing) -> Charge | None:
    billed = step.get("metrics", {}).get("extra", {}).get("billed_model")
    names = (billed, model_of(step)) if billed else (model_of(step),)
    return prices.charge(names, step["extra"].get("host", ""), usage, billing, time_of(step))
