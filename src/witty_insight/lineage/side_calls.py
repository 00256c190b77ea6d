"""Finds housekeeping calls, the call that each serves, and the histories that a summary replaced."""

from witty_insight.lineage.graph import (
    ALONGSIDE_NS,
    AT_ONCE_NS,
    CANDIDATES,
    TIME_TO_TYPE_NS,
    Graph,
    Node,
    Pass,
    gap_ns,
    same_client,
    same_setup,
)
from witty_insight.lineage.incremental import Table
from witty_insight.model.fingerprint import DISTINCT_TEXT, is_distinct

_DISTINCT_QUERY = 8

_Keeper = tuple[Node, int, int, int]
"""A kind of side call that one dialogue has had: its first call, and the side call's setup and last words."""
_Served = Table[tuple[Node, int], bool]
"""Whether a call has had a side call with this system prompt."""


def side_call_finder(graph: Graph) -> Pass:
    served = _Served(graph.schedule, False)
    keepers = Table[_Keeper, bool](graph.schedule, False)

    def visit(node: Node) -> None:
        call = node.call
        earlier = node.parent or node.amends
        if (
            earlier
            and earlier.role == "side"
            and (node.amends or not earlier.call.summarises)
            and (node.amends or call.declared or _same_prompt(node, earlier))
        ):
            node.role, node.origin = "side", earlier.origin
        elif call.declared or not call.understood:
            origin, evidence = _origin(graph, node, served)
            if origin or call.declared:
                node.role, node.origin, node.evidence = "side", origin, evidence
        elif node.planned and not node.role:
            origin, evidence = _origin(graph, node, served) if node.call.housekeeping else (None, "")
            node.role, node.origin, node.evidence = "side", origin or node.planned, evidence or "quotation"
        elif not (node.role or node.teller or call.steers or _asks_with_an_answer(graph, node)):
            if not call.tools and _is_dead_end(node):
                _recognise(graph, node, served)
            if (
                not node.role
                and call.asks
                and (origin := _kept_books_for(graph, node, keepers) or _runs_beside(graph, node))
            ):
                node.role, node.origin = "side", origin
                node.evidence = node.evidence or "quotation"
        if node.role == "side" and node.origin:
            keepers[_keeper(node, node.origin)] = True

    return visit


def _asks_with_an_answer(graph: Graph, node: Node) -> bool:
    """Whether its last words are another call's reply. A short reply counts only nearby."""
    return any(
        graph.by_answer[ask.digest].before(node.position, 1)
        or any(other.call.answer_digest == ask.digest for other in graph.before(node))
        for ask in node.call.asks[-1:]
    )


def quotes_query(graph: Graph, node: Node, other: Node) -> bool:
    asked = {ask.digest for ask in node.call.asks}
    # An agent's own system prompt may recall an earlier query, so only a lone piece of housekeeping counts there.
    in_system = node.call.housekeeping and not node.call.tools
    return any(
        ask.digest in asked
        or (
            is_distinct(ask.excerpt, _DISTINCT_QUERY) and graph.quotes(node, ask.excerpt, in_system=in_system)
        )
        for ask in other.call.asks
    )


def _same_prompt(node: Node, other: Node) -> bool:
    return (node.call.system, node.call.tools) == (other.call.system, other.call.tools)


def _is_dead_end(node: Node) -> bool:
    return not any(child.extends_parent for child in node.children)


def _is_working(node: Node) -> bool:
    return node.role != "side" and not node.call.declared and node.call.understood


