"""Finds the TLS connections that no probe read.

A probe knows a connection only by its library's pointer, and not by its socket. So each probed connection is
matched with one of its process's TLS sockets, and the sockets that are left over were not read.

A probe sees plaintext before the socket carries it, so it is matched with the next socket that carries data. That
may be another thread's socket. The two threads then merely swap sockets, and the count stays right.
"""

import math
from collections import OrderedDict, deque
from dataclasses import dataclass, field
from pathlib import PurePath
from typing import NamedTuple, TypeVar

from witty_insight.capture.ebpf import handshake
from witty_insight.capture.ebpf.hang_ups import Ending
from witty_insight.model.exchange import Miss, Process

_GRACE_NS = 2_000_000_000
"""The longest time between a probe's and a socket's report of the same bytes."""
_LONGEST_PLAINTEXT = 1 << 14
_OVERHEADS = (16, 17, 24)
"""What the AEAD ciphers of TLS 1.2 and 1.3 add to a record."""
_LONGEST_FORMALITY = 96
"""The longest Finished message or alert, even with Java's padding. No model call is this short."""
_FORMALITIES = 256
_REMEMBERED = 4096
_SERVERS_NAMED = 5
_PROGRAMS_NAMED = 10
_PROGRAMS_COUNTED = 1000
_PROBING_NS = 10_000_000_000
"""The longest that a file may wait for its probes."""
_REMEDY = "use `run --capture proxy`, or give it a local gateway's http:// URL"
_IF_OVERDUE = "the machine was too busy, so start fewer runs at once, or use `run --capture proxy`"
_IF_NOT_DELAYED = "under `sudo witty-insight run`, programs wait for their probes"

_Key = TypeVar("_Key")


@dataclass(slots=True, eq=False)
class Socket:
    process: Process | None
    opened_ns: int
    address: str = "an unknown server"
    opening: bytes = b""
    """The first bytes that it sent."""
    lost: bool = False
    sizes: list[int] = field(default_factory=list)
    """The sizes of its encrypted records."""
    written_ns: list[int] = field(default_factory=list)
    """When it sent each of them."""
    data_ns: int = 0
    """When it first carried data."""
    ending: Ending = field(default_factory=Ending)

    def add(self, offset: int, data: bytes, at_ns: int) -> None:
        self.lost |= offset > len(self.opening)
        if data and not self.lost:
            self.opening += data
            self.sizes = handshake.encrypted_sizes(self.opening)
            self.written_ns += [at_ns] * (len(self.sizes) - len(self.written_ns))
        if not self.data_ns and self.carried_data:
            self.data_ns = at_ns

    def may_have_sealed(self, size: int) -> bool:
        """Whether a record fits a write of this size, or a long one, whose first piece has any size."""
        plaintexts = (size, _LONGEST_PLAINTEXT)
        return any(record - plaintext in _OVERHEADS for record in self.sizes for plaintext in plaintexts)

    @property
    def program(self) -> str:
        process = self.process
        return PurePath(process.command[0]).name if process and process.command else "a program"

    @property
    def server(self) -> str:
        return handshake.server_name(self.opening) or self.address

    @property
    def carried_data(self) -> bool:
        return self.lost or max(self.sizes, default=0) > _LONGEST_FORMALITY or sum(self.sizes) > _FORMALITIES


class _FirstBytes(NamedTuple):
    """The first bytes that a probe saw a connection send."""

    pid: int
    size: int
    at_ns: int
    spoke_first: bool

    def fits(self, socket: Socket) -> bool:
        return any(map(self._seals_to, socket.sizes))

    def carried_ns(self, socket: Socket) -> float:
        """The earliest that the socket can have carried these bytes."""
        records = zip(socket.sizes, socket.written_ns, strict=True)
        times = [socket.data_ns, *(at_ns for size, at_ns in records if self._seals_to(size))]
        return min((at_ns for at_ns in times if at_ns >= self.at_ns), default=math.inf)

    def _seals_to(self, record_size: int) -> bool:
        return record_size - min(self.size, _LONGEST_PLAINTEXT) in _OVERHEADS


