"""Keeps the events of a response that its dialect does not know."""

from collections.abc import Callable

from witty_insight.dialects import common
from witty_insight.model.json_text import Json
from witty_insight.model.message import Unknown


def unknown_events(events: list[Json], is_known: Callable[[Json], object], tag: str = "") -> list[Unknown]:
    """The unknown events, named by their `tag` or first key. If no event is known, the format is wrong: keep none."""
    others = [event for event in events if event and not (event.get("error") or is_known(event))]
    if others and not any(map(is_known, events)):
        return []
    return [common.unknown("event", event.get(tag) or next(iter(event)), event) for event in others]
