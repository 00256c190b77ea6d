"""Reads how much of a plan is used, from Anthropic's headers and from Codex's headers, events and transcripts."""

import re
from collections.abc import Iterator, Sequence

from witty_insight.model.exchange import Exchange
from witty_insight.model.json_text import Json, as_dict, as_str
from witty_insight.model.message import digest
from witty_insight.model.plans import QuotaReading
from witty_insight.model.tags import number_in

_ANTHROPIC = re.compile(r"(anthropic-ratelimit-unified-(\d+[hd]\w*))-utilization")
_CODEX = re.compile(r"(x-(codex[\w-]*)-(primary|secondary))-used-percent")
_UNITS = {"d": 1440, "h": 60, "min": 1}
_YEAR_3000 = 32 * 10**9


def readings_of(exchange: Exchange, events: Sequence[Json], body: bytes) -> tuple[QuotaReading, ...]:
    if exchange.replay and not exchange.replay.is_live:
        return ()
    # On a WebSocket the headers are the handshake's, and so are out of date.
    found = [] if exchange.protocol == "websocket" else list(_in_headers(dict(exchange.response_headers)))
    for event in events if b"codex.rate_limits" in body else ():
        if event.get("type") == "codex.rate_limits":
            limit = event.get("metered_limit_name") or event.get("limit_name")
            found += codex_readings(
                {"limit_id": limit, **as_dict(event.get("rate_limits"))}, exchange.started_ns
            )
    return tuple({one.window: one for one in found}.values())


def _in_headers(headers: dict[str, str]) -> Iterator[QuotaReading]:
    for name in (name for name in headers if name.endswith(("-utilization", "-used-percent"))):
        if (found := _ANTHROPIC.fullmatch(name)) and (share := _number(headers[name])) is not None:
            owner = headers.get("anthropic-organization-id")
            account = f"{digest(owner):016x}"[-6:] if owner else ""
            resets_at = _seconds(headers.get(f"{found[1]}-reset"))
            yield QuotaReading("Claude", found[2], round(share * 100, 4), resets_at, account)
        elif found := _CODEX.fullmatch(name):
            keys = ("used-percent", "window-minutes", "reset-at")
            window = {key.replace("-", "_"): headers.get(f"{found[1]}-{key}") for key in keys}
            yield from codex_readings({"limit_id": found[2], found[3]: window}, 0)


def codex_readings(limits: Json, at_ns: int) -> Iterator[QuotaReading]:
    """Plans differ in which window is the primary one, so each is named by its length."""
    scope = (as_str(limits.get("limit_id")) or "codex").replace("-", "_").removeprefix("codex").strip("_")
    for rank in ("primary", "secondary"):
        window = as_dict(limits.get(rank))
        used, minutes = _number(window.get("used_percent")), int(_number(window.get("window_minutes")) or 0)
        resets_at = _seconds(window.get("reset_at") or window.get("resets_at"))
        if left := _number(window.get("resets_in_seconds")):
            resets_at = _seconds(at_ns / 1e9 + left)
        if used is not None and (used or minutes or resets_at):
            name = "_".join(filter(None, (_length(minutes) if minutes else rank, scope)))
            yield QuotaReading("Codex", name, used, resets_at)


def _length(minutes: int) -> str:
    """Early versions were a minute short, as in 299."""
    minutes += minutes % 60 == 59
    return next(f"{minutes // size}{unit}" for unit, size in _UNITS.items() if minutes % size == 0)


def _number(value: object) -> float | None:
    number = number_in(str(value))
    return number if number is not None and 0 <= number < _YEAR_3000 else None


def _seconds(value: object) -> int | None:
    return int(_number(value) or 0) or None
