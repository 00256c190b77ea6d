"""The proxy between real clients and real servers. tests/live has it with each runtime and transport."""

import json
import os
import select
import socket
import ssl
import subprocess
import sys
import threading
import time
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from multiprocessing import Pipe
from pathlib import Path

import pytest

from tests.support.parts import require_programs
from tests.support.product import bare_environment, eventually
from witty_insight.capture.proxy import tap
from witty_insight.capture.proxy.source import ProxySource
from witty_insight.capture.proxy.streams import reset_on_close
from witty_insight.capture.proxy.upstream import Address, Routes
from witty_insight.capture.proxy.variables import proxy_variables
from witty_insight.demo.loopback import LoopbackResponse, serve_https
from witty_insight.errors import WittyError
from witty_insight.model.stream import Chunk, Gap
from witty_insight.wire.traffic import Traffic

FETCH = """
import sys, urllib.request
for url in sys.argv[1:]:
    try:
        print(urllib.request.urlopen(url, b"ping").read().decode())
    except OSError as error:
        print("failed", error)
"""


def echo(request):
    return LoopbackResponse([], [b"pong ", request.body])


@pytest.fixture(autouse=True)
def no_proxy_settings(monkeypatch):
    for name in list(os.environ):
        if name.lower().endswith("_proxy"):
            monkeypatch.delenv(name)


@contextmanager
def proxied(tmp_path, code, *arguments):
    """A Python that waits for its variables, so that the proxy can be told its pid first."""
    wait = "import json, os; os.environ.update(json.loads(input()))\n"
    command = [sys.executable, "-u", "-c", wait + code, *arguments]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(command, env=bare_environment(tmp_path), text=True, **pipes) as client:
        try:
            recording = ProxySource()
            recording.start(client.pid)
            print(json.dumps(recording.variables), file=client.stdin, flush=True)
            yield client, recording
        finally:
            client.kill()


def finish(client, recording):
    output = client.communicate(timeout=60)[0].splitlines()
    recording.stop(client.returncode << 8)
    batches = list(recording.batches(lambda: 5))
    facts = [fact for batch in batches for fact in batch.annotations]
    traffic = Traffic(lambda method, url: True)
    exchanges = [exchange for batch in batches for event in batch.events for exchange in traffic.feed(event)]
    return output, exchanges + traffic.close(time.time_ns()), facts


def fetch(tmp_path, *urls, code=FETCH):
    with proxied(tmp_path, code, *urls) as (client, recording):
        return finish(client, recording)


@pytest.fixture
def server(monkeypatch):
    with serve_https(echo) as endpoint:
        monkeypatch.setenv("SSL_CERT_FILE", str(endpoint.authority_file))
        yield endpoint


