"""Plain TCP, and what is skipped of it, through the kernel."""

import contextlib
import pickle
import shutil
import socketserver
import ssl
import sys
import threading

import pytest
import trustme

from tests.support.parts import require
from witty_insight.dialects import may_be_call
from witty_insight.model.stream import Chunk
from witty_insight.wire.traffic import Traffic

CALL = b'POST /v1/chat/completions HTTP/1.1\r\nHost: h\r\nContent-Length: 12\r\n\r\n{"model":""}'
ANSWER = b"HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nxx"
HEAD_ROOM = 16 << 10
MB = 1 << 20
GB = 1 << 30


class Origin(socketserver.StreamRequestHandler):
    """Answers with as many bytes as the header `Wanted` says, and in chunks if `Chunks` is there."""

    def handle(self):
        while self.rfile.readline():
            lines = iter(lambda: self.rfile.readline().strip(), b"")
            headers = dict(line.lower().partition(b": ")[::2] for line in lines)
            if b"expect" in headers:
                self.wfile.write(b"HTTP/1.1 100 Continue\r\n\r\n")
            for size in pieces(int(headers.get(b"content-length", 0))):
                self.rfile.read(size)
            wanted, chunks = int(headers.get(b"wanted", 2)), b"chunks" in headers
            extent = b"Transfer-Encoding: chunked" if chunks else b"Content-Length: %d" % wanted
            whole = b"HTTP/1.1 200 OK\r\n%b\r\n\r\n" % extent
            for size in pieces(wanted):
                self.wfile.write(whole + (b"%x\r\n%b\r\n" % (size, b"x" * size) if chunks else b"x" * size))
                whole = b""
            self.wfile.write(b"0\r\n\r\n" if chunks else whole)


def pieces(size):
    return [min(MB, size - at) for at in range(0, size, MB)]


@contextlib.contextmanager
def serving(tls=None):
    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Origin) as server:
        server.daemon_threads = True
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True, do_handshake_on_connect=False)
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield server.server_address[1]
        finally:
            server.shutdown()


@pytest.fixture(scope="module")
def origin():
    with serving() as port:
        yield port


@pytest.fixture
def plain(origin):
    """Makes the command for a Python script that has a socket `s`, an HTTP client `http` and `fetch`."""
    prelude = f"""
import os, socket, sys
from http.client import HTTPConnection
CALL, ANSWER = {CALL!r}, {ANSWER!r}
s = socket.create_connection(("127.0.0.1", {origin})); fd = s.fileno()
http = HTTPConnection("127.0.0.1", {origin})
def fetch(method, path, body=None, **headers):
    http.request(method, path, body, {{name.replace("_", "-"): value for name, value in headers.items()}})
    response = http.getresponse()
    while response.read(1 << 20): pass
def zeros(size): return (bytes(1 << 20) for _ in range(size >> 20))
"""
    return lambda script: [sys.executable, "-c", prelude + script]


def calls(record):
    traffic = Traffic(may_be_call)
    found = [exchange for event in record.events for exchange in traffic.feed(event)]
    assert (traffic.lost_bytes, traffic.take_misses(), record.misses) == (0, [], [])
    return [(exchange.request_body, exchange.response_body, exchange.losses) for exchange in found]


def through_ring(record):
    return sum(len(event.data) for event in record.events if isinstance(event, Chunk))


def test_every_way_to_move_bytes_is_exact(record, plain):
    script = """
import ctypes, struct
parts, room = [CALL[:2], b"", *(CALL[n:n + 1] for n in range(2, len(CALL)))], [bytearray(7), bytearray(99)]
def many(name, data, *more):
    buffer = ctypes.create_string_buffer(data)
    vector = ctypes.create_string_buffer(struct.pack("PN", ctypes.addressof(buffer), len(data)))
    message = ctypes.create_string_buffer(struct.pack("16xPN32x", ctypes.addressof(vector), 1))
    assert getattr(ctypes.CDLL(None), name)(fd, message, 1, 0, *more) == 1
s.sendmsg(parts); s.recv(5, socket.MSG_PEEK); s.recvmsg_into(room)
os.write(fd, CALL); os.read(fd, 99)
os.writev(fd, parts); os.readv(fd, room)
s.send(CALL); s.recvmsg(5, 0, socket.MSG_PEEK); s.recv(99)
many("sendmmsg", CALL); many("recvmmsg", bytes(99), None)
copy = s.dup(); s.close(); copy.send(CALL); copy.recv(99)
"""
    (stream,) = record(plain(script))
    assert (stream.sent, stream.received, stream.tls) == (CALL * 6, ANSWER * 6, False)


