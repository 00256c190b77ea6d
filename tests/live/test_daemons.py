"""What a command leaves running is recorded after `run` has returned, for as long as that is of use."""

import json
import os
import re
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import psutil
import pytest

from tests.live.terminal import end_all, processes_of, recorders_of
from tests.support.parts import require_programs, require_root
from tests.support.product import WITTY_INSIGHT, bare_environment, eventually, exported, steps, succeed
from tests.support.scripted_model import Reply, openai_whole

pytestmark = pytest.mark.slow
AGENT = [sys.executable, Path(__file__).with_name("clients") / "daemon.py"]
IMPATIENT = [
    sys.executable,
    "-c",
    "from witty_insight.recording import leftovers; leftovers.PATIENCE_SECONDS = 1\n"
    "from witty_insight.cli import main; main()",
]


class Model(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def do_POST(self):
        query = json.loads(self.rfile.read(int(self.headers["content-length"])))["messages"][0]["content"]
        if query == "slow":
            self.server.may_answer.wait(60)
        body = json.dumps(openai_whole(Reply(f"To {query}"), "m") | {"id": query}).encode()
        self.send_response(200)
        self.send_header("content-type", "application/json")
        self.send_header("content-length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)


class User:
    def __init__(self, stage, server):
        self.stage, self.server, self.db = stage, server, stage.folder / "store.db"
        self.url = f"http://127.0.0.1:{server.server_port}/v1/chat/completions"
        self.options = {"cwd": stage.work, "env": bare_environment(stage.home)}

    def run(self, *command, witty=WITTY_INSIGHT, flags=(), **options):
        """It returns only when nothing holds its pipes."""
        words = [*witty, "run", "--db", self.db, "--capture", self.stage.capture, *flags, "--", *command]
        return subprocess.run(words, capture_output=True, text=True, timeout=60, **self.options, **options)

    def launch(self, query, **options):
        done = self.run(*AGENT, self.url, query, **options)
        assert done.returncode == 0, done.stderr
        return done

    def answers(self):
        sessions = exported(self.db, "session")
        assert all(session["extra"]["complete"] for session in sessions)
        return [step["message"] for session in sessions for step in steps(session, "agent")]

    def wait_for_recorders(self):
        eventually(lambda: not recorders_of(self.stage.home))


@pytest.fixture
def user(stage):
    with ThreadingHTTPServer(("127.0.0.1", 0), Model) as server:
        server.may_answer = threading.Event()
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        yield User(stage, server)
        server.shutdown()
    end_all(processes_of(stage.home))


def background_recorder(done):
    return psutil.Process(int(re.search(r"a recorder \(pid (\d+)\)", done.stderr)[1]))


def has_ended(process):
    return not process.is_running() or process.status() == psutil.STATUS_ZOMBIE


def test_each_call_of_a_daemon_is_stored_once_whichever_launch_asked_for_it(user):
    reading, writing = os.pipe()
    first = user.launch("one", witty=IMPATIENT, pass_fds=[writing])
    os.close(writing)
    with os.fdopen(reading) as inherited:
        assert inherited.read() == ""
    assert "recorded 1 call" in first.stderr
    recorder = background_recorder(first)
    assert (os.getsid(recorder.pid), recorder.cwd()) == (recorder.pid, "/")
    # It has made a call, so it is followed however long it is idle.
    with pytest.raises(psutil.TimeoutExpired):
        recorder.wait(2)
    assert "outlived" not in user.launch("two").stderr
    # Nothing but the command's own processes is taken in.
    succeed([*AGENT, user.url, "unrelated"], cwd=user.stage.home, env=user.options["env"])
    eventually(lambda: user.answers() == ["To one", "To two"])
    user.launch("quit")
    user.wait_for_recorders()
    assert user.answers() == ["To one", "To two"]
    for session in exported(user.db, "session"):
        assert [process["pid"] for process in session["extra"]["processes"]] == [int(first.stdout)]


def test_a_call_that_is_under_way_when_run_returns_is_whole(user):
    recorder = background_recorder(user.launch("slow"))
    user.server.may_answer.set()
    eventually(lambda: user.answers() == ["To slow"])
    recorder.terminate()
    eventually(lambda: has_ended(recorder))
    succeed([*AGENT, user.url, "unrecorded"], **user.options)
    assert user.answers() == ["To slow"]


@pytest.mark.parametrize(("name", "is_followed"), [("dev-server", False), ("opencode", True)])
def test_an_idle_leftover_keeps_a_recorder_only_if_it_is_a_known_agent(user, name, is_followed):
    require_programs("bash")
    done = user.run(
        "bash", "-c", f"(exec -a {name} sleep 60) >/dev/null 2>&1 & echo $!; sleep 0.1", witty=IMPATIENT
    )
    recorder, leftover = background_recorder(done), psutil.Process(int(done.stdout))
    assert ("for 1 s" in done.stderr) != is_followed
    if is_followed:
        assert "not known here" not in done.stderr
        with pytest.raises(psutil.TimeoutExpired):
            recorder.wait(2.5)
        leftover.kill()
    eventually(lambda: has_ended(recorder))
    assert has_ended(leftover) == is_followed


@pytest.fixture
def codex(user):
    """A command by that name, and a function that starts a process with the command line of its daemon."""
    require_programs("bash")
    command = user.stage.work / "codex"
    command.write_text("#!/bin/sh\n")
    command.chmod(0o755)
    script = "(exec -a 'codex app-server --managed-daemon' sleep 60) >/dev/null 2>&1 & echo $!; sleep 0.1"
    return command, ["bash", "-c", script]


def test_a_daemon_that_no_run_records_is_named_and_fails_a_limit(user, codex):
    command, start = codex
    succeed(start, env=user.options["env"] | {"CODEX_HOME": "/elsewhere"})
    assert "(pid" not in user.run(command).stderr
    pid = int(succeed(start, **user.options).stdout)
    (line,) = user.run(command).stderr.splitlines()
    assert f"daemon (pid {pid})" in line and "not recorded" in line and "daemon stop" in line
    assert "API" not in line
    limited = user.run(command, flags=["--max-calls", "5"])
    assert limited.returncode == 1 and "could not be checked" in limited.stderr


def test_a_later_launch_says_which_store_has_the_daemons_calls(user, codex):
    command, start = codex
    user.run(*start)
    assert "records them in this store" in user.run(command).stderr
    first, user.db = user.db, user.db.with_name("other.db")
    assert f"records them in {first}" in user.run(command).stderr


def test_another_users_daemon_is_not_taken_for_ours(user, codex):
    require_root("to be another user", "SETUID", "SETGID")
    command, start = codex
    succeed(start, env=user.options["env"], user=65534, group=65534)
    assert "(pid" not in user.run(command).stderr
