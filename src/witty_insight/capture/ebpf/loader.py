"""The one privileged process: it loads our BPF program, attaches probes, and hands on bytes.

Its scope comes from its arguments; started through sudo, it keeps to the processes of the user who did that.
Frames go to stdout. A byte on stdin asks for a mark. It finishes when stdin ends, and quits when nobody reads stdout.
"""

import argparse
import contextlib
import os
import resource
import select
import signal
import sys
import threading
from collections import deque
from collections.abc import Iterator

from witty_insight.capture.ebpf import records, requirements
from witty_insight.capture.ebpf.backlog import Backlog
from witty_insight.capture.ebpf.batching import batches
from witty_insight.capture.ebpf.cgroups import find_cgroup
from witty_insight.capture.ebpf.clock import since_boot_ns
from witty_insight.capture.ebpf.delay import delay_handshakes
from witty_insight.capture.ebpf.dozing import Dozing
from witty_insight.capture.ebpf.inspector import Inspector
from witty_insight.capture.ebpf.libbpf import BpfObject
from witty_insight.capture.ebpf.records import FrameKind
from witty_insight.capture.ebpf.ring import Ring
from witty_insight.capture.ebpf.scope import Scope
from witty_insight.errors import WittyError
from witty_insight.process_name import set_process_name

_LONGEST_NAME = 63
_FIRST_PID = 1
# The kernel takes as long to verify these programs as all the others.
_SELDOM_NEEDED = ("go_", "rustls_")


def tell(frame: FrameKind, payload: bytes = b"") -> None:
    sys.stdout.buffer.write(records.FRAME.pack(frame, len(payload)) + payload)
    sys.stdout.buffer.flush()


def load(on_demand: tuple[str, ...] = (), *, effects: bool = False) -> BpfObject:
    for check in requirements.CHECKS.values():
        check()
    with contextlib.suppress(ValueError):  # Before 5.11, maps count as locked memory.
        resource.setrlimit(resource.RLIMIT_MEMLOCK, (resource.RLIM_INFINITY, resource.RLIM_INFINITY))
    try:
        bpf = BpfObject(requirements.object_file(), on_demand)
        for program in ("on_exit", "on_fork", "on_exec", "on_socket_end", "on_reset", "on_system_call"):
            bpf.attach(program)
        if effects:
            bpf.attach("on_effect")
    except OSError as error:
        raise WittyError(
            f"the kernel refused the BPF program ({error.strerror}): look for a lockdown, a security policy "
            "or a container that forbids bpf(), or use `run --capture proxy`"
        ) from None
    return bpf


