"""Decides which of a call's asks are new words of the user's."""

from collections import Counter
from collections.abc import Callable
from functools import partial

from witty_insight.lineage.agent_texts import Habits, is_mid_turn
from witty_insight.lineage.graph import AT_ONCE_NS, TIME_TO_TYPE_NS, Graph, Node, gap_ns
from witty_insight.model.fingerprint import Ask

_MAY_BE_STEERING = (
    "Words that came with a tool's result were taken for the agent's, but the user may have typed them."
)
_LAST_OF_SEVERAL = "Several messages could be the query, and the last was taken."


def new_queries(
    graph: Graph,
    node: Node,
    habits: Habits,
    *,
    previous: Node | None,
    repeats: Node | None,
    was_asked: Callable[[Ask], bool],
    relayed: set[int],
) -> list[Ask]:
    """`previous` is the conversation's latest call, and `repeats` an earlier attempt at this one.

    `was_asked` tells what the conversation was asked before. `relayed` is what other agents were asked or said.
    """
    call = node.call
    told = relayed | node.retold
    asks = [ask for ask in node.asks if ask.digest not in told and (node.role or not ask.is_peer)]
    if repeats:
        asks = _without(asks, Counter(ask.digest for ask in repeats.asks))
    if (repeats and _is_feedback(node, repeats)) or (
        call.is_cut and (repeats or (previous and not node.parent))
    ):
        # What is left of a cut request ends somewhere in its old history.
        return []
    if node.summary and node.summary.call.answer_end and not call.knows_injections:
        holders = {key for key, text in graph.prompt(node).items() if node.summary.call.answer_end in text}
        asks = [ask for ask in asks if ask.digest not in holders]
    if previous and not node.parent and not repeats:
        # A compacted history may list old queries again. Only at rest can the user have said one anew.
        at_rest = not previous.call.tool_calls and not previous.failed
        said_again = call.asks[-1] if at_rest and call.ends_with_ask else None
        asks = [ask for ask in asks if not was_asked(ask) or ask is said_again]
        if node.summary and previous.call.tool_calls and not call.knows_injections:
            return []
    if asks and not call.knows_injections:
        asks = _users_words(node, habits, asks, was_asked)
        if len({ask.message for ask in asks}) > 1:
            node.doubts += (_LAST_OF_SEVERAL,)
    if asks and not (call.knows_injections and previous):
        return [ask for ask in asks if ask.message == asks[-1].message]
    return asks


def outputs_sent_back(node: Node) -> list[Ask]:
    """What a program printed, sent sooner than a person could run it and paste it: a result of the reply before."""
    call, parent = node.call, node.parent
    if parent is None or call.knows_injections or call.has_results or call.process != parent.call.process:
        return []
    is_quick = gap_ns(node, parent) < TIME_TO_TYPE_NS and node.role != "side" and not node.origin
    return [ask for ask in node.asks if ask.is_output and ask.digest not in node.retold] if is_quick else []


def _users_words(node: Node, habits: Habits, asks: list[Ask], was_asked: Callable[[Ask], bool]) -> list[Ask]:
    """For an agent whose own texts no profile lists."""
    call, parent = node.call, node.parent
    has = partial(habits.has, node)
    gap = gap_ns(node, node.teller or parent or node)
    if is_mid_turn(node, habits):
        is_unexplained = all(ask.excerpt for ask in asks) and not has("recurring", asks[-1].digest)
        if is_unexplained and gap > TIME_TO_TYPE_NS and not has("ends with own text"):
            node.doubts += (_MAY_BE_STEERING,)
        return []
    if outputs_sent_back(node):
        return []
    if parent is None or parent.call.process != call.process:
        asks = _preferring(asks, lambda ask: ask.is_on_command_line)
    elif gap < AT_ONCE_NS and not node.origin:
        # Only a script asks so soon, and a script's queries neither recur nor follow one from the command line.
        first = node.root
        is_commanded = first.call.process == call.process and any(
            ask.is_on_command_line for ask in first.asks
        )
        asks = [ask for ask in asks if not (has("text", ask.digest) or has("instant", ask.digest))]
        asks = [ask for ask in asks if ask.is_on_command_line or not is_commanded]
    if call.has_results and parent and not parent.call.tool_calls:
        asks = [ask for ask in asks if not was_asked(ask) and not has("recurring", ask.digest)]
    asks = _preferring(asks, lambda ask: not has("text", ask.digest))
    asks = _preferring(asks, lambda ask: not has("stem", ask.stem))
    asks = _preferring(asks, lambda ask: not has("recurring", ask.digest))
    return _preferring(asks, lambda ask: not (has("ends with own text") and ask == node.asks[-1]))


def _preferring(asks: list[Ask], is_likelier: Callable[[Ask], bool]) -> list[Ask]:
    """Narrows the choice only where words are left. An image or a file stays with the words of its message."""
    chosen = [ask for ask in asks if ask.excerpt and is_likelier(ask)]
    if all(ask in chosen for ask in asks if ask.excerpt):
        return asks
    messages = {ask.message for ask in chosen}
    return [ask for ask in asks if ask in chosen or (not ask.excerpt and ask.message in messages)] or asks


def _is_feedback(node: Node, attempt: Node) -> bool:
    """The agent threw a reply away and at once asked again, saying what was wrong with it."""
    call = node.call
    at_once = call.started_ns - attempt.call.ended_ns < AT_ONCE_NS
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
