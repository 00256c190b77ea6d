"""Chooses the answer to each request of a replay, and keeps the account of what differed."""

import os
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from msgspec.structs import replace

from witty_insight import dialects
from witty_insight.dialects import openai_responses
from witty_insight.lineage.profile import Profile, current_profiles
from witty_insight.model.call import Call
from witty_insight.model.exchange import Exchange
from witty_insight.model.pieces import SplitBody
from witty_insight.redact import Redactor
from witty_insight.replay.answers import Answer, refusal
from witty_insight.replay.inputs import Comparer, Difference, Input
from witty_insight.replay.own_replies import OwnReply, body_of
from witty_insight.replay.plan import Plan, Recorded
from witty_insight.replay.positions import Position, Positions, Request
from witty_insight.store.facts import CACHE_BYTES
from witty_insight.store.split import Splitter

_LEAST_LIKENESS = 1.1
"""Below this a first request has hardly more in common with a recorded one than its tools and model."""


class Live(NamedTuple):
    """The request goes to the provider."""

    url: str
    """That of the nearest recorded call."""


class Differing(NamedTuple):
    step: int
    is_side: bool
    after_step: int
    differences: list[Difference]


class Unanswered(NamedTuple):
    is_side: bool
    nearest_step: int
    why: str
    differences: list[Difference]


@dataclass
class Report:
    replayed: int = 0
    live: int = 0
    differing: list[Differing] = field(default_factory=list)
    unanswered: list[Unanswered] = field(default_factory=list)
    never_asked: list[tuple[int, bool]] = field(default_factory=list)
    """Steps, each with whether it is a side call."""
    faults: list[str] = field(default_factory=list)


