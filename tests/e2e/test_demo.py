import os
import pty
import re
import socket
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.demo import assert_demo_story, suggested_export
from tests.support.product import (
    WITTY_INSIGHT,
    bare_environment,
    exported,
    fetch,
    free_port,
    listening,
    succeed,
)

DEMO = [*WITTY_INSIGHT, "demo"]


@pytest.fixture
def environment(tmp_path):
    """The demo records with eBPF where it can, and otherwise through the proxy."""
    return bare_environment(tmp_path / "home", TMPDIR=tmp_path, PATH=Path(sys.executable).parent)


@pytest.fixture
def terminal():
    master, slave = pty.openpty()
    yield slave
    os.close(slave)
    os.close(master)


def test_it_keeps_out_of_the_users_store(tmp_path, environment):
    demo = succeed(DEMO, env=environment)
    assert demo.stdout == ""
    assert re.search(r"(?s)\n\+# This week\n.*\ndelete \S+/report.md\n.*restored 1 file", demo.stderr)
    assert_demo_story(suggested_export(demo.stderr, env=environment))
    assert not list((tmp_path / "home").rglob("*.db"))


def test_each_run_adds_a_session_to_the_named_store(tmp_path, environment):
    succeed([*DEMO, "--db", "my store.db"], cwd=tmp_path, env=environment)
    again = succeed(DEMO, cwd=tmp_path, env=environment | {"WITTY_INSIGHT_DB": "my store.db"})
    first, second = exported(tmp_path / "my store.db", "session")
    assert_demo_story(first)
    assert suggested_export(again.stderr, env=environment) == second


def test_at_a_terminal_it_serves_the_session(tmp_path, environment, terminal):
    port, log = free_port(), tmp_path / "stderr"
    command = [*DEMO, "--port", str(port)]
    with log.open("w") as stderr, listening(command, port, env=environment, stdout=terminal, stderr=stderr):
        assert_demo_story(fetch(re.search(r"curl (\S+)", log.read_text())[1]))
    assert "Traceback" not in log.read_text()


def test_a_port_in_use_is_one_line_and_the_recording_stays(tmp_path, environment, terminal):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = str(taken.getsockname()[1])
        command = [*DEMO, "--db", tmp_path / "store.db", "--port", port]
        demo = subprocess.run(command, env=environment, stdout=terminal, stderr=subprocess.PIPE, timeout=120)
    assert demo.returncode == 1
    assert port.encode() in demo.stderr.splitlines()[-1]
    assert b"Traceback" not in demo.stderr
    assert_demo_story(*exported(tmp_path / "store.db", "session"))
