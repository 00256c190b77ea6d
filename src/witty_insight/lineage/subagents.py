"""Finds the calls that are a sub-agent's, and the tool call that started each."""

from witty_insight.lineage.graph import (
    CANDIDATES,
    NEIGHBOURHOOD_NS,
    Graph,
    Node,
    may_share_session,
    same_client,
    same_own_thread,
    same_setup,
)
from witty_insight.lineage.incremental import Log, Position, Table, logs
from witty_insight.lineage.keys import DISTINCT_TASK
from witty_insight.model.fingerprint import Task, is_distinct


class SubagentFinder:
    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self._by_task: dict[int, Log[Node]] = logs(graph.schedule)
        self._taken = Table[tuple[Node, Task], bool](graph.schedule, False)

    def visit(self, node: Node) -> None:
        call = node.call
        earlier = node.parent or node.amends
        node.last_query = tuple(ask.excerpt for ask in call.asks) or (earlier.last_query if earlier else ())
        if call.understood and not call.declared:
            self._classify(node, earlier)
        for task in call.tasks:
            self._by_task[task.digest].add(node)

    def _classify(self, node: Node, earlier: Node | None) -> None:
        call = node.call
        named = bool(call.own_subagent or call.own_parent_session)
        if earlier and (not named or same_own_thread(node, earlier)):
            if node.amends:
                node.role = earlier.role
            elif earlier.role == "subagent":
                node.role = "subagent"
                # A sub-agent can be given more to do, in a later trace.
                self._adopt_by_task(node, named=True, exclude=earlier)
            elif _is_fork(node, earlier) and self._adopt_by_task(node, named=False):
                node.role = "subagent"
            return
        if named:
            node.role = "subagent"
            if not any(
                same_own_thread(node, other)
                for other in self._graph.before(node, self._graph.own_session(node))
            ):
                if not self._adopt_by_task(node, named=True):
                    self._adopt_by_name(node)
                node.evidence = "agent_session_id"
        elif not call.joins_midway and (
            self._adopt_by_task(node, named=False)
            or self._adopt_by_ancestry(node)
            or self._adopt_by_nesting(node)
        ):
            node.role = "subagent"

    def _own_parent_calls(self, node: Node) -> list[Node]:
        session = node.call.own_parent_session or node.call.own_session
        return self._graph.before(node, self._graph.by_own_session[session])

    def _adopt_by_task(self, node: Node, *, named: bool, exclude: Node | None = None) -> bool:
        """Its prompt is an argument of a tool call, or holds one."""
        call = node.call
        if not call.asks:
            return False
        asked = {ask.digest for ask in call.asks}
        exact = [other for key in asked for other in self._by_task[key].before(node.position, CANDIDATES)]
        matches = [
            (other, task)
            for other in dict.fromkeys([*exact, *self._own_parent_calls(node), *self._graph.before(node)])
            if other is not exclude and may_share_session(node, other)
            for task in other.call.tasks
            if (task.digest in asked and (named or self._fits_exactly(node, other, task)))
            or (task.digest not in asked and self._fits_within(node, other, task, named))
        ]
        if exclude:
            matches = [match for match in matches if not self._taken[match]]
        if not matches:
            return False

        def fit(match: tuple[Node, Task]) -> tuple[int | Position, ...]:
            other, task = match
            waits = other.waits_at(call.started_ns)
            same_process = other.call.process == call.process
            return (
                task.digest in asked,
                same_process,
                not self._taken[match],
                waits,
                len(task.excerpt),
                other.position,
            )

        best = max(matches, key=fit)
        self._taken[best] = True
        node.origin, node.origin_tool = best[0], best[1].tool
        node.evidence = node.evidence if exclude else "task"
        return True

    def _fits_exactly(self, node: Node, other: Node, task: Task) -> bool:
        if not other.uses_tools and task.tool is None:
            return False
        if node.call.started_ns - other.call.started_ns > NEIGHBOURHOOD_NS:
            return False
        if task.excerpt in other.last_query or not is_distinct(task.excerpt, DISTINCT_TASK):
            # A second run of the query has these words too, and so may a call for its title.
            fresh = other.waits_at(node.call.started_ns) and not self._taken[other, task]
            return fresh and not same_setup(node, other) and not node.call.housekeeping
        return True

    def _fits_within(self, node: Node, other: Node, task: Task, named: bool) -> bool:
        if not is_distinct(task.excerpt, DISTINCT_TASK):
            return False
        if not named:
            if not other.waits_at(node.call.started_ns) or self._is_about_a_subagent(node, other, task):
                return False
            has_own_prompt = node.call.system != other.call.system and not self._quotes_query(node, other)
            if same_setup(node, other) and not has_own_prompt:
                # It is another run, or the same dialogue after a compaction.
                return False
            # A path or a name turns up in many prompts, and a summary quotes the whole dialogue.
            is_words = " " in task.excerpt or not task.excerpt.isascii()
            if not is_words or (
                not node.call.tools and node.call.housekeeping and self._quotes_query(node, other)
            ):
                return False
        return self._graph.quotes(node, task.excerpt) and not (
            node.parent and other.position < node.parent.position
        )

    def _is_about_a_subagent(self, node: Node, starter: Node, task: Task) -> bool:
        """A lone call, such as one for a title, that quotes a task on which another call with tools goes to work."""
        if node.call.tools or node.children or not node.call.housekeeping:
            return False
        return any(
            rival.call.tools
            and rival.position > starter.position
            and not rival.parent
            and same_client(node, rival)
            and self._graph.quotes(rival, task.excerpt)
            for rival in self._graph.before(node) + self._graph.after(node)
        )

    def _encloses(self, outer: Node, node: Node) -> bool:
        """Whether all calls of a dialogue fall between a reply and the request that brings its results."""
        answers = [child.call.started_ns for child in outer.children if child.extends_parent]
        if not answers or outer.call.ended_ns > node.call.started_ns:
            return False
        unseen = [node]
        while unseen and unseen[-1].call.ended_ns <= min(answers):
            unseen += unseen.pop().children
        return not unseen

    def _quotes_query(self, node: Node, other: Node) -> bool:
        return any(query and self._graph.quotes(node, query) for query in other.last_query)

    def _adopt_by_name(self, node: Node) -> None:
        """The agent says that it is a sub-agent, so the likeliest tool call started it."""
        candidates = [other for other in self._own_parent_calls(node) if not other.call.declared]
        outer = [other for other in candidates if other.call.tool_calls and other.role != "subagent"]
        node.origin = node.parent or next(iter(outer + candidates), None)
        if node.origin and node.origin.call.tool_calls == 1:
            node.origin_tool = 0

    def _adopt_by_ancestry(self, node: Node) -> bool:
        """Its process was started while a tool of an ancestor's ran."""
        call = node.call
        waiting = (self._graph.waiting_in(ancestor, call.process_started_ns) for ancestor in call.ancestors)
        node.origin = next((other for other in waiting if other and other.position < node.position), None)
        if node.origin is None:
            return False
        asked = [ask.excerpt[:60] for ask in call.asks if ask.excerpt]
        tools = (task.tool for task in node.origin.call.tasks if any(text in task.excerpt for text in asked))
        node.origin_tool = 0 if node.origin.call.tool_calls == 1 else next(tools, None)
        node.evidence = "process"
        return True

    def _adopt_by_nesting(self, node: Node) -> bool:
        """Another agent of the same process or session, all of whose calls fall within one tool's run."""
        call, graph = node.call, self._graph
        if not call.tools and not node.children:
            return False
        for other in graph.before(node, graph.own_session(node) if call.own_session else graph.process(node)):
            if not same_setup(node, other) and other.uses_tools and self._encloses(other, node):
                node.origin, node.origin_tool = other, 0 if other.call.tool_calls == 1 else None
                node.evidence = "agent_session_id" if call.own_session else "process"
                return True
        return False


def _is_fork(node: Node, parent: Node) -> bool:
    """It has its parent's history and a task from the parent's reply, and the parent goes on without it."""
    has_task = any(ask.digest == task.digest for ask in node.call.asks for task in parent.call.tasks)
    return has_task and any(child.call.history != node.call.history for child in parent.children)
