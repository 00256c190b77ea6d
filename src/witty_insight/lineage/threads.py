"""Says what a call is for. The first rule that fits decides."""

from collections.abc import Callable
from typing import NamedTuple

from witty_insight.lineage.hindsight import Hindsight
from witty_insight.lineage.past import same_own_thread, same_setup
from witty_insight.lineage.sources import QUERY_EDGES
from witty_insight.lineage.timing import AT_ONCE_NS, TIME_TO_TYPE_NS, gap_ns
from witty_insight.model.call import Thread
from witty_insight.model.fingerprint import Linked

_BY_WORDING = "It was taken for housekeeping by its wording."
_BY_TIMING = "It was taken for housekeeping because it has no tools and came while the agent was at work."
_SUMMARY_BY_WORDING = (
    "The reply before it was taken for a summary of the history by the wording of its request."
)
_LAST_STAGE = "It was taken for a stage of the work, though its wording could be that of housekeeping."
_NESTED = "It was taken for a sub-agent only because it ran while a tool of the same process did."
_SAME_PROCESS = "Only the process ties it to the calls before it, so it may be another run."


class Verdict(NamedTuple):
    thread: Thread
    evidence: str = ""
    """Empty where its link says it."""
    follows: Linked | None = None
    """A call whose conversation it goes on with."""
    origin: Linked | None = None
    """The call that it works for, or whose reply made it the next stage."""
    tool: int | None = None
    is_compacted: bool = False
    doubt: str = ""


