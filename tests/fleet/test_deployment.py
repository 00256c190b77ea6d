"""The DaemonSet's commands, run as processes: there is no container engine in the tests."""

import signal
import subprocess
from pathlib import Path

import yaml

from tests.support.commands import answer
from tests.support.ebpf import require_ebpf
from tests.support.fleet import wait_until_shipped
from tests.support.product import WITTY_INSIGHT
from tests.support.watching import Agent, answered, shouting_model, watching
from witty_insight.demo.loopback import serve_https
from witty_insight.paths import default_store


def test_what_the_first_container_records_the_second_ships(fleet, monkeypatch):
    require_ebpf()
    _, daemon_set = yaml.safe_load_all((Path(__file__).parents[2] / "deploy/daemonset.yaml").read_text())
    watch, ship = (container["args"] for container in daemon_set["spec"]["template"]["spec"]["containers"])
    assert watch[:2] == ["watch", "--all"]
    monkeypatch.setenv("WITTY_INSIGHT_HOST", "node-1")
    command = [*WITTY_INSIGHT, *(word.replace("$(FLEET_URL)", fleet) for word in ship)]
    with (
        serve_https(shouting_model) as endpoint,
        Agent(endpoint.url) as agent,
        subprocess.Popen(command) as shipper,
    ):
        try:
            # A test records only what it started.
            with watching(default_store(), "--pid", agent.pid, *watch[2:]):
                agent.do("ask hello")
            wait_until_shipped()
        finally:
            shipper.send_signal(signal.SIGTERM)
    assert (answered(fleet), answer("list", "--db", fleet)[0]["host"]) == (["hello"], "node-1")
