"""Turns the kernel's records into stream events. Where an offset jumps, it makes a gap."""

import math
from dataclasses import dataclass, field

from msgspec.structs import replace

from witty_insight.capture.credential_files import CredentialFiles
from witty_insight.capture.ebpf import records
from witty_insight.capture.ebpf.activities import Activities, address_of
from witty_insight.capture.ebpf.dropped import Dropped
from witty_insight.capture.ebpf.hang_ups import Ending, first_to_hang_up
from witty_insight.capture.ebpf.processes import ProcessTable
from witty_insight.capture.ebpf.unprobed_tls import Socket, UnprobedTls
from witty_insight.model.exchange import Process
from witty_insight.model.stream import Chunk, Closed, Event, Gap, HungUp, Opened

_EARLY_WAIT_NS = 1_000_000_000


@dataclass(slots=True)
class _Direction:
    offset: int = 0
    skipped: int = 0


@dataclass(slots=True, eq=False)
class _TracedSocket:
    number: int
    received: _Direction = field(default_factory=_Direction)
    sent: _Direction = field(default_factory=_Direction)
    awaits_first_write: bool = False
    endings: list[Ending] = field(default_factory=list)
    """Those of the sockets that may carry it."""
    used_ns: int = 0
    opened: Opened | None = None
    """None once it is closed."""
    is_dropped: bool = False

    def gaps(self, sent: bool, offset: int, skipped: int, at_ns: int) -> list[Gap]:
        """The gaps up to `offset`. Lost bytes follow skipped ones, so that a parser knows that it is out of step."""
        side = self.sent if sent else self.received
        unseen = offset - side.offset
        on_purpose = min(unseen, skipped - side.skipped)
        side.offset, side.skipped = offset, side.skipped + on_purpose
        sizes = ((on_purpose, True), (unseen - on_purpose, False))
        return [Gap(self.number, sent, size, at_ns, is_skip) for size, is_skip in sizes if size]


@dataclass(slots=True)
class _Early:
    """Received bytes that are held back until the write that they may answer has been reported."""

    events: list[Chunk | Gap] = field(default_factory=list)
    written_ns: int = 0


