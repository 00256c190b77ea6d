"""OpenAI's `usage` object, as chat, Responses, Realtime and their imitations spell it."""

from typing import Any

from witty_insight.dialects import common
from witty_insight.model.call import Billing, Usage, total
from witty_insight.model.json_text import Json, as_count, as_dict, as_str

# DeepSeek, DashScope and Moonshot, gateways to Anthropic, and Mistral.
_VENDOR_CACHE_READS = (
    "prompt_cache_hit_tokens",
    "cached_tokens",
    "cache_read_input_tokens",
    "num_cached_tokens",
)


def read_usage(usage: Json) -> Usage:
    """Also reads the Responses and DashScope spellings, which mean the same."""
    prompt = as_count(usage.get("prompt_tokens", usage.get("input_tokens")))
    completion = as_count(usage.get("completion_tokens", usage.get("output_tokens")))
    prompt_details = as_dict(usage.get("prompt_tokens_details") or usage.get("input_tokens_details"))
    completion_details = as_dict(usage.get("completion_tokens_details") or usage.get("output_tokens_details"))
    reasoning = as_count(completion_details.get("reasoning_tokens", usage.get("reasoning_tokens")))
    reads = [
        as_count(prompt_details.get("cached_tokens")),
        *(as_count(usage.get(name)) for name in _VENDOR_CACHE_READS),
    ]
    # A gateway may fill the standard field with 0 beside the vendor's own count.
    cached = common.first_known(*filter(None, reads), *reads)
    writes = common.first_known(
        as_count(prompt_details.get("cache_write_tokens")),
        as_count(prompt_details.get("cache_creation_input_tokens")),
        as_count(usage.get("cache_creation_input_tokens")),
    )
    if prompt is not None and completion is not None:
        # The total shows what a server counts apart: xAI its reasoning, and some gateways their cache.
        stated_total = as_count(usage.get("total_tokens"))
        apart = None if stated_total is None else stated_total - prompt - completion
        if reasoning and (apart == reasoning or (apart is None and reasoning > completion)):
            completion += reasoning
        elif apart and apart == total(cached, writes):
            prompt += apart
    return Usage(
        prompt_tokens=prompt,
        completion_tokens=completion,
        cached_tokens=cached,
        cache_write_tokens=writes,
        reasoning_tokens=reasoning,
    )


def read_billing(usage: Json, service_tier: Any) -> Billing:
    return Billing(service_tier=as_str(service_tier))
