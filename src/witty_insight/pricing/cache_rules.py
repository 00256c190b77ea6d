"""How a model's prompt cache works: by the table, and where that is silent by what the calls show."""

from datetime import date
from typing import Annotated

from msgspec import Meta, Struct
from msgspec.structs import replace

from witty_insight.model.step import Step

HOUR_MINUTES = 60
_LARGEST_KNOWN_MINIMUM = 4096
_Count = Annotated[int, Meta(gt=0)]


class CacheRules(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """An entry of cache_rules.toml or of the user's price file."""

    model: str | tuple[str, ...]
    url: str | tuple[str, ...] = "*"
    smallest: _Count | None = None
    """No shorter prefix is cached."""
    unit: _Count = 1
    """A hit is a multiple of this many tokens."""
    minutes: _Count = 5
    needs_marks: bool = False
    """The request must say what to cache, and pays extra for what is written."""
    ignores_marks: bool = False
    """This endpoint does not use the model's cache."""
    source: str = ""
    checked: date | None = None

    @property
    def shortest(self) -> int:
        return self.smallest or _LARGEST_KNOWN_MINIMUM

    def hit(self, prefix: float) -> int:
        return round(prefix) // self.unit * self.unit if prefix >= self.shortest else 0


class SeenCache:
    """What the calls to one model have shown of its cache."""

    def __init__(self) -> None:
        self._smallest: int | None = None
        self._minutes = 0

    def add(self, step: Step, previous: Step | None) -> None:
        read = step.usage.cached_tokens or 0
        if size := read or step.usage.cache_write_tokens:
            self._smallest = min(size, self._smallest or size)
        # A shorter hit may be a prefix that another session kept alive.
        if previous and read > (previous.usage.cached_tokens or 0):
            self._minutes = max(self._minutes, int(minutes_between(previous, step)) + 1)

    def completed(self, rules: CacheRules | None) -> CacheRules | None:
        """None if neither the table nor the calls tell of a cache."""
        if rules is None and self._smallest:
            rules = CacheRules(model="*")
            rules = replace(rules, minutes=max(rules.minutes, self._minutes))
        if rules and self._smallest and not rules.smallest:
            return replace(rules, smallest=min(self._smallest, rules.shortest))
        return rules


def minutes_between(previous: Step, step: Step) -> float:
    """From start to start, since a provider stores a prompt before it answers."""
    return (step.time - previous.time).total_seconds() / 60


def paid_minutes(step: Step, before: int | None) -> int | None:
    """The longer lifetime that the conversation's last write paid for. A call that writes nothing keeps it."""
    usage = step.usage
    if usage.cache_write_12h_tokens or usage.cache_write_1h_tokens:
        return HOUR_MINUTES * (12 if usage.cache_write_12h_tokens else 1)
    return None if usage.cache_write_tokens else before
