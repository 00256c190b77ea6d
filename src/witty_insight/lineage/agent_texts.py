"""Finds the texts in the user's role that are the agent's own, by how they come and go in a whole dialogue."""

from collections.abc import Sequence
from typing import Literal

from witty_insight.lineage.graph import AT_ONCE_NS, Graph, Node, gap_ns
from witty_insight.lineage.incremental import Table
from witty_insight.model.fingerprint import Ask

_Habit = Literal["text", "stem", "recurring", "instant", "ends with own text"]
"""A "text" or its "stem" vanished later, or came when the user had no turn. A "recurring" text came in several
turns, and an "instant" one also came sooner each time than a person can type."""
_Tools = tuple[str, ...]


class Habits:
    """What each line of calls shows of its agent. Three passes learn it, in the order of the `note` methods.

    What changes with most calls is kept apart from the conclusions, on which all queries of the line depend.
    """

    def __init__(self, graph: Graph) -> None:
        self._found = Table[tuple[Node, _Habit, int], bool](graph.schedule, False)
        self._was_slow = Table[tuple[Node, int, Node | None], bool | None](graph.schedule, None)
        self._turns = Table[tuple[Node, int], tuple[int, int]](graph.schedule, (0, 0))
        """For a text, how many turns had it, and in how many of them it came slowly."""
        self._results = Table[Node, frozenset[tuple[_Tools, bool]]](graph.schedule, frozenset())
        """The tools that a line had results of, each with whether fresh words followed."""
        self._closing = Table[Node, _Tools | None](graph.schedule, None)
        self._last_tools = Table[Node, _Tools](graph.schedule, ())

    def has(self, node: Node, habit: _Habit, digest: int = 0) -> bool:
        return self._found[node.root, habit, digest]

    def note_texts(self, node: Node) -> None:
        root, parent = node.root, node.parent
        is_slow = not parent or gap_ns(node, parent) >= AT_ONCE_NS
        for ask in node.asks:
            # Attempts at one turn have one parent, and the last attempt counts.
            was_slow, (turns, slow) = self._was_slow[root, ask.digest, parent], self._turns[root, ask.digest]
            turns, slow = turns + (was_slow is None), slow + is_slow - bool(was_slow)
            self._was_slow[root, ask.digest, parent], self._turns[root, ask.digest] = is_slow, (turns, slow)
            self._found[root, "recurring", ask.digest] = turns > 1
            self._found[root, "instant", ask.digest] = turns > 1 and not slow
        if parent and node.seek and not node.seek.turn and (gone := _vanished(parent, node)):
            self._add(root, gone)
            self._found[root, "ends with own text", 0] |= gone[-1] == parent.asks[-1]

    def note_tools(self, node: Node) -> None:
        """A tool ends turns if the dialogue ends with it, and fresh words follow its results but no other's."""
        root = node.root
        self._last_tools[root] = node.call.tool_names
        if node.parent and node.call.has_results:
            is_fresh = all(ask.excerpt for ask in node.asks) and any(
                not (self.has(node, "recurring", ask.digest) or self.has(node, "text", ask.digest))
                for ask in node.asks
            )
            if (result := (node.parent.call.tool_names, is_fresh)) not in self._results[root]:
                self._results[root] = results = self._results[root] | {result}
                fresh = [tools for tools, is_fresh in results if is_fresh]
                stands_out = len(fresh) == 1 < len(results) and (fresh[0], False) not in results
                self._closing[root] = fresh[0] if stands_out else None

    def note_mid_turn(self, node: Node) -> None:
        if node.asks and not node.teller and is_mid_turn(node, self):
            self._add(node.root, node.asks)

    def closes_turns(self, node: Node, tools: _Tools) -> bool:
        return tools == self._closing[node.root] and tools == self._last_tools[node.root]

    def _add(self, root: Node, asks: Sequence[Ask]) -> None:
        for ask in asks:
            self._found[root, "text", ask.digest] = self._found[root, "stem", ask.stem] = True


def is_mid_turn(node: Node, habits: Habits) -> bool:
    """Whether a call brings the results that the model is waiting for, so that the user had no turn to speak."""
    call, waiting = node.call, node.teller or node.parent
    if not (waiting and node.seek and waiting.call.tool_calls):
        return False
    has_file = not all(ask.excerpt for ask in call.asks)
    is_padded = node.seek.turn == 1 and call.ends_in_acknowledgement and has_file
    if not (node.teller or is_padded or (call.has_results and not node.seek.turn)):
        return False
    is_closed = waiting.call.closes_turn or habits.closes_turns(node, waiting.call.tool_names)
    is_resumed = call.process != waiting.call.process
    is_own_task = node.role == "subagent" and node.origin is not None
    return not (is_closed or call.was_interrupted or is_resumed or is_own_task)


def _vanished(parent: Node, child: Node) -> list[Ask]:
    """The texts that the child's history lacks. Where it has others in their place, they were only reworded."""
    sent, kept = {ask.digest for ask in parent.asks}, {ask.digest for ask in child.call.earlier_asks}
    return (
        [ask for ask in parent.asks if ask.excerpt and ask.digest not in kept] if kept and kept < sent else []
    )
