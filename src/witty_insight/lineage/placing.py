"""Reads a session from its start, and gives each call its conversation, its trace and its query."""

from collections import defaultdict
from collections.abc import Iterable

from msgspec.structs import replace

from witty_insight.lineage.hindsight import Hindsight
from witty_insight.lineage.queries import Speech, Surroundings
from witty_insight.lineage.split_calls import joined
from witty_insight.lineage.threads import Threads, Verdict
from witty_insight.lineage.timing import AT_ONCE_NS, gap_ns
from witty_insight.model.fingerprint import Ask, Linked
from witty_insight.model.placement import Placement, group_id
from witty_insight.model.trajectory import OutOfOrder

_DOUBTS = {
    "same_task": "It was linked only because it has the task of an earlier call that was waiting on a tool.",
    "time": "It was given to the call that is nearest in time, since nothing else ties it to one.",
}
_AMBIGUOUS = (
    "Several runs had the same history, and nothing in the requests says which one this call continues."
)
_MAY_HAVE_FAILED = (
    "It was taken for stopped by the user because a new query followed, but it may have failed."
)


class Placer:
    def __init__(self, session: str) -> None:
        self._session, self._hindsight = session, Hindsight()
        self._threads = Threads(self._hindsight)
        self.places: dict[str, Placement] = {}
        """In the order in which the calls are to be read."""
        self._last_order: tuple[int, int, str] = (-(2**63), 0, "")
        self._latest: dict[str, Linked] = {}
        """By conversation."""
        self._asked: dict[str, set[int]] = defaultdict(set)
        self._attempts: dict[tuple[str, str], Linked] = {}
        """By conversation and parent, the latest call that continued that parent."""
        self._is_appending = False

    def add(self, members: Iterable[Linked]) -> list[str]:
        """Returns the ids of the calls that it placed. Raises OutOfOrder if earlier calls must be placed anew."""
        members, is_first = sorted(members, key=lambda one: one.order), not self._hindsight.calls
        has_pieces = any(one.call.piece or one.call.server_conversation for one in members)
        if members and not is_first and (members[0].order < self._last_order or has_pieces):
            raise OutOfOrder
        calls = [one for one in (joined(members) if has_pieces else members) if one.call.is_call]
        calls = [one for one in calls if not one.link.original]
        for new in calls:
            self._hindsight.observe(new)
        if self._hindsight.is_stale:
            raise OutOfOrder
        self._is_appending = not is_first
        for new in calls:
            self._place(new, self._threads.add(new))
        # A side call can come before the call that it serves.
        for new in calls:
            self._serve(new)
        self._last_order = members[-1].order if members else self._last_order
        return [new.call.id for new in calls]

    def _place(self, new: Linked, verdict: Verdict) -> None:
        call, link = new
        if (
            verdict.thread == "side"
            and verdict.origin
            and (served := self.places.get(verdict.origin.call.id))
        ):
            # A summary may cover only an older part of the dialogue that it serves.
            verdict = self._threads.verdicts[call.id] = verdict._replace(
                origin=self._latest[served.conversation]
            )
        parent = self._hindsight.calls.get(link.parent)
        if verdict.is_compacted and parent and self._threads.thread_of(parent) == "side":
            parent = None
        follows = verdict.follows
        conversation = (
            self.places[follows.call.id].conversation if follows else group_id("conversation", call.id)
        )
        previous = self._latest.get(conversation)
        attempt = self._hindsight.calls.get(link.attempt) or self._attempts.get((conversation, link.parent))
        around = Surroundings(verdict, parent, previous, attempt, self._asked[conversation])
        speech = Speech(new, around, self._hindsight) if call.asks and verdict.thread != "side" else None
        queries = speech.queries if speech else _unsent(new, attempt)
        is_cancelled, has_failed, ending_doubt = self._ending(new)
        evidence = verdict.evidence or link.evidence or "first"
        doubts = (_DOUBTS.get(evidence), _AMBIGUOUS * link.is_ambiguous, verdict.doubt, ending_doubt)
        self.places[call.id] = Placement(
            session=self._session,
            trace=self._trace(new, verdict, previous, has_query=bool(queries)),
            conversation=conversation,
            thread=verdict.thread,
            evidence=evidence,
            doubts=(*filter(None, doubts), *(speech.doubts if speech else ())),
            failed=has_failed,
            cancelled=is_cancelled,
            queries=tuple([ask.digest for ask in queries]),
            results=tuple([ask.digest for ask in speech.results]) if speech else (),
            parent=parent.call.id if parent else "",
            parent_turn=link.parent_turn if parent else 0,
            extends_parent=link.extends_parent,
            compacted=verdict.is_compacted,
            retells_plan=link.retells_plan and not verdict.is_compacted,
            repeats=attempt.call.id if attempt else "",
            prelude=link.prelude,
            origin=verdict.origin.call.id if verdict.origin and verdict.thread == "subagent" else "",
            origin_tool=verdict.tool,
            pieces=call.pieces,
        )
        if verdict.thread == "main" and previous and verdict.follows is not None:
            self._note_rewind(new, parent, previous, has_query=bool(queries))
        self._latest[conversation] = new
        around.asked.update([ask.digest for ask in call.asks])
        if link.parent and link.evidence != "hand_off":
            self._attempts[conversation, link.parent] = new

    def _trace(self, new: Linked, verdict: Verdict, previous: Linked | None, *, has_query: bool) -> str:
        heard = [other for _, other in self._hindsight.edges(new, "heard")] if new.link.edges else []
        speakers = [other for other in heard if self._threads.thread_of(other) == "main"]
        cause = verdict.origin or previous
        if verdict.thread == "main":
            cause = (
                None
                if has_query
                else max(filter(None, (cause, *speakers)), key=lambda one: one.order, default=None)
            )
        is_known = cause and verdict.thread != "side"
        return self.places[cause.call.id].trace if cause and is_known else group_id("trace", new.call.id)

    def _serve(self, new: Linked) -> None:
        """Gives a side call the trace of the call that it serves."""
        place, verdict = self.places[new.call.id], self._threads.verdicts[new.call.id]
        if place.thread != "side":
            return
        if origin := self._threads.working(new):
            served = self.places[origin.call.id]
            is_own = verdict.follows is None or bool(new.link.attempt)
            place = replace(
                place, trace=served.trace, origin=origin.call.id * is_own, abandoned=served.abandoned
            )
        elif earlier := verdict.follows:
            place = replace(place, trace=self.places[earlier.call.id].trace)
        self.places[new.call.id] = place

    def _ending(self, new: Linked) -> tuple[bool, bool, str]:
        """Whether the user stopped the call, whether it failed, and any doubt of that."""
        call = new.call
        if not call.cut_short:
            return False, call.failed, ""
        sequel = self._hindsight.knows("sequel", call.id)
        if call.closed_by == "client" and sequel in (None, "stopped", "asked anew"):
            return True, False, ""
        if not call.closed_by and sequel in ("stopped", "asked anew"):
            return True, False, _MAY_HAVE_FAILED * (sequel == "asked anew")
        # A reply that looks cut short did reach the agent if the agent sent it back.
        return False, not self._hindsight.knows("continued", call.id), ""

    def _note_rewind(self, new: Linked, parent: Linked | None, previous: Linked, *, has_query: bool) -> None:
        """A query that passes over the latest turns takes them back. One that goes on from them brings them back."""
        place = self.places[new.call.id]
        if parent and self.places[parent.call.id].abandoned:
            self._mark(self._line(parent), abandoned=False)
        elif has_query and parent is not previous and not place.compacted:
            is_by_person = gap_ns(new.call, previous.call) >= AT_ONCE_NS
            has_heard = any(other is previous for _, other in self._hindsight.edges(new, "heard"))
            is_same_run = new.call.own_session == previous.call.own_session and not new.call.is_cut
            if (
                is_by_person
                and is_same_run
                and not has_heard
                and not (new.link.parent_turn or (not parent and new.call.joins_midway))
            ):
                line = self._line(previous, until=parent)
                self._mark(line if parent is None or line[-1] is parent else [], abandoned=True, kept=parent)

    def _line(self, last: Linked, until: Linked | None = None) -> list[Linked]:
        """The call and those that it follows from, the latest first."""
        line = [last]
        while line[-1] is not until and (earlier := self._threads.verdicts[line[-1].call.id].follows):
            line.append(earlier)
        return line

    def _mark(self, line: list[Linked], *, abandoned: bool, kept: Linked | None = None) -> None:
        """A whole turn goes with its sub-agents and side calls."""
        places = [self.places[one.call.id] for one in line if one is not kept]
        if all(place.failed or place.cancelled for place in places):
            return
        if self._is_appending:
            raise OutOfOrder
        ids = {one.call.id for one in line if one is not kept}
        traces = {place.trace for place in places} - {self.places[kept.call.id].trace if kept else ""}
        for id, place in self.places.items():
            if id in ids or place.trace in traces:
                self.places[id] = replace(place, abandoned=abandoned)


def _unsent(new: Linked, attempt: Linked | None) -> list[Ask]:
    """All that a side call is newly asked is its instruction."""
    sent = {ask.digest for ask in attempt.call.asks} if attempt else set()
    return [ask for ask in new.call.asks if ask.digest not in sent]
