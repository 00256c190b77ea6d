"""Marks the turns that a rewind or an edited query has taken back."""

from msgspec.structs import replace

from witty_insight.lineage.hindsight import Hindsight
from witty_insight.lineage.threads import Verdict
from witty_insight.lineage.timing import AT_ONCE_NS, gap_ns
from witty_insight.model.fingerprint import Linked
from witty_insight.model.placement import Placement
from witty_insight.model.trajectory import OutOfOrder


class Rewinds:
    def __init__(
        self, hindsight: Hindsight, verdicts: dict[str, Verdict], places: dict[str, Placement]
    ) -> None:
        self._hindsight, self._verdicts, self._places = hindsight, verdicts, places
        self.has_any = False

    def note(self, new: Linked, previous: Linked, attempt: Linked | None, *, may_change: bool) -> None:
        """A call that passes over the latest turns takes them back. One that goes on from them brings them back."""
        kept = self._last_kept(new)
        if kept and self._places[kept.call.id].abandoned:
            line, kept, abandoned = self._line(kept), None, False
        elif kept is not previous and self._is_rewind(new, kept, previous, attempt):
            line, abandoned = self._line(previous, until=kept), True
        else:
            return
        places = [self._places[one.call.id] for one in line if one is not kept]
        if (kept and line[-1] is not kept) or all(place.failed or place.cancelled for place in places):
            return
        if not may_change:
            raise OutOfOrder
        # A whole turn goes with its sub-agents and side calls.
        traces = {place.trace for place in places} - {self._places[kept.call.id].trace if kept else ""}
        ids = {one.call.id for one in line if one is not kept and not self._places[new.call.id].compacted}
        summaries = {summary.call.id for summary, _ in self._hindsight.restarts.values()}
        for id, place in self._places.items():
            is_in_use = id == new.call.id or id in summaries
            if (id in ids or place.trace in traces) and not is_in_use:
                self._places[id], self.has_any = replace(place, abandoned=abandoned), True

    def _last_kept(self, new: Linked) -> Linked | None:
        """After a compaction, what the summary was made from counts as kept."""
        calls, place = self._hindsight.calls, self._places[new.call.id]
        summary, _ = self._hindsight.restarts.get(new.call.id, (None, None))
        kept = filter(None, (calls.get(place.parent), summary and calls.get(summary.link.parent)))
        return max(kept, key=lambda one: one.order, default=None)

    def _is_rewind(self, new: Linked, kept: Linked | None, previous: Linked, attempt: Linked | None) -> bool:
        (call, link), place = new, self._places[new.call.id]
        asked = {ask.digest for ask in call.asks}
        still_asks = attempt and asked >= set(self._places[attempt.call.id].queries or [0])
        has_heard = any(other is previous for _, other in self._hindsight.edges(new, "heard"))
        may_lack_calls = (
            link.parent_turn or call.is_cut or (not kept and (call.joins_midway or place.compacted))
        )
        is_by_person = bool(place.queries) and gap_ns(call, previous.call) >= AT_ONCE_NS
        is_same_run = call.own_session == previous.call.own_session
        return is_by_person and is_same_run and not (still_asks or has_heard or may_lack_calls)

    def _line(self, last: Linked, until: Linked | None = None) -> list[Linked]:
        """The call and those that it follows from, the latest first."""
        line = [last]
        while line[-1] is not until and (earlier := self._verdicts[line[-1].call.id].follows):
            line.append(earlier)
        return line
