"""Reads a session from its start, and gives each call its conversation, its trace and its query."""

from collections import defaultdict
from collections.abc import Iterable

from msgspec.structs import replace

from witty_insight.lineage.hindsight import Hindsight
from witty_insight.lineage.queries import Speech, Surroundings
from witty_insight.lineage.rewinds import Rewinds
from witty_insight.lineage.split_calls import joined
from witty_insight.lineage.threads import Threads, Verdict
from witty_insight.lineage.timing import AT_ONCE_NS, TIME_TO_TYPE_NS, gap_ns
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
        self._rewinds = Rewinds(self._hindsight, self._threads.verdicts, self.places)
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
        attempt = self._attempt_before(new, conversation, verdict)
        around = Surroundings(verdict, parent, previous, attempt, self._asked[conversation])
        speech = Speech(new, around, self._hindsight) if call.asks and verdict.thread != "side" else None
        queries = speech.queries if speech else _unsent(new, attempt)
        if queries and verdict.thread == "main" and not parent and (sibling := self._sharing_query(new)):
            queries, verdict = [], verdict._replace(origin=sibling)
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
        if verdict.thread == "main" and previous and (parent is not previous or self._rewinds.has_any):
            self._rewinds.note(new, previous, attempt, may_change=not self._is_appending)
        self._latest[conversation] = new
        around.asked.update([ask.digest for ask in call.asks])
        if link.parent and link.evidence != "hand_off":
            self._attempts[conversation, link.parent] = new

    def _attempt_before(self, new: Linked, conversation: str, verdict: Verdict) -> Linked | None:
        """The call whose input this one sends again, unless that is because the user has asked again."""
        attempt = self._hindsight.calls.get(new.link.attempt) or self._attempts.get(
            (conversation, new.link.parent)
        )
        if not attempt or verdict.thread != "main":
            return attempt
        place, is_same = self.places[attempt.call.id], attempt.call.history == new.call.history
        had_time = place.cancelled or (not place.failed and gap_ns(new.call, attempt.call) >= TIME_TO_TYPE_NS)
        return (
            None
            if (verdict.is_compacted and not is_same) or (is_same and place.queries and had_time)
            else attempt
        )

    def _sharing_query(self, new: Linked) -> Linked | None:
        """An earlier call that works on the query with which this one begins."""
        if first := self._hindsight.knows("shares query", new.call.id):
            return self._hindsight.calls[first] if first in self.places else None
        asked = (self.places[other.call.id] for _, other in self._hindsight.edges(new, "same_query"))
        latest = (self._latest[place.conversation] for place in asked)
        near = (one for one in latest if gap_ns(new.call, one.call) < AT_ONCE_NS)
        return next((one for one in near if self._threads.thread_of(one) == "main"), None)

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
            place = replace(place, trace=served.trace, origin=origin.call.id * is_own)
        elif earlier := verdict.follows:
            place = replace(place, trace=self.places[earlier.call.id].trace)
        self.places[new.call.id] = place

    def _ending(self, new: Linked) -> tuple[bool, bool, str]:
        """Whether the user stopped the call, whether it failed, and any doubt of that."""
        call = new.call
        if not call.cut_short:
            return False, call.failed, ""
        sequel = self._hindsight.knows("sequel", call.id)
        if call.closed_by == "client" and sequel != "went on":
            return True, False, _MAY_HAVE_FAILED * (sequel == "asked again")
        if not call.closed_by and sequel in ("stopped", "asked anew"):
            return True, False, _MAY_HAVE_FAILED * (sequel == "asked anew")
        # A reply that looks cut short did reach the agent if the agent sent it back.
        return False, not self._hindsight.knows("continued", call.id), ""


def _unsent(new: Linked, attempt: Linked | None) -> list[Ask]:
    """All that a side call is newly asked is its instruction."""
    sent = {ask.digest for ask in attempt.call.asks} if attempt else set()
    return [ask for ask in new.call.asks if ask.digest not in sent]
