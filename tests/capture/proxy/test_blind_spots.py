"""The proxy records the calls of curl and wget, and says that it cannot notice a client that goes past it."""

import json
import socket
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from tests.support.parts import require_programs
from tests.support.product import WITTY_INSIGHT, bare_environment, exported, recording, steps, succeed

SENDERS = [
    "curl -s -d @ask $(cat url)",
    "curl -sd @ask $(cat url)",
    "curl -s --json @ask --url $(cat url)",
    "curl -s --data-binary @- $(cat url) < ask",
    "wget -qO- --post-file ask $(cat url)",
]


class Model(BaseHTTPRequestHandler):
    def do_POST(self):
        self.rfile.read(int(self.headers["content-length"]))
        choice = {"index": 0, "message": {"role": "assistant", "content": "pong"}, "finish_reason": "stop"}
        body = json.dumps({"object": "chat.completion", "model": "m", "choices": [choice]}).encode()
        self.wfile.write(b"HTTP/1.0 200 OK\r\ncontent-length: %d\r\n\r\n%b" % (len(body), body))


def run(folder, port, lines, *, is_recorded=True):
    """The URL is in a file, so that neither the command line nor the environment shows it."""
    require_programs("curl", "wget")
    (folder / "url").write_text(f"http://127.0.0.1:{port}/v1/chat/completions")
    (folder / "ask").write_text(json.dumps({"model": "m", "messages": [{"role": "user", "content": "ping"}]}))
    (folder / "script").write_text("\n".join(lines))
    command = recording(folder / "store.db", ["sh", "script"], "proxy") if is_recorded else ["sh", "script"]
    return succeed(command, cwd=folder, env=bare_environment(folder), stdin=subprocess.DEVNULL)


@pytest.fixture
def port():
    with ThreadingHTTPServer(("127.0.0.1", 0), Model) as server:
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        yield server.server_port
        server.shutdown()


def test_plain_calls_are_recorded_and_the_summary_and_the_export_name_the_source(tmp_path, port):
    done = run(tmp_path, port, SENDERS)
    assert done.stdout.count("pong") == len(SENDERS)
    assert "the proxy was the source" in done.stderr
    sessions = exported(tmp_path / "store.db", "session")
    assert sum(len(steps(session, "agent")) for session in sessions) == len(SENDERS)
    assert {session["extra"]["recorded_through"] for session in sessions} == {"proxy"}

    har = ["export", "session", "--all", "--format", "har", "-o", tmp_path / "all.har"]
    succeed([*WITTY_INSIGHT, *har, "--db", tmp_path / "store.db"])
    succeed([*WITTY_INSIGHT, "import", tmp_path / "all.har", "--db", tmp_path / "copy.db"])
    assert exported(tmp_path / "copy.db", "session") == sessions


def test_other_requests_still_see_a_refused_connection(tmp_path):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        port = closed.getsockname()[1]
        asks = [
            "curl -s $(cat url)",
            f"curl -s -d name=tea 127.0.0.1:{port}/orders",
            "curl -s --retry-connrefused -d @ask $(cat url)",
            "wget -q $(cat url)",
        ]
        lines = [f"{ask}; echo $?" for ask in asks]
        said = [run(tmp_path, port, lines, is_recorded=way).stdout.split() for way in (False, True)]
    assert said == [["7", "7", "7", "4"]] * 2
