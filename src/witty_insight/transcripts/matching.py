"""Finds the calls that the wire and a transcript both have."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable, Container, Hashable, Iterator
from itertools import accumulate

from witty_insight.model.step import Step, text_of
from witty_insight.model.trajectory import CallSteps

_SECOND = 10**9
# A transcript's line is written once the reply has come, and what prompted it before the request went.
_SLACK_NS = 3 * _SECOND
_NEIGHBOURS = 4

_Key = Callable[[CallSteps], Hashable]


def ended_ns(call: CallSteps) -> int:
    return call.ended_ns or call.started_ns + (call.step.call.duration_ms or 0) * 10**6


def queries_of(call: CallSteps) -> list[Step]:
    return [step for step in (*call.inputs, call.step) if step.source == "user"]


def words_of(step: Step) -> str:
    return text_of(step.message).strip()


def _prompt_tokens(call: CallSteps) -> int | None:
    return call.step.usage.prompt_tokens or call.step.metrics_before_error.usage.prompt_tokens


def _overlap(logged: CallSteps, wire: CallSteps) -> bool:
    ids = {logged.step.call.response_id, wire.step.call.response_id} - {""}
    is_near = (
        logged.started_ns - _SLACK_NS <= ended_ns(wire) and wire.started_ns <= logged.ended_ns + _SLACK_NS
    )
    return is_near and len(ids) < 2 and logged.step.is_call


def _ended_alike(logged: CallSteps, wire: CallSteps) -> bool:
    """For calls that one of the two sources knows nearly nothing of."""
    ours, theirs = logged.step.call, wire.step.call
    is_bare = None in (logged.step.usage.prompt_tokens, wire.step.usage.prompt_tokens)
    agrees = bool(ours.error) == bool(theirs.error) or (ours.cancelled and not wire.step.tokens)
    return is_bare and agrees and _overlap(logged, wire)


def _is_unanswered(logged: CallSteps, wire: CallSteps) -> bool:
    return (
        not logged.step.is_call
        and wire.step.thread != "side"
        and wire.started_ns >= logged.started_ns - 60 * _SECOND
    )


_PASSES: list[tuple[_Key, Callable[[CallSteps, CallSteps], bool]]] = [
    (lambda call: call.step.call.response_id, lambda *_: True),
    (lambda call: call.step.tools[0].id if call.step.tools else "", _overlap),
    (lambda call: call.step.tokens and (_prompt_tokens(call), call.step.tokens), _overlap),
    (_prompt_tokens, _overlap),
    (lambda call: call.step.has_message and words_of(call.step), _overlap),
    (lambda call: "side" if call.step.thread == "side" else "other", _ended_alike),
    (lambda call: next(map(words_of, queries_of(call)), ""), _is_unanswered),
]
"""From the surest evidence to the weakest: what both must have, and what else must hold."""


def matches(logged: list[CallSteps], wire: list[CallSteps]) -> dict[str, CallSteps]:
    """For each logged call that the wire has, by its id, the wire's."""
    found: dict[str, CallSteps] = {}
    taken: set[str] = set()
    for key, fits in _PASSES:
        left = [call for call in logged if call.id not in found]
        pairs = _candidates(left, [call for call in wire if call.id not in taken], key)
        for ours, theirs in sorted(pairs, key=lambda pair: abs(pair[0].ended_ns - ended_ns(pair[1]))):
            if ours.id not in found and theirs.id not in taken and fits(ours, theirs):
                found[ours.id] = theirs
                taken.add(theirs.id)
    return found | dict(_sums(logged, [call for call in wire if call.id not in taken], found))


def _sums(
    logged: list[CallSteps], left: list[CallSteps], found: Container[str]
) -> Iterator[tuple[str, CallSteps]]:
    """An agent may write down several calls for one summary as one. It is matched with the last of them."""
    for ours in (call for call in logged if call.step.thread == "side" and call.id not in found):
        during = [call for call in left if call.step.tokens and _overlap(ours, call)]
        sums = accumulate(call.step.tokens for call in reversed(during))
        if ours.step.tokens in sums:
            left = [call for call in left if call is not during[-1]]
            yield ours.id, during[-1]


def _candidates(
    logged: list[CallSteps], wire: list[CallSteps], key: _Key
) -> Iterator[tuple[CallSteps, CallSteps]]:
    by_key = defaultdict(list)
    for call in sorted(wire, key=ended_ns):
        if value := key(call):
            by_key[value].append(call)
    for call in logged if by_key else ():
        same = by_key.get(key(call) or None, [])
        at = bisect_left(same, call.ended_ns, key=ended_ns)
        yield from ((call, other) for other in same[max(0, at - _NEIGHBOURS) : at + _NEIGHBOURS])