def _recognise(graph: Graph, node: Node, served: _Served) -> None:
    """A lone call without tools, that no profile explains, is a side call if it is about another call."""
    call = node.call
    if node.parent:
        may_be_typed = gap_ns(node, node.parent) > TIME_TO_TYPE_NS and not (
            call.housekeeping or call.has_results
        )
        if (
            call.asks
            and node.parent.call.tools
            and call.system != node.parent.call.system
            and not may_be_typed
        ):
            node.role, node.origin = "side", node.parent
        return
    in_session = graph.before(node, graph.own_session(node)) + graph.after(node, graph.own_session(node))
    in_mid_turn = (
        other.waits_at(call.started_ns) and other.children and other.call.ended_ns <= call.started_ns
        for other in graph.before(node, graph.process(node))
    )
    if any(other.call.tools and other.call.system != call.system for other in in_session) or any(in_mid_turn):
        node.role = "side"
        node.origin, node.evidence = _origin(graph, node, served)
    elif quoted := _quoted(graph, node, served):
        node.role, node.origin, node.evidence = "side", quoted, "quotation"


def _keeper(node: Node, origin: Node) -> _Keeper:
    call = node.call
    words = call.asks[-1].digest if call.asks and _same_prompt(node, origin) else 0
    return origin.root, call.system, call.tools, words


def _kept_books_for(graph: Graph, node: Node, keepers: Table[_Keeper, bool]) -> Node | None:
    """The finished turn that a call goes over again, to note something of it that the dialogue never hears of."""
    call = node.call
    if call.knows_injections or (call.has_results and node.parent):
        return None
    for other in [node.parent] if node.parent else graph.before(node):
        is_finished = not other.call.tool_calls or other.call.closes_turn
        if not (is_finished and _is_working(other) and same_client(node, other)):
            continue
        if gap_ns(node, other) > TIME_TO_TYPE_NS or other.call.ended_ns > call.started_ns:
            continue
        is_apart = not same_setup(node, other)
        if not node.parent and not (is_apart and _goes_over(graph, node, other)):
            continue
        sequels = [child for child in other.children if child.position > node.position and child.call.asks]
        is_unheard = any(same_setup(child, other) and not _hears(graph, child, node) for child in sequels)
        sounds_so = call.housekeeping and not other.root.call.housekeeping
        # No sign is enough alone: a dialogue that is taken back a turn leaves a branch too, for example.
        if is_apart + is_unheard + sounds_so >= 2 or keepers[_keeper(node, other)]:
            return other
    return None


def _runs_beside(graph: Graph, node: Node) -> Node | None:
    """The agent's own call for a query, which a keeper with a few tools of its own is given at the same time."""
    call = node.call
    if node.parent or not (call.tools and call.housekeeping) or call.knows_injections:
        return None
    for other in graph.before(node) + graph.after(node):
        is_agent = _is_working(other) and other.call.tools and not other.root.call.housekeeping
        is_beside = (
            same_client(node, other) and gap_ns(node, other) < AT_ONCE_NS and not same_setup(node, other)
        )
        if is_agent and is_beside and quotes_query(graph, node, other):
            return other
    return None


def _goes_over(graph: Graph, node: Node, other: Node) -> bool:
    """Whether a prompt quotes both the query and the answer of a turn."""
    asking: Node | None = other
    while asking and (not asking.call.asks or (asking.call.has_results and asking.parent)):
        asking = asking.parent
    if asking is None or not quotes_query(graph, node, asking):
        return False
    return bool(other.call.answer) and graph.quotes(node, other.call.answer)


def _hears(graph: Graph, listener: Node, speaker: Node) -> bool:
    while speaker.children:
        speaker = speaker.children[-1]
    return bool(speaker.call.answer_end) and graph.quotes(listener, speaker.call.answer_end, in_system=True)


def _origin(graph: Graph, node: Node, served: _Served) -> tuple[Node | None, str]:
    call = node.call
    if node.parent:
        return node.parent, node.evidence
    if call.own_session:
        session = graph.own_session(node)
        near = [
            other for other in graph.before(node, session) + graph.after(node, session) if _is_working(other)
        ]
        same_thread = [other for other in near if other.call.own_subagent == call.own_subagent]
        return next(iter(same_thread + near), None), "agent_session_id"
    if quoted := _quoted(graph, node, served):
        return quoted, "quotation"
    pool = graph.process(node) if call.process else None
    near = [
        other
        for other in graph.before(node, pool) + graph.after(node, pool)
        if _is_working(other)
        and (pool or (other.call.client == call.client and gap_ns(node, other) <= ALONGSIDE_NS))
    ]
    return min(near, key=lambda other: gap_ns(node, other), default=None), "process" if pool else "time"


