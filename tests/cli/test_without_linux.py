"""What macOS lacks is taken away here: /proc, and signals that name their sender."""

import signal
import subprocess
import sys

import pytest

from tests.support.ebpf import require_ebpf
from tests.support.product import bare_environment, fetch, free_port, listening
from tests.support.watching import Agent, answered, shouting_model
from witty_insight.demo.loopback import serve_https

ELSEWHERE = """
import pathlib, signal, sys
import psutil, zoneinfo
from witty_insight.cli import main
from witty_insight.recording import child
from witty_insight.server import access
del signal.sigwaitinfo
child._INITIAL_ENVIRONMENT = access._SOCKET_TABLES = pathlib.Path("/no/proc")
sys.platform = "darwin"
main()
"""
WITTY = [sys.executable, "-c", ELSEWHERE]
FETCH = """
import json, sys, urllib.request
body = json.dumps({"model": "m", "stream": True, "messages": [{"role": "user", "content": "hi"}]})
urllib.request.urlopen(sys.argv[1] + "/v1/chat/completions", body.encode()).read()
sys.exit(3)
"""


def test_run_takes_the_proxy_and_serve_knows_its_owner(tmp_path):
    db, port = tmp_path / "store.db", free_port()
    with serve_https(shouting_model) as endpoint:
        command = [*WITTY, "run", "--db", db, "--", sys.executable, "-c", FETCH, endpoint.url]
        environment = bare_environment(tmp_path, SSL_CERT_FILE=endpoint.authority_file)
        done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=60)
    assert (done.returncode, "eBPF needs Linux" in done.stderr) == (3, True), done.stderr
    assert answered(db) == ["hi"]
    with listening([*WITTY, "serve", "--db", db, "--port", str(port)], port) as url:
        assert len(fetch(f"{url}/api/sessions")) == 1


def test_a_signal_to_run_reaches_the_command(tmp_path):
    with Agent("http://unused", under=[*WITTY, "run", "--db", tmp_path / "store.db", "--"]) as run:
        run.terminate()
        assert run.wait(30) == -signal.SIGTERM


@pytest.mark.parametrize("probe", [["grep", "^Sig[BI]", "/proc/self/status"], ["ls", "/proc/self/fd"]])
def test_a_loader_that_fails_leaves_no_trace_on_the_command(tmp_path, probe):
    require_ebpf()
    failing = ELSEWHERE.partition("import psutil")[0] + (
        "from witty_insight.capture.ebpf import launch; launch.loader_command = lambda: ['false']\n"
        "from witty_insight.cli import main; main()"
    )
    run = [sys.executable, "-c", failing, "run", "--db", tmp_path / "store.db", "--"]
    through, alone = (
        subprocess.run(c, capture_output=True, text=True, timeout=60) for c in (run + probe, probe)
    )
    assert "recording through a proxy" in through.stderr
    assert through.stdout == alone.stdout
