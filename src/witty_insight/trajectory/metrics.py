"""A call's token counts and billing details as a step's `metrics`."""

import msgspec

from witty_insight.model.call import Billing, Call, Usage
from witty_insight.model.json_text import Json

_ATIF_FIELDS = ("prompt_tokens", "completion_tokens", "cached_tokens")
# The providers' words for the ordinary tier, speed and region.
_ORDINARY = ("", "auto", "default", "standard", "on_demand", "unspecified", "global", "not_available")


def metrics_of(call: Call) -> Json:
    reply = call.reply
    extra: Json = msgspec.to_builtins(reply.usage)
    metrics = {name: extra.pop(name) for name in _ATIF_FIELDS if name in extra}
    if (cost := reply.billing.stated_cost_usd) is not None:
        metrics["cost_usd"], extra["cost_is_stated"] = cost, True
    if metrics or reply.usage != Usage():
        extra |= _details(reply.billing)
        # Bedrock's price follows the id in the path, of which the reply gives only a part.
        if "bedrock-runtime" in call.exchange.url and reply.model not in ("", call.request.model):
            extra["billed_model"] = call.request.model
    return metrics | ({"extra": extra} if extra else {})


def _details(billing: Billing) -> Json:
    terms = {"service_tier": billing.service_tier, "speed": billing.speed, "region": billing.region}
    amounts = {
        "web_searches": billing.web_searches,
        "file_searches": billing.file_searches,
        "billed_tokens": msgspec.to_builtins(billing.billed_tokens),
        "advisor_passes": [
            {"model": one.model, **msgspec.to_builtins(one.usage)} for one in billing.advisor_passes
        ],
    }
    return {name: word for name, word in terms.items() if word.lower() not in _ORDINARY} | {
        name: amount for name, amount in amounts.items() if amount
    }
