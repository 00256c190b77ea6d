import os
import pickle
import shutil
import socketserver
import ssl
import subprocess
import sys
import threading
from dataclasses import dataclass, field
from pathlib import Path

import pytest
import trustme

from tests.support.ebpf import require_ebpf
from tests.support.parts import require
from witty_insight.model.stream import Chunk, Closed, Gap, HungUp, Opened


class Reverser(socketserver.StreamRequestHandler):
    """Answers each line with the same line backwards."""

    def handle(self):
        for line in self.rfile:
            self.wfile.write(line[-2::-1] + b"\n")


@pytest.fixture(scope="session")
def port():
    """A TLS server in the tests' own process: it shares libssl with the clients, outside the scope."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    trustme.CA().issue_cert("127.0.0.1").configure_cert(context)
    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Reverser) as server:
        server.daemon_threads = True
        server.socket = context.wrap_socket(server.socket, server_side=True, do_handshake_on_connect=False)
        server.socket.listen(128)
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server.server_address[1]
        server.shutdown()


@pytest.fixture
def client(port):
    """Makes the command for a Python script that has `connect()` and `say(connection, line)`."""
    prelude = f"""
import os, socket, ssl, sys, time
context = ssl._create_unverified_context()
def connect():
    return context.wrap_socket(socket.create_connection(("127.0.0.1", {port})))
def say(connection, line):
    connection.sendall(line + b"\\n")
    assert connection.makefile("rb", 1 << 16).readline() == line[::-1] + b"\\n"
"""
    return lambda script: [sys.executable, "-c", prelude + script]


def dialogue(streams):
    return [(bytes(stream.sent), bytes(stream.received)) for stream in streams]


def reversal(*lines):
    return b"".join(line + b"\n" for line in lines), b"".join(line[::-1] + b"\n" for line in lines)


@pytest.fixture
def private_libssl(tmp_path):
    """An environment whose libssl is a file that nobody could have probed beforehand."""
    assert ssl.OPENSSL_VERSION
    mapped = [
        line.split()[-1] for line in Path("/proc/self/maps").read_text().splitlines() if "libssl.so" in line
    ]
    require(mapped, "a Python that links libssl dynamically")
    shutil.copy(mapped[0], tmp_path)
    return {**os.environ, "LD_LIBRARY_PATH": str(tmp_path)}


@dataclass
class Stream:
    process: object
    tls: bool
    sent: bytearray = field(default_factory=bytearray)
    received: bytearray = field(default_factory=bytearray)
    lost: int = 0
    skipped: int = 0
    closed_ns: int | None = None


class Recorder:
    def __init__(self, folder):
        self.output = folder / "events"
        self.stall = folder / "events.stall"
        self.command = [sys.executable, str(Path(__file__).with_name("recorder.py")), str(self.output)]

    def __call__(self, command, under=(), **options):
        subprocess.run([*under, *self.command, *map(str, command)], check=True, timeout=120, **options)
        return self.streams()

    def streams(self):
        """A gap is filled with question marks."""
        self.events, self.warnings, self.misses, self.exits = pickle.loads(self.output.read_bytes())
        streams = {}
        for event in self.events:
            if isinstance(event, Opened):
                streams[event.connection] = Stream(event.process, event.tls)
                continue
            stream = streams[event.connection]
            assert stream.closed_ns is None
            if isinstance(event, HungUp):
                continue
            if isinstance(event, Closed):
                stream.closed_ns = event.at_ns
                continue
            data = event.data if isinstance(event, Chunk) else b"?" * event.size
            (stream.sent if event.sent else stream.received).extend(data)
            if isinstance(event, Gap):
                stream.skipped += event.size * event.skipped
                stream.lost += event.size * (not event.skipped)
        assert all(stream.closed_ns for stream in streams.values())
        return list(streams.values())


@pytest.fixture
def record(tmp_path):
    require_ebpf()
    return Recorder(tmp_path)
