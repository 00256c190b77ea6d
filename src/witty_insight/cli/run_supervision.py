"""`run`, from its command's start. This is apart so that it can be imported while the loader starts."""

import os
import socket
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import closing, contextmanager, nullcontext
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple, NoReturn

import click

from witty_insight.capture.source import Source
from witty_insight.cli.common import chosen_place
from witty_insight.cli.run_history import take_transcripts
from witty_insight.errors import WittyError, fault
from witty_insight.model.exchange import Exchange, Process
from witty_insight.paths import own_store
from witty_insight.process_name import set_process_name
from witty_insight.recording.child import Child, end_like
from witty_insight.recording.contents import ContentKeeper
from witty_insight.recording.daemons import OutsideDaemon, outside_daemons
from witty_insight.recording.forking import fork_into_background
from witty_insight.recording.left_aside import store_what_waits
from witty_insight.recording.leftovers import Leftovers
from witty_insight.recording.limits import STOPPED, Limits
from witty_insight.recording.lookout import Lookout
from witty_insight.recording.recorder import Recorder
from witty_insight.recording.roll_call import Answerer
from witty_insight.recording.signals import take_last_signals
from witty_insight.recording.storing import Storing
from witty_insight.recording.summary import (
    WireMisses,
    background_line,
    call_lines,
    lookout_lines,
    loss_lines,
    one_line,
)
from witty_insight.recording.ticket import Ticket, restore_stderr
from witty_insight.recording.whereabouts import Homes
from witty_insight.render.terminal import say

if TYPE_CHECKING:
    from witty_insight.pipeline.summary import IngestSummary
    from witty_insight.recording.guard import Guard

FAILED = 1 << 8
"""Exit status 1, as a wait status."""
_NO_LIMITS = Limits()


class Launch(NamedTuple):
    """What `run` has, and `replay` has not."""

    words: Sequence[str]
    ticket: Ticket | None
    """Given if a shell function from `init` started us."""
    protected: tuple[str, ...]


def record_and_end(
    means: str,
    source: Source,
    child: Child,
    db: str | None,
    mark: Callable[[Exchange], Exchange] = lambda exchange: exchange,
    conclude: Callable[[int], int] = lambda status: status,
    limits: Limits = _NO_LIMITS,
    hook: str | None = None,
    launch: Launch | None = None,
    follower: socket.socket | None = None,
) -> NoReturn:
    """`conclude` has the last word on the command's wait status."""
    run = _SupervisedRun(source, own_store(chosen_place(db)), _guard(limits, source, child), launch, follower)
    named = db or click.get_current_context().find_root().params.get("db")
    with closing(run.answerer):
        with closing(run.storing):
            run.start(child, mark, limits, hook)
            with run.keeping_status():
                summary = run.record()
        run.ending.result()
        with run.keeping_status():
            background = run.go_on_in_background(keeps_folder=bool(hook)) if run.recorder.is_paused else []
            run.report(summary, means, named, background)
    status, guard = run.ending.result(), run.guard
    status = (
        STOPPED << 8 if guard and guard.reached else FAILED if guard and guard.failure else conclude(status)
    )
    if not run.storing.is_whole:
        end_like(status or run.status_of_failure)
    store_what_waits(run.path, lambda: run.recorder.is_hurried)
    end_like(status)


