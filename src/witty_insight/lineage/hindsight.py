"""What the later calls of a session show about the earlier ones.

A fact is only ever added, and follows from the calls and their links alone. Placing asks for the facts that it
needs. If one that it was denied turns up later, the session has to be placed again.
"""

from collections import defaultdict
from collections.abc import Hashable
from typing import Any

from witty_insight.lineage.past import same_setup
from witty_insight.lineage.sources import QUERY_EDGES
from witty_insight.lineage.timing import AT_ONCE_NS, SECOND, TIME_TO_TYPE_NS, gap_ns
from witty_insight.model.fingerprint import Ask, Edge, Linked

# An agent waits at least this long for a reply before it gives up.
_TIMEOUT_NS = 30 * SECOND


class Hindsight:
    def __init__(self) -> None:
        self.calls: dict[str, Linked] = {}
        self.restarts: dict[str, tuple[Linked, Linked]] = {}
        """For a call whose history a summary has replaced: the summary, and the call that it was made from."""
        self.is_stale = False
        self._facts: dict[tuple[Hashable, ...], Any] = {}
        self._denied: set[tuple[Hashable, ...]] = set()
        self._children: dict[str, list[Linked]] = defaultdict(list)
        self._copiers: dict[str, list[Linked]] = defaultdict(list)
        """By dialogue, the first calls of others that have copied its text since its latest call."""
        self._latest: dict[Hashable, Linked] = {}

    def knows(self, *fact: Hashable) -> Any:
        if fact not in self._facts:
            self._denied.add(fact)
        return self._facts.get(fact)

    def edges(self, new: Linked, *kinds: str) -> list[tuple[Edge, Linked]]:
        found = (edge for edge in new.link.edges if edge.kind in kinds and edge.target in self.calls)
        return [(edge, self.calls[edge.target]) for edge in found]

    def observe(self, new: Linked) -> None:
        call, link = self.calls[new.call.id] = new
        parent = self.calls.get(link.parent)
        if link.edges:
            self._note_edges(new)
        if not call.declared:
            self._learn("first call", value=call.id)
            self._learn("has tools", call.own_session, value=bool(link.tools))
            self._note_sequel(new, parent)
            if not (link.extends_parent or link.attempt):
                self._note_restart(new, parent)
            if parent and not call.knows_injections:
                self._note_habits(new, parent)
        if parent:
            self._note_branches(new, parent)

    def _learn(self, *fact: Hashable, value: object = True) -> None:
        if value and fact not in self._facts:
            self._facts[fact] = value
            self.is_stale |= fact in self._denied

    def _note_edges(self, new: Linked) -> None:
        for _, other in self.edges(new, "heard"):
            self._learn("heard", other.link.root if other.link.root != new.link.root else other.call.id)
        self._note_gathered([other for _, other in self.edges(new, "heard")])
        for edge, other in self.edges(new, *QUERY_EDGES):
            # A compacted history restates old queries, whose titles were made when they were first asked.
            if new.call.has_summary and self.edges(other, *QUERY_EDGES):
                continue
            if edge.kind != "wraps_query" and (new.link.tools or new.link.parent or other.call.sounds_like):
                self._learn("serves", other.call.id, value=(edge.kind, new.call.id))
        if not new.link.parent:
            for _, other in self.edges(new, "heard", "overheard", *QUERY_EDGES):
                self._copiers[other.link.root].append(new)

    def _note_gathered(self, heard: list[Linked]) -> None:
        """Dialogues that began together, and whose replies one call gathers, worked on one query."""
        roots = sorted(
            {one.link.root: self.calls.get(one.link.root, one) for one in heard}.values(), key=_order
        )
        for other in roots[1:]:
            is_together = abs(other.call.started_ns - roots[0].call.started_ns) < AT_ONCE_NS
            if not other.link.edges and (is_together or other.link.opening == roots[0].link.opening):
                self._learn("shares query", other.call.id, value=roots[0].call.id)

    def _note_sequel(self, new: Linked, parent: Linked | None) -> None:
        """How the agent went on after a response that stopped early, and after the calls that copied its dialogue."""
        call, link = new
        thread = call.own_session, call.own_subagent, call.process, link.tools
        before = self.calls.get(link.attempt) or self._latest.get(link.root) or self._latest.get(thread)
        self._latest[link.root] = self._latest[thread] = new
        for earlier in filter(None, (before, parent)):
            if earlier.call.cut_short:
                self._learn("sequel", earlier.call.id, value=_sequel(new, earlier))
        if parent:
            self._learn("continued", parent.call.id)
            for other in self._copiers.pop(link.root, ()):
                if ("heard", other.call.id) not in self._facts and not same_setup(new, other):
                    self._learn("unheard", other.setup)

    def _note_branches(self, new: Linked, parent: Linked) -> None:
        """Of two calls with one parent, one may be an aside that the dialogue goes on without."""
        siblings = self._children[parent.call.id]
        for other in siblings[-4:]:
            self._learn("branched", parent.call.id, value=other.call.history != new.call.history)
            for aside, sequel in ((other, new), (new, other)):
                if aside.call.asks and same_setup(sequel, parent) and not sequel.call.declared:
                    self._note_aside(aside, sequel, parent)
        siblings.append(new)

    def _note_aside(self, aside: Linked, sequel: Linked, parent: Linked) -> None:
        gap, words = gap_ns(aside.call, parent.call), aside.call.asks[-1].digest
        has_same_query = any(ask.digest == words for ask in sequel.call.asks)
        if same_setup(aside, parent):
            is_sooner = gap < AT_ONCE_NS < TIME_TO_TYPE_NS < gap_ns(sequel.call, aside.call)
            self._learn("unheard", aside.setup, words, value=is_sooner and not has_same_query)
        elif gap < TIME_TO_TYPE_NS or not aside.link.tools:
            self._learn("unheard", aside.setup, value=("heard", aside.call.id) not in self._facts)
            self._learn("serves", aside.call.id, value=has_same_query and ("same_query", sequel.call.id))

    def _note_restart(self, new: Linked, parent: Linked | None) -> None:
        """A history that holds a reply, other than as its next turn, may have been replaced by that reply."""
        told = [other for _, other in self.edges(new, "heard")]
        if parent and (
            parent.call.first_input != new.call.first_input or parent.call.declared or parent.call.sounds_like
        ):
            told.append(parent)
        # A summary can take several calls, of which the later ones go on from the first.
        told += [
            first
            for one in told
            for _, first in self.edges(one, "heard")
            if first.call.id in {o.link.parent for o in told}
        ]
        for summary in sorted(told, key=_order):
            user = self._facts.get(("summary", summary.call.id))
            is_free = not user or any(one.call.id == user for one in told)
            origin = self._summarised_by(summary, new) if is_free else None
            if origin and (not parent or parent in told or new.call.replies <= origin.call.replies):
                self.restarts[new.call.id] = summary, origin
                for one in told:
                    self._learn("summary", one.call.id, value=one.order >= summary.order and new.call.id)
                return

    def _summarised_by(self, summary: Linked, new: Linked) -> Linked | None:
        """The last call of the dialogue that a reply sums up, if `new` is the same agent's."""
        call = summary.call
        if call.tool_names or call.failed or call.declared == "side":
            return None
        quoted = [other for _, other in self.edges(summary, "heard", "overheard", "task", *QUERY_EDGES)]
        sources = [self.calls.get(summary.link.parent)] if summary.link.parent else quoted
        own = [
            one
            for one in sources
            if one and (same_setup(one, new) or call.declared) and one.link.root != call.id
        ]
        if not own or not call.asks:
            return None
        origin = own[0] if summary.link.parent else self._before(summary, own[0])
        is_worded = call.sounds_like == "summary" and not (
            origin.call.sounds_like and same_setup(summary, origin)
        )
        interrupts = origin.call.acts and not all(ask.reads_as_result for ask in call.asks)
        is_asked_for = call.declared or is_worded or interrupts
        has_whole_history = summary.link.parent or len(own) > 2
        return origin if is_asked_for or (has_whole_history and not same_setup(summary, origin)) else None

    def _before(self, summary: Linked, one: Linked) -> Linked:
        while later := [child for child in self._children[one.call.id] if child.order < summary.order]:
            one = later[-1]
        return one

    def _note_habits(self, new: Linked, parent: Linked) -> None:
        """The texts in the user's role that are the agent's own show by how they come and go."""
        call, root = new.call, new.link.root
        before = (parent, *(other for _, other in self.edges(new, "heard")))
        is_quick = any(gap_ns(call, other.call) < AT_ONCE_NS for other in before)
        self._learn("transient end", root, value=new.link.has_transient_end)
        if parent.call.id == root:
            self._note_asks(root, parent.call.asks, "", is_quick=len(parent.call.asks) > 1)
        self._note_asks(root, new.call.asks, parent.call.id, is_quick=is_quick)
        if call.has_results and not parent.call.closes_turn:
            if not call.asks:
                self._learn("bare results", root)
            elif not call.was_interrupted:
                is_second = self._facts.setdefault(("words after", root), parent.call.id) != parent.call.id
                self._learn("nudges", root, value=is_quick or is_second)

    def _note_asks(self, root: str, asks: tuple[Ask, ...], turn: str, *, is_quick: bool) -> None:
        for ask in asks:
            for kind, text in (("text", ask.digest), ("stem", ask.stem)):
                self._learn(
                    "recurs", kind, root, text, value=self._facts.setdefault((kind, root, text), turn) != turn
                )
                self._learn("came slowly", kind, root, text, value=not is_quick)


def _order(one: Linked) -> tuple[int, int, str]:
    return one.order


def _sequel(new: Linked, cut: Linked) -> str:
    call = new.call
    if call.was_interrupted:
        return "stopped"
    is_too_soon_to_time_out = (
        cut.call.closed_by == "client" and cut.call.ended_ns - cut.call.started_ns < _TIMEOUT_NS
    )
    if call.history == cut.call.history and is_too_soon_to_time_out and not call.is_retry:
        return "asked again" if cut.call.asks and gap_ns(call, cut.call) >= AT_ONCE_NS else "went on"
    has_new_words = {ask.digest for ask in call.asks} - {ask.digest for ask in cut.call.asks}
    is_echoed = new.link.parent == cut.call.id and new.link.evidence != "prefix"
    if has_new_words and gap_ns(call, cut.call) >= AT_ONCE_NS and (cut.call.closed_by or not is_echoed):
        return "asked anew"
    return "went on"