class Threads:
    """Takes the calls of a session in order."""

    def __init__(self, hindsight: Hindsight) -> None:
        self._hindsight, self._knows, self._edges = hindsight, hindsight.knows, hindsight.edges
        self.verdicts: dict[str, Verdict] = {}
        self.latest: Linked | None = None
        """The latest call that is no side call."""
        self._side_setups: set[tuple[int, int]] = set()
        self._latest_own: dict[tuple[str, str], Linked] = {}

    def add(self, new: Linked) -> Verdict:
        call = new.call
        earlier = self._hindsight.calls.get(new.link.attempt or new.link.parent)
        rules: tuple[Callable[[Linked, Linked | None], Verdict | None], ...] = (
            self._follows_side_call,
            self._is_declared,
            self._is_summary,
            self._follows_summary,
            self._is_about_another,
            self._has_task,
            self._is_unheard,
            self._goes_on,
            self._is_nested,
            self._is_stage,
        )
        verdict = self.verdicts[call.id] = next(filter(None, (rule(new, earlier) for rule in rules)))
        own = call.own_session, call.own_subagent
        if verdict.thread == "side" and not new.link.tools:
            self._side_setups.add(new.setup)
        elif verdict.thread != "side":
            self._side_setups.discard(new.setup)
            self.latest = new
            if verdict.thread == "main" or call.own_subagent or call.own_parent_session:
                self._latest_own[own] = new
        return verdict

    def thread_of(self, one: Linked) -> Thread:
        return self.verdicts[one.call.id].thread

    def _follows_side_call(self, new: Linked, earlier: Linked | None) -> Verdict | None:
        """It goes on with a side call, or sends one again."""
        is_sequel = earlier and self.thread_of(earlier) == "side" and not earlier.call.summarises
        if earlier and is_sequel and new.call.id not in self._hindsight.restarts:
            return (
                Verdict("side", follows=earlier) if new.call.declared or new.setup == earlier.setup else None
            )
        return None

    def _is_declared(self, new: Linked, earlier: Linked | None) -> Verdict | None:
        """A profile or the wire says that it is housekeeping. So is a call that cannot be read, beside one that can."""
        if new.call.declared or (not new.call.understood and self.latest):
            return self._side(new, earlier)
        return None

    def _follows_summary(self, new: Linked, earlier: Linked | None) -> Verdict | None:
        call = new.call
        if restart := self._hindsight.restarts.get(call.id):
            summary, origin = restart
            is_guess = not (summary.call.declared or origin.call.acts) and same_setup(summary, origin)
            evidence = "" if earlier and self.thread_of(earlier) != "side" else "summary"
            if last := self.working(origin):
                doubt = _SUMMARY_BY_WORDING * is_guess
                return Verdict(self.thread_of(last), evidence, last, is_compacted=True, doubt=doubt)
        if earlier and self.thread_of(earlier) == "side" and (last := self.working(earlier)):
            return Verdict(self.thread_of(last), "summary", last, is_compacted=True)
        own = call.own_session, call.own_subagent
        if not earlier and call.has_summary and (last := self._latest_own.get(own)):
            evidence = "agent_session_id" if call.own_session else "process"
            return Verdict(self.thread_of(last), evidence, last, is_compacted=True)
        return None

    def _is_summary(self, new: Linked, earlier: Linked | None) -> Verdict | None:
        """Its reply then replaces a history."""
        may_be = new.call.asks and not new.call.tool_names and self.latest
        if not (may_be and (restart := self._knows("summary", new.call.id))):
            return None
        return self._side(new, earlier)._replace(origin=self._hindsight.restarts[restart][1])

    def _is_about_another(self, new: Linked, earlier: Linked | None) -> Verdict | None:
        """It was given another call's query, as a title or a router is, and is no part of the work on it."""
        call = new.call
        if not call.is_asked or call.knows_injections or (new.link.tools and not call.sounds_like):
            return None
        kind, served = self._knows("serves", call.id) or ("", "")
        copied: list[tuple[str, Linked]] = [
            (edge.kind, other) for edge, other in self._edges(new, "wraps_query", "same_query")
        ]
        if served:
            copied = [(kind, self._hindsight.calls[served])]
        elif earlier or self._edges(new, "heard"):
            return None
        for kind, other in copied:
            givers = [giver for _, giver in self._edges(new, "task") if giver.link.root == other.link.root]
            is_chore = bool(call.sounds_like) and not other.call.sounds_like
            if givers and not call.sounds_like:
                continue
            if kind == "same_query" and not is_chore and not (other.link.tools or other.link.parent):
                continue
            if not new.link.tools and self._knows("continued", call.id) and not earlier:
                continue
            if kind == "wrapped_query" or not self._knows("heard", call.id):
                doubt = (
                    _BY_WORDING
                    if new.link.tools
                    else _BY_TIMING * (kind == "same_query" and not is_chore and not earlier)
                )
                return Verdict("side", "" if earlier else "quotation", origin=other, doubt=doubt)
        return None

    def _has_task(self, new: Linked, earlier: Linked | None) -> Verdict | None:
        call = new.call
        given = next(iter(self._edges(new, "task", "started_by")), None)
        origin, tool = (self.working(given[1]), given[0].tool) if given else (None, None)
        is_named = call.own_subagent or call.own_parent_session
        if (
            earlier
            and self.thread_of(earlier) == "subagent"
            and (not is_named or same_own_thread(call, earlier.call))
        ):
            is_more_work = origin and origin.link.root != new.link.root
            return Verdict("subagent", follows=earlier, origin=origin, tool=tool) if is_more_work else None
        if is_named and not (earlier and same_own_thread(call, earlier.call)):
            if last := self._latest_own.get((call.own_session, call.own_subagent)):
                return Verdict("subagent", "agent_session_id", last)
            if not origin and (
                origin := earlier
                or self._latest_own.get((call.own_parent_session or call.own_session, ""))
                or self.latest
            ):
                tool = 0 if len(origin.call.tool_names) == 1 else None
            return Verdict("subagent", "agent_session_id", origin=origin, tool=tool)
        if not (given and origin):
            return None
        # A fork has its parent's history, and the parent goes on without it.
        if earlier and not self._knows("branched", earlier.call.id):
            return None
        return Verdict("subagent", "task" if given[0].kind == "task" else "process", origin=origin, tool=tool)

    def _is_unheard(self, new: Linked, earlier: Linked | None) -> Verdict | None:
        """It copies a dialogue that goes on without its reply, or others of its kind have."""
        call = new.call
        if not call.is_asked or call.knows_injections or call.steers or not self.latest:
            return None
        source = earlier or next(
            (other for _, other in self._edges(new, "heard", "overheard", *QUERY_EDGES)), None
        )
        if source is None or new.link.evidence == "hand_off":
            return None
        if new.setup in self._side_setups:
            return self._side(new, earlier)
        gap = gap_ns(call, source.call)
        if same_setup(new, source):
            is_aside = (
                earlier
                and call.asks
                and gap < AT_ONCE_NS
                and self._knows("unheard", new.setup, call.asks[-1].digest)
            )
            return self._side(new, earlier) if is_aside else None
        is_working = new.link.tools and self.latest.call.tool_names and not earlier
        if not is_working and self._knows("unheard", new.setup):
            return self._side(new, earlier)
        is_lone = not new.link.tools and (source.link.tools or not earlier)
        is_chore = call.sounds_like == "housekeeping" or (
            earlier and (call.sounds_like or gap < TIME_TO_TYPE_NS)
        )
        if is_lone and is_chore and not (self._knows("continued", call.id) or self._knows("heard", call.id)):
            return self._side(new, earlier)._replace(doubt=_BY_WORDING if call.sounds_like else _BY_TIMING)
        return None

    def _goes_on(self, new: Linked, earlier: Linked | None) -> Verdict | None:
        call = new.call
        if earlier and self.thread_of(earlier) != "side":
            is_compacted = (call.has_summary and not new.link.extends_parent) or earlier.call.summarises
            return Verdict(self.thread_of(earlier), follows=earlier, is_compacted=is_compacted)
        for _, lost in self._edges(new, "after_loss"):
            if last := self.working(lost):
                return Verdict(self.thread_of(last), "process", last)
        last = self._latest_own.get((call.own_session, call.own_subagent)) if call.own_session else None
        # An agent that makes a new id for a new dialogue has gone back to the start of this one.
        if (
            last
            and same_setup(new, last)
            and (call.joins_midway or (call.knows_injections and new.link.tools))
        ):
            return Verdict(self.thread_of(last), "agent_session_id", last)
        return None

    def _is_nested(self, new: Linked, earlier: Linked | None) -> Verdict | None:
        """Another agent of the same process or session, which works while a tool runs."""
        call, outer = new.call, self.latest
        shares_name = bool(call.own_session) and self._knows("has tools", call.own_session)
        is_inside = (
            outer
            and outer.call.tool_names
            and (shares_name or (call.process and call.process == outer.call.process))
            and not same_setup(new, outer)
            and self._knows("continued", outer.call.id)
        )
        if not (is_inside or (shares_name and not new.link.tools and not self._edges(new, "heard"))):
            return None
        if not new.link.tools and not self._knows("continued", call.id):
            return self._side(new, earlier)._replace(doubt=_BY_TIMING)
        if not (outer and is_inside):
            return None
        tool = 0 if len(outer.call.tool_names) == 1 else None
        return Verdict(
            "subagent", "agent_session_id" if shares_name else "process", None, outer, tool, doubt=_NESTED
        )

    def _is_stage(self, new: Linked, earlier: Linked | None) -> Verdict:
        heard = [other for _, other in self._edges(new, "heard") if self.thread_of(other) != "side"]
        if heard:
            doubt = _LAST_STAGE * bool(new.call.sounds_like and not new.link.tools)
            return Verdict("main", "quotation", origin=max(heard, key=lambda other: other.order), doubt=doubt)
        if not self.latest:
            return Verdict("main")
        if self._edges(new, "own_session"):
            return Verdict("main", "agent_session_id")
        if self._edges(new, "process", "during_tool"):
            return Verdict("main", "process", doubt=_SAME_PROCESS)
        return Verdict("main", "quotation" if new.link.edges else "")

    def _side(self, new: Linked, earlier: Linked | None) -> Verdict:
        """A side call, with the call that it serves."""
        call, calls = new.call, self._hindsight.calls
        is_summary = call.declared == "compaction" or call.sounds_like == "summary"
        if not is_summary and (served := self._knows("serves", call.id)):
            return Verdict("side", "" if earlier else "quotation", origin=calls[served[1]])
        if earlier:
            return Verdict("side", origin=earlier)
        copied = [other for _, other in self._edges(new, "heard", "overheard", *QUERY_EDGES)]
        by_name = call.own_session and self._latest_own.get((call.own_session, call.own_subagent))
        if copied and not (is_summary and by_name):
            return Verdict("side", "quotation", origin=max(copied, key=lambda other: other.order))
        origin = by_name or self.latest or calls.get(self._knows("first call"))
        evidence = "agent_session_id" if call.own_session else "process" if call.process else "time"
        return Verdict("side", evidence if origin else "", origin=origin or None)

    def working(self, one: Linked | None) -> Linked | None:
        """The call behind any number of side calls."""
        seen = set()
        while (
            one
            and (verdict := self.verdicts.get(one.call.id))
            and verdict.thread == "side"
            and one.call.id not in seen
        ):
            seen.add(one.call.id)
            one = verdict.origin or verdict.follows
        return one if one and one.call.id in self.verdicts and one.call.id not in seen else None
