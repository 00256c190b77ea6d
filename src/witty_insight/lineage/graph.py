"""The calls being linked, in time order, with the look-ups that each step of linking needs."""

from collections.abc import Callable
from typing import Any, Generic, Literal, TypeVar

from witty_insight.lineage.fingerprint import LAST_TURN_TEXT, SYSTEM_TEXT
from witty_insight.lineage.incremental import Log, Schedule, Value, logs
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
Pass = Callable[["Node"], None]
_T = TypeVar("_T")


class _Field(Generic[_T]):
    """An attribute that is kept in its node's cell."""

    def __init__(self, default: _T) -> None:
        self._default = default

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __get__(self, node: "Node", owner: type) -> _T:
        value: _T = node.state.get().get(self._name, self._default)
        return value

    def __set__(self, node: "Node", value: _T) -> None:
        if value != self.__get__(node, Node):
            node.state.set(node.state.get() | {self._name: value})


class Node:
    __slots__ = ("call", "position", "state")

    is_counted = _Field(False)
    """It is a call, and not a warm-up, a piece of a call or a second record of one."""
    original = _Field["Node | None"](None)
    """The record that counts, if the call was recorded twice."""

    parent = _Field["Node | None"](None)
    """The call whose reply this one's history holds last."""
    seek = _Field[Seek | None](None)
    children = _Field[tuple["Node", ...]](())
    prelude = _Field["Node | None"](None)
    """The warm-up that left the start of its prompt on the server."""
    amends = _Field["Node | None"](None)
    """A first call that this one sends again, perhaps with more."""
    is_amended = _Field(False)

    plan = _Field["Node | None"](None)
    """A call of another kind, whose reply the agent retold as the last assistant turn of this one."""
    planned = _Field["Node | None"](None)
    """The last call whose plan this one is."""
    teller = _Field["Node | None"](None)
    """Another agent's call, whose reply this one was told of in the user's role."""
    retold = _Field[frozenset[int]](frozenset())
    """The digests of the parts that tell of it, or that came before those."""

    last_query = _Field[tuple[str, ...]](())
    """What its dialogue was last asked."""
    role = _Field[Literal["", "subagent", "side"]]("")
    origin = _Field["Node | None"](None)
    """The call that a sub-agent or side call works for."""
    origin_tool = _Field[int | None](None)
    summary = _Field["Node | None"](None)
    """The side call whose summary replaced this one's history."""
    evidence = _Field("")
    doubts = _Field[tuple[str, ...]](())
    root: _Field["Node"] = _Field[Any](None)
    """The first call of its line of parents and attempts."""

    def __init__(self, schedule: Schedule, call: Fingerprint) -> None:
        self.state = Value[dict[str, Any]](schedule, {"root": self, "call": call})
        self.call = call
        self.position = call.started_ns, call.id

    def adopt(self, child: "Node") -> None:
        child.parent = self
        self.children += (child,)

    def disown(self, child: "Node") -> None:
        child.parent = None
        self.children = tuple(other for other in self.children if other is not child)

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


class _IncompleteNode(Node):
    """Passes replace its `call`, to add what it leaves to other exchanges: input, a reply or a system prompt."""

    __slots__ = ()
    call: Any = _Field(None)


def new_node(schedule: Schedule, call: Fingerprint) -> Node:
    # The passes read `call` more than anything else, so it is in a cell only where it can change.
    is_complete = call.system and not (call.server_conversation or call.lacks_reply)
    return (Node if is_complete else _IncompleteNode)(schedule, call)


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
    if a.replay != b.replay:
        return False
    if not a.own_session or not b.own_session or a.own_session == b.own_session:
        return True
    return a.own_parent_session == b.own_session or b.own_parent_session == a.own_session


class Graph:
    def __init__(self, read_prompt: PromptReader) -> None:
        self.schedule = Schedule()
        self._read_prompt = read_prompt
        self._calls = Log[Node](self.schedule)
        self.by_own_session: dict[str, Log[Node]] = logs(self.schedule)
        self.by_process: dict[int, Log[Node]] = logs(self.schedule)
        self.by_answer: dict[int, Log[Node]] = logs(self.schedule)

    def enter(self, node: Node) -> None:
        call = node.call
        node.is_counted = call.is_call and not (call.piece or node.original)
        if node.is_counted:
            self._calls.add(node)
            if call.own_session:
                self.own_session(node).add(node)
            if call.process:
                self.process(node).add(node)
            if call.has_distinct_answer:
                self.by_answer[call.answer_digest].add(node)

    def before(self, node: Node, among: Log[Node] | None = None) -> list[Node]:
        """The nearest earlier calls that could be in its session, latest first."""
        return self._near(node, (among or self._calls).before(node.position, NEIGHBOURS), timed=not among)

    def after(self, node: Node, among: Log[Node] | None = None) -> list[Node]:
        return self._near(node, (among or self._calls).after(node.position, NEIGHBOURS), timed=not among)

    def own_session(self, node: Node) -> Log[Node]:
        return self.by_own_session[node.call.own_session]

    def process(self, node: Node) -> Log[Node]:
        return self.by_process[node.call.process]

    def waiting_in(self, process: int, time_ns: int) -> Node | None:
        """The call of a process whose tools were running then."""
        recent = self.by_process[process].before((time_ns, ""), NEIGHBOURS)
        return next((node for node in recent if node.call.tool_calls and node.waits_at(time_ns)), None)

    def prompt(self, node: Node) -> dict[int, str]:
        return self._read_prompt(node.call.id)

    def quotes(self, node: Node, text: str, *, in_system: bool = False) -> bool:
        """A request with no messages has its whole prompt in the system's role."""
        passed_over = (
            (LAST_TURN_TEXT,) if in_system or not node.call.history else (LAST_TURN_TEXT, SYSTEM_TEXT)
        )
        return any(text in held for key, held in self.prompt(node).items() if key not in passed_over)

    @staticmethod
    def _near(node: Node, others: list[Node], *, timed: bool) -> list[Node]:
        start, is_named = node.call.started_ns, node.call.own_session
        return [
            other
            for other in others
            if (not timed or abs(other.call.started_ns - start) <= NEIGHBOURHOOD_NS)
            and (not is_named or may_share_session(node, other))
        ]