class Player:
    def __init__(self, plan: Plan, ignored: Sequence[str], folder: str) -> None:
        self._plan, self._ignored, self._folders = plan, ignored, (plan.folder, folder)
        # Recorded requests are redacted, so new ones must be too before they are compared.
        self._redactor = Redactor(os.environ)
        self._splitter = Splitter(self._redactor.json, self._redactor.body)
        self._positions, self._report = Positions(), Report()
        self._comparers: dict[str, Comparer] = {}
        self._paths = {dialects.path_of(call.url) for call in plan.calls}
        self._waiting: dict[tuple[Position, bool], list[int]] = defaultdict(list)
        for index, call in enumerate(plan.calls):
            self._waiting[call.request.position, call.request.is_warm_up].append(index)
        self._served: list[tuple[Recorded, Input, Comparer]] = []

    def answer(self, exchange: Exchange) -> Answer | Live | None:
        """Takes a request with no response. None means that it is no model call."""
        if answers := self._plan.pieces.get((exchange.method, dialects.path_of(exchange.url))):
            return answers.pop(0) if len(answers) > 1 else answers[0]
        if self._splitter.size > CACHE_BYTES:
            self._splitter = Splitter(self._redactor.json, self._redactor.body)
        exchange = self._redactor.exchange(exchange)
        body = self._splitter.split(exchange.request_body)
        if not (dialects.path_of(exchange.url) in self._paths or dialects.is_model_traffic(exchange, body)):
            return None
        call = dialects.read_call("", exchange, body, b"")
        profile = current_profiles().of(call)
        request, comparer = self._positions.read(call, profile), self._comparer(profile)
        index = self._take(request, comparer)
        recorded = None if index is None else self._plan.calls[index]
        if self._goes_live(recorded):
            self._report.live += 1
            return Live((recorded or self._nearest(request, comparer)).url)
        answer = recorded.answer if recorded else self._warm_up(call, request)
        if answer is None:
            return self._refuse(request, recorded, comparer)
        if recorded and recorded.step:
            self._served.append((recorded, request.input, comparer))
        self._positions.answer(_answered(exchange, body, answer), request, index)
        return answer

    def fail(self, fault: str) -> None:
        self._report.faults.append(fault)

    def report(self) -> Report:
        calls, report = self._plan.calls, self._report
        report.replayed = len(self._served)
        for recorded, new, comparer in sorted(self._served, key=lambda one: one[0].step):
            if differences := list(comparer.differences(recorded.request.input, new)):
                after = recorded.request.position.after
                after_step = 0 if after is None else calls[after].step
                report.differing.append(Differing(recorded.step, recorded.is_side, after_step, differences))
        report.never_asked = sorted((call.step, call.is_side) for call in self._unasked())
        return report

    def _unasked(self) -> list[Recorded]:
        calls = (self._plan.calls[index] for waiting in self._waiting.values() for index in waiting)
        return [call for call in calls if 0 < call.step < (self._plan.live_from or 1 << 62)]

    def _comparer(self, profile: Profile) -> Comparer:
        if profile.name not in self._comparers:
            self._comparers[profile.name] = Comparer(profile, self._ignored, self._folders)
        return self._comparers[profile.name]

    def _take(self, request: Request, comparer: Comparer) -> int | None:
        """Of the recorded calls at its position, takes the most alike, and of equal ones the earliest."""
        position, calls = request.position, self._plan.calls
        waiting = self._waiting[position, request.is_warm_up]
        if len(waiting) == 1 and (position.after is not None or position.has_tools):
            return waiting.pop()

        def fit(index: int) -> tuple[bool, float, int]:
            recorded = calls[index].request.input
            is_same = next(comparer.differences(recorded, request.input), None) is None
            return is_same, 3 if is_same else comparer.likeness(recorded, request.input), -index

        best = max(map(fit, waiting), default=None)
        if best is None or (position.after is None and not position.has_tools and best[1] < _LEAST_LIKENESS):
            return None
        waiting.remove(-best[2])
        return -best[2]

    def _goes_live(self, recorded: Recorded | None) -> bool:
        if not (first := self._plan.live_from):
            return False
        if recorded:
            return recorded.step >= first
        return bool(self._report.live) or all(call.is_side for call in self._unasked())

    def _warm_up(self, call: Call, request: Request) -> Answer | None:
        if not (request.is_warm_up and call.dialect == openai_responses.NAME):
            return None
        id = f"warmup{os.urandom(8).hex()}"
        kind = "text/event-stream" if request.position.form[2] else "application/json"
        body = body_of(OwnReply(), request.position.form, call.request.model, id, "")
        return Answer(200, (("content-type", kind),), body)

    def _nearest(self, request: Request, comparer: Comparer) -> Recorded:
        calls, after = [call for call in self._plan.calls if call.step], request.position.after
        following = [call for call in calls if call.request.position.after == after]
        if after is not None and not following:
            return self._plan.calls[after]
        return max(following or calls, key=lambda call: comparer.likeness(call.request.input, request.input))

    def _refuse(self, request: Request, gap: Recorded | None, comparer: Comparer) -> Answer:
        nearest, position = gap or self._nearest(request, comparer), request.position
        differences = list(comparer.differences(nearest.request.input, request.input))
        if gap:
            why = "it was not recorded whole"
        elif nearest.request.position.after != position.after:
            why, differences = "the recording has no call after that one", []
        elif nearest.request.position.form != position.form:
            why = "that was recorded in another format or transport"
        else:
            why = "that had other input" if differences else "that had been answered already"
        has_tools = all(call.request.position.has_tools for call in self._plan.calls if not call.is_side)
        is_side = gap.is_side if gap else position.is_side or (has_tools and not position.has_tools)
        self._report.unanswered.append(Unanswered(is_side, nearest.step, why, differences))
        message = f"this call has no recorded answer; the nearest is step {nearest.step}, but {why}"
        return refusal(position.form[0], message, is_socket=position.form[1])


def _answered(exchange: Exchange, request: SplitBody, answer: Answer) -> Call:
    return dialects.read_call("", replace(exchange, status=answer.status), request, answer.body)
