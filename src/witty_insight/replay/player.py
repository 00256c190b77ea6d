"""Chooses the answer to each request of a replay."""

import os
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from msgspec.structs import replace

from witty_insight import dialects
from witty_insight.comparing.differences import likeness
from witty_insight.comparing.positions import PlacedRequest, Position, Positions
from witty_insight.dialects import openai_responses
from witty_insight.errors import WittyError
from witty_insight.lineage.profile import Profile, RuleReader, current_profiles
from witty_insight.model.call import Call
from witty_insight.model.exchange import Exchange
from witty_insight.model.pieces import SplitBody
from witty_insight.redact import Redactor
from witty_insight.replay.accounting import Account
from witty_insight.replay.adapting import Adapter
from witty_insight.replay.answers import Answer, refusal
from witty_insight.replay.folders import whereabouts
from witty_insight.replay.own_replies import OwnReply, body_of
from witty_insight.replay.plan import Plan, Recorded
from witty_insight.replay.redacted import Secrets
from witty_insight.replay.report import Report, Unanswered
from witty_insight.store.facts import CACHE_BYTES
from witty_insight.store.split import Splitter

_LEAST_LIKENESS = 1.1
"""Below this a first request has hardly more in common with a recorded one than its tools, settings and model."""


class Live(NamedTuple):
    """The request goes to the provider."""

    url: str
    """That of the nearest recorded call."""


