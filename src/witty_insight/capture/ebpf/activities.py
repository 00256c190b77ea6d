"""Turns the kernel's records of commands, files and connections into activities."""

import mmap
import os
import re
from collections import OrderedDict
from contextlib import suppress
from ipaddress import IPv4Address, IPv6Address
from pathlib import Path
from socket import AF_INET

from msgspec.structs import replace

from witty_insight.capture.credential_files import CredentialFiles, had_only_settings
from witty_insight.capture.ebpf import handshake, records
from witty_insight.capture.ebpf.processes import Key, ProcessTable, ending, path_from
from witty_insight.model.exchange import Action, Activity, mark_of
from witty_insight.model.places import is_within

_FILE_ACTIONS = {
    records.CREATED: Action.CREATED,
    records.MODIFIED: Action.MODIFIED,
    records.DELETED: Action.DELETED,
    records.WAS_READ: Action.READ,
    records.MOVED_TO: Action.RENAMED,
    records.MOVED_TO_NEW: Action.RENAMED,
}
_NAMING_NS = 3 * 10**9
"""How long a connection may take to show its server's name."""
_HEAD_BYTES = 8192
_ABSENCES_KEPT = 256
_HOST = re.compile(rb"(?i)\r\nhost:[ \t]*([\w.-]{1,255})(?::\d+)?[ \t]*\r\n")
_OF_A_PROCESS = re.compile(r"/proc/(?:\d+|self|thread-self)/|/dev/fd/")