@contextmanager
def plain_server(seen):
    """Answers requests, and tunnels for CONNECT, so that it can be a server or the user's own proxy."""

    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"

        def do_POST(self):
            seen.append((self.path, self.headers["Proxy-Authorization"]))
            self.rfile.read(int(self.headers["Content-Length"]))
            port = str(self.server.server_port).encode()
            self.wfile.write(b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n%s" % (len(port), port))
            self.close_connection = False

        def do_CONNECT(self):
            seen.append((self.path, self.headers["Proxy-Authorization"]))
            with socket.create_connection(("127.0.0.1", int(self.path.rpartition(":")[2]))) as far:
                self.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n")
                ends = {self.connection: far, far: self.connection}
                while (ready := select.select(list(ends), [], [], 30)[0]) and (data := ready[0].recv(65536)):
                    ends[ready[0]].sendall(data)
            self.close_connection = True

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as listening:
        threading.Thread(target=listening.serve_forever, args=(0.05,), daemon=True).start()
        yield f"127.0.0.1:{listening.server_port}"
        listening.shutdown()


def test_a_call_is_carried_and_recorded_with_its_process_and_its_end(tmp_path, server):
    output, (exchange,), (end,) = fetch(tmp_path, f"{server.url}/v1")
    assert output == ["pong ping"]
    assert (exchange.url, exchange.request_body, exchange.response_body) == (
        f"{server.url}/v1",
        b"ping",
        b"pong ping",
    )
    assert (exchange.process.command[0], exchange.process.cwd) == (sys.executable, str(Path.cwd()))
    assert (end.pid, end.started_ns, end.status) == (exchange.process.pid, exchange.process.started_ns, 0)


def test_each_piece_of_a_stream_arrives_before_the_next_is_sent(tmp_path, monkeypatch):
    has_first = threading.Event()

    def pieces():
        yield b"first\n"
        yield b"second\n" if has_first.wait(30) else b"buffered\n"

    code = "import sys, urllib.request\nfor line in urllib.request.urlopen(sys.argv[1]): print(line.decode(), end='')"
    with serve_https(lambda request: LoopbackResponse([], pieces())) as endpoint:
        monkeypatch.setenv("SSL_CERT_FILE", str(endpoint.authority_file))
        with proxied(tmp_path, code, endpoint.url) as (client, recording):
            assert client.stdout.readline() == "first\n"
            has_first.set()
            assert finish(client, recording)[0] == ["second"]


def test_a_server_that_the_user_does_not_trust_is_refused_by_the_client(tmp_path):
    asked = []
    with serve_https(asked.append) as stranger:
        (output,), exchanges, facts = fetch(tmp_path, stranger.url)
    assert ("CERTIFICATE_VERIFY_FAILED" in output, exchanges, asked, facts) == (True, [], [], [])


def test_a_certificate_for_another_name_is_refused_by_the_client(tmp_path, server):
    (output,), _, facts = fetch(tmp_path, server.url.replace("127.0.0.1", "localhost"))
    assert ("mismatch" in output, facts) == (True, [])


def test_a_server_that_only_the_client_trusts_is_one_miss(tmp_path):
    with serve_https(echo) as private:
        trusting = f"import os; os.environ['SSL_CERT_FILE'] = {str(private.authority_file)!r}\n"
        output, exchanges, (miss,) = fetch(tmp_path, private.url, private.url, code=trusting + FETCH)
    assert (output, exchanges, miss.process.command[0]) == (["pong ping"] * 2, [], sys.executable)
    assert f"127.0.0.1:{private.port} unread" in miss.note


@pytest.mark.parametrize("variable", ["REQUESTS_CA_BUNDLE", "NODE_EXTRA_CA_CERTS"])
def test_an_authority_counts_only_for_the_variable_that_named_it(tmp_path, monkeypatch, variable):
    then = f"os.environ['SSL_CERT_FILE'] = os.environ[{variable!r}]\n"
    with serve_https(echo) as private:
        monkeypatch.setenv(variable, str(private.authority_file))
        (refused,), _, _ = fetch(tmp_path, private.url)
        output, exchanges, _ = fetch(tmp_path, private.url, code=then + FETCH)
    assert ("CERTIFICATE_VERIFY_FAILED" in refused, output, len(exchanges)) == (True, ["pong ping"], 1)


def test_a_client_that_pins_its_authority_is_reported_and_then_left_alone(tmp_path, server):
    pinned = f"import os; os.environ['SSL_CERT_FILE'] = {str(server.authority_file)!r}\n" + FETCH
    pinned = pinned.replace('print("failed", error)', 'print("failed"); import time; time.sleep(0.5)')
    output, exchanges, (miss,) = fetch(tmp_path, server.url, server.url, code=pinned)
    assert (output, exchanges) == (["failed", "pong ping"], [])
    assert "--capture ebpf" in miss.note


def test_plain_requests_on_one_client_connection_each_reach_their_own_host(tmp_path, monkeypatch):
    require_programs("curl")
    monkeypatch.setenv("http_proxy", "")
    seen = []
    with plain_server(seen) as one, plain_server(seen) as two:
        curl = "import subprocess, sys; subprocess.run(['curl', '-sw', '\\n', '-d', 'ping', *sys.argv[1:]])"
        output, exchanges, _ = fetch(tmp_path, f"http://{one}/a?b", f"http://{two}", code=curl)
    assert output == [one.partition(":")[2], two.partition(":")[2]]
    assert seen == [("/a?b", None), ("/", None)]
    assert [exchange.url for exchange in exchanges] == [f"http://{one}/a?b", f"http://{two}/"]


RAW = """
import base64, os, socket, sys, urllib.parse
proxy = urllib.parse.urlsplit(os.environ["HTTP_PROXY"])
ours = b"Proxy-Authorization: Basic " + base64.b64encode(f"{proxy.username}:{proxy.password}".encode())
with socket.create_connection((proxy.hostname, proxy.port), 30) as peer:
    for message in sys.argv[1:]:
        peer.sendall(message.encode().replace(b"OURS", ours))
        print(peer.recv(4096))
"""
ODD_ANSWER = b"HTTP/1.1 200 Fine\r\nkeep-ALIVE:  timeout=5\r\nContent-Length: 0\r\n\r\n"
SWITCH = b"HTTP/1.1 101 Switching\r\nUpgrade: chat\r\n\r\n"
GET = "GET {}/a?b HTTP/1.1\r\nhOsT:  x\r\n{}\r\n"
CHUNKED = "POST {} HTTP/1.1\r\nHost: x\r\n{}Transfer-Encoding: chunked\r\n\r\n4\r\n\r\n\r\n\r\n0\r\n\r\n"
UPGRADE = "GET {}/ HTTP/1.1\r\nHost: x\r\nUpgrade: chat\r\n{}\r\n"


@pytest.mark.parametrize(
    "dialogue",
    [
        [(GET, ODD_ANSWER), (CHUNKED.replace("{} ", "{}/ "), ODD_ANSWER), (GET, ODD_ANSWER)],
        [(UPGRADE, SWITCH), ("no HTTP", b"nor this")],
        [(UPGRADE, ODD_ANSWER), (GET, ODD_ANSWER)],
        [("GET {}/\u00fc HTTP/1.1\r\nBad Name: 1\r\n{}\r\n", b"ICY 200 OK\r\n\r\n")],
    ],
    ids=["kept alive", "switched", "not switched", "malformed"],
)
def test_plain_bytes_go_both_ways_unchanged_on_one_connection(tmp_path, dialogue):
    wanted, seen = [asked.format("", "").encode() for asked, _ in dialogue], []

    def serve():
        with listener.accept()[0] as peer:
            for request, (_, answer) in zip(wanted, dialogue, strict=True):
                seen.append(peer.recv(len(request), socket.MSG_WAITALL))
                peer.sendall(answer)

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=serve, daemon=True).start()
        origin = f"http://127.0.0.1:{listener.getsockname()[1]}"
        output, _, _ = fetch(tmp_path, *(asked.format(origin, "OURS\r\n") for asked, _ in dialogue), code=RAW)
    assert (seen, output) == (wanted, [repr(answer) for _, answer in dialogue])


