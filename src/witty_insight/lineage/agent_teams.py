"""Agents that work as a team get each other's replies as user messages."""

from witty_insight.lineage.graph import ALONGSIDE_NS, CANDIDATES, Graph, Node, may_share_session
from witty_insight.lineage.incremental import Log, logs
from witty_insight.lineage.sessions import Sessions


class Relays:
    def __init__(self, graph: Graph, sessions: Sessions) -> None:
        self._sessions = sessions
        self._speakers: dict[int, Log[tuple[Node, object, set[int]]]] = logs(graph.schedule)

    def add(self, node: Node, conversation: object, queries: set[int]) -> None:
        """`queries` are those of the call's trace."""
        if node.call.answer_digest:
            self._speakers[node.call.answer_digest].add((node, conversation, queries))

    def find(self, node: Node, conversation: object) -> tuple[Node | None, set[int]]:
        """The last call of another conversation whose reply this one was sent, and all that was passed on."""
        speaker, passed_on = None, set()
        before: set[int] = set()
        for ask in node.call.asks:
            for other, spoken_in, queries in self._speakers[ask.digest].before(node.position, CANDIDATES):
                if spoken_in != conversation and self._could_hear(node, other, bool(queries & before)):
                    speaker = other
                    passed_on |= {ask.digest} | (queries & before)
                    break
            before.add(ask.digest)
        return speaker, passed_on

    def _could_hear(self, node: Node, other: Node, has_its_query: bool) -> bool:
        if self._sessions.are_one(node, other) or (
            node.parent and self._sessions.are_one(node.parent, other)
        ):
            return True
        is_recent = node.call.started_ns - other.call.ended_ns <= ALONGSIDE_NS
        is_telling = other.call.has_distinct_answer or has_its_query
        return not node.parent and is_recent and is_telling and may_share_session(node, other)
