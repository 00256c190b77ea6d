"""Edges that rest on no text, but on the agent's own ids, on processes and on time.

same_call     Both are exchanges of one call.
own_session   Both carry the agent's id for one session.
started_by    A tool of the other's started its process.
during_tool   It was made in the same process while a tool of the other's ran.
after_loss    It goes on from the other, though what would prove it was lost.
process       It began in the same process after the other's dialogue had come to rest.
time          It is housekeeping, and the other is the nearest call of its client.
"""

from collections.abc import Iterator

from witty_insight.lineage.fingerprint import Reading, process_digest
from witty_insight.lineage.parents import session_key
from witty_insight.lineage.past import (
    NEIGHBOURS,
    Past,
    circles,
    is_other_run,
    may_share_session,
    same_setup,
    started_key,
)
from witty_insight.lineage.timing import ALONGSIDE_NS, gap_ns
from witty_insight.model.fingerprint import Edge, Fingerprint, Linked
from witty_insight.model.message import digest


def own_names(call: Fingerprint) -> set[str]:
    return {call.own_session, call.own_parent_session, f"replay-{call.replay}" if call.replay else ""} - {""}


def whole_call_keys(call: Fingerprint) -> list[int]:
    """Those that the exchanges of one call share."""
    fetched = call.response_id if call.piece == "reply" or call.lacks_reply else 0
    return [digest("whole", key) for key in (call.server_conversation, fetched) if key]


def declared_edges(call: Fingerprint, earlier: Linked | None, past: Past) -> Iterator[Edge]:
    for name in sorted(own_names(call) - (own_names(earlier.call) if earlier else set())):
        if first := past.first(session_key(name)):
            yield Edge("own_session", first.call.id)
    for key in whole_call_keys(call):
        if first := past.first(key):
            yield Edge("same_call", first.call.id)


def find_starter(reading: Reading, past: Past) -> Edge | None:
    """The call of an ancestor whose tool was running when this process started."""
    process = reading.call.exchange.process
    for ancestor in process.ancestors if process else ():
        for other in past.offering(started_key(process_digest(*ancestor)), NEIGHBOURS):
            assert process
            if other.call.tool_names and other.call.started_ns < process.started_ns:
                if all(child.call.started_ns > process.started_ns for child in past.children(other)):
                    return Edge("started_by", other.call.id, _tool_for(reading.fingerprint, other.call))
                break
    return None


def _tool_for(call: Fingerprint, starter: Fingerprint) -> int | None:
    asked = [ask.excerpt[:30] for ask in call.asks if ask.excerpt]
    tools = (one.tool for one in starter.arguments if any(text in one.phrase for text in asked))
    return 0 if len(starter.tool_names) == 1 else next(tools, None)


def find_in_process(new: Linked, past: Past) -> tuple[Edge | None, bool]:
    """For a first call whose text ties it to none. Also says whether its process has several dialogues at once."""
    call = new.call
    if not call.process:
        return _nearest_chore(call, past), False
    latest = past.latest(started_key(circles(call)[-1]))
    if latest and (call.declared or not call.understood):
        return (Edge("process", latest.call.id) if may_share_session(call, latest.call) else None), False
    if latest is None or not may_share_session(call, latest.call) or is_other_run(call, latest):
        return None, False
    earlier = latest.call
    if _follows_a_loss(call, earlier):
        return Edge("after_loss", earlier.id), latest.link.is_one_of_many
    is_busy = earlier.ended_ns > call.started_ns or (earlier.tool_names and not earlier.closes_turn)
    is_repeat = any(one.link.opening == new.link.opening for one in past.finished) and same_setup(new, latest)
    if latest.link.is_one_of_many or is_repeat or (is_busy and same_setup(new, latest)):
        return None, not call.own_session
    if is_busy and earlier.ended_ns <= call.started_ns:
        return Edge("during_tool", earlier.id, 0 if len(earlier.tool_names) == 1 else None), False
    return (None, True) if is_busy and not earlier.declared else (Edge("process", earlier.id), False)


def _nearest_chore(call: Fingerprint, past: Past) -> Edge | None:
    """Ties housekeeping that quotes nothing to the call before it, or else to the call after it."""
    is_chore = call.declared or not call.understood
    for other in past.finished:
        is_near = other.call.client == call.client and gap_ns(call, other.call) <= ALONGSIDE_NS
        if is_near and may_share_session(call, other.call):
            is_left_over = other.call.declared and not other.link.joined() and not other.call.own_session
            return Edge("time", other.call.id) if is_chore or is_left_over else None
    return None


def _follows_a_loss(call: Fingerprint, earlier: Fingerprint) -> bool:
    if call.is_cut and not call.replies:
        # Too little is left of it to tell.
        return call.first_input in (0, earlier.first_input) or call.system == earlier.system
    return (call.is_cut or call.joins_midway) and (earlier.is_cut or call.first_input == earlier.first_input)
