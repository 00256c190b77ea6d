"""Which sessions or calls a question is about."""

import re
from datetime import UTC, datetime, timedelta

from msgspec import Struct

from witty_insight.model.tags import TagFilter

_UNITS = {"s": "seconds", "m": "minutes", "h": "hours", "d": "days", "w": "weeks"}


class Filters(Struct, frozen=True, kw_only=True):
    since: datetime | None = None
    until: datetime | None = None
    agent: str = ""
    """A part of the name in any case, or the whole name in double quotes; likewise the next three."""
    model: str = ""
    host: str = ""
    project: str = ""
    errors: bool = False
    session: str = ""
    tags: tuple[TagFilter, ...] = ()
    """A session must pass them all."""
    without: tuple[str, ...] = ()
    """The sessions that sums leave out."""


def whole_name(asked: str) -> str | None:
    """The name, if a filter asks for exactly one."""
    return asked[1:-1] if len(asked) > 2 and asked[0] == asked[-1] == '"' else None


def name_passes(name: str, asked: str) -> bool:
    return name == whole if (whole := whole_name(asked)) else asked.casefold() in name.casefold()


def parse_time(text: str) -> datetime:
    """An age such as 2h, or an ISO date or time, which is local unless it says otherwise. Raises ValueError."""
    text = text.strip()
    if re.fullmatch(r"\d+ ?(?:M|(?i:mo|mon|months?))", text):
        raise ValueError(f"{text} may mean months; give days, such as 180d, or minutes, such as 6min")
    try:
        if age := re.fullmatch(r"(\d{1,9}) ?([smhdw]|min)", text.lower()):
            return datetime.now(UTC) - timedelta(**{_UNITS[age[2][0]]: int(age[1])})
        return datetime.fromisoformat(text.upper()).astimezone(UTC)
    except (ValueError, OverflowError, OSError):
        raise ValueError(
            "give an age such as 30min, 2h or 7d, or a time such as 2026-05-28 or 2026-05-28T14:00"
        ) from None
