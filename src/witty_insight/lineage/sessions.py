"""Sessions as sets of calls that evidence has joined."""

from collections.abc import Sequence

from witty_insight.lineage.graph import Graph, Node
from witty_insight.model.fingerprint import Ask


class Sessions:
    def __init__(self, graph: Graph) -> None:
        self._earlier: dict[Node, Node] = {}
        self._openings: dict[Node, set[tuple[int, ...]]] = {}
        """For each session's first call, what the session's dialogues began with."""
        named: dict[str, Node] = {}
        for node in graph.nodes:
            self._openings[node] = set() if node.parent else {_opening(node.asks)}
            for name in filter(None, (node.call.own_session, node.call.own_parent_session)):
                self.join(node, named.setdefault(name, node))

    def first(self, node: Node) -> Node:
        root = node
        while root in self._earlier:
            root = self._earlier[root]
        if root is not node:
            self._earlier[node] = root
        return root

    def are_one(self, one: Node, other: Node) -> bool:
        return self.first(one) is self.first(other)

    def join(self, node: Node, *others: Node | None) -> None:
        for other in filter(None, others):
            first, second = sorted((self.first(node), self.first(other)), key=lambda root: root.position)
            if first is not second:
                self._earlier[second] = first
                self._openings[first] |= self._openings.pop(second)

    def began_with(self, node: Node, asks: Sequence[Ask]) -> bool:
        """Whether a dialogue of the node's session began so: two runs of one prompt are two sessions."""
        return _opening(asks) in self._openings[self.first(node)]


def _opening(asks: Sequence[Ask]) -> tuple[int, ...]:
    return tuple(ask.digest for ask in asks)