class Loader:
    def __init__(self, arguments: argparse.Namespace) -> None:
        # Only `run` has a command that waits for the loader to start.
        bpf = load(_SELDOM_NEEDED if arguments.from_exec else (), effects=arguments.effects)
        for start in arguments.credential:
            bpf.map("credential_names").set(records.NAME_KEY.pack(8 * len(start), start), b"1")
        # Frames from the inspector's thread. `hand_on` queues them, as only its thread may use the backlog.
        self._untold: deque[tuple[FrameKind, bytes]] = deque()
        self._scope = Scope(bpf, only_user=int(os.environ.get("SUDO_UID", 0)))
        self._inspector = Inspector(
            bpf, self._scope, lambda frame, payload: self._untold.append((frame, payload)), self._tell_probed
        )
        self._connections, ring = bpf.map("connections"), bpf.map("ring")
        self._ring = Ring(ring.fd, ring.capacity)
        self._dozing = Dozing(bpf, "ring", self._ring)
        self._backlog = Backlog(sys.stdout.fileno())
        self._finish, self._mark = os.eventfd(0), os.eventfd(0)
        self._wakeups = select.epoll()
        # Edge-triggered, so that the BPF program decides when a batch is worth a wake-up.
        self._wakeups.register(ring.fd, select.EPOLLIN | select.EPOLLET)
        self._wakeups.register(self._finish, select.EPOLLIN)
        self._wakeups.register(self._mark, select.EPOLLIN)
        self._wakeups.register(sys.stdout, select.EPOLLOUT | select.EPOLLET)
        cgroups = [find_cgroup(name) for name in arguments.cgroup]
        self._scope.open(
            arguments.from_exec, arguments.pid, cgroups, everyone=arguments.all, effects=arguments.effects
        )
        for path in _named_files() if arguments.files else ():
            self._inspector.probes.inspect_ahead(path)
        # This can take long, so no handshake is delayed until it is done.
        self._inspector.inspect_running()
        pids = filter(None, [arguments.from_exec, *arguments.pid, _FIRST_PID * arguments.all])
        self._is_delaying = delay_handshakes(bpf, list(pids), cgroups)
        if self._is_delaying:
            self._scope.note_delayed_handshakes()
        else:
            self._inspector.inspect_system_libraries()

    def inspect(self) -> None:
        try:
            self._inspector.serve(lambda: os.eventfd_write(self._mark, 1), delaying=self._is_delaying)
        finally:
            os.eventfd_write(self._finish, 1)

    def hand_on(self) -> None:
        losses: tuple[int, ...] = (0, 0)
        while self._finish not in (ready := self._wait()):
            if ready.get(sys.stdout.fileno(), 0) & select.EPOLLERR:
                return
            wants_mark = self._mark in ready and os.eventfd_read(self._mark)
            has_any = self._drain(sys.maxsize if wants_mark else self._backlog.room)
            if (has_any or wants_mark) and losses != (losses := self._scope.losses()):
                self._backlog.add(FrameKind.UNTRACKED, records.TOTALS.pack(*losses, 0))
            if wants_mark:
                self._backlog.add(FrameKind.MARK)
            self._backlog.write_some()
        # Read the offsets before the ring, so that every byte they count is either in the ring or lost.
        still_open = list(self._connections.items())
        self._drain(sys.maxsize)
        closings = (_closing(key, value, since_boot_ns(), records.STILL_OPEN) for key, value in still_open)
        self._backlog.add(FrameKind.RECORDS, b"".join(closings))
        totals = records.TOTALS.pack(*self._scope.losses(), len(self._scope.members()))
        self._backlog.add(FrameKind.DONE, totals)
        self._backlog.write_all()

    def _wait(self) -> dict[int, int]:
        seconds = self._dozing.seconds(is_busy=self._inspector.has_questions or bool(self._untold))
        self._inspector.note_activity(is_active=not self._dozing.is_dozing)
        return dict(self._wakeups.poll(seconds))

    def _tell_probed(self) -> None:
        record = records.RECORD.pack(b"", 0, 0, 0, 0, since_boot_ns(), records.PROBED, 0, 0)
        self._untold.append((FrameKind.RECORDS, record))

    def _drain(self, room: int) -> bool:
        """Moves up to `room` bytes of records from the ring to the backlog. Returns whether there were any."""
        while self._untold:
            self._backlog.add(*self._untold.popleft())
        has_any = False
        for batch in batches(self._ring.drain(room), lambda gone: b"".join(self._close_image(gone))):
            self._backlog.add(FrameKind.RECORDS, batch)
            has_any = True
        return has_any

    def _close_image(self, gone: records.Head) -> Iterator[bytes]:
        identity, *_, at_ns, _, _, _ = gone
        image, _, pid, _ = records.IDENTITY.unpack(identity)
        for key, value in self._connections.items():
            if records.CONNECTION_KEY.unpack(key)[::2] == (image, pid):
                self._connections.delete(key)
                yield _closing(key, value, at_ns)


def _closing(key: bytes, connection: bytes, at_ns: int, more_flags: int = 0) -> bytes:
    """The record that the kernel would have sent, had the program closed the connection."""
    opened_ns, *offsets, flags = records.CONNECTION.unpack(connection)
    identity = records.IDENTITY.pack(*records.CONNECTION_KEY.unpack(key), opened_ns)
    return records.RECORD.pack(identity, *offsets, at_ns, records.CLOSED, flags | more_flags, 0)


def _named_files() -> list[str]:
    """Each name ends in a NUL, and an empty one ends the list. Nothing else is sent before we are ready."""
    names = b"\0"
    while not names.endswith(b"\0\0") and (more := os.read(sys.stdin.fileno(), 1 << 16)):
        names += more
    return [os.fsdecode(name) for name in names.split(b"\0") if name]


def _arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--from-exec", type=int, default=0, metavar="PID", help="from its next exec on")
    parser.add_argument("--pid", type=int, action="append", default=[], help="a running process")
    parser.add_argument("--cgroup", action="append", default=[])
    parser.add_argument("--all", action="store_true")
    parser.add_argument("--files", action="store_true", help="first inspect the files that stdin names")
    parser.add_argument("--effects", action="store_true", help="record commands, files and connections too")
    parser.add_argument(
        "--credential",
        type=_name_start,
        action="append",
        default=[],
        help="how such a file's name begins, in hex",
    )
    return parser.parse_args()


def _name_start(text: str) -> bytes:
    """The kernel cuts a longer name, and ends it with a NUL."""
    return bytes.fromhex(text)[:_LONGEST_NAME]


def main() -> None:
    arguments = _arguments()
    set_process_name("witty-loader")
    # Each probe takes a file descriptor.
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    # A service manager signals every process, and the recorder still needs the last bytes.
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
    with contextlib.suppress(BrokenPipeError):
        try:
            loader = Loader(arguments)
        except WittyError as error:
            tell(FrameKind.FAILED, os.fsencode(str(error)))
        else:
            threading.Thread(target=loader.inspect, daemon=True).start()
            tell(FrameKind.READY)
            loader.hand_on()
    # The kernel takes up to a second to remove the probes. Close the pipes first, so that nobody waits for that.
    os.closerange(0, 3)
    os._exit(0)
