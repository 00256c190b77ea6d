"""Passes the signals that `run` gets on to its command, each once."""

import contextlib
import ctypes
import inspect
import math
import os
import select
import signal
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path

from witty_insight import privilege, process_name
from witty_insight.recording import witness

SIGNALS = signal.valid_signals() - {signal.SIGKILL, signal.SIGSTOP}
_KEYS = (signal.SIGINT, signal.SIGQUIT, signal.SIGTSTP)
_ENDS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT)
_HURRY_SECONDS = 5
_SI_KERNEL = 0x80
_WITNESS_SECONDS = _CAPTURE_LAG_SECONDS = 0.5


def raise_by_default(number: int) -> None:
    libc = ctypes.CDLL(None)
    libc.signal(number, None)  # Python would allow this in the main thread alone.
    signal.raise_signal(number)
    signal.pthread_sigmask(signal.SIG_SETMASK, signal.pthread_sigmask(signal.SIG_UNBLOCK, [number]))


def take_last_signals(hurry: Callable[[], None]) -> None:
    """Once the command has ended, a signal to end is for us. If the first was not enough, a later one is fatal."""
    heeded = {number for number in _ENDS if signal.getsignal(number) != signal.SIG_IGN}
    fatal_at = math.inf
    while heeded:
        number = signal.sigwait(heeded)
        if time.monotonic() > fatal_at:
            raise_by_default(number)
        fatal_at = min(fatal_at, time.monotonic() + _HURRY_SECONDS)
        hurry()


class _Witness:
    """Our end of `witness`. One that is killed is replaced, and one that is stopped is continued."""

    def __init__(self, command: int) -> None:
        self._command = command
        naming, watching = (
            Path(inspect.getfile(part)).read_text("utf-8") for part in (process_name, witness)
        )
        self._code = f"{naming}\nset_process_name('signal-witness')\n{watching}"
        self._start(privilege.give_up)

    def _start(self, prepare: Callable[[], None] | None) -> None:
        self.process = subprocess.Popen(
            [sys.executable, "-I", "-S", "-c", self._code, str(self._command)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            bufsize=0,
            preexec_fn=prepare,
        )

    def replace_if_killed(self) -> None:
        if self.process.poll() == -signal.SIGKILL:
            with contextlib.suppress(OSError):  # Without one, a signal to the group may arrive twice.
                self._start(None)

    def ask(self, question: int) -> int:
        assert self.process.stdin and self.process.stdout
        with contextlib.suppress(BrokenPipeError):
            self.process.stdin.write(bytes([question]))
        while not select.select([self.process.stdout], [], [], _WITNESS_SECONDS)[0]:
            self.process.send_signal(signal.SIGCONT)
        return int(self.process.stdout.read(16) or witness.NOBODY)


class Relay:
    def __init__(self, command: int) -> None:
        self._command = command
        self._witness = _Witness(command)

    def wait_for_child(self, is_recorded: Callable[[int], bool]) -> bool:
        """Takes one signal, and returns whether it tells of a child."""
        received = signal.sigwaitinfo(SIGNALS)
        if received.si_signo == signal.SIGCHLD:
            self._witness.replace_if_killed()
        elif received.si_pid not in (os.getpid(), self._witness.process.pid):
            self._pass_on(received, is_recorded)
        return received.si_signo == signal.SIGCHLD

    def stop_like_command(self, number: int) -> None:
        self._witness.ask(witness.WAKE_WITH_COMMAND)
        raise_by_default(number)

    def close(self) -> None:
        self._witness.process.kill()
        self._witness.process.wait()

    def _pass_on(self, received: "signal.struct_siginfo", is_recorded: Callable[[int], bool]) -> None:
        sender = received.si_pid
        # This comes first, since a sender such as `pkill` is about to end.
        is_inside = _descends(sender, self._command)
        # What the terminal or a shell sent to the whole group has reached the command already.
        typed = received.si_signo in _KEYS and received.si_code == _SI_KERNEL
        sent_to_group = self._witness.ask(received.si_signo) == sender or typed
        if is_inside or (sent_to_group and os.getpgid(self._command) == os.getpgrp()):
            return
        # The capture also knows orphans and those that have ended, but hears of a new process a little late.
        deadline = time.monotonic() + (_CAPTURE_LAG_SECONDS if is_inside is None else 0)
        while not is_recorded(sender):
            if time.monotonic() >= deadline:
                with contextlib.suppress(PermissionError):
                    os.kill(self._command, received.si_signo)
                return
            time.sleep(0.01)


def _descends(pid: int, ancestor: int) -> bool | None:
    """None if it has ended, or one of its parents just has."""
    try:
        while pid and pid != ancestor:
            pid = int(Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()[1])
    except OSError:
        return None
    return pid == ancestor


class SimpleRelay:
    """For macOS, where a signal does not name its sender: those of the terminal's keys are not passed on."""

    def __init__(self, command: int) -> None:
        self._command = command
        # A signal whose default is to be ignored may never become pending.
        signal.signal(signal.SIGCHLD, lambda *_: None)

    def wait_for_child(self, is_recorded: Callable[[int], bool]) -> bool:
        number = signal.sigwait(SIGNALS)
        if number not in (*_KEYS, signal.SIGWINCH, signal.SIGPIPE, signal.SIGCHLD):
            with contextlib.suppress(PermissionError):
                os.kill(self._command, number)
        return number == signal.SIGCHLD

    def stop_like_command(self, number: int) -> None:
        raise_by_default(number)

    def close(self) -> None:
        pass
