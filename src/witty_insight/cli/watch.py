"""`watch`: record processes that are running, and those that start later."""

import signal
import threading
import time
from collections import OrderedDict
from contextlib import closing, nullcontext

import click

from witty_insight import privilege
from witty_insight.capture.credential_files import CredentialFiles
from witty_insight.capture.ebpf.cgroups import find_cgroup
from witty_insight.capture.ebpf.channel import Channel
from witty_insight.capture.ebpf.scope import check_process
from witty_insight.capture.ebpf.source import EbpfSource
from witty_insight.cli.common import db_option, effects_option, on_finding_option, store_path
from witty_insight.cli.retention import AGE, SIZE
from witty_insight.cli.serve_options import Listening, serve_options
from witty_insight.model.exchange import Miss
from witty_insight.process_name import set_process_name
from witty_insight.recording.lookout import Lookout
from witty_insight.recording.recorder import Recorder
from witty_insight.recording.storing import Storing
from witty_insight.recording.watch_helpers import keep_pruning, report_scope, serving
from witty_insight.redact import redact_note
from witty_insight.render.terminal import counted, say, to_stderr

_STOPS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
_ALL_ENDED = (
    "the watched processes have all ended, and so has the recording (--cgroup would follow a restart)"
)
_NOTES_REMEMBERED = 1024
_REMAKE_SECONDS = 600


@click.command("watch")
@click.option(
    "--pid", "pids", metavar="N", type=click.IntRange(1), multiple=True, help="A process and its descendants."
)
@click.option("--cgroup", "cgroups", metavar="PATH", multiple=True, help="This cgroup and those below it.")
@click.option("--all", "everyone", is_flag=True, help="Record every process.")
@click.option("--serve", is_flag=True, help="Serve the viewer and the HTTP API too.")
@serve_options
@click.option("--keep-for", metavar="AGE", type=AGE, help="Delete sessions idle for this long, such as 30d.")
@click.option("--max-size", metavar="SIZE", type=SIZE, help="Keep the store under this size, such as 2G.")
@effects_option
@on_finding_option
@db_option
def command(
    pids: tuple[int, ...],
    cgroups: tuple[str, ...],
    everyone: bool,
    serve: bool,
    listening: Listening,
    keep_for: str | None,
    max_size: int | None,
    effects: bool,
    on_finding: str | None,
    db: str | None,
) -> None:
    """Record running and future processes with eBPF, until SIGINT or SIGTERM.

    Prints `ready` on stderr once attached. With only --pid, recording also ends once those processes and their
    descendants have.
    """
    if not (pids or cgroups or everyone):
        raise click.UsageError("say what to record: --pid N, --cgroup PATH or --all")
    set_process_name("witty-insight watch")
    privilege.check_install_is_readable()
    channel = Channel(CredentialFiles() if effects else None)
    processes, folders = list(map(check_process, pids)), list(map(find_cgroup, cgroups))
    scope = [f"--pid={pid}" for pid in processes] + [f"--cgroup={folder}" for folder in folders]
    channel.open(scope + ["--all"] * everyone)
    source = EbpfSource(channel)
    privilege.give_up()
    path = store_path(db)
    server = serving([f"--db={path}", *listening.words()]) if serve else nullcontext()
    with closing(Storing(path, summarise=False, remake_seconds=_REMAKE_SECONDS)) as storing, server:
        log = _Log()
        recorder = Recorder(source, storing, log.add, log.add)
        if on_finding:
            recorder.look = Lookout(storing, on_finding).look
        stopped, unwatched = threading.Event(), threading.Event()

        def stop(*_: object) -> None:
            if stopped.is_set():
                recorder.hurry()
            else:
                stopped.set()
                recorder.stop()

        for number in _STOPS:
            # One that is started in the background ignores SIGINT, but must still stop on it.
            if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:
                signal.signal(number, stop)
        limits = [f"--older-than={keep_for}"] if keep_for else []
        if limits := limits + ([f"--max-size={max_size / 1024:.3f}K"] if max_size else []):
            keep_pruning([f"--db={path}", *limits], stopped)
        to_stderr("ready")
        report_scope(processes, folders, unwatched)
        recorder.record()
        unwatched.set()
        recorder.look(True)
        if source.scope_has_ended and not stopped.is_set():
            say(_ALL_ENDED + "; the viewer is served until SIGINT or SIGTERM" * serve)
            while serve and not stopped.is_set():
                time.sleep(0.1)
            stopped.set()
    # A script that stops `watch` after its process must not change the status by coming late.
    for number in _STOPS:
        signal.signal(number, signal.SIG_IGN)
    say(f"recorded {counted(storing.stored, 'call')}")
    for line in storing.shortfall():
        say(line)
    if lost := recorder.traffic.lost_bytes:
        say(f"lost {counted(lost, 'byte')} of traffic, so calls may be partial or missing")
    if not (stopped.is_set() and storing.is_whole):
        raise SystemExit(1)


class _Log:
    """Says what was missed as it happens, but not again for each process of one program."""

    def __init__(self) -> None:
        self._said: OrderedDict[str, None] = OrderedDict()

    def add(self, misses: list[Miss]) -> None:
        for miss in misses:
            note = redact_note(miss.note)
            gist = note.replace(f"(pid {miss.process.pid})", "") if miss.process else note
            if gist not in self._said:
                say(note)
                self._said[gist] = None
                if len(self._said) > _NOTES_REMEMBERED:
                    self._said.popitem(last=False)