def _quoted(graph: Graph, node: Node, served: _Served) -> Node | None:
    """The nearby call whose query this one repeats."""
    call = node.call
    matches = []
    for other in graph.before(node) + graph.after(node):
        if (other.call.system == call.system and other.call.tools == call.tools) or not _is_working(other):
            continue
        if call.process != other.call.process or (not call.process and call.client != other.call.client):
            continue
        if gap_ns(node, other) > ALONGSIDE_NS and not (call.housekeeping and other.position < node.position):
            continue
        is_agent = other.call.tools or other.parent or other.children
        if not (is_agent or call.declared or (call.housekeeping and not other.call.housekeeping)):
            continue
        if quotes_query(graph, node, other) or (other.call.tools and _is_wrapped_in(graph, node, other)):
            matches.append(other)
    if not matches:
        return None
    best = min(matches, key=lambda other: (served[other, call.system], gap_ns(node, other)))
    served[best, call.system] = True
    return best


def _is_wrapped_in(graph: Graph, node: Node, other: Node) -> bool:
    """The agent puts the query in a template, and the side call has it bare."""
    asks = [ask.excerpt for ask in node.call.asks[-1:] if is_distinct(ask.excerpt, DISTINCT_TEXT)]
    return bool(other.call.asks) and not other.parent and any(graph.quotes(other, ask) for ask in asks)


def restart_finder(graph: Graph) -> Pass:
    """A history that holds a recent reply, other than as its next turn, was compacted with it."""
    used = Table[Node, bool](graph.schedule, False)

    def visit(node: Node) -> None:
        if node.role != "side" and node.parent and node.parent.role == "side":
            node.summary, node.parent, node.seek = node.parent, None, None
            node.evidence, node.plan = "summary", None
        elif node.role != "side" and not node.extends_parent and not node.amends and node.call.understood:
            exact = [
                other
                for key in node.call.lead
                for other in graph.by_answer[key].before(node.position, CANDIDATES)
            ]
            for other in [*graph.before(node), *exact]:
                if not used[other] and _summarised_for(graph, other, node):
                    if other.role != "side":
                        other.role, other.origin = "side", other.parent
                    node.summary = other
                    node.evidence = node.evidence if node.parent else "summary"
                    used[other] = True
                    break

    return visit


def _summarised_for(graph: Graph, summary: Node, node: Node) -> bool:
    call = summary.call
    origin = summary.origin if summary.role == "side" else summary.parent
    if call.tool_calls or call.failed or origin is None or origin.position > summary.position:
        return False
    if not call.has_distinct_answer:
        # A summary that is too short to be recognised still shows by its place in the history.
        follows = (
            node.call.has_summary and same_client(node, summary) and gap_ns(node, summary) <= ALONGSIDE_NS
        )
        return call.declared == "compaction" and follows
    if call.declared != "compaction":
        asks_for_one = call.asks and (call.housekeeping or not same_setup(summary, origin))
        if node.parent and node.call.replies > node.parent.call.replies + 1:
            # The history only grew, so it merely mentions that reply.
            return False
        if not (asks_for_one and _is_dead_end(summary) and same_setup(node, origin)):
            return False
    return _holds(graph, node, summary)


def _holds(graph: Graph, node: Node, summary: Node) -> bool:
    """Agents keep the end of a summary, and may cut the model's preamble and tags from it."""
    return any(
        graph.quotes(node, text, in_system=True)
        for text in (summary.call.answer, summary.call.answer_end)
        if text
    )
