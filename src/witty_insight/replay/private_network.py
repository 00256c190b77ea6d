"""A network namespace for the command, from which only chosen ports of this machine can be reached.

A process of its own makes the namespace, listens on those ports inside, and carries each connection to the same
port outside. It stays for as long as the proxy does.
"""

import asyncio
import ctypes
import fcntl
import os
import socket
import struct
import subprocess
import sys
from collections.abc import Sequence
from contextlib import closing, suppress

from witty_insight.capture.proxy.streams import BROKEN, Stream, carry
from witty_insight.process_name import set_process_name
from witty_insight.replay.namespaces import NETWORK, checked, unshare

_SET_INTERFACE_FLAGS, _UP = 0x8914, 1
_POLL_SECONDS = 2
_MAIN = f"from {__name__} import main; main()"


def start(proxy_port: int, other_ports: Sequence[int]) -> list[str]:
    """Returns the namespaces to `enter`, or none if this machine allows none."""
    words = [sys.executable, "-P", "-c", _MAIN, *map(str, (proxy_port, *other_ports))]
    nowhere = subprocess.DEVNULL
    carrier = subprocess.Popen(
        words,
        stdin=nowhere,
        stdout=subprocess.PIPE,
        stderr=nowhere,
        cwd="/",
        start_new_session=True,
        text=True,
    )
    assert carrier.stdout
    with carrier.stdout:
        return carrier.stdout.readline().split()


def enter(namespaces: Sequence[str]) -> None:
    """Raises OSError."""
    for file in [os.open(path, os.O_RDONLY) for path in namespaces]:
        checked(ctypes.CDLL(None, use_errno=True).setns(file, 0))
        os.close(file)


def main() -> None:
    """Its arguments are the ports, the proxy's first."""
    set_process_name("witty-network")
    ports, (ours, theirs) = list(map(int, sys.argv[1:])), socket.socketpair(type=socket.SOCK_SEQPACKET)
    if (maker := os.fork()) == 0:
        try:
            _make(ports, theirs)
            os._exit(0)
        finally:
            os._exit(1)
    theirs.close()
    namespaces, listeners = [], []
    while (message := socket.recv_fds(ours, 1, 1))[0]:
        if message[0] == b"n":
            namespaces.append(f"/proc/{os.getpid()}/fd/{message[1][0]}")
        else:
            listeners.append(socket.socket(fileno=message[1][0]))
    if os.waitpid(maker, 0)[1] == 0:
        print(*namespaces, flush=True)
        asyncio.run(_serve(listeners, ports[0]))


def _make(ports: list[int], line: socket.socket) -> None:
    """Sends the new namespaces, and the sockets that listen in them."""
    kinds = ["user", "net"] if unshare(NETWORK) else ["net"]
    with socket.socket() as any_socket:
        fcntl.ioctl(any_socket, _SET_INTERFACE_FLAGS, struct.pack("16sH22x", b"lo", _UP))
    for kind in kinds:
        socket.send_fds(line, [b"n"], [os.open(f"/proc/self/ns/{kind}", os.O_RDONLY)])
    for port in ports:
        for host, family in (("127.0.0.1", socket.AF_INET), ("::1", socket.AF_INET6)):
            with suppress(OSError), socket.create_server((host, port), family=family) as listener:
                socket.send_fds(line, [b"s"], [listener.fileno()])


async def _serve(listeners: list[socket.socket], proxy_port: int) -> None:
    servers = [await asyncio.start_server(_carry_out, sock=listener) for listener in listeners]
    with suppress(OSError):
        while servers:
            await asyncio.sleep(_POLL_SECONDS)
            socket.create_connection(("127.0.0.1", proxy_port)).close()


async def _carry_out(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    host, port, *_ = writer.get_extra_info("sockname")
    with closing(Stream(reader, writer)) as inside:
        try:
            # A client that has reached us over IPv6 can no longer fall back on IPv4 by itself.
            outside = Stream(*await asyncio.open_connection("localhost" if host == "::1" else host, port))
            with closing(outside):
                await carry(inside, outside)
        except BROKEN:
            inside.break_off()