def test_a_reset_is_not_turned_into_a_clean_end(tmp_path):
    def serve():
        with listener.accept()[0] as peer:
            peer.recv(4096)
            peer.sendall(b"HTTP/1.0 200 OK\r\n\r\nhalf")
            reset_on_close(peer)

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=serve, daemon=True).start()
        (output,), _, _ = fetch(tmp_path, f"http://127.0.0.1:{listener.getsockname()[1]}")
    assert "reset" in output


def test_a_refusal_by_the_users_own_proxy_reaches_the_client(tmp_path, monkeypatch):
    with ThreadingHTTPServer(("127.0.0.1", 0), BaseHTTPRequestHandler) as theirs:
        threading.Thread(target=theirs.handle_request, daemon=True).start()
        monkeypatch.setenv("HTTPS_PROXY", f"127.0.0.1:{theirs.server_port}")
        (output,), _, _ = fetch(tmp_path, "https://far.test")
    assert "501 Unsupported method" in output


@pytest.mark.parametrize(
    ("word", "environment", "is_proxied"),
    [
        ("http://localhost:3000/health", {}, False),
        ("https://api.test/v1/messages", {"HTTPS_PROXY": "http://corp.test:3128"}, False),
        ("http://localhost:8000/v1/chat/completions", {}, True),
        ("curl http://box:11434/api/chat -d @ask", {}, True),
        ("./ask.sh", {"OPENAI_BASE_URL": "http://localhost:8000"}, True),
        ("./ask.sh", {"http_proxy": ""}, True),
    ],
)
def test_curl_sends_plain_http_through_us_only_where_a_model_may_be(word, environment, is_proxied):
    assert ("http_proxy" in proxy_variables("ours", [word], environment)) == is_proxied


