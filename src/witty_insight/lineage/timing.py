"""How far apart two calls are. Time only breaks ties."""

from witty_insight.model.fingerprint import Fingerprint

SECOND = 10**9
# No person answers sooner than the first of these, and few sooner than the second.
AT_ONCE_NS, TIME_TO_TYPE_NS = SECOND, 5 * SECOND
# How far a title, a routing call or a hand-off can be from its query.
ALONGSIDE_NS = 120 * SECOND
RETRY_WITHIN_NS = 600 * SECOND


def gap_ns(one: Fingerprint, other: Fingerprint) -> int:
    """The time from the end of the earlier call to the start of the later one."""
    return max(one.started_ns - other.ended_ns, other.started_ns - one.ended_ns, 0)
