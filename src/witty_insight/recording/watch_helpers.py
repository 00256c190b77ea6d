"""What `watch` runs beside itself. Each heavy job has its own process, so that the recorder does not fall behind."""

import signal
import subprocess
import sys
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from witty_insight.capture.ebpf.cgroups import is_cgroup
from witty_insight.capture.ebpf.scope import is_running
from witty_insight.errors import WittyError
from witty_insight.render.terminal import say

_PR_SET_PDEATHSIG = 1
_PRUNE_SECONDS = 600
_SCOPE_SECONDS = 2
_NAMED_MAIN = """
import sys
from witty_insight.process_name import set_process_name
set_process_name(f"witty-{sys.argv[1]}")
from witty_insight.cli import main
main()
"""


def _start(words: list[str], **options: Any) -> "subprocess.Popen[str]":
    import ctypes

    prctl = ctypes.CDLL(None).prctl
    return subprocess.Popen(
        [sys.executable, "-P", "-c", _NAMED_MAIN, *words],
        stdin=subprocess.DEVNULL,
        text=True,
        preexec_fn=lambda: prctl(_PR_SET_PDEATHSIG, signal.SIGTERM),
        **options,
    )


@contextmanager
def serving(options: list[str]) -> Iterator[None]:
    with _start(["serve", *options], stderr=subprocess.PIPE) as server:
        assert server.stderr
        try:
            first = server.stderr.readline()
            if not first.startswith("witty-insight: serving "):
                raise WittyError(first.strip().removeprefix("witty-insight: "))
            sys.stderr.write(first)
            threading.Thread(target=sys.stderr.writelines, args=(server.stderr,), daemon=True).start()
            yield
        finally:
            server.terminate()


def report_scope(pids: Sequence[int], cgroups: Sequence[Path], stopped: threading.Event) -> None:
    """Says when a named process has ended, and when a named cgroup has gone or is back."""

    def loop() -> None:
        running, gone = set(pids), set[Path]()
        while not stopped.wait(_SCOPE_SECONDS):
            for pid in sorted(pid for pid in running if not is_running(pid)):
                running.remove(pid)
                say(
                    f"process {pid} has ended; its descendants are still recorded, but a restart of it is not"
                )
            for cgroup in cgroups:
                if cgroup in gone and is_cgroup(cgroup):
                    gone.remove(cgroup)
                    say(f"{cgroup} is back")
                elif cgroup not in gone and not is_cgroup(cgroup):
                    gone.add(cgroup)
                    say(f"{cgroup} has gone, and is recorded again if it comes back")

    threading.Thread(target=loop, daemon=True).start()


def keep_pruning(options: list[str], stopped: threading.Event) -> None:
    """One that is under way when `watch` ends is killed, and the next finishes its work."""

    def loop() -> None:
        while True:
            _start(["prune", "--for-watch", *options], stdout=subprocess.DEVNULL).wait()
            if stopped.wait(_PRUNE_SECONDS):
                return

    threading.Thread(target=loop, daemon=True).start()
