"""The rates that come with genai-prices. It is imported only when a call is priced."""

import hashlib
import ipaddress
import re
from datetime import UTC, date, datetime, time
from decimal import Decimal
from functools import cache, lru_cache
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING

from witty_insight.model.call import Billing
from witty_insight.pricing.charge import Rates, tier_of

if TYPE_CHECKING:
    from genai_prices.types import ModelInfo, PriceVariant, Provider

# https://platform.claude.com/docs/en/about-claude/pricing, "Data residency pricing"
_CLAUDE_IN_THE_US = Decimal("1.1")
# Only their vendors run these, so a gateway on this machine passes the call on and it is billed.
_HOSTED_ONLY = re.compile(r"claude|gemini|gpt-\d|o\d|grok-|deepseek-(chat|reasoner)$")
_LOCAL_SUFFIXES = (".localhost", ".local", ".internal", ".lan", ".home.arpa", ".svc", ".ts.net")


@cache
def edition() -> str:
    """Changes with the library's data, and with our way of reading it."""
    library = find_spec("genai_prices")
    assert library and library.origin
    files = (Path(library.origin).with_name("data.py"), Path(__file__))
    return hashlib.sha256(b"".join(path.read_bytes() for path in files)).hexdigest()[:16]


def listed_rates(model: str, url: str, billing: Billing, at: datetime) -> Rates | None:
    found = _find_listed(model, url)
    if found is None:
        return None
    provider, listed = found
    tier = tier_of(billing)
    context = {"speed" if billing.speed else "processing" if tier == "batch" else "service_tier": tier}
    # A vendor's tiers do not hold where another provider sells its model.
    variants = listed.price_variants if tier and any(listed is own for own in provider.models) else None
    starts = [_start(variant) for variant in variants or () if variant.when == context]
    # A tier's first date is the day when its rates were looked up, so they also stand for the time before.
    price = listed.get_prices(max(at, min(starts)), context) if starts else listed.get_prices(at)
    factor = _CLAUDE_IN_THE_US if (provider.id, billing.region) == ("anthropic", "us") else Decimal(1)
    return None if price.input_mtok is None else Rates(price, bool(starts) or not tier, factor)


def _start(variant: "PriceVariant") -> datetime:
    return datetime.combine(getattr(variant.constraint, "start_date", date.min), time.min, UTC)


@lru_cache(maxsize=4096)
def _find_listed(model: str, url: str) -> "tuple[Provider, ModelInfo] | None":
    # Gateways put the vendor first: anthropic/claude-haiku-4-5.
    name = model.rpartition("/")[2]
    if _may_be_local(url.partition("/")[0]) and not _HOSTED_ONLY.match(name):
        return None
    # Its bundled data, which nothing updates.
    from genai_prices.data import providers

    provider = _provider(None, f"https://{url}/")
    tagged_by_ollama = ":" in name
    if provider is None and not tagged_by_ollama:
        model, provider = name, _provider(name, None)
    listed = provider and provider.find_model(model.removeprefix("models/"), all_providers=providers)
    return (provider, listed) if provider and listed else None


def _provider(model: str | None, url: str | None) -> "Provider | None":
    from genai_prices.data import providers
    from genai_prices.data_snapshot import DataSnapshot

    try:
        return DataSnapshot(providers, from_auto_update=False).find_provider(model, None, url)
    except LookupError:
        return None


def context_window(model: str, url: str) -> int | None:
    found = _find_listed(model.lower(), url)
    return found[1].context_window if found else None


def _may_be_local(host: str) -> bool:
    try:
        return not ipaddress.ip_address(host.strip("[]")).is_global
    except ValueError:
        return "." not in host or host.endswith(_LOCAL_SUFFIXES)
