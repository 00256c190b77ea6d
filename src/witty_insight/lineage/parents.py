"""Finds the earlier call that a call continues, sends again, or is a second record of."""

from collections.abc import Iterator
from os.path import commonprefix
from typing import NamedTuple

from witty_insight.lineage import keys
from witty_insight.lineage.fingerprint import Reading
from witty_insight.lineage.past import (
    CANDIDATES,
    END_SLACK_NS,
    Past,
    agreement,
    is_other_run,
    may_share_session,
    same_own_thread,
)
from witty_insight.lineage.timing import RETRY_WITHIN_NS, gap_ns
from witty_insight.lineage.turns import echo_digest
from witty_insight.model.fingerprint import Fingerprint, Linked
from witty_insight.model.message import digest

# Two recorders read the same kernel clock, but each turns it into the time of day for itself.
_CLOCK_JITTER_NS = 5_000_000
_RECORDS_TRIED, _RIVALS_TRIED, _SHORTER_TRIED = 4, 8, 6


class Parent(NamedTuple):
    linked: Linked
    seek: keys.Seek
    is_ambiguous: bool = False

    @property
    def is_extended(self) -> bool:
        return self.seek.evidence == "response_id" or self.seek.before == self.linked.call.history


def took_key(key: int) -> int:
    """Offered by a call that has found its parent under this key."""
    return digest("took", key)


def sent_key(call: Fingerprint) -> int:
    return digest("sent", call.last_input)


def find_original(reading: Reading, offered: list[int], past: Past) -> Linked | None:
    """The record nearer to the agent, if the call was recorded on both sides of a gateway or by two recorders."""
    call, relays = reading.fingerprint, reading.call.exchange.relays
    if relays:
        found = [one for key in (sent_key(call), *offered) for one in past.offering(key, is_recent=True)]
    else:
        found = past.offering(offered[0], _RECORDS_TRIED, is_recent=True) if offered else []
    in_flight = {other.call.id: other for other in found if other.call.ended_ns >= call.started_ns}
    copies = (
        other
        for other in sorted(in_flight.values(), key=lambda other: other.call.position)
        if _is_seen_twice(call, other.call) or _is_passed_on(call, other.call, relays)
    )
    answered = {one.link.original for one in past.offering(took_key(sent_key(call)))} if relays else set()
    return next((other for other in copies if other.call.id not in answered), None)


def _is_seen_twice(call: Fingerprint, other: Fingerprint) -> bool:
    if not call.pid or call.pid != other.pid or call.process == other.process:
        return False
    same = (call.host, call.history, call.reply) == (other.host, other.history, other.reply)
    return same and call.started_ns - other.started_ns <= _CLOCK_JITTER_NS


def _is_passed_on(inner: Fingerprint, outer: Fingerprint, relays: bool) -> bool:
    """A gateway may translate the format, and try several providers before one answers."""
    # A proxy asks the same server as its client did, and for the same.
    is_proxied = relays and inner.pid != outer.pid and inner.history == outer.history
    if inner.host == outer.host and not is_proxied:
        return False
    same_input, same_reply = inner.last_input == outer.last_input, inner.reply == outer.reply
    if not relays:
        return same_input and same_reply and inner.response_id != 0 and inner.response_id == outer.response_id
    if inner.failed or inner.cut_short or outer.failed or outer.cut_short or outer.partial:
        return same_input
    return same_reply and (same_input or inner.usage.completion_tokens == outer.usage.completion_tokens)


def find_parents(new: Linked, reading: Reading, past: Past) -> Iterator[Parent]:
    """The calls whose reply the history holds, by the strongest evidence first."""
    for seek in keys.seeks(reading.call):
        found = past.offering(seek.key)
        takers = past.offering(took_key(seek.key), 4 * CANDIDATES) if found[1:] else []
        latest = {one.link.parent: one for one in reversed(takers) if not one.call.declared}
        if found[1:]:
            found.sort(key=lambda other: _rank(new.call, other.call, seek, latest), reverse=True)
        if seek.evidence == "prefix":
            found = [other for other in found if _may_have_got_reply(reading, other.call, seek)]
        fitting = (other for other in found[:_RIVALS_TRIED] if _may_continue(new, other, seek, past))
        if best := next(fitting, None):
            # A short reply has no key left once the result before it is elided, but the reply before leads to it.
            said = echo_digest(reading.last_turn.said) if seek.turn == 1 else 0
            for child in past.children(best) if said else ():
                if child.call.reply == said and not child.call.declared:
                    yield Parent(child, keys.Seek(digest("after", best.call.id, said), "echo"))
            yield Parent(best, seek, _is_ambiguous(new.call, best, found, seek, latest))


def _rank(
    call: Fingerprint, other: Fingerprint, seek: keys.Seek, takers: dict[str, Linked]
) -> tuple[object, ...]:
    """Runs of one prompt can get the same reply, and each is then continued once."""
    on_connection = bool(call.connection) and call.connection == other.connection
    is_expected = call.is_retry in (None, other.id in takers)
    return (
        _likeness(call, other, seek),
        _is_free(call, other, takers),
        is_expected,
        on_connection,
        other.position,
    )


