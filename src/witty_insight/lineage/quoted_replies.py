"""Finds replies that an agent retold in words of its own, in the model's name or in the user's role."""

from witty_insight.lineage.fingerprint import LAST_TURN_TEXT
from witty_insight.lineage.graph import ALONGSIDE_NS, Graph, Node, gap_ns, same_client, same_setup
from witty_insight.model.fingerprint import Ask, Seek

_QUOTED = 60


def find_retelling(graph: Graph, node: Node) -> None:
    is_exact = node.seek and node.seek.evidence != "prefix" and not node.seek.turn
    if is_exact or not node.call.seeks or node.call.knows_injections:
        return
    teller = next((other for other in graph.before(node) if _retells(graph, node, other)), None)
    if teller is None:
        return
    if not same_setup(node, teller):
        node.plan, teller.planned = teller, node
    elif node.parent and _descends(teller, node.parent):
        # The agent folded a whole turn, with its tools' results, into one message.
        node.parent.disown(node)
        teller.adopt(node)
        node.evidence = "echo"


def find_hand_off(graph: Graph, node: Node) -> None:
    """The agent that takes over gets the query as it was, and then the other agent's turns as user messages."""
    call = node.call
    if call.asks and not (call.knows_injections or call.declared or node.amends or node.plan):
        for other in graph.before(node):
            if _may_hand_off(other, node) and (retold := _retold(graph, other, node)):
                node.teller, node.retold = other, frozenset(retold)
                break
    if node.teller and not node.parent:
        node.seek, node.evidence = Seek(0, "hand_off"), "hand_off"
        node.teller.adopt(node)
    if earlier := node.parent or node.amends:
        node.root = earlier.root


def find_reports(graph: Graph, node: Node) -> None:
    """A sub-agent that works in the background has its answer delivered in the user's role."""
    if node.parent and node.call.asks and not node.call.knows_injections:
        for other in graph.before(node):
            is_answer = other.role == "subagent" and not other.children and other.call.has_distinct_answer
            starter = other.root.origin
            if (
                is_answer
                and starter
                and starter.root is node.root
                and other.call.ended_ns > node.parent.call.started_ns
            ):
                texts = graph.prompt(node)
                node.retold |= {key for key, text in texts.items() if other.call.answer in text}


def _may_hand_off(other: Node, node: Node) -> bool:
    if other.call.declared or other.call.failed or same_setup(node, other) or not same_client(node, other):
        return False
    if node.parent:
        # The first agent has its turn again.
        return other.position > node.parent.position and other.root is node.parent.root
    # An agent that gets its tool's result and nothing else did not hand over, but had a sub-agent.
    went_on = other.call.tool_calls and any(not child.call.asks for child in other.children)
    is_recent = other.call.ended_ns <= node.call.started_ns and gap_ns(node, other) <= ALONGSIDE_NS
    has_query = any(
        ask.digest == first.digest for ask in node.call.asks[:-1] for first in other.root.call.asks
    )
    return (
        is_recent and has_query and not went_on and bool(other.call.tool_calls or not node.call.housekeeping)
    )


def _retold(graph: Graph, other: Node, node: Node) -> set[int]:
    """The asks up to the last message that tells of the other's reply, or that opens as such a message does."""
    call, asks = other.call, node.call.asks
    if call.tool_calls:
        marks = [*call.tool_names[-1:], *(task.excerpt[:_QUOTED] for task in call.tasks[-1:])]
    else:
        marks = [call.answer[:_QUOTED]] if call.has_distinct_answer or node.parent else []
    texts = graph.prompt(node) if marks and all(marks) else {}
    # A reply that is passed on word for word is a team-mate's message, and no retelling.
    others = {call.answer_digest, *(ask.digest for ask in other.root.call.asks)}

    def tells(ask: Ask) -> bool:
        return ask.digest in texts.keys() - others and all(mark in texts[ask.digest] for mark in marks)

    telling = {ask.message for ask in asks if tells(ask)}
    if not telling:
        return set()
    stems = {ask.stem for ask in asks if ask.message in telling}
    last = max(ask.message for ask in asks if ask.stem in stems)
    return {ask.digest for ask in asks if ask.message <= last}


def _retells(graph: Graph, node: Node, other: Node) -> bool:
    call = other.call
    if other.children or call.tool_calls or not call.answer_end or call.declared:
        return False
    return same_client(node, other) and call.answer_end in graph.prompt(node)[LAST_TURN_TEXT]


def _descends(node: Node | None, ancestor: Node) -> bool:
    while node and node.position > ancestor.position:
        node = node.parent
    return node is ancestor
