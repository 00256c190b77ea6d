"""OpenAI's `usage` object, as chat, Responses, Realtime and their imitations spell it."""

from typing import Any

from witty_insight.dialects import common
from witty_insight.model.call import Billing, Usage, total
from witty_insight.model.json_text import Json, as_count, as_dict, as_str

# Other names for cached tokens: DeepSeek's, DashScope's and Moonshot's, Anthropic's, and Mistral's.
_VENDOR_CACHE_READS = (
    "prompt_cache_hit_tokens",
    "cached_tokens",
    "cache_read_input_tokens",
    "num_cached_tokens",
)
# xAI states a cost in these units.
_TICKS_PER_USD = 10**10


def usage_in(event: Json) -> Json:
    """An event's token counts. Groq and Bedrock use fields of their own, and llama.cpp may give only timings."""
    if usage := as_dict(event.get("usage") or as_dict(event.get("x_groq")).get("usage")):
        return usage
    if metrics := as_dict(event.get("amazon-bedrock-invocationMetrics")):
        return {
            "prompt_tokens": metrics.get("inputTokenCount"),
            "completion_tokens": metrics.get("outputTokenCount"),
        }
    if not (timings := as_dict(event.get("timings"))):
        return {}
    cached = as_count(timings.get("cache_n"))
    return {
        "prompt_tokens": total(as_count(timings.get("prompt_n")), cached),
        "completion_tokens": timings.get("predicted_n"),
        "prompt_tokens_details": {"cached_tokens": cached},
    }


def read_usage(usage: Json) -> Usage:
    prompt = as_count(usage.get("prompt_tokens", usage.get("input_tokens")))
    completion = as_count(usage.get("completion_tokens", usage.get("output_tokens")))
    of_prompt, of_completion = _details(usage, "prompt", "input"), _details(usage, "completion", "output")
    reasoning = as_count(of_completion.get("reasoning_tokens", usage.get("reasoning_tokens")))
    audio = as_count(of_prompt.get("audio_tokens"))
    reads = [as_count(of_prompt.get("cached_tokens")), *(as_count(usage.get(n)) for n in _VENDOR_CACHE_READS)]
    # A gateway may fill the standard field with 0 beside the vendor's own count.
    cached = common.first_known(*filter(None, reads), *reads)
    writes = common.first_known(
        as_count(of_prompt.get("cache_write_tokens")),
        as_count(of_prompt.get("cache_creation_input_tokens")),
        as_count(usage.get("cache_creation_input_tokens")),
    )
    if prompt is not None and completion is not None:
        # The total shows what a server counts apart: its reasoning, its cache, or sound in the prompt.
        stated_total = as_count(usage.get("total_tokens"))
        apart = None if stated_total is None else stated_total - prompt - completion
        if reasoning and (apart == reasoning or (apart is None and reasoning > completion)):
            completion += reasoning
        elif apart and apart in (total(cached, writes), cached, writes, audio):
            prompt += apart
        elif apart and apart > 0:
            completion, reasoning = completion + apart, reasoning or apart
    return Usage(
        prompt_tokens=prompt,
        completion_tokens=completion,
        cached_tokens=cached,
        cache_write_tokens=writes,
        cache_write_12h_tokens=_part(of_prompt, "cache_write_tokens_details", "ttl_12h_tokens"),
        reasoning_tokens=reasoning,
        input_audio_tokens=audio or None,
        cached_audio_tokens=_part(of_prompt, "cached_tokens_details", "audio_tokens"),
        output_audio_tokens=as_count(of_completion.get("audio_tokens")) or None,
        output_image_tokens=as_count(of_completion.get("image_tokens")) or None,
    )


def read_billing(usage: Json, service_tier: Any) -> Billing:
    tools = as_dict(usage.get("server_tool_use_details") or usage.get("server_tool_use"))
    return Billing(
        stated_cost_usd=_stated_cost(usage),
        service_tier=as_str(service_tier),
        web_searches=as_count(tools.get("web_search_requests")) or 0,
    )


def _details(usage: Json, *sides: str) -> Json:
    names = (f"{side}_{noun}_details" for side in sides for noun in ("tokens", "token"))
    return next(filter(None, (as_dict(usage.get(name)) for name in names)), {})


def _part(details: Json, group: str, name: str) -> int | None:
    return as_count(as_dict(details.get(group)).get(name)) or None


def _stated_cost(usage: Json) -> float | None:
    """The cost that a response states, as those of OpenRouter, Perplexity, DeepInfra and xAI do."""
    given = usage.get("cost", usage.get("estimated_cost"))
    cost = _amount(as_dict(given).get("total_cost", given))
    if cost is None:
        ticks = _amount(usage.get("cost_in_usd_ticks"))
        return ticks and ticks / _TICKS_PER_USD
    if usage.get("is_byok") is True:
        # The user's own key paid the provider, and `cost` is only the router's fee.
        upstream = _amount(as_dict(usage.get("cost_details")).get("upstream_inference_cost"))
        return None if upstream is None else cost + upstream
    return cost


def _amount(value: Any) -> float | None:
    is_amount = isinstance(value, int | float) and not isinstance(value, bool) and 0 <= value < 10**15
    return float(value) if is_amount else None