def _is_free(call: Fingerprint, other: Fingerprint, takers: dict[str, Linked]) -> bool:
    """Whether it has ended, and no call has continued it or the last one that did has failed."""
    last = takers[other.id].call if other.id in takers else other
    return last.ended_ns <= call.started_ns + END_SLACK_NS and (last is other or _is_retry(call, last))


def _likeness(call: Fingerprint, other: Fingerprint, seek: keys.Seek) -> tuple[int, ...]:
    return (
        same_own_thread(call, other),
        agreement(call, other),
        seek.before == other.history,
        call.first_input == other.first_input,
        not (other.failed or other.declared),
        call.process == other.process,
        call.system == other.system,
    )


def _is_ambiguous(
    call: Fingerprint, best: Linked, found: list[Linked], seek: keys.Seek, takers: dict[str, Linked]
) -> bool:
    """Whether another run was waiting in just the same way, or was continued while this one waited."""
    for rival in (other.call for other in found if other.link.root != best.link.root):
        if _likeness(call, rival, seek) != _likeness(call, best.call, seek):
            break
        taker = takers.get(rival.id)
        was_guessed = taker and taker.link.is_ambiguous and taker.call.started_ns >= best.call.ended_ns
        if (was_guessed or _is_free(call, rival, takers)) and gap_ns(call, rival) <= RETRY_WITHIN_NS:
            return True
    return False


def _may_continue(new: Linked, other: Linked, seek: keys.Seek, past: Past) -> bool:
    call, earlier = new.call, other.call
    if seek.evidence == "response_id":
        return True
    if not may_share_session(call, earlier):
        # Some agents resume a session under a new id.
        is_exact = seek.evidence in ("tool_call_id", "signature", "history") and not seek.turn
        return is_exact and not past.first(session_key(call.own_session))
    if seek.evidence in ("tool_call_id", "signature"):
        return True
    if seek.tool_id and _is_other_id(seek.tool_id, earlier.tool_id) and not call.declared:
        return False
    if seek.evidence == "prefix":
        # Another run of the same prompt has this prefix too, but then that run has its own next call.
        has_sequel = any(child.link.evidence != "prefix" for child in past.children(other))
        return not (earlier.failed or has_sequel or (earlier.cut_short and not earlier.reply))
    return True


def _may_have_got_reply(reading: Reading, earlier: Fingerprint, seek: keys.Seek) -> bool:
    """The history lacks that reply. So another process is another run, unless it started later and went straight on."""
    call, process = reading.fingerprint, reading.call.exchange.process
    if not (process and earlier.process) or call.process == earlier.process or call.own_session:
        return True
    return not seek.turn and process.started_ns > earlier.ended_ns


def _is_other_id(sent: str, issued: str) -> bool:
    """An id that an agent made up has a form of its own. One in the provider's form came with another reply."""
    same_form = len(sent) == len(issued) >= keys.DISTINCT_ID and len(commonprefix([sent, issued])) >= 4  # noqa: RUF071
    return same_form and sent != issued


def session_key(name: str) -> int:
    return digest("session", name)


def _is_retry(call: Fingerprint, earlier: Fingerprint) -> bool:
    failed = earlier.failed or earlier.cut_short
    return failed and earlier.history == call.history and gap_ns(call, earlier) <= RETRY_WITHIN_NS


def find_attempt(new: Linked, reading: Reading, past: Past) -> Linked | None:
    """A first call that failed, or whose reply the agent threw away. The same prompt sent anew is a new run."""
    call = new.call
    shorter = keys.shorter_histories(reading.call.request.history, len(reading.last_turn.after))
    for history in dict.fromkeys((call.history, *shorter[:_SHORTER_TRIED])):
        # Only an agent that names its session shows that an answered prompt, sent again, is the same run.
        is_any = history != call.history or (call.own_session and not call.declared)
        for other in past.offering(keys.prefix_key(history) if is_any else keys.failed_key(history)):
            if _may_repeat(new, other) and not past.children(other):
                return other
    return None


def _may_repeat(new: Linked, other: Linked) -> bool:
    call, earlier = new.call, other.call
    if other.link.parent or earlier.declared != call.declared or not same_own_thread(call, earlier):
        return False
    if not call.own_session and (call.process != earlier.process or gap_ns(call, earlier) > RETRY_WITHIN_NS):
        return False
    if earlier.failed or earlier.cut_short:
        is_same_agent = new.link.tools == other.link.tools and call.model == earlier.model
        return (is_same_agent or new.setup == other.setup) and not _is_sibling(call, other)
    return new.setup == other.setup and not is_other_run(call, other)


def _is_sibling(call: Fingerprint, other: Linked) -> bool:
    """Marks may count the attempts, so only a call that was made at the same time is shown to be another run's."""
    return is_other_run(call, other) and call.started_ns < other.call.ended_ns
