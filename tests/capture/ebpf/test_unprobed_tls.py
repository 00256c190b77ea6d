"""TLS that no probe reads is reported, and no other."""

import random
import shutil
import sys

import pytest

from tests.support.parts import require
from witty_insight.capture.ebpf.unprobed_tls import UnprobedTls

# A real handshake, and then records that no library wrote: to the recorder, a library that it has no probe for.
UNPROBED = """
def unprobed(name, size=300):
    sock = socket.create_connection(("127.0.0.1", PORT))
    sock = context.wrap_socket(sock, server_hostname=name)
    os.write(sock.fileno(), b"\\x17\\x03\\x03" + size.to_bytes(2) + os.urandom(size))
    return sock
"""
LINE = "b'x' * 200"


@pytest.fixture
def notes(record, client, port):
    def run(script):
        record(client(UNPROBED.replace("PORT", str(port)) + script))
        return [miss.note for miss in record.misses]

    return run


def test_each_server_is_named_once_with_the_process_and_a_remedy(notes, record, port):
    first, second = notes("for name in ['api.example'] * 5 + [None]: unprobed(name).close()")
    assert "to api.example could not be read" in first and "--capture proxy" in first
    assert f"to 127.0.0.1:{port} " in second
    assert {miss.process.command[0] for miss in record.misses} == {sys.executable}


def test_the_unread_one_is_told_from_those_that_were_read_beside_it(notes):
    script = f"""
read = [context.wrap_socket(socket.create_connection(("127.0.0.1", PORT)), server_hostname="read.example")
        for _ in range(3)]
other = unprobed("unread.example")
for c in read: say(c, {LINE})"""
    (note,) = notes("PORT = connect().getpeername()[1]" + script)
    assert "unread.example" in note


@pytest.mark.parametrize("version", ["TLSv1_2", "TLSv1_3"])
def test_connections_that_were_read_or_carried_nothing_are_not_reported(notes, version):
    script = f"""
context.maximum_version = ssl.TLSVersion.{version}
idle = connect(); used = connect(); connect().close()
try: ssl.create_default_context().wrap_socket(socket.create_connection(idle.getpeername()), server_hostname="h")
except ssl.SSLError: pass
say(used, {LINE}); say(connect(), b'y' * 100000)
time.sleep(4.5); say(idle, {LINE})
"""
    assert notes(script) == []


def test_memory_bios_are_not_reported(notes, port):
    script = f"""
import asyncio
async def talk(n):
    reader, writer = await asyncio.open_connection("127.0.0.1", {port}, ssl=context)
    if n % 3: writer.write(b"x" * 100 * n + b"\\n"); await reader.readline()
    writer.close()
async def main(): await asyncio.gather(*map(talk, range(30)))
asyncio.run(main())"""
    assert notes(script) == []


def test_20_threads_that_keep_connecting_are_not_reported(notes):
    script = f"""
from concurrent.futures import ThreadPoolExecutor
def talk(n):
    while time.monotonic() < end:
        with connect() as c: time.sleep(n / 50); say(c, {LINE})
end = time.monotonic() + 7
list(ThreadPoolExecutor(20).map(talk, range(20)))"""
    assert notes(script) == []


@pytest.mark.parametrize("unprobed", [0, 3])
@pytest.mark.parametrize("seed", range(10))
def test_the_count_holds_while_threads_wait_for_their_turn(seed, unprobed):
    """Every request has the same size, so only the times tell the sockets apart."""
    chance, unread, sockets, happenings = random.Random(seed), UnprobedTls(), {}, []
    for thread in range(20 + unprobed):
        at_ns = 1
        for turn in range(10 if thread < 20 else 1):
            # A library with memory buffers returns before the socket is written.
            for what in ("open", "enter", *chance.sample(["write", "return"], 2), "close"):
                longest = 10**9 // 2 if what in ("write", "return") else 5 * 10**9
                at_ns += chance.randrange(1, chance.choice([10**6, longest]))
                happenings.append((at_ns, what, (thread, turn)))
    entered = {}
    for at_ns, what, connection in sorted(happenings):
        if what == "open":
            sockets[connection] = unread.opened(1, None, at_ns)
        elif what == "enter":
            entered[connection] = at_ns
        elif what == "write":
            sockets[connection].add(0, b"\x17\x03\x03" + (217).to_bytes(2) + bytes(217), at_ns)
        elif what == "return" and connection[0] < 20:
            unread.read(1, 200, entered[connection], spoke_first=True)
        elif what == "close":
            unread.closed(1, sockets[connection], at_ns)
        unread.settle(at_ns)
    unread.settle(None)
    counts = [int(sentence.split()[3]) for sentence in unread.sentences()]
    assert sum(counts) == unprobed


def test_node_is_not_reported(record, port):
    require(shutil.which("node"), "node")
    script = f"""for (let n = 0; n < 10; n++) {{
        const c = require('tls').connect({port}, '127.0.0.1', {{rejectUnauthorized: false}})
        c.on('data', () => c.destroy()).write('x'.repeat(5000 * n + 200) + '\\n') }}"""
    assert (len(record(["node", "-e", script])), record.misses) == (10, [])


PROXY = """
import threading
listener = socket.create_server(("127.0.0.1", 0))
def pump(source, sink):
    while data := source.recv(1 << 16): sink.sendall(data)
def proxy():
    near, _ = listener.accept(); near.recv(99); far = socket.create_connection(("127.0.0.1", PORT))
    near.send(b"HTTP/1.1 200 OK\\r\\n\\r\\n")
    threading.Thread(target=pump, args=(far, near), daemon=True).start(); pump(near, far)
threading.Thread(target=proxy, daemon=True).start()
c = socket.create_connection(listener.getsockname())
c.send(b"CONNECT api.example:443 HTTP/1.1\\r\\n\\r\\n"); c.recv(99)
c = context.wrap_socket(c, server_hostname="api.example")
"""


def test_through_a_proxy_that_is_recorded_too(notes, port):
    proxy = PROXY.replace("PORT", str(port))
    assert notes(proxy + f"say(c, {LINE})") == []
    (note,) = notes(
        proxy + "os.write(c.fileno(), b'\\x17\\x03\\x03\\x01\\x00' + bytes(256)); time.sleep(0.2)"
    )
    assert "api.example" in note
