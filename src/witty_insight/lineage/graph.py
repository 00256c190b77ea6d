"""The calls being linked, in time order, with the look-ups that each step of linking needs."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Literal

from witty_insight.lineage.fingerprint import LAST_TURN_TEXT, SYSTEM_TEXT
from witty_insight.model.fingerprint import Ask, Fingerprint, Seek

SECOND = 10**9
# No person answers sooner than the first of these, and few sooner than the second.
AT_ONCE_NS, TIME_TO_TYPE_NS = SECOND, 5 * SECOND
# How far a title, a routing call or a hand-off can be from its query.
ALONGSIDE_NS = 120 * SECOND
# Evidence that has no key, such as a quotation, is looked for in this many calls on each side, this far away.
NEIGHBOURS = 32
NEIGHBOURHOOD_NS = 3600 * SECOND
# Calls with one key that are considered: as many runs of one prompt can be told apart at once.
CANDIDATES = 256

PromptReader = Callable[[str], dict[int, str]]
"""Gives `prompt_texts` for a call's id. Few calls need it, so it is not in the fingerprint."""


@dataclass(eq=False, slots=True)
class Node:
    call: Fingerprint
    position: int

    parent: "Node | None" = None
    """The call whose reply this one's history holds last."""
    seek: Seek | None = None
    children: list["Node"] = field(default_factory=list)
    prelude: "Node | None" = None
    """The warm-up that left the start of its prompt on the server."""
    amends: "Node | None" = None
    """A first call that this one sends again, perhaps with more."""

    plan: "Node | None" = None
    """A call of another kind, whose reply the agent retold as the last assistant turn of this one."""
    teller: "Node | None" = None
    """Another agent's call, whose reply this one was told of in the user's role."""
    retold: set[int] = field(default_factory=set)
    """The digests of the parts that tell of it, or that came before those."""

    role: Literal["", "subagent", "side"] = ""
    origin: "Node | None" = None
    """The call that a sub-agent or side call works for."""
    origin_tool: int | None = None
    summary: "Node | None" = None
    """The side call whose summary replaced this one's history."""
    evidence: str = ""
    doubts: list[str] = field(default_factory=list)
    root: "Node" = field(init=False)
    """The first call of its line of parents and attempts."""

    def __post_init__(self) -> None:
        self.root = self

    @property
    def extends_parent(self) -> bool:
        """Whether the parent's history comes first in this one, unchanged."""
        if self.parent is None or self.seek is None:
            return False
        return self.seek.evidence == "response_id" or self.seek.before == self.parent.call.history

    @property
    def failed(self) -> bool:
        """A reply that looks cut short did reach the agent if the agent sent it back."""
        return self.call.failed or (self.call.cut_short and not self.children)

    @property
    def uses_tools(self) -> bool:
        """For tools that are called in the reply's text, only the next call shows it."""
        return self.call.tool_calls > 0 or any(child.call.has_results for child in self.children)

    @property
    def asks(self) -> tuple[Ask, ...]:
        """What follows a retold plan is the agent's nudge to carry it out."""
        return self.call.earlier_asks if self.plan else self.call.asks

    def waits_at(self, time_ns: int) -> bool:
        """Whether its tools may have been running then."""
        answered = (child.call.started_ns < time_ns for child in self.children if child.extends_parent)
        return self.uses_tools and not any(answered)


def same_setup(one: Node, other: Node) -> bool:
    """Whether two calls look like the same agent's. A system prompt may hold the time, so tools count too."""
    a, b = one.call, other.call
    return a.tools == b.tools and (a.system == b.system or a.tools != 0)


def same_client(one: Node, other: Node) -> bool:
    return (one.call.client, one.call.process) == (other.call.client, other.call.process)


def gap_ns(one: Node, other: Node) -> int:
    """The time from the end of the earlier call to the start of the later one."""
    return max(one.call.started_ns - other.call.ended_ns, other.call.started_ns - one.call.ended_ns, 0)


def same_own_thread(one: Node, other: Node) -> bool:
    return (one.call.own_session, one.call.own_subagent) == (other.call.own_session, other.call.own_subagent)


def may_share_session(one: Node, other: Node) -> bool:
    a, b = one.call, other.call
    if not a.own_session or not b.own_session or a.own_session == b.own_session:
        return True
    return a.own_parent_session == b.own_session or b.own_parent_session == a.own_session


class Graph:
    def __init__(self, calls: Iterable[Fingerprint], read_prompt: PromptReader) -> None:
        ordered = sorted(calls, key=lambda call: (call.started_ns, call.id))
        self.everything = [Node(call, position) for position, call in enumerate(ordered)]
        self.nodes = [node for node in self.everything if node.call.is_call]
        for position, node in enumerate(self.nodes):
            node.position = position
        self._read_prompt = read_prompt
        self._prompts: dict[Node, dict[int, str]] = {}
        self.by_own_session: dict[str, list[Node]] = defaultdict(list)
        self.by_process: dict[int, list[Node]] = defaultdict(list)
        for node in self.nodes:
            if node.call.own_session:
                self.by_own_session[node.call.own_session].append(node)
            if node.call.process:
                self.by_process[node.call.process].append(node)

    def before(self, node: Node, among: list[Node] | None = None) -> list[Node]:
        """The nearest earlier calls that could be in its session, latest first."""
        pool = self.nodes if among is None else among
        end = _index(pool, node.position)
        return self._near(node, pool[max(0, end - NEIGHBOURS) : end][::-1], timed=among is None)

    def after(self, node: Node, among: list[Node] | None = None) -> list[Node]:
        pool = self.nodes if among is None else among
        start = _index(pool, node.position + 1)
        return self._near(node, pool[start : start + NEIGHBOURS], timed=among is None)

    def own_session(self, node: Node) -> list[Node]:
        return self.by_own_session.get(node.call.own_session, [])

    def process(self, node: Node) -> list[Node]:
        return self.by_process.get(node.call.process, [])

    def waiting_in(self, process: int, time_ns: int) -> Node | None:
        """The call of a process whose tools were running then."""
        calls = self.by_process.get(process, [])
        end = bisect_left(calls, time_ns, key=lambda node: node.call.started_ns)
        recent = [node for node in calls[max(0, end - NEIGHBOURS) : end] if node.call.tool_calls]
        return next((node for node in reversed(recent) if node.waits_at(time_ns)), None)

    def prompt(self, node: Node) -> dict[int, str]:
        if node not in self._prompts:
            self._prompts[node] = self._read_prompt(node.call.id)
        return self._prompts[node]

    def quotes(self, node: Node, text: str, *, in_system: bool = False) -> bool:
        """A request with no messages has its whole prompt in the system's role."""
        passed_over = (
            (LAST_TURN_TEXT,) if in_system or not node.call.history else (LAST_TURN_TEXT, SYSTEM_TEXT)
        )
        return any(text in held for key, held in self.prompt(node).items() if key not in passed_over)

    @staticmethod
    def _near(node: Node, others: list[Node], *, timed: bool) -> list[Node]:
        start = node.call.started_ns
        return [
            other
            for other in others
            if (not timed or abs(other.call.started_ns - start) <= NEIGHBOURHOOD_NS)
            and may_share_session(node, other)
        ]


def _index(nodes: list[Node], position: int) -> int:
    return bisect_left(nodes, position, key=lambda node: node.position)
