"""Finds the texts in the user's role that are the agent's own, by how they come and go in a whole dialogue."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

from witty_insight.lineage.graph import AT_ONCE_NS, Graph, Node, gap_ns
from witty_insight.model.fingerprint import Ask


@dataclass
class Habits:
    """What one line of calls shows of its agent."""

    texts: set[int] = field(default_factory=set)
    """The digests of texts that vanished later, or that came when the user had no turn."""
    stems: set[int] = field(default_factory=set)
    recurring: set[int] = field(default_factory=set)
    """The digests of texts that came in several turns."""
    instant: set[int] = field(default_factory=set)
    """The digests of recurring texts that always came sooner than a person can type."""
    ends_with_own_text: bool = False
    closing_tools: tuple[str, ...] = ()

    def add(self, asks: Sequence[Ask]) -> None:
        self.texts.update(ask.digest for ask in asks)
        self.stems.update(ask.stem for ask in asks)


def find_habits(graph: Graph) -> dict[Node, Habits]:
    """For the first call of each line."""
    lines: dict[Node, list[Node]] = defaultdict(list)
    for node in graph.nodes:
        if node.role != "side" and not node.call.knows_injections:
            lines[node.root].append(node)
    return defaultdict(Habits, {root: _habits(nodes) for root, nodes in lines.items()})


def is_mid_turn(node: Node, habits: Habits) -> bool:
    """Whether a call brings the results that the model is waiting for, so that the user had no turn to speak."""
    call, waiting = node.call, node.teller or node.parent
    if not (waiting and node.seek and waiting.call.tool_calls):
        return False
    has_file = not all(ask.excerpt for ask in call.asks)
    is_padded = node.seek.turn == 1 and call.ends_in_acknowledgement and has_file
    if not (node.teller or is_padded or (call.has_results and not node.seek.turn)):
        return False
    is_closed = waiting.call.closes_turn or waiting.call.tool_names == habits.closing_tools
    is_resumed = call.process != waiting.call.process
    is_own_task = node.role == "subagent" and node.origin is not None
    return not (is_closed or call.was_interrupted or is_resumed or is_own_task)


def _habits(nodes: list[Node]) -> Habits:
    habits = Habits()
    turns: dict[int, dict[Node | None, Node]] = defaultdict(dict)
    for node in nodes:
        for ask in node.asks:
            # Attempts at one turn have one parent.
            turns[ask.digest][node.parent] = node
        if node.parent and node.seek and not node.seek.turn and (gone := _vanished(node.parent, node)):
            habits.add(gone)
            habits.ends_with_own_text |= gone[-1] == node.parent.asks[-1]
    for key, sent in turns.items():
        if len(sent) > 1:
            habits.recurring.add(key)
            if all(parent and gap_ns(node, parent) < AT_ONCE_NS for parent, node in sent.items()):
                habits.instant.add(key)
    habits.closing_tools = _closing_tools(nodes, habits)
    for node in nodes:
        if node.asks and not node.teller and is_mid_turn(node, habits):
            habits.add(node.asks)
    return habits


def _vanished(parent: Node, child: Node) -> list[Ask]:
    """The texts that the child's history lacks. Where it has others in their place, they were only reworded."""
    sent, kept = {ask.digest for ask in parent.asks}, {ask.digest for ask in child.call.earlier_asks}
    return (
        [ask for ask in parent.asks if ask.excerpt and ask.digest not in kept] if kept and kept < sent else []
    )


def _closing_tools(nodes: list[Node], habits: Habits) -> tuple[str, ...]:
    """A tool ends turns if the dialogue ends with it, and fresh words follow its results but no other tool's."""
    last, known = nodes[-1].call.tool_names, habits.recurring | habits.texts
    has_words: dict[bool, set[bool]] = {True: set(), False: set()}
    for node in nodes:
        if node.parent and node.call.has_results:
            is_fresh = any(ask.digest not in known for ask in node.asks) and all(
                ask.excerpt for ask in node.asks
            )
            has_words[node.parent.call.tool_names == last].add(is_fresh)
    return last if has_words == {True: {True}, False: {False}} else ()
