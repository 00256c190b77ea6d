"""The values that say how much of a store to keep."""

import re
from datetime import UTC, datetime

from witty_insight.cli.values import Parsed
from witty_insight.model.filters import parse_time


def _size(text: str) -> int:
    found = re.fullmatch(r"(\d{1,12}(?:\.\d+)?) ?([KMGT])(?:I?B)?", text.strip().upper())
    if not (found and float(found[1]) >= 0.001):
        raise ValueError("give a size with its unit, such as 500M or 2G")
    return int(float(found[1]) * 1024 ** (1 + "KMGT".index(found[2])))


def _cutoff(text: str) -> datetime:
    """What is deleted cannot be had back, so a likely slip is refused."""
    if found := re.fullmatch(r"(\d+) ?m", text.strip()):
        raise ValueError(
            f"{found[0]} may mean minutes or months; write {found[1]}min, or give days, such as 180d"
        )
    if (cutoff := parse_time(text)) > datetime.now(UTC):
        raise ValueError(
            f"{text.strip()} is in the future, so every session is older; give a time that is past"
        )
    return cutoff


def _age(text: str) -> str:
    _cutoff(text)
    if not re.fullmatch(r"[1-9]\d{0,3}(?:min|[hdw])", age := text.strip().lower()):
        raise ValueError("give an age such as 12h or 30d")
    return age


SIZE, AGE, CUTOFF = Parsed(_size), Parsed(_age), Parsed(_cutoff)