def test_a_socket_closes_when_it_is_closed_and_its_descriptor_is_used_again(record, plain):
    script = """
import time
address = s.getpeername()
for _ in range(10):
    with socket.create_connection(address) as c: c.send(CALL); c.recv(99)
time.sleep(1)"""
    streams = record(plain(script))
    assert [(stream.sent, stream.received) for stream in streams] == [(CALL, ANSWER)] * 10
    assert all(stream.closed_ns < record.exits[0].at_ns - 0.5e9 for stream in streams)


def test_other_protocols_files_and_local_sockets_are_left_alone(record, plain):
    script = """
s.send(b"*1\\r\\n$4\\r\\nPING\\r\\n\\r\\n"); s.recv(99); s.send(CALL); s.recv(99)
left, right = socket.socketpair(); left.send(CALL); right.recv(99)
os.write(os.open(os.devnull, os.O_WRONLY), CALL)"""
    assert record(plain(script)) == []


def test_a_server_outside_the_scope_is_not_recorded(record, plain):
    (stream,) = record(plain("s.send(CALL); s.recv(99)"))
    assert stream.sent == CALL


def test_http2_without_tls_is_handed_on_whole(record, plain):
    preface = b"PRI * HTTP/2.0\r\nWanted: 100000\r\n\r\n"
    (stream,) = record(plain(f"s.send({preface!r}); s.shutdown(socket.SHUT_WR); s.makefile('rb').read()"))
    assert (stream.sent, stream.received.count(b"x"), stream.skipped) == (preface, 100_000, 0)


def test_a_request_through_a_tunnel_is_read_without_the_tunnels_own(record, plain):
    (stream,) = record(
        plain("s.send(b'CONNECT h:80 HTTP/1.1\\r\\n\\r\\n'); s.recv(99); s.send(CALL); s.recv(99)")
    )
    assert (stream.sent, stream.received) == (CALL, ANSWER)


def test_an_answer_that_one_thread_reads_while_another_is_writing_follows_the_request(record, plain):
    script = """
import threading, time
listener = socket.create_server(("127.0.0.1", 0)); c = socket.create_connection(listener.getsockname())
peer, _ = listener.accept()
writer = threading.Thread(target=c.sendall, args=[CALL + bytes(16 << 20)]); writer.start()
peer.recv(len(CALL), socket.MSG_WAITALL); peer.send(ANSWER); c.recv(99)
peer.recv(16 << 20, socket.MSG_WAITALL); writer.join()"""
    streams = record(plain(script))
    client = 1 + next(n for n, stream in enumerate(streams) if stream.received == ANSWER)
    chunks = [event for event in record.events if isinstance(event, Chunk) and event.connection == client]
    assert chunks[0].data.startswith(CALL) and chunks[0].at_ns <= chunks[-1].at_ns


@pytest.mark.parametrize(
    "bulk",
    [
        f"fetch('GET', '/model.bin?signature=' + 's' * 3000, Wanted={GB})",
        f"fetch('GET', '/model.bin', Wanted={64 * MB}, Chunks=1)",
        f"fetch('PUT', '/backup', zeros({GB}), Content_Length={GB})",
        f"fetch('POST', '/v1/embeddings', zeros({64 * MB}), Content_Length={64 * MB}, Wanted={64 * MB})",
        f"http.sock = s; s.send(b'PUT /f HTTP/1.1\\r\\nExpect: 1\\r\\nContent-Length: {64 * MB}\\r\\n\\r\\n'); "
        f"s.recv(99); f = open('f', 'wb+'); f.truncate({64 * MB}); s.sendfile(f); s.recv(99)",
    ],
    ids=["download", "chunks", "upload", "embeddings", "sendfile"],
)
def test_bulk_stays_in_the_kernel_and_the_calls_around_it_are_read(record, plain, bulk, tmp_path):
    call = "fetch('POST', '/v1/messages', b'q' * 50000, Wanted=50000)"
    record(plain(f"http.sock = s; {call}; {bulk}; {call}"), cwd=tmp_path)
    assert calls(record) == [(b"q" * 50_000, b"x" * 50_000, ())] * 2
    assert through_ring(record) < 200_000 + 3 * HEAD_ROOM


def test_a_file_that_is_posted_is_skipped_too(record, plain):
    upload = f"zeros({64 * MB}), Content_Length={64 * MB}, Content_Type='multipart/form-data; boundary=b'"
    (stream,) = record(plain(f"fetch('POST', '/v1/files', {upload}); fetch('POST', '/v1/messages', b'q')"))
    assert (stream.lost, calls(record)[-1]) == (0, (b"q", b"xx", ()))
    assert through_ring(record) < MB + HEAD_ROOM


