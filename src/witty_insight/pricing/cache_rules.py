"""How the providers' prompt caches work. docs/decisions.md gives the sources."""

import re
from typing import NamedTuple

from witty_insight.model.step import Step

_MINUTE_MS = 60_000


class CacheRules(NamedTuple):
    smallest: int
    """No shorter prefix is cached."""
    unit: int = 1
    """A hit is a multiple of this many tokens."""
    needs_marks: bool = False
    """The request must say what to cache, and pays extra for what is written."""
    lifetime_ms: int = 5 * _MINUTE_MS

    def hit(self, prefix: float) -> int:
        return round(prefix) // self.unit * self.unit if prefix >= self.smallest else 0


# The first pattern that is found in a model's name counts.
_BY_MODEL = {
    r"claude.*(?:opus-4[-.][5-9]\b|haiku-4)": CacheRules(4096, needs_marks=True),
    r"claude.*(?:sonnet-4[-.]6\b|haiku)": CacheRules(2048, needs_marks=True),
    r"claude": CacheRules(1024, needs_marks=True),
    r"gpt-(?:4o|4\.|[5-9])|\bo[134]\b": CacheRules(1024, 128),
    r"gemini-2\.5": CacheRules(2048),
    r"gemini-[3-9]": CacheRules(4096),
    r"deepseek-(?:chat|reasoner|v[4-9])": CacheRules(64, 64, lifetime_ms=60 * _MINUTE_MS),
}


def cache_rules(step: Step) -> CacheRules | None:
    """None for a model whose cache is not known here."""
    rules = next(
        (rules for pattern, rules in _BY_MODEL.items() if re.search(pattern, step.model.lower())), None
    )
    return (
        rules._replace(lifetime_ms=60 * _MINUTE_MS) if rules and step.usage.cache_write_1h_tokens else rules
    )
