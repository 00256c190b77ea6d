"""Lays a session's transcripts over its wire.

The wire decides what was sent and what it cost. The transcript decides who typed what, where each call belongs, and
what was stopped or rewound. A call that only one of them has is kept as that one shows it. Groups keep the ids that
the wire gave them.
"""

from collections import defaultdict
from typing import NamedTuple

from msgspec.structs import replace

from witty_insight.model.call import Kind
from witty_insight.model.placement import group_id
from witty_insight.model.step import Step
from witty_insight.model.trajectory import CallSteps
from witty_insight.trajectory.entries import EARLIER_CALLS_MISSING
from witty_insight.trajectory.steps import CUT_SHORT, without_reply
from witty_insight.transcripts.matching import ended_ns, matches, queries_of, words_of

_KINDS: tuple[Kind, ...] = ("trace", "conversation")
_NO_SUMMARY_CALL = "The call that wrote this summary is missing, so the totals lack its tokens."
_COPIES = ("earlier_query", "earlier_reply", "unpaired_results")


class Joined(NamedTuple):
    calls: list[CallSteps]
    """In time order."""
    renamed: dict[str, str]
    """For each trace and conversation of either source, its id here."""
    only_logged: int
    only_on_wire: int
    results_added: int


def joined(logged: list[CallSteps], wire: list[CallSteps]) -> Joined:
    """Takes both in time order. It changes the logged calls, and not the wire's."""
    join = _Join(logged, list(map(_copy, wire)))
    calls = join.calls() if wire else logged
    _note_missing_summaries(calls)
    only_logged = sum(call.step.is_call and call.id not in join.on_wire for call in logged)
    return Joined(calls, join.renamed, only_logged, len(wire) - len(join.on_wire), join.results_added)


def _copy(call: CallSteps) -> CallSteps:
    return replace(call, inputs=[replace(step) for step in call.inputs], step=replace(call.step))


def _note_missing_summaries(calls: list[CallSteps]) -> None:
    has_side_call = False
    for call in calls:
        if not (has_side_call or call.step.call.linked_by not in ("", "transcript")):
            for step in (one for one in (*call.inputs, call.step) if one.kind == "summary"):
                step.notes = [*step.notes, _NO_SUMMARY_CALL]
        if call.step.is_call and not call.step.call.error:
            has_side_call = call.step.thread == "side" or (has_side_call and call.step.thread == "subagent")


