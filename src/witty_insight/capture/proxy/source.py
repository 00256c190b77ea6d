"""The recorder's side of a capture by proxy: it starts the proxy, and reads events."""

import os
import secrets
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Generator, Sequence
from contextlib import suppress
from multiprocessing.connection import Connection
from pathlib import Path
from typing import TYPE_CHECKING

from witty_insight.capture.proxy.heirs import Heirs
from witty_insight.capture.proxy.tap import MARK
from witty_insight.capture.proxy.upstream import Routes
from witty_insight.capture.proxy.variables import proxy_variables
from witty_insight.capture.proxy.wrappers import write_wrappers
from witty_insight.capture.source import Batch
from witty_insight.errors import WittyError
from witty_insight.model.exchange import Annotation, Exit, Miss, Process
from witty_insight.model.stream import Opened
from witty_insight.redact import redact_note

if TYPE_CHECKING:
    from witty_insight.capture.proxy.stand_in import StandIn

_USER = "witty"
_REMARKS_KEPT = 10
_BLIND_SPOT = (
    "the proxy was the source, and it cannot notice calls that go past it, as from a client that ignores "
    "HTTPS_PROXY; only eBPF sees those"
)
_ENDED_EARLY = "the proxy ended early, so the last calls may be missing and later connections failed"
_MAIN = f"from {__package__}.server import main; main()"


class ProxySource:
    """Records whatever is started with `variables` in its environment."""

    has_effects = False

    def __init__(self, stand_in: "StandIn | None" = None, *, is_muted: bool = False) -> None:
        """If it is muted, it only carries the traffic, which something else records."""
        self._stand_in, self._is_muted = stand_in, is_muted
        self.report: object = None
        """The stand-in's, once the batches have ended."""
        self.variables: dict[str, str] = {}
        self._remarks: dict[str, None] = {}
        self._has_seen_traffic = False
        self._command: Process | None = None
        self._status: int | None = None

    def start(self, pid: int, words: Sequence[str] = ()) -> None:
        """Starts the proxy for the process `pid`, which must not have called exec yet. Raises WittyError."""
        Routes()
        self._pid = pid
        password = secrets.token_hex(16)
        self._heirs = Heirs(pid, password)
        try:
            folder = Path(tempfile.mkdtemp(prefix="witty-insight-"))
            self._socket, proxys_end = socket.socketpair()
            with proxys_end, socket.create_server(("127.0.0.1", 0), backlog=1024) as listener:
                port, passed = listener.getsockname()[1], (listener.fileno(), proxys_end.fileno())
                # Its own session keeps the terminal's signals from it, and it inherits none of our streams.
                subprocess.Popen(
                    [sys.executable, "-P", "-c", _MAIN, *map(str, passed)],
                    stdin=subprocess.DEVNULL,
                    stdout=subprocess.DEVNULL,
                    stderr=subprocess.DEVNULL,
                    pass_fds=passed,
                    start_new_session=True,
                )
            self._line = Connection(os.dup(self._socket.fileno()))
            self._line.send((folder, f"{_USER}:{password}", pid, self._stand_in, self._is_muted))
            trust = self._line.recv()
            wrappers = write_wrappers(folder / "bin", port, os.environ)
        except EOFError:
            raise WittyError("the proxy did not start: reinstall witty-insight, and try again") from None
        except OSError as error:
            raise WittyError(
                f"the proxy did not start ({error.strerror}): it needs loopback and a temporary folder"
            ) from None
        url = f"http://{_USER}:{password}@127.0.0.1:{port}"
        self.variables = proxy_variables(url, words, os.environ) | trust | wrappers

    def batches(self, idle_seconds: Callable[[], float]) -> Generator[Batch, None, None]:
        try:
            while (batch := self._line.recv() if self._line.poll(idle_seconds()) else []) is not None:
                if batch == MARK:
                    yield Batch([], self._take_exit(), is_mark=True)
                    continue
                for event in batch:
                    if isinstance(event, Opened):
                        self._has_seen_traffic = True
                        if event.process and event.process.pid == self._pid:
                            self._command = event.process
                misses = [found for found in batch if isinstance(found, Miss)]
                for miss in misses:
                    if len(self._remarks) < _REMARKS_KEPT:
                        self._remarks[redact_note(miss.note)] = None
                yield Batch([event for event in batch if not isinstance(event, Miss)], [*misses])
            self.report = self._line.recv()
        except (EOFError, OSError):
            self._remarks[_ENDED_EARLY] = None
            yield Batch([], [Miss(at_ns=time.time_ns(), note=f"While recording, {_ENDED_EARLY}.")])
        finally:
            self._line.close()
            self._socket.close()
        if self._status is not None and (left := len(self.survivors())):
            self._remarks[f"{left:,} of the command's processes outlived it; recording ended with it"] = None
        yield Batch([], self._take_exit())

    def mark(self, status: int) -> None:
        self._status = status
        with suppress(OSError):
            self._socket.send(b"m")

    def survivors(self) -> list[int]:
        return [process.pid for process in self._heirs]

    def _take_exit(self) -> list[Annotation]:
        status, self._status = self._status, None
        return [_exit(self._command, status)] if self._command and status is not None else []

    def includes(self, pid: int) -> bool:
        return pid in self._heirs

    def remarks(self) -> list[str]:
        # Without traffic, `why_no_calls` says as much. A replay keeps its command from going past.
        return [*self._remarks, *[_BLIND_SPOT] * (self._has_seen_traffic and not self._stand_in)]

    def why_no_calls(self) -> str | None:
        if self._has_seen_traffic:
            return None
        why = "nothing came through it; the command made no call, or ignores HTTPS_PROXY and needs eBPF"
        if "http_proxy" in self.variables:
            return why
        return f"{why}; for calls by curl or wget to an http:// URL, put `http_proxy=` before witty-insight"

    def stop(self, status: int | None = None) -> None:
        self._status = status
        with suppress(OSError):
            self._socket.shutdown(socket.SHUT_WR)


def _exit(process: Process, status: int) -> Exit:
    code = os.waitstatus_to_exitcode(status)
    return Exit(
        pid=process.pid,
        started_ns=process.started_ns,
        at_ns=time.time_ns(),
        status=code if code >= 0 else None,
        signal=-code if code < 0 else None,
    )
