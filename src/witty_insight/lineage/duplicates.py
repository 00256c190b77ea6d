"""Finds calls that were recorded twice: on both sides of a gateway, or by two recorders."""

from collections.abc import Sequence

from witty_insight.model.fingerprint import Fingerprint

# Two recorders read the same kernel clock, but each turns it into the time of day for itself.
_CLOCK_JITTER_NS = 5_000_000


def find_copies(calls: Sequence[Fingerprint]) -> dict[str, str]:
    """For the id of each copy, that of the call which counts: the one nearest to the agent."""
    originals: dict[str, str] = {}
    answered: set[str] = set()
    in_flight: list[Fingerprint] = []
    for call in sorted(calls, key=lambda call: (call.started_ns, call.id)):
        in_flight = [other for other in in_flight if other.ended_ns >= call.started_ns]
        matches = (
            other
            for other in in_flight
            if _is_seen_twice(call, other) or (other.id not in answered and _is_passed_on(call, other))
        )
        if original := next(matches, None):
            originals[call.id] = originals.get(original.id, original.id)
            if not call.failed and call.host != original.host:
                answered.add(original.id)
        in_flight.append(call)
    return originals


def _is_seen_twice(call: Fingerprint, other: Fingerprint) -> bool:
    if not call.pid or call.pid != other.pid or call.process == other.process:
        return False
    same = (call.host, call.history, call.offers) == (other.host, other.history, other.offers)
    return same and call.started_ns - other.started_ns <= _CLOCK_JITTER_NS


def _is_passed_on(inner: Fingerprint, outer: Fingerprint) -> bool:
    """A gateway may translate the format, and try several providers before one answers."""
    if inner.host == outer.host:
        return False
    same_input, same_reply = inner.last_input == outer.last_input, inner.reply == outer.reply
    if not inner.relays:
        return same_input and same_reply and inner.response_id != 0 and inner.response_id == outer.response_id
    if inner.failed or inner.cut_short or outer.failed or outer.cut_short or outer.partial:
        return same_input
    return same_reply and (same_input or inner.usage.completion_tokens == outer.usage.completion_tokens)
