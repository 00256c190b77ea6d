"""Turns the events of one logged thread into the steps that its calls add."""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from witty_insight.lineage.profile import Profile
from witty_insight.model.call import Reply, Thread, Usage
from witty_insight.model.group import timestamp
from witty_insight.model.json_text import loads
from witty_insight.model.message import Message, ToolResult, Unknown, digest
from witty_insight.model.placement import group_id
from witty_insight.model.step import Body, CallDetails, Metrics, Step
from witty_insight.model.trajectory import CallSteps
from witty_insight.model.transcript import id_for
from witty_insight.trajectory.content import Renderer
from witty_insight.trajectory.entries import UNPAIRED
from witty_insight.trajectory.steps import UNKNOWN_PART, add_reply, unusual, without_reply
from witty_insight.transcripts.log import Event, LoggedCall, LoggedResult, LoggedThread, Remark, Setup, Stop

_NO_USAGE = Usage()


class _SystemPrompt(NamedTuple):
    setup: Setup
    text: str = ""
    key: int = 0


def thread_steps(
    thread: LoggedThread, events: list[Event], agent: str, conversation: str, profile: Profile
) -> list[CallSteps]:
    """`events` are those of the thread that are no copies. Only a main thread's traces are final."""
    walk = _Walk(thread, agent, conversation, profile, *_paired(events))
    for at, event in enumerate(events):
        if isinstance(event, LoggedCall):
            walk.add_call(event)
        elif isinstance(event, Remark):
            is_query = event.kind == "query" or (event.kind == "command" and _is_answered(events, at))
            walk.add_remark(event, is_query=is_query)
        elif isinstance(event, LoggedResult):
            walk.add_outcome(event)
        elif walk.has_query:
            walk.flush()
        walk.now_ns = max(walk.now_ns, event.at_ns)
    walk.flush()
    return walk.made


def _is_answered(events: list[Event], at: int) -> bool:
    for later in range(at + 1, len(events)):
        event = events[later]
        if isinstance(event, Stop) or (isinstance(event, Remark) and event.kind != "context"):
            return False
        if isinstance(event, LoggedCall) and not event.is_side:
            return True
    return False


_Results = dict[LoggedCall, dict[int, list[ToolResult]]]


def _paired(events: list[Event]) -> tuple[_Results, set[LoggedResult]]:
    """A result goes to the latest call with its id, or else to the next. Also gives the results that found none."""
    results: _Results = defaultdict(dict)
    slots: dict[str, list[tuple[LoggedCall, int]]] = {}
    early: dict[str, list[LoggedResult]] = defaultdict(list)
    for event in events:
        if isinstance(event, LoggedCall):
            own: dict[str, list[tuple[LoggedCall, int]]] = defaultdict(list)
            for at, tool in enumerate(event.tool_calls):
                own[tool.id].append((event, at))
                if tool.id in early:
                    results[event][at] = [early.pop(tool.id)[-1].result]
            slots |= own
            outcomes: Iterator[LoggedResult] = (
                LoggedResult("", 0, one) for one in event.parts if isinstance(one, ToolResult)
            )
        else:
            outcomes = iter([event] if isinstance(event, LoggedResult) else ())
        for outcome in outcomes:
            if found := slots.get(outcome.result.call_id):
                # Where one reply repeats an id, the results come in order. A result that is written again stands.
                call, at = next((slot for slot in found if slot[1] not in results[slot[0]]), found[-1])
                results[call][at] = [outcome.result]
            else:
                early[outcome.result.call_id].append(outcome)
    return results, {outcome for waiting in early.values() for outcome in waiting}


