"""Places calls in conversations, traces and sessions, by the strongest evidence that each has."""

from typing import NamedTuple

from witty_insight.lineage.agent_teams import Relays
from witty_insight.lineage.agent_texts import Habits
from witty_insight.lineage.graph import (
    ALONGSIDE_NS,
    Graph,
    Node,
    may_share_session,
    same_own_thread,
    same_setup,
)
from witty_insight.lineage.incremental import Log, Table, logs
from witty_insight.lineage.queries import new_queries, outputs_sent_back
from witty_insight.lineage.sessions import Sessions
from witty_insight.lineage.side_calls import quotes_query
from witty_insight.model.call import Thread
from witty_insight.model.fingerprint import Ask
from witty_insight.model.placement import Placement, group_id

_WEAK_LINKS = {
    "same_tools": "It was linked only because it sends back the tool calls that an earlier call was waiting on.",
    "time": "It was given to the call that is nearest in time, since nothing else ties it to one.",
}


class _Conversation(NamedTuple):
    first: Node
    thread: Thread


class _Place(NamedTuple):
    conversation: _Conversation
    trace: Node
    queries: list[Ask]
    repeats: Node | None = None
    compacted: bool = False


class Placer:
    def __init__(self, graph: Graph, sessions: Sessions, habits: Habits) -> None:
        self._graph, self._sessions, self._habits = graph, sessions, habits
        self._places = Table[Node, _Place | None](graph.schedule, None)
        self._calls: dict[_Conversation, Log[Node]] = logs(graph.schedule)
        self._asked = Table[tuple[_Conversation, int], bool](graph.schedule, False)
        self._attempts = Table[tuple[_Conversation, Node], Node | None](graph.schedule, None)
        """For a parent, the latest call of a conversation that continued it."""
        self._own_threads = Table[tuple[str, str], _Conversation | None](graph.schedule, None)
        self._latest_in_process = Table[int, Node | None](graph.schedule, None)
        self._relays = Relays(graph, sessions)

    def place(self, node: Node) -> None:
        call = node.call
        conversation, compacted = self._continued(node)
        is_new = conversation is None
        conversation = conversation or _Conversation(node, "subagent" if node.role else "main")
        previous = self._last(conversation, node)
        repeats = node.amends or (self._attempts[conversation, node.parent] if node.parent else None)
        self._sessions.join(node, previous, node.origin)
        if node.origin and node.origin.role == "side":
            # A side call may in turn serve this one, and a document's order needs a tree.
            node.origin, node.origin_tool = self._served(node.origin), None
            self._sessions.join(node, node.origin)
        speaker, relayed = (None, set()) if node.role else self._relays.find(node, conversation)
        if is_new and not node.role:
            self._sessions.join(node, self._find_source(node, speaker))
        self._sessions.join(node, speaker)
        queries = new_queries(
            self._graph,
            node,
            self._habits,
            previous=previous,
            repeats=repeats,
            was_asked=lambda ask: self._asked[conversation, ask.digest],
            relayed=relayed,
        )
        continued = None if queries else speaker or previous
        cause = continued if conversation.thread == "main" else node.origin or previous
        trace = self._place(cause).trace if cause else node
        self._places[node] = _Place(conversation, trace, queries, repeats, compacted)
        self._calls[conversation].add(node)
        for ask in node.asks:
            self._asked[conversation, ask.digest] = True
        if node.parent:
            self._attempts[conversation, node.parent] = node
        starter = conversation.first.origin
        if call.own_session and not (starter and same_own_thread(node, starter)):
            self._own_threads[call.own_session, call.own_subagent] = conversation
        if call.process and conversation.thread == "main":
            self._latest_in_process[call.process] = node
        self._relays.add(node, conversation, {ask.digest for ask in self._place(trace).queries})

    def place_side(self, node: Node) -> None:
        earlier = node.amends or node.parent
        if earlier and earlier.role == "side":
            place = self._place(earlier)
            conversation, trace = place.conversation, place.trace
            self._sessions.join(node, earlier)
        else:
            node.origin = self._served(node.origin)
            self._sessions.join(node, node.origin)
            node.origin = self._query_ahead(node) or self._current(node.origin, node)
            conversation = _Conversation(node, "side")
            trace = self._place(node.origin).trace if node.origin else node
            # A side call that carries the history has no earlier attempt of its own to be found by.
            earlier = self._failed_sibling(node)
            if earlier:
                conversation = self._place(earlier).conversation
        repeats = earlier if earlier is not node.parent else None
        sent = {ask.digest for ask in repeats.call.asks} if repeats else set()
        self._places[node] = _Place(
            conversation, trace, [ask for ask in node.call.asks if ask.digest not in sent], repeats
        )

    def placement(self, node: Node) -> Placement:
        place = self._place(node)
        return Placement(
            session=group_id("session", self._sessions.first(node).call.id),
            trace=group_id("trace", place.trace.call.id),
            conversation=group_id("conversation", place.conversation.first.call.id),
            thread=place.conversation.thread,
            evidence=node.evidence or "first",
            doubts=(*filter(None, [_WEAK_LINKS.get(node.evidence)]), *node.doubts),
            failed=node.failed,
            results=tuple(ask.digest for ask in outputs_sent_back(node)),
            queries=tuple(ask.digest for ask in place.queries),
            query=" ".join(ask.excerpt for ask in place.queries).strip(),
            parent=_id(node.parent),
            parent_turn=node.seek.turn if node.seek else 0,
            extends_parent=node.extends_parent,
            compacted=place.compacted,
            retells_plan=node.plan is not None,
            repeats=_id(place.repeats),
            prelude=_id(node.prelude),
            origin=_id(node.origin),
            origin_tool=node.origin_tool,
            pieces=node.call.pieces,
        )

    def _place(self, node: Node) -> _Place:
        place = self._places[node]
        assert place
        return place

    def _last(self, conversation: _Conversation, before: Node) -> Node | None:
        return next(iter(self._calls[conversation].before(before.position, 1)), None)

    def _served(self, node: Node | None) -> Node | None:
        """The working call behind any number of side calls."""
        seen = set()
        while node and node.role == "side" and node not in seen:
            seen.add(node)
            node = node.origin
        return node if node and self._places[node] and node not in seen else None

    def _continued(self, node: Node) -> tuple[_Conversation | None, bool]:
        """The conversation that a call goes on with, and whether its history was compacted."""
        call = node.call
        earlier = node.amends or node.parent
        if earlier and self._places[earlier]:
            if (node.role and earlier.role != node.role) or call.own_subagent != earlier.call.own_subagent:
                return None, False
            replaced = call.has_summary and not node.extends_parent
            return self._place(earlier).conversation, bool(
                node.summary
            ) or replaced or earlier.call.summarises
        if node.summary and (summarised := self._served(node.summary)):
            node.role, node.origin = summarised.role, None
            return self._place(summarised).conversation, True
        own = self._own_threads[call.own_session, call.own_subagent]
        if own and (last := self._last(own, node)) and not node.origin:
            compactions = (
                other.call.declared == "compaction" and other.position > last.position
                for other in self._graph.before(node, self._graph.own_session(node))
            )
            compacted = call.has_summary or any(compactions)
            if compacted or node.role or (call.joins_midway and same_setup(node, last)):
                node.evidence = "agent_session_id"
                return own, compacted
        latest = self._latest_in_process[call.process]
        if latest and call.has_summary and not node.role and may_share_session(node, latest):
            node.evidence = "process"
            return self._place(latest).conversation, True
        if latest and not node.role and may_share_session(node, latest) and _follows_a_loss(node, latest):
            node.evidence = "process"
            return self._place(latest).conversation, False
        return None, False

    def _find_source(self, node: Node, speaker: Node | None) -> Node | None:
        """The call in whose session a new main conversation belongs, if there is one."""
        call = node.call
        if self._graph.own_session(node).before(node.position, 1):
            node.evidence = "agent_session_id"
        quoted = (
            other
            for other in self._graph.before(node)
            if self._places[other] and self._builds_on(node, other)
        )
        if source := speaker or next(quoted, None):
            node.evidence = node.evidence or "quotation"
            return source
        latest = self._latest_in_process[call.process]
        if latest and may_share_session(node, latest) and not call.own_session:
            at_rest = latest.call.ended_ns <= call.started_ns and not (
                latest.call.tool_calls and latest.children
            )
            if call.is_cut or (at_rest and not self._sessions.began_like(latest, node)):
                node.evidence = "process"
                return latest
        return None

    def _builds_on(self, node: Node, other: Node) -> bool:
        """Whether a prompt quotes a final answer. One that was itself a quotation proves nothing."""
        if not other.call.has_distinct_answer or other.children or other.call.tool_calls:
            return False
        answer = other.call.answer
        return self._graph.quotes(node, answer) and not self._graph.quotes(other, answer, in_system=True)

    def _current(self, served: Node | None, node: Node) -> Node | None:
        """Where the served call's conversation stood when a side call began: a summary covers an older part."""
        return served and (self._last(self._place(served).conversation, node) or served)

    def _query_ahead(self, node: Node) -> Node | None:
        """The first call of the trace that a title or routing call comes just before."""
        if node.call.declared == "compaction" or not node.call.understood:
            return None
        for other in self._graph.after(node):
            place = self._places[other]
            if other.call.started_ns - node.call.ended_ns > ALONGSIDE_NS:
                break
            if place and place.trace is other and self._sessions.are_one(node, other):
                return other if quotes_query(self._graph, node, other) else None
        return None

    def _failed_sibling(self, node: Node) -> Node | None:
        siblings = node.parent.children if node.parent else ()
        for other in reversed(siblings):
            if other.role == "side" and self._places[other] and other.call.history == node.call.history:
                return other if other.failed else None
        return None


def _follows_a_loss(node: Node, latest: Node) -> bool:
    """Whether a call goes on from its process's latest one, though the reply that would prove it was lost."""
    call, earlier = node.call, latest.call
    if not (call.is_cut or call.joins_midway) or (latest.children and not call.is_cut):
        return False
    if call.is_cut and not call.replies:
        # Too little is left of it to tell.
        return call.first_input in (0, earlier.first_input) or call.system == earlier.system
    return earlier.is_cut or call.first_input == earlier.first_input


def _id(node: Node | None) -> str:
    return node.call.id if node else ""
