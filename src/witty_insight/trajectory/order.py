"""The order of calls in a trajectory: trace by trace, and a sub-agent's calls after the one that started it."""

from witty_insight.model.trajectory import CallSteps

Time = tuple[int, str]
Key = tuple[tuple[Time, Time], ...]
"""A call's key starts with that of the call which it is nested under, so sorting by keys gives the order."""


class ReadingOrder:
    def __init__(self) -> None:
        self.keys: dict[str, Key] = {}
        self._calls: dict[str, CallSteps] = {}
        self._began: dict[str, Time] = {}
        """When each trace and conversation began."""
        self._starters: dict[str, Key] = {}
        """For a sub-agent's conversation, the key of the call that it works for at present."""

    def add(self, calls: list[CallSteps]) -> None:
        """Takes calls in time order."""
        for call in calls:
            self._calls[call.id] = call
            for id in (call.step.trace, call.step.conversation):
                self._began.setdefault(id, (call.started_ns, call.id))
        # A side call goes beside the call that it serves, and that may be a later one.
        for call in sorted(calls, key=lambda call: call.step.thread == "side"):
            step, origin = call.step, call.step.call.origin_call_id
            served = step
            starter: Key = ()
            if step.thread == "subagent":
                starter = self.keys.get(origin) or self._starters.get(step.conversation, ())
                self._starters[step.conversation] = starter
            elif step.thread == "side" and origin in self.keys:
                served, starter = self._calls[origin].step, self.keys[origin][:-1]
            began = self._began[served.conversation if starter else step.trace]
            self.keys[call.id] = (*starter, (began, (call.started_ns, call.id)))
