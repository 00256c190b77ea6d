"""Holds a run to its limits. If it cannot tell whether they are kept, the run fails."""

import threading
import time
from collections.abc import Callable, Iterator

from witty_insight.capture.source import Source
from witty_insight.errors import WittyError
from witty_insight.model.exchange import Annotation, Exchange, Exit
from witty_insight.model.finding import Finding
from witty_insight.model.finding_kinds import EFFECT_KINDS
from witty_insight.pricing.prices import Prices
from witty_insight.recording.ending import Family
from witty_insight.recording.limits import Limits
from witty_insight.recording.meter import Meter
from witty_insight.render.terminal import counted

BLIND_SECONDS = 5
"""How long `--stop-on` may go without seeing the findings."""
FIRST_CALL_SECONDS = 30
"""How long the processes that outlive the command are waited for, while none of them has made a call."""
_NEEDS_EFFECTS = "that needs effects, which only eBPF records, and only without --no-effects"
_NEEDS_EXITS = "how a calling process ended is not known, as the proxy learns that only of the command itself"


class Guard:
    def __init__(self, limits: Limits, source: Source, command: int) -> None:
        """Raises WittyError for a limit that cannot be checked, before anything is spent."""
        self._limits, self._family = limits, Family(command, source.includes)
        self._unseen = () if source.has_effects else EFFECT_KINDS
        if kinds := [kind for kind in limits.findings if kind in self._unseen]:
            raise WittyError(f"--stop-on {kinds[0]} cannot be checked: {_NEEDS_EFFECTS}")
        self._meter = Meter(None if limits.usd is None else Prices())
        self._ending = threading.Thread(target=self._end)
        self._exited: set[int] = set()
        self._has_counted, self._stopping = threading.Event(), threading.Lock()
        self.reached = ""
        """The limit that was reached, as its option without the dashes."""
        self.failure = ""
        """Why the limits could not be checked."""

    def count(self, exchanges: list[Exchange], annotations: list[Annotation]) -> None:
        limits, meter = self._limits, self._meter
        meter.add(exchanges)
        self._exited.update(fact.pid for fact in annotations if isinstance(fact, Exit))
        self._has_counted.set()
        if limits.calls is not None and meter.calls >= limits.calls:
            self._stop(f"max-calls {limits.calls}")
        elif limits.usd is not None and meter.usd >= limits.usd:
            self._stop(f"max-cost {limits.usd:g}")
        elif model := meter.unpriced_model:
            self.give_up(
                f"--max-cost cannot count {model}, which has no known price; `witty-insight usage` shows how to add one"
            )

    def judge(self, findings: list[Finding]) -> None:
        for finding in findings:
            if {finding.kind, "any"} & set(self._limits.findings):
                self._stop(f"stop-on {finding.kind}")

    def is_blind(self, seconds: float, cause: WittyError) -> None:
        """The findings have been out of sight for this long."""
        if self._limits.findings and seconds >= BLIND_SECONDS:
            self.give_up(f"--stop-on cannot see the findings: {cause}")

    @property
    def calls(self) -> int:
        return self._meter.calls

    def conclude(self, *, may_have_missed_calls: bool) -> None:
        """Notes what could not be checked, once the recording is over."""
        if may_have_missed_calls:
            self._fail("the limits could not be checked on calls that may have been missed")
        if "agent_crash" in self._limits.findings and self._meter.callers - self._exited:
            self._fail(f"--stop-on agent_crash cannot be checked: {_NEEDS_EXITS}")

    def outlast_agents(self, is_hurried: Callable[[], bool]) -> None:
        """Waits for all that the command left in the background, since any of it may yet make calls."""
        # The capture hears of a new process a little late, but by the second batch from now it has.
        for _ in range(2):
            self._has_counted.clear()
            self._has_counted.wait(BLIND_SECONDS)
        deadline = time.monotonic() + FIRST_CALL_SECONDS
        while not self._ending.ident and (left := {process.pid for process in self._family.members()}):
            if left & self._meter.callers.copy():
                deadline = time.monotonic() + FIRST_CALL_SECONDS
            if is_hurried() or time.monotonic() > deadline:
                self._fail(
                    f"the limits no longer hold for the processes that outlive the command, such as {min(left)}"
                )
                break
            time.sleep(0.2)
        if self._ending.ident:
            self._ending.join()
            self._end()  # The capture may have heard of another process since.

    def lines(self) -> Iterator[str]:
        if "any" in self._limits.findings and self._unseen:
            yield f"--stop-on any could not look for {' or '.join(self._unseen)}: {_NEEDS_EFFECTS}"
        if "any" in self._limits.findings and self._meter.callers - self._exited:
            yield f"--stop-on any could not look for agent_crash: {_NEEDS_EXITS}"
        if guessed := self._meter.estimated_calls:
            yield f"--max-cost guessed the cost of {counted(guessed, 'call')} with no token counts from their size"
        if self.reached:
            yield f"the command reached its limit: --{self.reached}"
        elif self.failure:
            yield f"failing, as {self.failure}"

    def give_up(self, why: str) -> None:
        self._stop("", why)

    def _stop(self, limit: str, failure: str = "") -> None:
        with self._stopping:  # Calls are counted in one thread, and findings judged in another.
            if not self._ending.ident:
                self.reached, self.failure = limit, failure or self.failure
                self._ending.start()

    def _end(self) -> None:
        self._family.end(lambda: self._meter.last_call_ns)

    def _fail(self, why: str) -> None:
        self.failure = self.failure or why
