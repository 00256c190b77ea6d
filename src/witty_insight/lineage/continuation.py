"""Finds, for each call, the earlier call that it continues."""

from msgspec.structs import replace

from witty_insight.lineage.graph import (
    CANDIDATES,
    SECOND,
    Graph,
    Node,
    Pass,
    may_share_session,
    same_client,
    same_setup,
)
from witty_insight.lineage.incremental import Log, Position, logs
from witty_insight.lineage.keys import prefix_key
from witty_insight.model.fingerprint import Seek

RETRY_WITHIN_NS = 600 * SECOND


def parent_finder(graph: Graph) -> Pass:
    offered: dict[int, Log[Node]] = logs(graph.schedule)

    def visit(node: Node) -> None:
        if node.call.piece or node.original:
            return
        opens_own_session = node.is_counted and not graph.own_session(node).before(node.position, 1)
        for seek in node.call.seeks:
            candidates = [
                other
                for other in offered[seek.key].before(node.position, CANDIDATES)
                if _is_eligible(node, other, seek, opens_own_session)
            ]
            if not candidates:
                continue
            best = max(candidates, key=lambda other: _fit(node, other, seek))
            if not best.call.is_call:
                node.prelude = best
                continue
            node.parent, node.seek = best, seek
            break
        else:
            if node.prelude:
                node.parent, node.seek = node.prelude.parent, node.prelude.seek
        if not node.call.system and (source := node.prelude or node.parent):
            node.call = replace(
                node.call, system=source.call.system, tools=node.call.tools or source.call.tools
            )
        if node.call.is_call:
            if node.parent and node.seek:
                node.parent.adopt(node)
                node.evidence = node.seek.evidence
            elif first := _first_attempt(node, offered):
                node.amends, node.evidence = first, "retry"
                first.is_amended = True
        for key in node.call.offers:
            offered[key].add(node)

    return visit


def disown_other_runs(node: Node) -> None:
    """Once one call has sent back a reply's ids, a history with other ids is another run's, begun unrecorded."""
    proofs = {child.evidence for child in node.children} & {"tool_call_id", "signature"}
    for child in node.children if proofs else ():
        has_others = any(seek.evidence in proofs and not seek.turn for seek in child.call.seeks)
        if (
            has_others
            and child.evidence in ("history", "echo", "same_tools", "prefix")
            and same_setup(node, child)
            and not child.call.declared
        ):
            node.disown(child)
            child.seek, child.evidence = None, ""


def _is_eligible(node: Node, other: Node, seek: Seek, opens_own_session: bool) -> bool:
    if node.call.replay != other.call.replay:
        return False
    if seek.evidence == "response_id":
        return True
    if not may_share_session(node, other):
        # Some agents resume a session under a new id.
        return (
            opens_own_session and seek.evidence in ("tool_call_id", "signature", "history") and not seek.turn
        )
    if seek.evidence == "same_tools":
        # Many runs call one tool in one way, so this must be the agent that is still waiting for its results.
        is_waiting = not other.children and _is_soon_after(node, other) and not other.call.failed
        return is_waiting and same_client(node, other) and same_setup(node, other)
    if seek.evidence == "prefix":
        # Another run of the same prompt has this prefix too, but then that run has its own next call.
        return not other.call.failed and not any(
            child.seek and child.seek.evidence != "prefix" for child in other.children
        )
    return True


def _fit(node: Node, other: Node, seek: Seek) -> tuple[int | Position, ...]:
    """Runs of one prompt can get the same reply; each is then continued once."""
    a, b = node.call, other.call
    return (
        (a.own_session, a.own_subagent) == (b.own_session, b.own_subagent),
        seek.before == b.history,
        a.first_input == b.first_input,
        not b.failed,
        not b.declared,
        a.process == b.process,
        a.system == b.system,
        any(_is_retry(node, child) for child in other.children[-1:]),
        not any(not child.call.declared for child in other.children),
        b.ended_ns <= a.started_ns,
        other.position,
    )


def _is_retry(node: Node, earlier: Node) -> bool:
    failed = earlier.call.failed or earlier.call.cut_short
    return failed and earlier.call.history == node.call.history and _is_soon_after(node, earlier)


def _is_soon_after(node: Node, earlier: Node) -> bool:
    return node.call.started_ns - earlier.call.ended_ns <= RETRY_WITHIN_NS


def _first_attempt(node: Node, offered: dict[int, Log[Node]]) -> Node | None:
    """A first call that failed, or whose reply the agent threw away. The same prompt sent anew is a new run."""
    call = node.call
    for history in (call.history, *call.shorter):
        for other in offered[prefix_key(history)].before(node.position, CANDIDATES):
            earlier = other.call
            if other.is_amended or other.children or other.parent or earlier.declared != call.declared:
                continue
            if (call.own_session, call.own_subagent) != (earlier.own_session, earlier.own_subagent):
                continue
            if not call.own_session and (call.process != earlier.process or not _is_soon_after(node, other)):
                continue
            same_agent = (call.system, call.tools) == (earlier.system, earlier.tools)
            if earlier.failed or earlier.cut_short:
                if same_agent or (call.tools == earlier.tools and call.model == earlier.model):
                    return other
            elif same_agent and (history != call.history or (call.own_session and not call.declared)):
                return other
    return None
