"""What a call cost, in US dollars. docs/prices.md gives the sources and the format of a price file."""

import glob
import hashlib
import os
import re
import tomllib
from datetime import UTC, datetime
from decimal import Decimal
from fnmatch import fnmatchcase
from functools import cached_property, lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import msgspec
from msgspec import Meta, Struct

from witty_insight.errors import WittyError
from witty_insight.model.call import Billing, Usage
from witty_insight.paths import settings_folder
from witty_insight.pricing import price_list
from witty_insight.pricing.cache_rules import CacheRules
from witty_insight.pricing.charge import Charge, Rates, charge, counts_of, tier_of

if TYPE_CHECKING:
    from genai_prices.types import ModelPrice

# Part of the stamp: raise it when a change to the rules changes a cost, or what the index keeps of one.
_RULES_VERSION = 4

# Dollars for a million tokens. The upper bound keeps out inf.
_Rate = Annotated[float, Meta(ge=0, le=1e6)]
_Pattern = Annotated[str, Meta(min_length=1)]


class _WrittenRates(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    input: _Rate
    output: _Rate
    cache_read: _Rate | Literal["unknown"] | None = None
    cache_write: _Rate | Literal["unknown"] | None = None
    cache_write_1h: _Rate | None = None
    explicit_cache_read: _Rate | Literal["unknown"] | None = None
    """For the reads of a call that also writes."""
    thinking_output: _Rate | None = None
    """For the whole output of a call that reasons."""
    audio_input: _Rate | None = None
    audio_output: _Rate | None = None
    image_output: _Rate | None = None


class _Tier(_WrittenRates, frozen=True, kw_only=True):
    above: Annotated[int, Meta(gt=0)]


class _PriceEntry(_WrittenRates, frozen=True, kw_only=True):
    model: _Pattern | tuple[_Pattern, ...]
    host: _Pattern | tuple[_Pattern, ...] = "*"
    service_tier: _Pattern | None = None
    web_search: _Rate | None = None
    """This and the next are dollars for a thousand searches."""
    file_search: _Rate | None = None
    tiers: tuple[_Tier, ...] = ()

    def rates_for(self, prompt_tokens: int) -> _WrittenRates:
        passed = [tier for tier in self.tiers if prompt_tokens > tier.above]
        return max(passed, key=lambda tier: tier.above) if passed else self


class _PriceFile(Struct, forbid_unknown_fields=True):
    price: tuple[_PriceEntry, ...] = ()
    cache: tuple[CacheRules, ...] = ()


class Prices:
    """The user's rates, then ours for DashScope, then those that come with genai-prices."""

    def __init__(self) -> None:
        self._users_file, self._users = _read_users_file()
        self._our_file = Path(__file__).with_name("dashscope_prices.toml").read_bytes()
        self._our_cache_file = Path(__file__).with_name("cache_rules.toml").read_bytes()
        self.cache_rules = lru_cache(maxsize=256)(self._find_cache_rules)
        self._entry = lru_cache(maxsize=4096)(self._find_entry)
        self._rates = lru_cache(maxsize=256)(self._find_rates)

    @cached_property
    def stamp(self) -> str:
        """Changes whenever any price could."""
        sources = (
            _RULES_VERSION,
            price_list.edition(),
            self._our_file,
            self._our_cache_file,
            self._users_file,
        )
        return hashlib.sha256(repr(sources).encode()).hexdigest()[:16]

    def charge(
        self, names: tuple[str, ...], url: str, usage: Usage, billing: Billing, at: datetime
    ) -> Charge | None:
        """Takes the model's names, the most exact first, and a URL with no scheme. None if the cost is unknown."""
        counts = counts_of(usage, billing)
        if counts is None:
            return None
        # No price changes within a quarter of an hour.
        entry, rates = self._rates(names, url, billing, at.timestamp() // 900 * 900)
        if entry:
            price = _price(entry, usage)
            rates = (
                Rates(price, fit_tier=not tier_of(billing) or entry.service_tier is not None)
                if price
                else None
            )
        return charge(rates, counts, usage, billing) if rates else None

    def _find_rates(
        self, names: tuple[str, ...], url: str, billing: Billing, seconds: float
    ) -> tuple[_PriceEntry | None, Rates | None]:
        host, slash, path = url.partition("/")
        names, host = tuple(name.lower() for name in names), host.lower().rstrip(".")
        if entry := self._entry(names, host, tier_of(billing)):
            return entry, None
        at = datetime.fromtimestamp(seconds, UTC)
        return None, next(
            filter(None, (price_list.listed_rates(one, host + slash + path, billing, at) for one in names)),
            None,
        )

    @cached_property
    def _entries(self) -> tuple[_PriceEntry, ...]:
        return self._users.price + _parse(self._our_file).price

    def _find_cache_rules(self, model: str, url: str) -> CacheRules | None:
        entries = self._users.cache + _parse(self._our_cache_file).cache
        return next(
            (one for one in entries if _matches(model.lower(), one.model) and _matches(url.lower(), one.url)),
            None,
        )

    def _find_entry(self, names: tuple[str, ...], host: str, tier: str) -> _PriceEntry | None:
        for entry in self._entries:
            if (
                any(_matches(name, entry.model) for name in names)
                and _matches(host, entry.host)
                and _matches(tier, entry.service_tier or "*")
            ):
                return entry
        return None


def users_file() -> Path:
    return Path(os.environ.get("WITTY_INSIGHT_PRICES") or settings_folder() / "prices.toml")


def entry_to_fill(model: str) -> str:
    """Its rates are blank, so that a file with them forgotten is refused and never gives a cost of 0."""
    # A wildcard stands for each character that a terminal or TOML could take for something else.
    pattern = re.sub(r"[^\w .:/@+*?\[\]-]", "?", glob.escape(model))
    rates = "".join(f"\n{name} =" for name in ("input", "output", "cache_read", "cache_write"))
    return f'[[price]]\nmodel = "{pattern}"{rates}'


def _read_users_file() -> tuple[bytes, _PriceFile]:
    named, path = os.environ.get("WITTY_INSIGHT_PRICES"), users_file()
    try:
        content = path.read_bytes()
        return content, _parse(content)
    except OSError as error:
        if not named and isinstance(error, FileNotFoundError | NotADirectoryError):
            return b"", _PriceFile()
        raise WittyError(
            f"cannot read the prices in {path}: {error.strerror}; set WITTY_INSIGHT_PRICES to a readable file"
        ) from error
    except (UnicodeDecodeError, tomllib.TOMLDecodeError, msgspec.ValidationError) as error:
        raise WittyError(
            f"cannot use the prices in {path}: {error}; correct the file (UTF-8 TOML, see docs/prices.md)"
        ) from error


@lru_cache(maxsize=4)
def _parse(content: bytes) -> _PriceFile:
    return msgspec.convert(tomllib.loads(content.decode("utf-8-sig")), _PriceFile)


def _matches(name: str, patterns: str | tuple[str, ...]) -> bool:
    choices = (patterns,) if isinstance(patterns, str) else patterns
    return any(fnmatchcase(name, pattern.lower()) for pattern in choices)


def _price(entry: _PriceEntry, usage: Usage) -> "ModelPrice | None":
    """The rates that hold for this call, by genai-prices' names. None if it needs one that is unknown."""

    def first(*choices: float | str | None) -> float | str:
        return next((choice for choice in choices if choice is not None), rates.input)

    rates = entry.rates_for(usage.prompt_tokens or 0)
    hour = usage.cache_write_1h_tokens or 0
    brief = (usage.cache_write_tokens or 0) - hour - (usage.cache_write_12h_tokens or 0)
    explicit_read = rates.explicit_cache_read if usage.cache_write_tokens or hour else None
    read = first(explicit_read, rates.cache_read) if usage.cached_tokens else 0
    write = first(rates.cache_write) if brief > 0 else 0
    write_1h = first(rates.cache_write_1h, rates.cache_write) if hour else 0
    if "unknown" in (read, write, write_1h):
        return None
    named = {
        "input_mtok": rates.input,
        "output_mtok": first(rates.thinking_output if usage.reasoning_tokens else None, rates.output),
        "input_audio_mtok": first(rates.audio_input),
        "output_audio_mtok": rates.audio_output,
        "output_image_mtok": rates.image_output,
        "web_searches_kcount": entry.web_search,
        "storage_searches_kcount": entry.file_search,
    }
    for kind in ("cache", "cache_audio"):
        named |= {f"{kind}_read_mtok": read, f"{kind}_write_mtok": write, f"{kind}_write_1h_mtok": write_1h}
    return _model_price(tuple(named.items()))


@lru_cache(maxsize=1024)
def _model_price(rates: tuple[tuple[str, float | str | None], ...]) -> "ModelPrice":
    from genai_prices.types import ModelPrice

    return ModelPrice(**{name: Decimal(str(rate)) for name, rate in rates if rate is not None})