class UnprobedTls:
    def __init__(self) -> None:
        self._sockets: dict[int, list[Socket]] = {}
        """For each pid, the sockets that are not yet matched with a probed connection."""
        self._readings: deque[_FirstBytes] = deque()
        self._closed: deque[tuple[int, int, Socket]] = deque()
        self._randoms: OrderedDict[bytes, None] = OrderedDict()
        """The random values of ClientHellos that were judged already, since a recorded proxy sends them again."""
        self._reported: OrderedDict[tuple[Process | None, str], None] = OrderedDict()
        self._misses: list[Miss] = []
        self.late = 0
        """The number of connections that carried data before their library was probed."""
        self._servers: dict[str, dict[str, int]] = {}
        """By program, the number of unread connections to each server."""
        self._probings: deque[int] = deque(maxlen=_REMEMBERED)
        """When probes were set on files that were in use already."""
        self.overdue: deque[tuple[int, int]] = deque(maxlen=_REMEMBERED)
        """The pid and time of each handshake that waited for its probes in vain."""

    def opened(self, pid: int, process: Process | None, at_ns: int) -> Socket:
        socket = Socket(process, at_ns)
        self._sockets.setdefault(pid, []).append(socket)
        return socket

    def closed(self, pid: int, socket: Socket, at_ns: int) -> None:
        socket.ending.closed_ns = at_ns
        self._closed.append((at_ns, pid, socket))

    def probed(self, at_ns: int) -> None:
        self._probings.append(at_ns)

    def read(self, pid: int, size: int, at_ns: int, *, spoke_first: bool) -> list[Socket]:
        """Takes a probed connection's first write, and returns the sockets that may carry it."""
        self._readings.append(reading := _FirstBytes(pid, size, at_ns, spoke_first))
        return [
            socket
            for socket in self._sockets.get(pid, ())
            if socket.ending.closed_ns >= at_ns
            and (not socket.data_ns or reading.carried_ns(socket) < math.inf)
        ]

    def settle(self, now_ns: int | None) -> None:
        """Matches or reports the connections that are old enough to judge. With None, it judges them all."""
        while self._readings and (now_ns is None or self._readings[0].at_ns + _GRACE_NS < now_ns):
            self._account(self._readings.popleft())
        due = []
        while self._closed and (now_ns is None or self._closed[0][0] + 2 * _GRACE_NS < now_ns):
            due.append(self._closed.popleft())
        # A client's socket is older than that of the proxy behind it.
        for _, pid, socket in sorted(due, key=lambda closed: closed[2].opened_ns):
            if socket in self._sockets.get(pid, ()) and self._remove(pid, socket) and socket.carried_data:
                self._report(pid, socket)

    def take_misses(self) -> list[Miss]:
        """Takes the new misses, of which there is one for each process and server."""
        misses, self._misses = self._misses, []
        return misses

    def sentences(self) -> list[str]:
        """The lines for the summary, one for each program."""
        lines = [_sentence(*entry) for entry in self._servers.items()]
        if more := len(lines[_PROGRAMS_NAMED:]):
            lines[_PROGRAMS_NAMED:] = [f"and could not read the TLS of {more:,} more"]
        if self.late:
            lines.append(
                f"{self.late:,} TLS connection{'s' * (self.late != 1)} began before the library was probed, so "
                f"first calls may be missing; {_IF_OVERDUE if self.overdue else _IF_NOT_DELAYED}"
            )
        return lines

    def _account(self, reading: _FirstBytes) -> None:
        candidates = [
            socket
            for socket in self._sockets.get(reading.pid, ())
            # A connection that received first is likely a server's, and only clients' sockets are listed.
            if socket.opened_ns < reading.at_ns + _GRACE_NS and (reading.spoke_first or reading.fits(socket))
        ]
        if candidates:
            likeliest = max(
                candidates,
                key=lambda socket: (
                    -reading.carried_ns(socket),
                    # The other keys rank sockets that were in use already, as after a late probe.
                    reading.fits(socket),
                    socket.carried_data,
                    socket.opened_ns <= reading.at_ns,
                    -abs(reading.at_ns - socket.opened_ns),
                ),
            )
            self._remove(reading.pid, likeliest)
            if self._preceded_probes(likeliest, min(reading.at_ns, likeliest.data_ns + _PROBING_NS)):
                self._report_late(likeliest)

    def _preceded_probes(self, socket: Socket, until_ns: int) -> bool:
        return bool(socket.data_ns) and any(socket.data_ns < at_ns < until_ns for at_ns in self._probings)

    def _remove(self, pid: int, socket: Socket) -> bool:
        """Removes a socket, and returns False if an earlier one had sent the same ClientHello."""
        self._sockets[pid].remove(socket)
        if not self._sockets[pid]:
            del self._sockets[pid]
        random = handshake.client_random(socket.opening)
        return not random or _is_new(self._randoms, random)

    def _report(self, pid: int, socket: Socket) -> None:
        is_overdue = any(one == pid and socket.opened_ns < at_ns + _GRACE_NS for one, at_ns in self.overdue)
        if is_overdue or self._preceded_probes(socket, socket.data_ns + _PROBING_NS):
            self._report_late(socket)
            return
        program, server = socket.program, socket.server
        if program in self._servers or len(self._servers) < _PROGRAMS_COUNTED:
            servers = self._servers.setdefault(program, {})
            if server in servers or len(servers) < _PROGRAMS_COUNTED:
                servers[server] = servers.get(server, 0) + 1
        self._note(socket, f"could not be read, so any calls in it are missing: {_REMEDY}")

    def _report_late(self, socket: Socket) -> None:
        self.late += 1
        self._note(socket, "began before its library was probed, so its first calls may be missing")

    def _note(self, socket: Socket, what: str) -> None:
        process = socket.process
        if _is_new(self._reported, (process, socket.server)):
            who = f"{socket.program} (pid {process.pid})" if process else socket.program
            note = f"The TLS of {who} to {socket.server} {what}."
            self._misses.append(Miss(at_ns=socket.opened_ns, process=process, note=note))


def _is_new(seen: OrderedDict[_Key, None], key: _Key) -> bool:
    if key in seen:
        return False
    seen[key] = None
    if len(seen) > _REMEMBERED:
        seen.popitem(last=False)
    return True


def _sentence(program: str, servers: dict[str, int]) -> str:
    count, names = sum(servers.values()), list(servers)
    if more := len(names[_SERVERS_NAMED:]):
        names[_SERVERS_NAMED:] = [f"{more:,} more"]
    return (
        f"could not read {count:,} TLS connection{'s' * (count != 1)} of {program} to {', '.join(names)}, "
        f"as no probe fits its TLS library; to record calls there, {_REMEDY}"
    )
