"""What `watch` runs beside itself. Each is a process of its own, so that it cannot make the recorder fall behind."""

import signal
import subprocess
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from witty_insight.errors import WittyError

_PR_SET_PDEATHSIG = 1
_PRUNE_SECONDS = 600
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


def keep_pruning(options: list[str], stopped: threading.Event) -> None:
    """One that is under way when `watch` ends is killed, and the next finishes its work."""

    def loop() -> None:
        while True:
            _start(["prune", "--for-watch", *options], stdout=subprocess.DEVNULL).wait()
            if stopped.wait(_PRUNE_SECONDS):
                return

    threading.Thread(target=loop, daemon=True).start()