def test_the_users_own_proxy_comes_after_ours(tmp_path, server, monkeypatch):
    seen = []
    with plain_server(seen) as theirs, plain_server([]) as direct:
        monkeypatch.setenv("ALL_PROXY", f"http://me:p%40ss@{theirs}")
        monkeypatch.setenv("NO_PROXY", direct)
        output, exchanges, _ = fetch(tmp_path, server.url, "http://far.test/x", f"http://{direct}")
    assert output == ["pong ping", theirs.partition(":")[2], direct.partition(":")[2]]
    assert seen == [
        (f"127.0.0.1:{server.port}", "Basic bWU6cEBzcw=="),
        ("http://far.test/x", "Basic bWU6cEBzcw=="),
    ]
    assert len(exchanges) == 3


@pytest.mark.parametrize("scheme", ["http", "https"])
def test_a_closed_port_gives_no_answer(tmp_path, scheme):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        (output,), _, _ = fetch(tmp_path, f"{scheme}://127.0.0.1:{unused.getsockname()[1]}")
    assert "Connection reset" in output


def test_only_the_command_can_use_the_proxy(tmp_path, server):
    stranger = "import os; os.environ['https_proxy'] = os.environ['https_proxy'].replace('@', 'x@')\n"
    (output,), exchanges, _ = fetch(tmp_path, server.url, code=stranger + FETCH)
    assert ("407" in output, exchanges) == (True, [])


def test_the_command_keeps_its_network_when_the_recorder_goes_and_nothing_is_left_after(tmp_path, server):
    with proxied(tmp_path, "input()\n" + FETCH, server.url) as (client, recording):
        bundle = Path(recording.variables["SSL_CERT_FILE"])
        batches = recording.batches(lambda: 0.01)
        next(batches)
        batches.close()
        assert b"PRIVATE KEY" not in bundle.read_bytes()
        ssl.create_default_context(cafile=bundle)
        assert client.communicate("go\n", timeout=60)[0] == "pong ping\n"
    eventually(lambda: not bundle.parent.exists())


def test_what_a_slow_recorder_cannot_take_is_counted(monkeypatch):
    monkeypatch.setattr(tap, "BACKLOG_BYTES", 1000)
    ours, theirs = Pipe()
    seen = tap.Tap(ours)
    connection = seen.open(None, tls=True)
    for _ in range(10):
        seen.chunk(connection, False, bytes(300))
    seen.close(connection)
    seen.end()
    seen.send_until_ended()
    events = theirs.recv()
    assert [type(event).__name__ for event in events] == [
        "Opened",
        "Chunk",
        "Chunk",
        "Chunk",
        "Gap",
        "Closed",
    ]
    assert (
        sum(len(e.data) for e in events if isinstance(e, Chunk))
        + sum(e.size for e in events if isinstance(e, Gap))
        == 3000
    )


@pytest.mark.parametrize(
    ("no_proxy", "direct"),
    [
        ("*", True),
        (".corp.test", True),
        ("CORP.test:443", True),
        ("orp.test", False),
        ("corp.test:80", False),
        ("10.0.0.0/8", False),
    ],
)
def test_no_proxy(no_proxy, direct):
    routes = Routes({"https": "proxy.test:3128", "no": f"other.test, {no_proxy}"})
    assert (routes.proxy_for("https", Address("llm.corp.test", 443)) is None) == direct
    assert (routes.proxy_for("https", Address("10.1.2.3", 443)) is None) == (no_proxy in ("*", "10.0.0.0/8"))


def test_a_socks_proxy_is_refused_rather_than_bypassed():
    with pytest.raises(WittyError, match="socks5") as refusal:
        Routes({"all": "socks5://me:secret@proxy.test:1080"})
    assert "secret" not in str(refusal.value)
