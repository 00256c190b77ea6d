"""Places calls in conversations, traces and sessions, by the strongest evidence that each has."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from msgspec.structs import replace

from witty_insight.lineage.agent_teams import Relays
from witty_insight.lineage.agent_texts import find_habits
from witty_insight.lineage.continuation import find_parents
from witty_insight.lineage.duplicates import find_copies
from witty_insight.lineage.graph import (
    ALONGSIDE_NS,
    Graph,
    Node,
    PromptReader,
    may_share_session,
    same_own_thread,
    same_setup,
)
from witty_insight.lineage.queries import new_queries, outputs_sent_back
from witty_insight.lineage.quoted_replies import find_hand_offs, find_reports, find_retellings
from witty_insight.lineage.sessions import Sessions
from witty_insight.lineage.side_calls import find_side_calls, quotes_query
from witty_insight.lineage.split_calls import whole_calls
from witty_insight.lineage.subagents import find_subagents
from witty_insight.model.call import Thread
from witty_insight.model.fingerprint import Ask, Fingerprint
from witty_insight.model.placement import Placement, group_id

_WEAK_LINKS = {
    "same_tools": "It was linked only because it sends back the tool calls that an earlier call was waiting on.",
    "time": "It was given to the call that is nearest in time, since nothing else ties it to one.",
}


def link(calls: Sequence[Fingerprint], read_prompt: PromptReader) -> dict[str, Placement]:
    """The placement of each call, by its id. A warm-up has none."""
    calls = whole_calls(calls)
    originals = find_copies(calls)
    graph = Graph((call for call in calls if call.id not in originals), read_prompt)
    find_parents(graph)
    find_retellings(graph)
    find_hand_offs(graph)
    find_subagents(graph)
    find_reports(graph)
    find_side_calls(graph)
    placer = _Placer(graph)
    # A side call can come before the call that it serves.
    for node in graph.nodes:
        if node.role != "side":
            placer.place(node)
    for node in graph.nodes:
        if node.role == "side":
            placer.place_side(node)
    places = {node.call.id: placer.placement(node) for node in graph.nodes}
    return places | {
        copy: replace(places[id], is_copy=True) for copy, id in originals.items() if id in places
    }


@dataclass(eq=False)
class _Conversation:
    first: Node
    thread: Thread
    calls: list[Node] = field(default_factory=list)
    asked: set[int] = field(default_factory=set)
    attempts: dict[Node, Node] = field(default_factory=dict)
    """For a parent, the latest call that continued it."""

    @property
    def last(self) -> Node | None:
        return self.calls[-1] if self.calls else None


@dataclass(slots=True)
class _Place:
    conversation: _Conversation
    trace: Node
    queries: list[Ask]
    repeats: Node | None = None
    compacted: bool = False


class _Placer:
    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self._sessions = Sessions(graph)
        self._places: dict[Node, _Place] = {}
        self._own_threads: dict[tuple[str, str], _Conversation] = {}
        self._latest_in_process: dict[int, Node] = {}
        self._relays = Relays(self._sessions)
        self._habits = find_habits(graph)

    def place(self, node: Node) -> None:
        call = node.call
        conversation, compacted = self._continued(node)
        is_new = conversation is None
        conversation = conversation or _Conversation(node, "subagent" if node.role else "main")
        previous = conversation.last
        repeats = node.amends or (conversation.attempts.get(node.parent) if node.parent else None)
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
            self._habits[node.root],
            previous=previous,
            repeats=repeats,
            asked=conversation.asked,
            relayed=relayed,
        )
        continued = None if queries else speaker or previous
        cause = continued if conversation.thread == "main" else node.origin or previous
        trace = self._places[cause].trace if cause else node
        self._places[node] = _Place(conversation, trace, queries, repeats, compacted)
        conversation.calls.append(node)
        conversation.asked.update(ask.digest for ask in node.asks)
        if node.parent:
            conversation.attempts[node.parent] = node
        starter = conversation.first.origin
        if call.own_session and not (starter and same_own_thread(node, starter)):
            self._own_threads[call.own_session, call.own_subagent] = conversation
        if call.process and conversation.thread == "main":
            self._latest_in_process[call.process] = node
        self._relays.add(node, conversation, {ask.digest for ask in self._places[trace].queries})

    def place_side(self, node: Node) -> None:
        earlier = node.amends or node.parent
        if earlier and earlier.role == "side":
            place = self._places[earlier]
            conversation, trace = place.conversation, place.trace
            self._sessions.join(node, earlier)
        else:
            node.origin = self._served(node.origin)
            self._sessions.join(node, node.origin)
            node.origin = self._query_ahead(node) or self._current(node.origin, node)
            conversation = _Conversation(node, "side")
            trace = self._places[node.origin].trace if node.origin else node
            # A side call that carries the history has no earlier attempt of its own to be found by.
            earlier = self._failed_sibling(node)
            if earlier:
                conversation = self._places[earlier].conversation
        repeats = earlier if earlier is not node.parent else None
        sent = {ask.digest for ask in repeats.call.asks} if repeats else set()
        self._places[node] = _Place(
            conversation, trace, [ask for ask in node.call.asks if ask.digest not in sent], repeats
        )

    def placement(self, node: Node) -> Placement:
        place = self._places[node]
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

    def _served(self, node: Node | None) -> Node | None:
        """The working call behind any number of side calls."""
        seen = set()
        while node and node.role == "side" and node not in seen:
            seen.add(node)
            node = node.origin
        return node if node in self._places and node not in seen else None

    def _continued(self, node: Node) -> tuple[_Conversation | None, bool]:
        """The conversation that a call goes on with, and whether its history was compacted."""
        call = node.call
        earlier = node.amends or node.parent
        if earlier in self._places and earlier:
            if (node.role and earlier.role != node.role) or call.own_subagent != earlier.call.own_subagent:
                return None, False
            replaced = call.has_summary and not node.extends_parent
            return self._places[earlier].conversation, bool(
                node.summary
            ) or replaced or earlier.call.summarises
        if node.summary and (summarised := self._served(node.summary)):
            node.role, node.origin = summarised.role, None
            return self._places[summarised].conversation, True
        own = self._own_threads.get((call.own_session, call.own_subagent))
        if own and own.last and not node.origin:
            compactions = (
                other.call.declared == "compaction" and other.position > own.last.position
                for other in self._graph.before(node, self._graph.own_session(node))
            )
            compacted = call.has_summary or any(compactions)
            if compacted or node.role or (call.joins_midway and same_setup(node, own.last)):
                node.evidence = "agent_session_id"
                return own, compacted
        latest = self._latest_in_process.get(call.process)
        if latest and call.has_summary and not node.role and may_share_session(node, latest):
            node.evidence = "process"
            return self._places[latest].conversation, True
        if latest and not node.role and may_share_session(node, latest) and _follows_a_loss(node, latest):
            node.evidence = "process"
            return self._places[latest].conversation, False
        return None, False

    def _find_source(self, node: Node, speaker: Node | None) -> Node | None:
        """The call in whose session a new main conversation belongs, if there is one."""
        call = node.call
        if self._graph.own_session(node)[:1] not in ([], [node]):
            node.evidence = "agent_session_id"
        quoted = (
            other
            for other in self._graph.before(node)
            if other in self._places and self._builds_on(node, other)
        )
        if source := speaker or next(quoted, None):
            node.evidence = node.evidence or "quotation"
            return source
        latest = self._latest_in_process.get(call.process)
        if latest and may_share_session(node, latest) and not call.own_session:
            at_rest = latest.call.ended_ns <= call.started_ns and not (
                latest.call.tool_calls and latest.children
            )
            if call.is_cut or (at_rest and not self._sessions.began_with(latest, node.asks)):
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
        calls = self._places[served].conversation.calls if served else []
        return next((call for call in reversed(calls) if call.position < node.position), served)

    def _query_ahead(self, node: Node) -> Node | None:
        """The first call of the trace that a title or routing call comes just before."""
        if node.call.declared == "compaction" or not node.call.understood:
            return None
        for other in self._graph.after(node):
            place = self._places.get(other)
            if other.call.started_ns - node.call.ended_ns > ALONGSIDE_NS:
                break
            if place and place.trace is other and self._sessions.are_one(node, other):
                return other if quotes_query(self._graph, node, other) else None
        return None

    def _failed_sibling(self, node: Node) -> Node | None:
        siblings = node.parent.children if node.parent else []
        for other in reversed(siblings):
            if other.role == "side" and other in self._places and other.call.history == node.call.history:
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
