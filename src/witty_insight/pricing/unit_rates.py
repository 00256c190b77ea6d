"""The price of one token of each kind, asked of genai-prices once for a model instead of for every call."""

from collections.abc import Mapping
from decimal import Decimal
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from genai_prices.types import ModelPrice

# A call in which each kind of token can grow by one and still fit into those that include it.
_SAMPLE = {
    "input_tokens": 100,
    "output_tokens": 10,
    "cache_read_tokens": 10,
    "cache_write_tokens": 10,
    "cache_write_1h_tokens": 1,
    "output_reasoning_tokens": 1,
}
_MOST_PRICES = 4096

_Sums = tuple[Decimal, Decimal]
"""What the tokens cost, and the fees."""


class _UnitRates:
    """Within one of a model's tiers of prompt size, the price is a sum of counts times rates."""

    def __init__(self, price: "ModelPrice") -> None:
        self.price = price
        tiered = (getattr(rate, "tiers", ()) for rate in vars(price).values())
        self._starts = sorted({0, *(tier.start for tiers in tiered for tier in tiers)}, reverse=True)
        self._by_start: dict[int, tuple[_Sums, dict[str, Decimal]]] = {}

    def sums(self, counts: Mapping[str, int]) -> _Sums:
        start = next((start for start in self._starts if counts["input_tokens"] > start), 0)
        if start not in self._by_start:
            sample = _SAMPLE | {"input_tokens": start + _SAMPLE["input_tokens"]}
            tokens, fees = _calculated(self.price, sample)
            rates = {
                name: _calculated(self.price, sample | {name: sample[name] + 1})[0] - tokens
                for name in sample
            }
            self._by_start[start] = (tokens - sum(rates[name] * sample[name] for name in sample), fees), rates
        (fixed, fees), rates = self._by_start[start]
        return fixed + sum([rate * counts[name] for name, rate in rates.items() if counts[name]]), fees


_known: dict[int, _UnitRates] = {}
"""By the id of the price, which each keeps alive."""


def sums_at(price: "ModelPrice", counts: Mapping[str, int]) -> _Sums:
    """Takes counts by genai-prices' names. Raises ValueError if they contradict each other."""
    if any(count for name, count in counts.items() if name not in _SAMPLE):
        return _calculated(price, counts)
    if len(_known) > _MOST_PRICES:
        _known.clear()
    return (_known.get(id(price)) or _known.setdefault(id(price), _UnitRates(price))).sums(counts)


def _calculated(price: "ModelPrice", counts: Mapping[str, int]) -> _Sums:
    from genai_prices.types import Usage

    sums = price.calc_price(Usage(**counts))
    tokens = sums["input_price"] + sums["output_price"]
    return tokens, sums["total_price"] - tokens