def test_a_download_over_tls_is_skipped(record, plain):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    trustme.CA().issue_cert("127.0.0.1").configure_cert(context)
    with serving(context) as port:
        script = f"""
import ssl
http.sock = ssl._create_unverified_context().wrap_socket(socket.create_connection(("127.0.0.1", {port})))
fetch('GET', '/model.bin', Wanted={64 * MB}, Chunks=1); fetch('POST', '/v1/messages', b'q', Wanted=50000)"""
        (stream,) = record(plain(script))
    assert stream.tls and calls(record) == [(b"q", b"x" * 50_000, ())]
    assert through_ring(record) < 50_000 + 2 * HEAD_ROOM


def test_nothing_that_may_be_a_call_is_skipped(record, plain, tmp_path):
    paths = [
        "/",
        "/v1/responses",
        "/v1/responses/",
        "/v1/responses/resp_1?stream=true",
        "/v1/realtime?model=m",
        "/ws/GenerativeService.BidiGenerateContent",
        "/responses?a=/embed",
        "/v1/models",
        "/api/chat",
        "/api/embed",
    ]
    paths += ["/embeddings/chat", "/weddings", "/v1/messages/count_tokens", "/get_tokens", "/m:countTokens"]
    paths += [
        "/v1/chat?next=/embeddings",
        "/v1/rerank",
        "http://h/v1/responses",
        "/" + "p" * 5000 + "/responses",
    ]
    requests = [(method, path) for method in ("GET", "POST", "PUT", "DELETE") for path in paths]
    (tmp_path / "requests").write_bytes(pickle.dumps(requests))
    script = """
import pickle
for method, path in pickle.load(open("requests", "rb")): fetch(method, path, Wanted=40000); http.close()"""
    streams = record(plain(script), cwd=tmp_path)
    skipped = {request for request, stream in zip(requests, streams, strict=True) if stream.skipped}
    assert [request for request in skipped if may_be_call(*request)] == []
    assert {("GET", "/v1/models"), ("POST", "/m:countTokens"), ("POST", "/api/embed")} <= skipped


def test_a_request_that_a_prompt_quotes_starts_no_skipping(record, plain):
    body = [b"GET /file HTTP/1.1\r\n\r\n", b"q" * 50_000]
    record(
        plain(
            f"fetch('POST', '/v1/messages', iter({body}), Content_Length={len(b''.join(body))}, Wanted=50000)"
        )
    )
    assert calls(record) == [(b"".join(body), b"x" * 50_000, ())]


def test_a_call_that_is_pipelined_behind_a_download_is_read(record, plain):
    script = """
s.send(b"GET /file HTTP/1.1\\r\\nWanted: 50000\\r\\n\\r\\n" + CALL); s.shutdown(socket.SHUT_WR)
s.makefile("rb").read()"""
    record(plain(script))
    assert calls(record) == [(b'{"model":""}', b"xx", ())]


def test_of_a_server_only_the_heads_are_handed_on(record, plain):
    script = f"""
import threading
listener = socket.create_server(("127.0.0.1", 0))
def serve():
    peer, _ = listener.accept()
    for _ in range(2): peer.recv(99); peer.sendall(b"HTTP/1.1 200 OK\\r\\n\\r\\n" + bytes({MB}))
threading.Thread(target=serve).start()
c = socket.create_connection(listener.getsockname())
for _ in range(2): c.send(CALL); c.recv({MB} + 19, socket.MSG_WAITALL)"""
    client, server = sorted(record(plain(script)), key=lambda stream: stream.skipped)
    assert (client.skipped, server.received, server.sent.count(b"HTTP/1.1 200 OK")) == (0, CALL * 2, 2)
    assert server.skipped == 2 * (MB + 19 - HEAD_ROOM)


@pytest.mark.parametrize("runtime", ["curl", "node"])
def test_other_runtimes(record, origin, runtime):
    require(shutil.which(runtime), runtime)
    url = f"http://127.0.0.1:{origin}/v1/messages"
    script = f"fetch('{url}', {{method: 'POST', body: 'q'}}).then(response => response.text())"
    record(
        {"curl": ["curl", "-sq", "--noproxy", "*", "-d", "q", url], "node": ["node", "-e", script]}[runtime]
    )
    assert calls(record) == [(b"q", b"xx", ())]