class _Join:
    def __init__(self, logged: list[CallSteps], wire: list[CallSteps]) -> None:
        self._logged, self._wire = logged, wire
        self.on_wire = matches(logged, wire) if wire else {}
        self._in_log = {self.on_wire[call.id].id: call for call in logged if call.id in self.on_wire}
        self.renamed: dict[str, str] = {}
        self.results_added = 0
        self._nested: dict[str, Step] = {}
        """The logged conversations that the wire shows to be another agent's sub-agent, each with its first step."""

    def calls(self) -> list[CallSteps]:
        self._name_groups()
        leading = self._place_wire_only()
        typed: set[str] = set()
        has_gap: set[str] = set()
        calls = list(self._wire)
        for call in self._logged:
            conversation = call.step.conversation
            self._rename(call)
            if wire := self.on_wire.get(call.id):
                run = [*leading.get(wire.id, ()), wire]
                for one in run if conversation in has_gap else ():
                    _drop_copies(one)
                self._overlay(call, run, typed)
            else:
                has_gap.add(conversation)
                calls.append(call)
            typed.update(map(words_of, queries_of(call)))
        return sorted(calls, key=lambda call: (call.started_ns, call.id))

    def _name_groups(self) -> None:
        taken, seen = set[str](), set[str]()
        for ours, wire in (
            (call.step, self.on_wire[call.id]) for call in self._logged if call.id in self.on_wire
        ):
            starter = self._in_log.get(wire.step.call.origin_call_id)
            is_nested = (ours.thread, wire.step.thread) == (
                "main",
                "subagent",
            ) and ours.conversation not in seen
            if is_nested and not (starter and starter.step.conversation == ours.conversation):
                self._nested[ours.conversation] = replace(wire.step)
            seen.add(ours.conversation)
            for kind in _KINDS:
                if (id := getattr(ours, kind)) not in self.renamed:
                    theirs = getattr(wire.step, kind)
                    is_free = theirs not in taken or (kind == "trace" and ours.conversation in self._nested)
                    self.renamed[id] = theirs if is_free else group_id(kind, wire.id)
                    taken.add(self.renamed[id])
        for call in self._logged:
            if (first := self._nested.get(call.step.conversation)) and call.step.trace not in self.renamed:
                self.renamed[call.step.trace] = first.trace

    def _place_wire_only(self) -> dict[str, list[CallSteps]]:
        """Each goes with its neighbours on the wire. Returns, for a call of both, the attempts that led up to it."""
        now: dict[str, str] = {}
        for call in reversed(self._wire):
            now |= self._new_ids(call)
        self.renamed |= {id: new for id, new in now.items() if id not in self.renamed.values()}
        leading, waiting = {}, defaultdict[tuple[str, str], list[CallSteps]](list)
        for call in self._wire:
            place = call.step.trace, call.step.conversation
            if call.id in self._in_log:
                now |= self._new_ids(call)
                leading[call.id] = waiting.pop(place, [])
            else:
                waiting[place].append(call)
                for step in (*call.inputs, call.step):
                    step.trace, step.conversation = (now.get(id, id) for id in place)
        return leading

    def _new_ids(self, wire: CallSteps) -> dict[str, str]:
        ours = self._in_log.get(wire.id)
        return (
            {getattr(wire.step, kind): self.renamed[getattr(ours.step, kind)] for kind in _KINDS}
            if ours
            else {}
        )

    def _rename(self, call: CallSteps) -> None:
        is_nested = call.step.conversation in self._nested
        for step in (*call.inputs, call.step):
            step.trace, step.conversation = (
                self.renamed.get(id, id) for id in (step.trace, step.conversation)
            )
            step.thread = "subagent" if is_nested else step.thread
        if origin := self.on_wire.get(call.step.call.origin_call_id):
            call.step.call = replace(call.step.call, origin_call_id=origin.id)

    def _overlay(self, call: CallSteps, run: list[CallSteps], typed_before: set[str]) -> None:
        """`run` ends with the wire's record of the call."""
        ours, wire = call.step, run[-1]
        if ours.thread == "main":
            _claim_queries(queries_of(call), run, typed_before)
        for step in (step for one in run for step in (*one.inputs, one.step)):
            step.trace, step.conversation, step.thread = ours.trace, ours.conversation, ours.thread
            step.is_abandoned = ours.is_abandoned
        step, details = wire.step, wire.step.call
        if ours.thread == "main":
            details = replace(details, doubts=[], origin_call_id="", origin_tool=None)
        elif ours.call.origin_tool is not None and not ours.call.doubts:
            details = replace(
                details, doubts=[], origin_call_id=ours.call.origin_call_id, origin_tool=ours.call.origin_tool
            )
        if (ours.call.cancelled or not ours.is_call) and details.error and details.error.message == CUT_SHORT:
            details, step.notes = (
                replace(details, error=None, cancelled=True),
                [one for one in step.notes if one != CUT_SHORT],
            )
            if step.kind:
                step.kind, step.message = without_reply(details)
        step.call = replace(
            details, role=details.role or ours.call.role, quota=details.quota or ours.call.quota
        )
        if (
            ours.source == "agent"
            and not ours.call.cancelled
            and (step.is_uncounted or step.kind == "unread_call")
        ):
            # The recording lost the end of the reply, which the agent did get.
            step.source, step.kind, step.model_name, step.metrics = "agent", "", ours.model_name, ours.metrics
            step.message, step.reasoning, step.tools = ours.message, ours.reasoning, ours.tools
        if len(step.tools) == len(ours.tools):
            tools = [
                replace(sent, result=known.result, is_error=known.is_error) if sent.result is None else sent
                for sent, known in zip(step.tools, ours.tools, strict=True)
            ]
            self.results_added += sum(
                new.result is not old.result for new, old in zip(tools, step.tools, strict=True)
            )
            step.tools = tools


def _drop_copies(call: CallSteps) -> None:
    """The transcript has the earlier calls that the wire saw only as history."""
    call.inputs = [step for step in call.inputs if step.kind not in _COPIES]
    call.step.notes = [note for note in call.step.notes if note not in EARLIER_CALLS_MISSING]


def _claim_queries(typed: list[Step], run: list[CallSteps], typed_before: set[str]) -> None:
    """Whatever else the wire took for a query is the agent's own, or an earlier query that was sent again."""
    left = list(typed)
    for call in run:
        inputs = []
        for step in call.inputs:
            words = words_of(step)
            if same := next((one for one in left if words_of(one) == words), None):
                left = [one for one in left if one is not same]
                step.source, step.kind, step.is_copied = "user", "", False
            elif step.source == "user":
                step.source, step.kind = "system", "context"
            inputs += [step] if same or words not in typed_before else []
        call.inputs = inputs
    for step in left:
        first = next((call for call in run if step.time.timestamp() * 1e9 <= ended_ns(call)), run[-1])
        first.inputs = [*first.inputs, step]