class Activities:
    def __init__(self, processes: ProcessTable, credentials: CredentialFiles | None) -> None:
        self._processes, self._credentials = processes, credentials
        self._ready: list[Activity] = []
        self._moved_from: dict[int, str] = {}
        self._in_the_way: dict[int, str] = {}
        """By thread, the file that kept its last rename from happening."""
        self._real_folders: dict[str, str] = {}
        self._absent: OrderedDict[str, tuple[tuple[Key, ...], bytes, int]] = OrderedDict()
        """By name, the files that were lately looked for in vain. Few matter, so their paths are not worked out."""
        self.unnamed: dict[int, tuple[Activity, bytes]] = {}
        """By socket, the connections that may yet show a name, each with what it has sent."""

    def take(self) -> list[Activity]:
        ready, self._ready, self._real_folders = self._ready, [], {}
        return ready

    def add(
        self, process: Key, kind: int, detail: int, text_size: int, thread: int, data: bytes, at_ns: int
    ) -> None:
        chain = self._processes.chain(process)
        if kind == records.STARTED:
            argv, is_cut = _arguments(data), len(data) == records.ARGUMENTS_SIZE
            parent = chain[1][0] if len(chain) > 1 else os.getpid()
            started = _activity(chain, Action.STARTED, at_ns, self._processes.folder_of(process[0]))
            self._ready.append(replace(started, argv=argv, is_cut=is_cut, parent_pid=parent))
        elif kind == records.DIALLED:
            address, port = address_of(data)
            self._name(detail, "")
            dialled = replace(_activity(chain, Action.CONNECTED, at_ns), address=address, port=port)
            self.unnamed[detail] = dialled, b""
        elif kind == records.WAS_ABSENT:
            name = data[: text_size - 1].rpartition(b"/")[2].decode(errors="replace")
            self._absent.pop(name, None)
            self._absent[name] = chain, data, text_size
            if len(self._absent) > _ABSENCES_KEPT:
                self._absent.popitem(last=False)
        elif kind == records.WAS_PRESENT:
            self._in_the_way[thread] = self._path(chain, data, text_size)
            if len(self._in_the_way) > _ABSENCES_KEPT:
                del self._in_the_way[next(iter(self._in_the_way))]
        elif kind == records.MOVED_FROM:
            self._moved_from[thread] = self._path(chain, data, text_size)
        else:
            opener = next((at for at, (pid, _) in enumerate(chain) if pid == detail), 0)
            self._add_file(chain[opener:], kind, self._path(chain, data, text_size), thread, at_ns)

    def ended(self, process: Key, wait_status: int, cpu_ns: int, pages: int, at_ns: int) -> None:
        if self._credentials:
            status, signal = ending(wait_status)
            ended = _activity(self._processes.chain(process), Action.ENDED, at_ns)
            peak = pages * mmap.PAGESIZE
            self._ready.append(
                replace(ended, status=status, signal=signal, cpu_ms=round(cpu_ns / 10**6), max_rss_bytes=peak)
            )

    def sent(self, socket: int, data: bytes) -> None:
        """Takes the first bytes of a socket that speaks TLS or HTTP."""
        if socket in self.unnamed:
            dialled, head = self.unnamed[socket]
            self.unnamed[socket] = dialled, (head := head + data[:_HEAD_BYTES])
            if handshake.is_whole_hello(head):
                self._name(socket, handshake.server_name(head))
            elif (found := _HOST.search(head.partition(b"\r\n\r\n")[0] + b"\r\n")) or len(
                head
            ) >= _HEAD_BYTES:
                self._name(socket, found[1].decode() if found else "")

    def settle(self, now_ns: int | None) -> None:
        """Gives up on the names of the connections that are old enough, or with None of all."""
        for socket, (dialled, _) in list(self.unnamed.items()):
            if now_ns is None or dialled.at_ns + _NAMING_NS < now_ns:
                self._name(socket, "")

    def _name(self, socket: int, host: str) -> None:
        if found := self.unnamed.pop(socket, None):
            self._ready.append(replace(found[0], host="" if host == found[0].address else host.lower()))

    def _add_file(self, chain: tuple[Key, ...], kind: int, path: str, thread: int, at_ns: int) -> None:
        is_plain_read = kind == records.WAS_READ and (
            not (self._credentials and self._credentials.hold(path))
            or (had_only_settings(path, at_ns) and _sees_our_files(chain))
        )
        protected = self._credentials.protected if self._credentials else ()
        is_protected = any(is_within(path, one) for one in protected)
        if is_plain_read and not is_protected:
            return
        activity = _activity(chain, _FILE_ACTIONS[kind], at_ns, path)
        absent = self._absent.pop(path.rpartition("/")[2], None)
        if activity.action == Action.RENAMED:
            # The kernel has counted the other half as lost if it is not here.
            old_path = self._moved_from.pop(thread, "an unknown path")
            is_new = kind == records.MOVED_TO_NEW or (absent is not None and self._path(*absent) == path)
            has_replaced = self._in_the_way.pop(thread, None) == path and not is_new
            activity = replace(activity, old_path=old_path, is_new=is_new, has_replaced=has_replaced)
            # Renaming a folder moves all that is in it.
            is_protected |= any(
                is_within(old_path, one) or is_within(one, old_path) or is_within(one, path)
                for one in protected
            )
        if not _OF_A_PROCESS.match(path):
            self._ready.append(replace(activity, is_protected=is_protected, is_plain_read=is_plain_read))

    def _path(self, chain: tuple[Key, ...], data: bytes, text_size: int) -> str:
        """The kernel has resolved a file, or else the folder from which a text starts."""
        start, text = path_from(data[text_size:]), data[:text_size].strip(b"/\0").decode(errors="replace")
        if not text:
            return start
        folder, _, name = f"{start.rstrip('/')}/{text}".rpartition("/")
        if "/" in text and not _OF_A_PROCESS.match(f"{folder}/"):
            folder = self._real(folder or "/") if _sees_our_files(chain) else folder
        return os.path.normpath(f"{folder.rstrip('/')}/{name}")

    def _real(self, folder: str) -> str:
        if folder not in self._real_folders:
            real = os.path.realpath(folder.encode())
            self._real_folders[folder] = real.decode(errors="replace")
        return self._real_folders[folder]


def address_of(peer: bytes) -> tuple[str, int]:
    packed, family, port = records.ADDRESS.unpack(peer)
    address = (
        IPv4Address(packed[:4])
        if family == AF_INET
        else IPv6Address(packed).ipv4_mapped or IPv6Address(packed)
    )
    return str(address), int.from_bytes(port)


def _activity(chain: tuple[Key, ...], action: Action, at_ns: int, path: str = "") -> Activity:
    ancestry = tuple(mark_of(*key) for key in chain)
    return Activity(at_ns=at_ns, action=action, pid=chain[0][0], ancestry=ancestry, path=path)


def _arguments(data: bytes) -> tuple[str, ...]:
    if len(data) == records.ARGUMENTS_SIZE:
        # Half a word could be half a credential, which redaction would not know.
        data = data[: max(map(data.rfind, b"\0 \n")) + 1]
    return tuple(data.removesuffix(b"\0").decode(errors="replace").split("\0"))


def _sees_our_files(chain: tuple[Key, ...]) -> bool:
    """In a container, the same path may lead elsewhere. The nearest process that still runs is asked."""
    for pid, _ in chain:
        with suppress(OSError):
            return Path(f"/proc/{pid}/root").samefile("/")
    return True