class Decoder:
    def __init__(self, booted_ns: int, credentials: CredentialFiles | None = None) -> None:
        """`booted_ns` is the Unix time of the boot, from which the kernel's records count."""
        self._booted_ns = booted_ns
        self.connections = 0
        self.processes = ProcessTable()
        self.unprobed = UnprobedTls()
        self.activities = Activities(self.processes, credentials)
        self.environments: list[bytes] = []
        self._open: dict[bytes, _TracedSocket] = {}
        self._sealed: dict[bytes, Socket] = {}
        self._early: dict[_TracedSocket, _Early] = {}
        self._dropped: Dropped[_TracedSocket] = Dropped()

    def decode(self, batch: bytes) -> list[Event]:
        events: list[Event] = []
        end = latest_ns = 0
        while end < len(batch):
            identity, received, sent, skipped_received, skipped_sent, at_ns, kind, flags, size = (
                records.RECORD.unpack_from(batch, end)
            )
            end += records.RECORD.size + size
            data = batch[end - size : end]
            at_ns += self._booted_ns
            if kind == records.SENT and self.activities.unnamed:
                self.activities.sent(records.IDENTITY.unpack(identity)[1], data)
            if flags & records.SEALED:
                self._follow_sealed(identity, kind, flags, sent, data, at_ns)
                continue
            if kind > records.CLOSED:
                self._follow_process(identity, kind, (received, sent), data, at_ns)
                continue
            latest_ns = at_ns
            connection = self._open.get(identity)
            if connection is None:
                if kind == records.CLOSED:
                    continue  # The loader's last frame may repeat the close of a connection.
                self.connections += 1
                tls = not flags & records.PLAIN
                connection = self._open[identity] = _TracedSocket(self.connections, awaits_first_write=tls)
                connection.endings += [Ending()] * (not tls)
                connection.opened = Opened(connection.number, self._process(identity, kind, data, at_ns), tls)
                events.append(connection.opened)
            elif connection.is_dropped and connection.opened and kind != records.CLOSED:
                connection.is_dropped = False  # It was on another socket after all.
                events.append(connection.opened)
            if connection.awaits_first_write and (sent or kind == records.SENT):
                connection.awaits_first_write = False
                sockets = self.unprobed.read(
                    _pid(identity),
                    sent or size,
                    at_ns,
                    spoke_first=bool(sent or not received or flags & records.EARLY),
                )
                connection.endings = [socket.ending for socket in sockets]
                self._dropped.may_carry(sockets, connection, sent or size)
            if kind == records.SENT or size == records.ALERT_SIZE:
                for ending in connection.endings:
                    ending.take_plaintext(kind == records.SENT, size)
            is_early = flags & records.EARLY and kind != records.CLOSED
            if connection in self._early and kind == records.SENT and not flags & records.PLAIN:
                # A write of TLS has the time of its start, and so tells which bytes came before it.
                events += self._release(connection, at_ns)
            elif connection in self._early and not is_early:
                events += self._release(connection)
            # A lost request comes before its lost response.
            if sent > connection.sent.offset:
                events += connection.gaps(True, sent, skipped_sent, at_ns)
            answers: list[Chunk | Gap] = []
            if received > connection.received.offset:
                answers += connection.gaps(False, received, skipped_received, at_ns)
            if kind == records.RECEIVED:
                answers.append(Chunk(connection.number, False, data, at_ns))
                connection.received.offset += size
                connection.used_ns = at_ns
            if is_early and answers:
                self._early.setdefault(connection, _Early()).events += answers
            else:
                events += answers
            if kind == records.SENT:
                events.append(Chunk(connection.number, True, data, at_ns))
                connection.sent.offset += size
                connection.used_ns = at_ns
                if connection in self._early:
                    self._early[connection].written_ns = at_ns
            elif flags & records.BY_SERVER:
                connection.endings[0].take_sign(flags)
            elif kind == records.CLOSED and not flags & records.STILL_OPEN:
                if side := first_to_hang_up(connection.endings, connection.used_ns):
                    events.append(HungUp(connection.number, side, at_ns))
                events.append(Closed(connection.number, at_ns))
                connection.opened = None
                del self._open[identity]
        return events + self.advance(latest_ns)

    def advance(self, now_ns: int) -> list[Event]:
        """Releases the events that were held back and need not wait any longer."""
        self.unprobed.settle(now_ns)
        self.activities.settle(now_ns)
        due = [
            connection
            for connection, early in self._early.items()
            if early.written_ns or early.events[0].at_ns + _EARLY_WAIT_NS < now_ns
        ]
        released = [event for connection in due for event in self._release(connection)]
        return [*released, *self.close_dropped(now_ns)]

    def close_dropped(self, now_ns: float = math.inf) -> list[Event]:
        events: list[Event] = []
        for connection, at_ns in self._dropped.take(now_ns):
            is_idle = connection.used_ns <= at_ns and connection not in self._early
            if connection.opened and is_idle and not connection.is_dropped:
                connection.is_dropped = True
                events += [HungUp(connection.number, "client", at_ns), Closed(connection.number, at_ns)]
        return events

    def _release(self, connection: _TracedSocket, before_ns: float = math.inf) -> list[Chunk | Gap]:
        early = self._early.pop(connection)
        due = [event for event in early.events if event.at_ns < before_ns]
        if later := early.events[len(due) :]:
            self._early[connection] = _Early(later)
        return [replace(event, at_ns=max(event.at_ns, early.written_ns)) for event in due]

    def _process(self, identity: bytes, kind: int, command_line: bytes, started_ns: int) -> Process | None:
        if kind != records.OPENED:
            return None
        image, _, pid, _ = records.IDENTITY.unpack(identity)
        return self.processes.connecting(pid, started_ns, command_line, image + self._booted_ns)

    def _follow_process(
        self, identity: bytes, kind: int, numbers: tuple[int, int], data: bytes, at_ns: int
    ) -> None:
        """bpf/records.h says what the two numbers mean for each kind."""
        started_ns, detail, pid, parent_started_ns = records.IDENTITY.unpack(identity)
        started_ns += self._booted_ns
        if kind == records.TAGS:
            self.processes.is_tagged(pid, started_ns, data)
        elif kind == records.CGROUP:
            self.processes.is_in_cgroup(pid, data)
        elif kind == records.ENVIRONMENT:
            self.environments.append(data)
        elif kind >= records.STARTED:
            self.activities.add((pid, started_ns), kind, detail, *numbers, data, at_ns)
        elif kind == records.FOLDER:
            self.processes.is_in(pid, data)
        elif kind == records.FORKED:
            self.processes.forked((pid, started_ns), (detail, parent_started_ns + self._booted_ns))
        elif kind == records.EXITED:
            self.activities.ended((pid, started_ns), detail, *numbers, at_ns)
            self.processes.exited(pid, started_ns, detail, at_ns)
        elif kind == records.LEFT:
            self.processes.left(pid, started_ns)
        elif kind == records.PROBED:
            self.unprobed.probed(at_ns)
        elif kind == records.OVERDUE:
            self.unprobed.overdue.append((pid, at_ns))

    def _follow_sealed(
        self, identity: bytes, kind: int, flags: int, offset: int, data: bytes, at_ns: int
    ) -> None:
        _, _, pid, opened_ns = records.IDENTITY.unpack(identity)
        sealed = self._sealed.get(identity)
        if sealed is None:
            if kind == records.CLOSED:
                return
            process = self._process(identity, kind, data, at_ns)
            sealed = self._sealed[identity] = self.unprobed.opened(pid, process, opened_ns + self._booted_ns)
        sealed.add(offset, data if kind == records.SENT else b"", at_ns)
        if kind == records.PEER:
            sealed.address = _address(data)
        elif flags & (records.BY_CLIENT | records.BY_SERVER):
            sealed.ending.take_sign(flags)
        elif kind == records.CLOSED:
            self.unprobed.closed(pid, self._sealed.pop(identity), at_ns)
            self._dropped.closed(sealed)


def _pid(identity: bytes) -> int:
    pid: int = records.IDENTITY.unpack(identity)[2]
    return pid


def _address(peer: bytes) -> str:
    address, port = address_of(peer)
    return f"[{address}]:{port}" if ":" in address else f"{address}:{port}"
