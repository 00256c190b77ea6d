"""Decides which of a call's asks are new words of the user's."""

from collections import Counter

from witty_insight.lineage.fingerprint import Ask
from witty_insight.lineage.graph import SECOND, Graph, Node

_TOO_QUICK_FOR_A_PERSON_NS = SECOND


def new_queries(
    graph: Graph,
    node: Node,
    *,
    previous: Node | None,
    repeats: Node | None,
    asked: set[int],
    relayed: set[int],
) -> list[Ask]:
    """`previous` is the conversation's latest call, and `repeats` an earlier attempt at this one.

    `asked` holds what the conversation was asked before, and `relayed` what other agents were asked or said.
    """
    call = node.call
    asks = [ask for ask in node.asks if ask.digest not in relayed and (node.role or not ask.is_peer)]
    if repeats:
        asks = _without(asks, Counter(ask.digest for ask in repeats.asks))
    if repeats and _is_feedback(node, repeats):
        return []
    if node.summary and node.summary.call.answer_end and not call.knows_injections:
        holders = {key for key, text in graph.prompt(node).items() if node.summary.call.answer_end in text}
        asks = [ask for ask in asks if ask.digest not in holders]
    if previous and not node.parent and not repeats:
        # A compacted history may list old queries again. Only at rest can the user have said one anew.
        at_rest = not previous.call.tool_calls and not previous.failed
        said_again = call.asks[-1] if at_rest and call.ends_with_ask else None
        asks = [ask for ask in asks if ask.digest not in asked or ask is said_again]
        if node.summary and previous.call.tool_calls and not call.knows_injections:
            return []
    if not call.knows_injections:
        if _is_mid_turn(node):
            return []
        # Some agents add the same nudge to every call.
        nudges = {ask.digest for child in node.children if child.call.has_results for ask in child.call.asks}
        if call.has_results:
            nudges |= asked
        asks = [ask for ask in asks if ask.digest not in nudges] or ([] if call.has_results else asks[:1])
    if asks and not (call.knows_injections and previous):
        return [ask for ask in asks if ask.message == asks[-1].message]
    return asks


def _is_mid_turn(node: Node) -> bool:
    """Whether a call brings the results that the model is waiting for, so that the user had no turn to speak."""
    call, parent = node.call, node.parent
    if not (parent and node.seek and parent.call.tool_calls):
        return False
    is_padded = (
        node.seek.turn == 1 and call.ends_in_acknowledgement and not all(ask.excerpt for ask in call.asks)
    )
    if not (is_padded or (call.has_results and not node.seek.turn)):
        return False
    is_resumed = call.process != parent.call.process
    is_own_task = node.role == "subagent" and node.origin is not None
    return not (parent.call.closes_turn or call.was_interrupted or is_resumed or is_own_task)


def _is_feedback(node: Node, attempt: Node) -> bool:
    """The agent threw a reply away and at once asked again, saying what was wrong with it."""
    call = node.call
    at_once = call.started_ns - attempt.call.ended_ns < _TOO_QUICK_FOR_A_PERSON_NS
    return (
        at_once and attempt.call.history in call.shorter and not attempt.failed and not call.knows_injections
    )


def _without(asks: list[Ask], sent: Counter[int]) -> list[Ask]:
    kept = []
    for ask in asks:
        if sent[ask.digest]:
            sent[ask.digest] -= 1
        else:
            kept.append(ask)
    return kept
