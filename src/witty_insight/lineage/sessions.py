"""Sessions as sets of calls that evidence has joined."""

import sys

from witty_insight.lineage.graph import Graph, Node
from witty_insight.lineage.incremental import Log, Table, logs


class Sessions:
    def __init__(self, graph: Graph) -> None:
        self._earlier = Table[Node, Node | None](graph.schedule, None)
        self._named = Table[str, Node | None](graph.schedule, None)
        self._openers: dict[tuple[int, ...], Log[Node]] = logs(graph.schedule)
        """The first calls of dialogues, by what they were asked."""

    def enter(self, node: Node) -> None:
        if not node.parent:
            self._openers[_opening(node)].add(node)
        call = node.call
        for name in filter(
            None, (call.own_session, call.own_parent_session, f"replay-{call.replay}" if call.replay else "")
        ):
            self._named[name] = self._named[name] or node
            self.join(node, self._named[name])

    def first(self, node: Node) -> Node:
        while earlier := self._earlier[node]:
            node = earlier
        return node

    def are_one(self, one: Node, other: Node) -> bool:
        return self.first(one) is self.first(other)

    def join(self, node: Node, *others: Node | None) -> None:
        for other in filter(None, others):
            first, second = sorted((self.first(node), self.first(other)), key=lambda root: root.position)
            if first is not second:
                self._earlier[second] = first

    def began_like(self, member: Node, node: Node) -> bool:
        """Whether a dialogue of a member's session began as the node does. Two such runs are two sessions."""
        alike = self._openers[_opening(node)].before(node.position, sys.maxsize)
        return any(self.are_one(member, other) for other in alike)


def _opening(node: Node) -> tuple[int, ...]:
    return tuple(ask.digest for ask in node.asks)
