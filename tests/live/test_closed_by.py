"""eBPF and the proxy agree on who cut a response short, in each runtime, and a store and a HAR keep that."""

import json
import shlex
import socket
import socketserver
import ssl
import sys
import threading
import time
from contextlib import contextmanager, suppress

import pytest
import trustme

from tests.live.runtimes import RUNTIMES, runtime, write_plan
from tests.live.stage import PATH
from tests.support.product import WITTY_INSIGHT, bare_environment, recording, succeed
from witty_insight.capture.proxy.streams import reset_on_close

# What the server does after the first event, and who has then ended the response.
ENDINGS = {"finishes": None, "closes": "server", "resets": "server", "notifies": "server", "waits": "client"}
EVENT = b'data: {"choices": [{"index": 0, "delta": {"content": "Hel"}}]}\n\n'
# Each gives up a response after its first bytes, and lives on.
GIVERS_UP = {
    "python": """
import sys, time, urllib.request
with urllib.request.urlopen(sys.argv[1], sys.argv[2].encode()) as response:
    response.read1()
time.sleep(0.2)""",
    # It sends close_notify and waits, so the server is the first to close the socket.
    "asyncio": """
import asyncio, sys, urllib.parse
async def main(url, body):
    reader, writer = await asyncio.open_connection(url.hostname, url.port, ssl=url.scheme == "https")
    writer.write(f"POST {url.path} HTTP/1.1\\r\\nhost: m\\r\\ncontent-length: {len(body)}\\r\\n\\r\\n{body}".encode())
    await reader.readuntil(b"Hel")
    writer.close()
    await asyncio.sleep(0.2)
asyncio.run(main(urllib.parse.urlsplit(sys.argv[1]), sys.argv[2]))""",
    "javascript": """
const [url, body] = process.argv.slice(-2), stop = new AbortController();
fetch(url, {method: "POST", body, signal: stop.signal}).then((response) => response.body.getReader().read())
  .then(() => { stop.abort(); setTimeout(() => 0, 200); });""",
}


class Cutter(socketserver.BaseRequestHandler):
    def handle(self):
        with suppress(OSError), self.server.secured(self.request) as peer:
            peer.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
            request = b""
            while not request.endswith(b"}") and (data := peer.recv(1 << 16)):
                request += data
            ending = json.loads(request.partition(b"\r\n\r\n")[2])["model"]
            head = b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\ntransfer-encoding: chunked\r\n\r\n"
            peer.sendall(head + b"%x\r\n%b" % (len(EVENT), EVENT))
            # Encrypted, this is as long as an alert.
            peer.sendall(b"\r\n")
            time.sleep(0.1)
            if ending == "finishes":
                peer.sendall(b"0\r\n\r\n")
            elif ending == "resets":
                reset_on_close(peer)
            elif ending == "notifies" and isinstance(peer, ssl.SSLSocket):
                peer.unwrap()  # It waits for the client, which is then the first to close the socket.
            elif ending == "waits":
                (self.server.folder / "is-waiting").touch()
                peer.recv(1)


@contextmanager
def cutting(stage, scheme):
    authority, context = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    stage.authority.parent.mkdir()
    authority.cert_pem.write_to_path(stage.authority)
    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Cutter) as server:
        server.daemon_threads, server.folder = True, stage.work
        server.secured = lambda peer: context.wrap_socket(peer, True) if scheme == "https" else peer
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        yield f"{scheme}://127.0.0.1:{server.server_address[1]}/v1/chat/completions"
        server.shutdown()


def body(ending):
    return json.dumps({"model": ending, "stream": True, "messages": [{"role": "user", "content": ending}]})


def record(stage, client, script):
    environment = bare_environment(stage.home, PATH=PATH, **client.environment(stage.authority))
    succeed(
        recording(stage.folder / "store.db", ["sh", "-c", script], stage.capture),
        cwd=stage.work,
        env=environment,
    )
    return as_har(stage.folder / "store.db")


def as_har(db):
    return succeed([*WITTY_INSIGHT, "export", "session", "--all", "--format", "har", "--db", db]).stdout


def closers(har):
    return {
        json.loads(entry["request"]["postData"]["text"])["model"]: entry["_witty"].get("closed_by")
        for entry in json.loads(har)["log"]["entries"]
    }


CASES = [("ebpf", name, "https") for name in RUNTIMES if name not in ("python-conda", "python-static")]
CASES += [("ebpf", "node", "http"), ("proxy", "python", "https"), ("proxy", "python", "http")]


@pytest.mark.slow
@pytest.mark.parametrize(("stage", "name", "scheme"), CASES, indirect=["stage"])
def test_the_server_ends_a_response_or_the_client_is_killed(stage, name, scheme):
    client = runtime(name)
    with cutting(stage, scheme) as url:
        plans = (
            write_plan(stage.folder / f"{one}.json", scheme, [[(url, {}, body(one).encode())]])
            for one in ENDINGS
        )
        script = "\n".join(shlex.join(map(str, client.command(plan))) for plan in plans)
        har = record(
            stage, client, f"{script} & until [ -e is-waiting ]; do sleep 0.05; done; kill -9 $!; wait"
        )
    assert closers(har) == ENDINGS
    if stage.capture == "proxy":
        (stage.folder / "cut.har").write_text(har)
        succeed([*WITTY_INSIGHT, "import", "--db", stage.folder / "copy.db", stage.folder / "cut.har"])
        assert closers(as_har(stage.folder / "copy.db")) == ENDINGS


@pytest.mark.slow
@pytest.mark.parametrize("scheme", ["http", "https"])
@pytest.mark.parametrize(
    ("stage", "name"),
    [*(("ebpf", name) for name in ("python", "asyncio", "node", "bun")), ("proxy", "python")],
    indirect=["stage"],
)
def test_the_client_gives_up(stage, name, scheme):
    client = runtime("python" if name == "asyncio" else name)
    start = (
        [sys.executable, "-c", GIVERS_UP[name]]
        if name in GIVERS_UP
        else [client.tls_file, "-e", GIVERS_UP["javascript"]]
    )
    with cutting(stage, scheme) as url:
        har = record(stage, client, shlex.join(map(str, [*start, url, body("waits")])))
    assert closers(har) == {"waits": "client"}
