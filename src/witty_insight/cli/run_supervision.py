"""`run`, from its command's start. This is apart so that it can be imported while the loader starts."""

import os
import threading
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import closing
from importlib import import_module
from typing import TYPE_CHECKING, NoReturn

import click

from witty_insight.capture.source import Source
from witty_insight.cli.common import chosen_place
from witty_insight.errors import WittyError, fault
from witty_insight.model.exchange import Exchange
from witty_insight.paths import own_store
from witty_insight.recording.child import Child, end_like
from witty_insight.recording.left_aside import store_what_waits
from witty_insight.recording.limits import STOPPED, Limits
from witty_insight.recording.lookout import Lookout
from witty_insight.recording.recorder import Recorder
from witty_insight.recording.signals import take_last_signals
from witty_insight.recording.storing import Storing
from witty_insight.recording.summary import WireMisses, call_lines, lookout_lines, loss_lines
from witty_insight.render.terminal import say

if TYPE_CHECKING:
    from witty_insight.recording.guard import Guard

FAILED = 1 << 8
"""Exit status 1, as a wait status."""
_NO_LIMITS = Limits()


def record_and_end(
    means: str,
    source: Source,
    child: Child,
    db: str | None,
    mark: Callable[[Exchange], Exchange] = lambda exchange: exchange,
    conclude: Callable[[int], int] = lambda status: status,
    limits: Limits = _NO_LIMITS,
    hook: str | None = None,
) -> NoReturn:
    """`conclude` has the last word on the command's wait status."""
    path, missed = own_store(chosen_place(db)), WireMisses()
    ending: Future[int] = Future()
    guard = _guard(limits, source, child)
    with closing(Storing(path, summarise=True, environment=os.environ)) as storing:
        recorder = Recorder(source, storing, missed.add, lambda _: None, is_one_command=True)
        lookout = Lookout(storing, hook, guard if limits.findings else None, is_quiet=True)
        recorder.mark, recorder.count = mark, guard.count if guard else None
        if lookout.is_needed:
            lookout.catch_up()
            recorder.look = lookout.look
        child.start()
        threading.Thread(
            target=_supervise, args=(child, source, recorder, guard, ending), daemon=True
        ).start()
        try:
            recorder.record()
            if (summary := storing.summary()) and summary.calls:
                lookout.catch_up()
            if guard and guard.reached:
                _note_stop(storing, guard.reached)
        except Exception as error:  # Whatever went wrong with us, the command goes on and keeps its status.
            say(f"recording stopped: {error if isinstance(error, WittyError) else fault(error)}")
            if guard:
                guard.give_up("the limits cannot be checked without the recording")
            end_like(ending.result() or FAILED)
    status = ending.result()
    # A client can ignore the proxy unnoticed.
    is_unseen = guard and not guard.calls and means != "eBPF"
    if guard:
        is_behind = bool(limits.findings) and lookout.is_behind
        guard.conclude(may_have_missed_calls=bool(recorder.has_missed or is_unseen or is_behind))
    named = db or click.get_current_context().find_root().params.get("db")
    for line in (
        *call_lines(summary, storing, means, source, named, lookout.news.spend),
        *loss_lines(source, recorder.traffic, missed),
        *(guard.lines() if guard else ()),
        *lookout_lines(lookout, summary, named),
    ):
        say(line)
    status = (
        STOPPED << 8 if guard and guard.reached else FAILED if guard and guard.failure else conclude(status)
    )
    if not storing.is_whole:
        end_like(status or FAILED)
    store_what_waits(path, lambda: recorder.is_hurried)
    end_like(status)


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


def _supervise(
    child: Child, source: Source, recorder: Recorder, guard: "Guard | None", ending: Future[int]
) -> None:
    try:
        ending.set_result(status := child.supervise(source.includes))
    except Exception as error:  # The main thread raises it.
        fault(error)
        ending.set_exception(error)
        recorder.stop()
        return
    threading.Thread(target=take_last_signals, args=(recorder.hurry,), daemon=True).start()
    if guard:
        guard.outlast_agents(lambda: recorder.is_hurried)
    recorder.stop(status)
