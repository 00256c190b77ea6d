"""Finds calls that were recorded twice: on both sides of a gateway, or by two recorders."""

from witty_insight.lineage.graph import Graph, Node, Pass
from witty_insight.lineage.incremental import Table
from witty_insight.model.fingerprint import Fingerprint

# Two recorders read the same kernel clock, but each turns it into the time of day for itself.
_CLOCK_JITTER_NS = 5_000_000


def copy_finder(graph: Graph) -> Pass:
    """The record that counts is the one nearest to the agent."""
    # Two records of one call have the same last input or the same reply.
    alike = Table[int, list[Node]](graph.schedule, [])
    answered = Table[Node, bool](graph.schedule, False)

    def visit(node: Node) -> None:
        call, in_flight = node.call, set[Node]()
        for key in () if call.piece else {call.last_input, call.reply}:
            earlier = [other for other in alike[key] if other.call.ended_ns >= call.started_ns]
            in_flight.update(earlier)
            alike[key] = [*earlier, node]
        for other in sorted(in_flight, key=lambda other: other.position):
            if _is_seen_twice(call, other.call) or (_is_passed_on(call, other.call) and not answered[other]):
                node.original = other.original or other
                answered[other] |= not call.failed and call.host != other.call.host
                break

    return visit


def _is_seen_twice(call: Fingerprint, other: Fingerprint) -> bool:
    if not call.pid or call.pid != other.pid or call.process == other.process:
        return False
    same = (call.host, call.history, call.offers) == (other.host, other.history, other.offers)
    return same and call.started_ns - other.started_ns <= _CLOCK_JITTER_NS


def _is_passed_on(inner: Fingerprint, outer: Fingerprint) -> bool:
    """A gateway may translate the format, and try several providers before one answers."""
    # A proxy asks the same server as its client did, and for the same.
    is_proxied = inner.relays and inner.pid != outer.pid and inner.history == outer.history
    if inner.host == outer.host and not is_proxied:
        return False
    same_input, same_reply = inner.last_input == outer.last_input, inner.reply == outer.reply
    if not inner.relays:
        return same_input and same_reply and inner.response_id != 0 and inner.response_id == outer.response_id
    if inner.failed or inner.cut_short or outer.failed or outer.cut_short or outer.partial:
        return same_input
    return same_reply and (same_input or inner.usage.completion_tokens == outer.usage.completion_tokens)