class Player:
    def __init__(
        self,
        plan: Plan,
        ignored: Sequence[str] = (),
        here: str = "",
        secrets: Secrets | None = None,
        safe: Sequence[str] = (),
    ) -> None:
        """`here` is the folder in which `replay` was started. Replies may reach into the `safe` folders."""
        self._plan, secrets = plan, secrets or Secrets()
        # Recorded requests are redacted, so new ones must be too before they are compared.
        self._redactor = Redactor(os.environ)
        self._redactor.known.add(secrets.values)
        self._splitter = Splitter(self._redactor.json, self._redactor.body)
        self._positions, self._report, self._adapter = Positions(), Report(), Adapter(here, secrets, safe)
        self._account = Account(plan, ignored, self._adapter.renaming)
        self._paths = {dialects.path_of(call.url) for call in plan.calls}
        self._waiting: dict[tuple[Position, bool], list[int]] = defaultdict(list)
        for index, call in enumerate(plan.calls):
            self._waiting[call.request.position, call.request.is_warm_up].append(index)

    def answer(self, exchange: Exchange) -> Answer | Live | None:
        """Takes a request with no response. None means that it is no model call."""
        if self._splitter.size > CACHE_BYTES:
            self._splitter = Splitter(self._redactor.json, self._redactor.body)
        process, exchange = exchange.process, self._redactor.exchange(exchange)
        body, path = self._splitter.split(exchange.request_body), dialects.path_of(exchange.url)
        if pieces := self._plan.pieces.get((exchange.method, path)):
            return self._piece(pieces.pop(0) if len(pieces) > 1 else pieces[0], exchange, body)
        if not (path in self._paths or dialects.is_model_traffic(exchange, body)):
            return None
        call = dialects.read_call("", exchange, body, b"")
        profile = current_profiles().of(RuleReader(call))
        request = self._positions.read(call, profile)
        index = self._take(request, profile)
        recorded = None if index is None else self._plan.calls[index]
        if self._goes_live(recorded):
            self._report.live += 1
            return Live((recorded or self._nearest(request)).url)
        answer = recorded.answer if recorded else self._warm_up(call, request)
        if answer is None:
            return self._refuse(request, recorded, "it was not recorded whole", profile)
        if recorded and recorded.step:
            self._adapter.notice(recorded.whereabouts, whereabouts(process, request.input))
            self._account.add(recorded, request.input, profile)
            try:
                answer = replace(answer, body=self._adapter.body(recorded, answer.body))
            except WittyError as error:
                return self._refuse(request, recorded, str(error), profile)
            self._report.replayed += 1
        self._positions.answer(self._answered(exchange, body, answer), request, index)
        return answer

    def fail(self, fault: str) -> None:
        self._report.faults.append(fault)

    def not_found(self, request: str, *, is_model_work: bool) -> None:
        self._report.not_found[self._redactor.note(request)] = is_model_work

    def report(self) -> Report:
        report = self._report
        report.differing = sorted(self._account.differing, key=lambda one: one.step)
        report.never_asked = sorted((call.step, call.is_side) for call in self._unasked())
        report.moved = self._adapter.used
        return report

    def _answered(self, exchange: Exchange, request: SplitBody, answer: Answer) -> Call:
        """The call as a recorder would store it, since later requests hold its reply redacted."""
        response = self._redactor.response(answer.body)
        return dialects.read_call("", replace(exchange, status=answer.status), request, response)

    def _piece(self, recorded: Recorded, exchange: Exchange, request: SplitBody) -> Answer:
        assert recorded.answer
        call = self._answered(exchange, request, recorded.answer)
        profile = current_profiles().of(RuleReader(call))
        self._account.add(recorded, self._positions.inputs.read(call), profile)
        try:
            return replace(recorded.answer, body=self._adapter.body(recorded, recorded.answer.body))
        except WittyError as error:
            return self._refuse(recorded.request, recorded, str(error), profile)

    def _unasked(self) -> list[Recorded]:
        calls = (self._plan.calls[index] for waiting in self._waiting.values() for index in waiting)
        return [call for call in calls if 0 < call.step < (self._plan.live_from or 1 << 62)]

    def _take(self, request: PlacedRequest, profile: Profile) -> int | None:
        """Of the recorded calls at its position, takes the most alike, and of equal ones the earliest."""
        position, calls = request.position, self._plan.calls
        waiting = self._waiting[position, request.is_warm_up]
        if len(waiting) == 1 and (position.after is not None or position.has_tools):
            return waiting.pop()

        def fit(index: int) -> tuple[bool, float, int]:
            recorded = calls[index].request.input
            is_same = not self._account.trial(calls[index], request.input, profile)
            return is_same, 3 if is_same else likeness(recorded, request.input), -index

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

    def _warm_up(self, call: Call, request: PlacedRequest) -> Answer | None:
        if not (request.is_warm_up and call.dialect == openai_responses.NAME):
            return None
        id = f"warmup{os.urandom(8).hex()}"
        kind = "text/event-stream" if request.position.form[2] else "application/json"
        body = body_of(OwnReply(), request.position.form, call.request.model, id, "")
        return Answer(200, (("content-type", kind),), body)

    def _nearest(self, request: PlacedRequest) -> Recorded:
        calls, after = [call for call in self._plan.calls if call.step], request.position.after
        following = [call for call in calls if call.request.position.after == after]
        if after is not None and not following:
            return self._plan.calls[after]
        return max(following or calls, key=lambda call: likeness(call.request.input, request.input))

    def _refuse(self, request: PlacedRequest, matched: Recorded | None, why: str, profile: Profile) -> Answer:
        """`why` is the reason why the call that it matched cannot answer it."""
        nearest, position = matched or self._nearest(request), request.position
        found = self._account.trial(nearest, request.input, profile)
        differences = list(self._account.described(nearest, found))
        if matched:
            differences = []
        elif nearest.request.position.after != position.after:
            why, differences = "the recording has no call after that one", []
        elif nearest.request.position.form != position.form:
            why = "that was recorded in another format or transport"
        else:
            why = "that had other input" if differences else "that had been answered already"
        has_tools = all(call.request.position.has_tools for call in self._plan.calls if not call.is_side)
        is_side = matched.is_side if matched else position.is_side or (has_tools and not position.has_tools)
        self._report.unanswered.append(Unanswered(is_side, nearest.step, why, differences))
        message = f"this call has no recorded answer; the nearest is step {nearest.step}, but {why}"
        return refusal(position.form[0], message, is_socket=position.form[1])
