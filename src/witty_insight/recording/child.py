"""Runs a command so that neither it nor its caller can tell that we stand between them."""

import contextlib
import ctypes
import errno
import os
import pickle
import resource
import shutil
import signal
import socket
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NoReturn

from witty_insight import privilege
from witty_insight.errors import WittyError
from witty_insight.recording.signals import SIGNALS, Relay, SimpleRelay, raise_by_default

_PR_SET_DUMPABLE = 4
_UNPREPARED = 0
"""The child sends this before an errno that did not come from exec."""
_INITIAL_ENVIRONMENT = Path("/proc/self/environ")


class Child:
    """A fork that waits to become the command. It stays in our process group, with all that we inherited.

    From here on this process blocks every signal, and `supervise` takes them. Make it before any thread.
    """

    def __init__(self, command: Sequence[str]) -> None:
        self._name = command[0]
        self.variables = privilege.user_variables()
        """What the command's environment has that ours did not."""
        self.prepare: Callable[[], None] | None = None
        """Is pickled, and called in the command's process before it starts. If it raises OSError, it never starts."""
        self._line, childs_end = socket.socketpair()
        self._mask = signal.pthread_sigmask(signal.SIG_BLOCK, SIGNALS)
        self.pid = os.fork()
        if self.pid == 0:
            try:
                self._line.close()
                environment = _initial_environment()
                privilege.give_up()
                variables, prepare = pickle.load(childs_end.makefile("rb"))
                try:
                    if prepare:
                        prepare()
                except OSError as error:
                    childs_end.send(bytes([_UNPREPARED, error.errno or errno.EPERM]))
                else:
                    childs_end.send(bytes([_become(command, _with(environment, variables), self._mask)]))
            finally:
                os._exit(1)
        childs_end.close()
        # If it came to us ignored, the status would be lost.
        self._on_child = signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        self._relay = Relay(self.pid) if hasattr(signal, "sigwaitinfo") else SimpleRelay(self.pid)

    def start(self) -> None:
        """Raises WittyError if the command cannot be executed. Without this call, it never runs."""
        with self._line, contextlib.suppress(ConnectionError):  # If it was killed, `supervise` says so.
            self._line.sendall(pickle.dumps((self.variables, self.prepare)))
            if failure := self._line.recv(2):
                if failure[0] == _UNPREPARED:
                    cause = os.strerror(failure[1])
                    raise WittyError(f"{self._name} was not started, as it could not be confined ({cause})")
                raise WittyError(_cannot_run(self._name, failure[0]))

    def discard(self) -> None:
        """Leaves this process as it was, so that another child can be made."""
        self._line.close()
        os.waitpid(self.pid, 0)
        self._relay.close()
        signal.signal(signal.SIGCHLD, self._on_child)
        signal.pthread_sigmask(signal.SIG_SETMASK, self._mask)

    def supervise(self, is_recorded: Callable[[int], bool]) -> int:
        """Passes signals on and mirrors stops until the command ends. Returns its wait status."""
        while True:
            if not self._relay.wait_for_child(is_recorded):
                continue
            pid, status = os.waitpid(self.pid, os.WNOHANG | os.WUNTRACED)
            if pid and os.WIFSTOPPED(status):
                self._relay.stop_like_command(os.WSTOPSIG(status))
            elif pid:
                self._relay.close()
                return status


def end_like(status: int) -> NoReturn:
    """Ends this process the way a wait status says that the command ended."""
    if os.WIFSIGNALED(status):
        # Our core dump would overwrite the command's.
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        if sys.platform == "linux":
            ctypes.CDLL(None).prctl(_PR_SET_DUMPABLE, 0, 0, 0, 0)
        raise_by_default(os.WTERMSIG(status))
        sys.exit(128 + os.WTERMSIG(status))  # The first process of a container cannot signal itself.
    sys.exit(os.WEXITSTATUS(status))


def _initial_environment() -> list[bytes]:
    """In the C locale, os.environ has gained LC_CTYPE. Once privilege is given up, only it can be read."""
    try:
        return _INITIAL_ENVIRONMENT.read_bytes().split(b"\0")[:-1]
    except OSError:
        return [name + b"=" + value for name, value in os.environb.items()]


def _with(environment: list[bytes], variables: dict[str, str]) -> list[bytes]:
    kept = [entry for entry in environment if os.fsdecode(entry.partition(b"=")[0]) not in variables]
    return kept + [os.fsencode(f"{name}={value}") for name, value in variables.items()]


def _become(command: Sequence[str], environment: list[bytes], mask: set[int | signal.Signals]) -> int:
    """Undoes what Python changed as it started, and execs. Returns the errno if that fails."""
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
    words, entries = _c_strings([os.fsencode(word) for word in command]), _c_strings(environment)
    libc = ctypes.CDLL(None, use_errno=True)
    ctypes.c_void_p.in_dll(libc, "environ").value = ctypes.addressof(entries)
    signal.pthread_sigmask(signal.SIG_SETMASK, mask)
    # Unlike Python's, libc's search gives a script with no #! line to sh, as a shell does.
    libc.execvp(words[0], words)
    return ctypes.get_errno()


def _c_strings(strings: list[bytes]) -> ctypes.Array[ctypes.c_char_p]:
    return (ctypes.c_char_p * (len(strings) + 1))(*strings, None)


def _cannot_run(name: str, number: int) -> str:
    if number != errno.ENOENT and (number != errno.EACCES or "/" in name or shutil.which(name, os.F_OK)):
        return (
            f"cannot execute {name} ({os.strerror(number)}): name a program, and give it execute permission"
        )
    if shutil.which(name):
        return f"cannot execute {name}: its interpreter does not exist; check its #! line"
    return f"command not found: {name}; check its spelling and PATH, or give its full path"