class _SupervisedRun:
    def __init__(
        self,
        source: Source,
        path: Path,
        guard: "Guard | None",
        launch: Launch | None,
        follower: socket.socket | None,
    ) -> None:
        self.path, self.guard = path, guard
        self._source, self._launch, self._ticket = source, launch, launch.ticket if launch else None
        self._missed, self._leftovers = WireMisses(), Leftovers(source)
        # A file's time comes from a clock that lags by some milliseconds.
        self._homes, self._began_ns, self._of_transcripts = Homes(), time.time_ns() - 10**8, list[str]()
        self.ending: Future[int] = Future()
        """The command's wait status."""
        self.status_of_failure = 0 if self._ticket and not guard else FAILED
        """What a status of 0 becomes if the recording fails."""
        self.storing = Storing(path, summarise=True, environment=os.environ)
        self._contents = (
            None
            if follower is None
            else ContentKeeper(follower, self.storing.redactor, has_effects=source.has_effects)
        )
        self.recorder = Recorder(
            source,
            self.storing,
            self._missed.add,
            lambda _: None,
            is_one_command=True,
            contents=self._contents,
            protected=launch.protected if launch else (),
        )
        self.answerer = Answerer(self._includes, path)

    def start(
        self, child: Child, mark: Callable[[Exchange], Exchange], limits: Limits, hook: str | None
    ) -> None:
        recorder, guard, ticket = self.recorder, self.guard, self._ticket
        self._command, self._needs_findings = child.pid, bool(limits.findings)
        self._lookout = Lookout(self.storing, hook, guard if limits.findings else None, is_quiet=True)
        recorder.mark, recorder.count = mark, guard.count if guard else None
        recorder.on_call, recorder.waits_for_store = self._note_call, not ticket
        if self._lookout.is_needed:
            self._lookout.catch_up()
            recorder.look = self._lookout.look
        self.answerer.start()
        if ticket:
            child.prepare = restore_stderr
        with ticket.taking() if ticket else nullcontext():
            child.start()
        threading.Thread(target=self._supervise, args=(child,), daemon=True).start()

    def record(self) -> "IngestSummary | None":
        """Runs until the command has ended. A recorder in the background runs it again, for what was left."""
        self.recorder.record()
        self._take_transcripts()
        if (summary := self.storing.summary()) and summary.calls:
            self._lookout.catch_up()
        if self.guard and self.guard.reached:
            _note_stop(self.storing, self.guard.reached)
        return summary

    def _note_call(self, process: Process | None) -> None:
        self._leftovers.note_call(process)
        self._homes.note_call(process)

    def _take_transcripts(self) -> None:
        """If a daemon made the command's calls, another recorder has stored them."""
        by_daemon = any(daemon.is_in_our_store for daemon in self._daemons())
        if (store := self.storing.usable_store) and (self.storing.stored or by_daemon):
            self._of_transcripts = take_transcripts(
                store,
                self._homes.environments,
                self._began_ns,
                lambda: self.recorder.is_hurried,
                by_any_recorder=by_daemon,
            )

    def _daemons(self) -> list[OutsideDaemon]:
        words = self._launch.words if self._launch and not self.storing.stored else ()
        return list(outside_daemons(words, self._source.includes, self.path))

    @contextmanager
    def keeping_status(self) -> Iterator[None]:
        """Whatever goes wrong with us, the command goes on and keeps its status."""
        try:
            yield
        except Exception as error:
            line = f"recording stopped: {error if isinstance(error, WittyError) else fault(error)}"
            if not self._ticket:
                say(line)
            if self.guard:
                self.guard.give_up("the limits cannot be checked without the recording")
            status = self.ending.result()
            if self._ticket:  # The command had the screen until now.
                self._ticket.say(line)
            end_like(status or self.status_of_failure)

    def go_on_in_background(self, *, keeps_folder: bool) -> list[str]:
        """A fork takes over the capture and its open connections. Returns what to say of that."""
        if pid := fork_into_background(self.answerer.start):
            is_news = not self._ticket or self._leftovers.agents(self._leftovers.running())
            return [background_line(self._leftovers, pid)] if is_news else []
        try:
            set_process_name("witty-insight background")
            self.path = self.path.absolute()
            if not keeps_folder:
                os.chdir("/")  # So that it keeps no disk mounted.
            self.storing.reopen()
            self.recorder.resume()
            threading.Thread(target=take_last_signals, args=(self.recorder.hurry,), daemon=True).start()
            threading.Thread(target=self._outlast_leftovers, daemon=True).start()
            with closing(self.answerer), closing(self.storing):
                self.record()
        finally:
            os._exit(0)

    def report(
        self, summary: "IngestSummary | None", means: str, db: str | None, background: list[str]
    ) -> None:
        source, recorder, storing, guard = self._source, self.recorder, self.storing, self.guard
        daemons = self._daemons()
        if guard:
            # A client can ignore the proxy unnoticed.
            is_unseen = not guard.calls and (means != "eBPF" or daemons)
            is_behind = self._needs_findings and self._lookout.is_behind
            guard.conclude(may_have_missed_calls=bool(recorder.has_missed or is_unseen or is_behind))
        if daemons:
            why_none = "; ".join(daemon.sentence for daemon in daemons)
        elif background and self._leftovers.agents(self._leftovers.running()):
            why_none = "the agent has made none so far"
        else:
            why_none = source.why_no_calls() or ""
        calls = list(call_lines(summary, storing, means, why_none, db))
        losses = list(loss_lines(source, recorder.traffic, self._missed))
        verdict = list(guard.lines()) if guard else []
        if not self._ticket:
            where = lookout_lines(self._lookout, summary, db)
            for line in (
                *calls,
                *storing.shortfall(),
                *losses,
                *(self._contents.remarks if self._contents else ()),
                *self._of_transcripts,
                *background,
                *verdict,
                *where,
            ):
                say(line)
            return
        remarks = [
            *verdict,
            *storing.shortfall(),
            *(daemon.sentence for daemon in daemons if not daemon.is_in_our_store),
            *(losses if recorder.has_missed or recorder.traffic.lost_bytes else ()),
            *self._of_transcripts,
            *background,
        ]
        if line := one_line(calls if storing.stored else [], remarks, summary, db):
            self._ticket.say(line)

    def _includes(self, pid: int) -> bool:
        return (pid == self._command and not self.ending.done()) or self._source.includes(pid)

    def _supervise(self, child: Child) -> None:
        recorder = self.recorder
        try:
            self.ending.set_result(status := child.supervise(self._source.includes))
        except Exception as error:  # The main thread raises it.
            fault(error)
            self.ending.set_exception(error)
            recorder.stop()
            return
        threading.Thread(target=take_last_signals, args=(recorder.hurry,), daemon=True).start()
        if self.guard:
            self.guard.outlast_agents(lambda: recorder.is_hurried)
        if self._launch and not self.guard:
            recorder.pause(status)
        else:
            recorder.stop(status)

    def _outlast_leftovers(self) -> None:
        try:
            self._leftovers.wait(lambda: self.recorder.is_hurried)
        finally:
            self.recorder.stop()


def _guard(limits: Limits, source: Source, child: Child) -> "Guard | None":
    if limits == _NO_LIMITS:
        return None
    from witty_insight.recording.guard import Guard

    if limits.usd is not None or limits.findings:
        import_module("genai_prices.data")  # It is slow, and would otherwise delay the first check.
    return Guard(limits, source, child.pid)


def _note_stop(storing: Storing, limit: str) -> None:
    try:
        storing.tag_all(f"stopped_by={limit}")
    except WittyError as error:
        say(f"the reason for stopping was not stored: {error}")
