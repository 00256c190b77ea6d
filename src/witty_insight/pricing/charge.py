"""A call's counts at a set of rates. genai-prices does the arithmetic, and is slow to import."""

from decimal import Decimal
from typing import TYPE_CHECKING, NamedTuple

from witty_insight.model.call import Billing, Usage
from witty_insight.model.step import COST_DIGITS
from witty_insight.pricing.unit_rates import sums_at

if TYPE_CHECKING:
    from genai_prices.types import ModelPrice

_MAX_COUNT = 10**12


class Rates(NamedTuple):
    price: "ModelPrice"
    fit_tier: bool
    """False if they are the standard ones, and the call had another service tier or speed."""
    token_factor: Decimal = Decimal(1)


class Charge(NamedTuple):
    usd: float
    lacks: tuple[str, ...]
    """What it could not take into account."""


def tier_of(billing: Billing) -> str:
    """In genai-prices' word, and empty for the standard one. Vertex AI puts `ON_DEMAND_` first."""
    return (billing.speed or billing.service_tier).lower().removeprefix("on_demand_")


def counts_of(usage: Usage, billing: Billing) -> dict[str, int] | None:
    """By genai-prices' names. None if they are missing or contradict each other: any price would be a guess."""
    prompt, completion = usage.prompt_tokens, usage.completion_tokens
    if prompt is None or completion is None:
        return None
    read, audio = usage.cached_tokens or 0, usage.input_audio_tokens or 0
    hour, half_day = usage.cache_write_1h_tokens or 0, usage.cache_write_12h_tokens or 0
    written = usage.cache_write_tokens or hour + half_day
    counts = {
        "input_tokens": prompt,
        "output_tokens": completion,
        "cache_read_tokens": read,
        "cache_write_tokens": written - half_day,
        "cache_write_1h_tokens": hour,
        "input_audio_tokens": audio,
        # Where the wire does not say, as little sound is taken to be cached as the counts allow.
        "cache_audio_read_tokens": usage.cached_audio_tokens or max(0, audio + read - prompt),
        "cache_audio_write_tokens": 0,
        "cache_audio_write_1h_tokens": 0,
        # Some servers estimate these parts, and overshoot; the completion count is what they bill.
        "output_reasoning_tokens": min(max(usage.reasoning_tokens or 0, 0), completion),
        "output_audio_tokens": min(usage.output_audio_tokens or 0, completion),
        "output_image_tokens": min(usage.output_image_tokens or 0, completion),
        "web_searches": billing.web_searches,
        "storage_searches": billing.file_searches,
    }
    parts = (*counts.values(), half_day, prompt - read - written, written - hour - half_day)
    return counts if all(0 <= part <= _MAX_COUNT for part in parts) else None


def charge(rates: Rates, counts: dict[str, int], usage: Usage, billing: Billing) -> Charge | None:
    price = rates.price
    try:
        tokens, fees = sums_at(price, counts)
    except ValueError:  # The counts of sound contradict the others, so the call is reported as unpriced.
        return None
    if half_day := usage.cache_write_12h_tokens:
        from genai_prices import types

        # The library has no such unit. They cost twice the input rate, and have been charged once as input.
        prompt = types.Usage(input_tokens=counts["input_tokens"])
        whole = types.ModelPrice(input_mtok=price.input_mtok).calc_price(prompt)["total_price"]
        tokens += whole * half_day / counts["input_tokens"]
    lacks = {
        f"the rates of the tier {tier_of(billing)}": not rates.fit_tier,
        "the rate of images": usage.output_image_tokens and price.output_image_mtok is None,
        "the fee for web searches": billing.web_searches and price.web_searches_kcount is None,
        "the fee for file searches": billing.file_searches and price.storage_searches_kcount is None,
    }
    usd = float(round(tokens * rates.token_factor + fees, COST_DIGITS))
    return Charge(usd, tuple(what for what, is_lacking in lacks.items() if is_lacking))