class _Walk:
    def __init__(
        self,
        thread: LoggedThread,
        agent: str,
        conversation: str,
        profile: Profile,
        results: _Results,
        unpaired: set[LoggedResult],
    ) -> None:
        self._thread, self._agent, self._conversation, self._profile = thread, agent, conversation, profile
        self._results, self._unpaired = results, unpaired
        self._trace, self._prompt = group_id("trace", conversation[2:]), _SystemPrompt(Setup())
        self._inputs: list[Step] = []
        self._last_key, self._started_ns = "", 0
        self.has_query = False
        self.now_ns = 0
        self.made: list[CallSteps] = []

    def _step(self, event: Event, at_ns: int, message: Body, thread: Thread | None = None) -> Step:
        return Step(
            timestamp=timestamp(at_ns),
            source="system",
            thread=thread or self._thread.kind,
            conversation=self._conversation,
            trace=self._trace,
            message=message,
            is_abandoned=event.is_abandoned,
        )

    def add_remark(self, remark: Remark, *, is_query: bool) -> None:
        if self.has_query and self._inputs[-1].is_abandoned != remark.is_abandoned:
            self.flush()
        if is_query and not self.has_query and self._thread.kind == "main":
            self._trace = group_id("trace", id_for(self._agent, remark.key))
        renderer = Renderer()
        step = self._step(remark, remark.at_ns, renderer.content(remark.parts))
        step.source, step.kind = (
            ("user", "") if is_query else ("system", remark.kind.replace("command", "context"))
        )
        step.notes, self._last_key = renderer.left_out, remark.key
        self.has_query |= is_query
        self._inputs.append(step)

    def add_outcome(self, outcome: LoggedResult) -> None:
        if outcome in self._unpaired:
            step, self._last_key = self._step(outcome, outcome.at_ns, ""), outcome.key
            step.kind, step.notes = "unpaired_results", [UNPAIRED]
            step.loose_results = [Renderer().content(outcome.result.content)]
            self._inputs.append(step)

    def _take_inputs(self, *, is_abandoned: bool) -> list[Step]:
        inputs, self._inputs, self.has_query = self._inputs, [], False
        for step in inputs:
            step.trace, step.is_abandoned = self._trace, is_abandoned
        return inputs

    def _start(self, stated_ns: int) -> int:
        """Clocks step back, and the order of the file is the true one."""
        self._started_ns = max(self._started_ns + 1, stated_ns)
        return self._started_ns

    def flush(self) -> None:
        """Keeps the words that no call followed."""
        if self._inputs:
            *inputs, step = self._take_inputs(is_abandoned=self._inputs[-1].is_abandoned)
            started_ns, key = self._start(self.now_ns), id_for(self._agent, self._last_key, "unanswered")
            self.made.append(
                CallSteps(started_ns=started_ns, ended_ns=started_ns, key=key, inputs=inputs, step=step)
            )

    def add_call(self, call: LoggedCall) -> None:
        id = call.id_in(self._agent)
        started_ns = self._start(call.started_ns or min(self.now_ns or call.at_ns, call.at_ns))
        step = self._step(call, started_ns, "", "side" if call.is_side else None)
        self._fill(step, call, id)
        made = CallSteps(started_ns=started_ns, ended_ns=max(started_ns, call.at_ns), step=step)
        if call.is_side:
            step.conversation = group_id("conversation", id)
        else:
            if call.setup is not self._prompt.setup:
                stable = self._profile.system_prompt(call.setup.system, stable=True)
                text = self._profile.system_prompt(call.setup.system)
                self._prompt = _SystemPrompt(call.setup, text, digest(stable) if text else 0)
            made.inputs = self._take_inputs(is_abandoned=call.is_abandoned)
            made.system_prompt, made.prompt_key, made.tools = (
                self._prompt.text,
                self._prompt.key,
                call.setup.tools,
            )
        self.made.append(made)

    def _fill(self, step: Step, call: LoggedCall, id: str) -> None:
        unknown, renderer = [part for part in call.parts if isinstance(part, Unknown)], Renderer()
        step.call = CallDetails(
            call_id=id,
            role=self._thread.role,
            linked_by="transcript",
            compacted=not call.is_side and any(one.kind == "summary" for one in self._inputs),
            quota=call.quota,
            finish_reason=call.finish_reason,
            refused=call.finish_reason == "refusal",
            response_id=call.response_id,
            duration_ms=max(0, call.at_ns - call.started_ns) // 10**6 if call.started_ns else None,
            unknown=[loads(part.json.encode()) for part in unknown],
            error=call.error,
            cancelled=call.is_stopped,
            recorded_through="transcript",
        )
        metrics = Metrics(call.usage, unusual(call.billing)) if call.usage != _NO_USAGE else Metrics()
        step.model_name = call.model
        if call.error:
            step.metrics_before_error = metrics
        else:
            step.metrics = metrics
        if call.parts or not (call.error or (call.is_stopped and call.usage == _NO_USAGE)):
            step.source, step.model_name, step.reasoning_effort = (
                "agent",
                call.model or "unknown",
                call.reasoning_effort,
            )
            reply = Reply(message=Message("assistant", tuple(call.parts)))
            add_reply(step, reply, self._results.get(call, {}), renderer)
        else:
            step.kind, step.message = without_reply(step.call)
        notes = () if call.is_stopped else call.notes
        step.notes = [*notes, *(UNKNOWN_PART.format(part.kind) for part in unknown), *renderer.left_out]
