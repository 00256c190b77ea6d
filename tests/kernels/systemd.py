"""docs/hosts.md and the Dockerfile, on a booted Debian. Each test goes on from the ones before.

The file runs twice, with a reboot in between.
"""

import shutil
import signal
import subprocess
import time
from contextlib import contextmanager
from pathlib import Path

import pytest

from tests.kernels.debian import CHECKOUT, documented, typed_by
from tests.support.product import eventually, exported, succeed
from tests.support.watching import ASKER, Agent, answered, said_until_ready, shouting_model, watching
from witty_insight.demo.loopback import serve_https

INSTALLED = "/opt/witty-insight/bin/witty-insight"
STORE = Path("/var/lib/witty-insight/store.db")
VIEWER = "http://127.0.0.1:7396"
IMAGE = "localhost/witty-insight:0.2.0"
ENGINES = ("podman", "docker")
ASKER_COPY = "/opt/asker.py"
PATIENCE = 300
# `watch` holds back no handshake while it probes an image's libssl.
PROBING_SECONDS = 20
REBOOTED = Path("/etc/systemd/system/witty-insight.service").exists()


@pytest.fixture(scope="module")
def url():
    shutil.copy(ASKER[-1], ASKER_COPY)
    with serve_https(shouting_model) as endpoint:
        yield endpoint.url


def unit(field):
    return succeed(["systemctl", "show", "--value", "-p", field, "witty-insight"]).stdout.strip()


def wait_for_the_unit():
    def ready():
        command = ["journalctl", "-o", "cat", f"_SYSTEMD_INVOCATION_ID={unit('InvocationID')}"]
        said = succeed(command).stdout
        assert unit("SubState") == "running", said
        time.sleep(2)
        return "ready" in said.splitlines()

    eventually(ready, PATIENCE)
    assert unit("NRestarts") == "0"


def bob_asks(url, query):
    typed_by("bob", f"python3 {ASKER_COPY} {url} '{query}'")


def recorded(query, db=STORE):
    """The one session with that query, which must be whole."""

    def having():
        return [one for one in exported(db, "session") if one["steps"][0]["message"] == query]

    eventually(having, 60)
    (session,) = having()
    assert [step["message"] for step in session["steps"]] == [query, query.upper()]
    assert session["extra"]["complete"], session.get("notes")
    return session


class TestAtTheFirstBoot:
    __test__ = not REBOOTED

    def test_the_install(self):
        (install,) = documented("Installing for the whole machine")
        typed_by("alice", install)
        typed_by("alice", f"sudo {INSTALLED} doctor python3")

    def test_the_sudo_rule_is_enough_for_ebpf(self, url):
        (rule,) = documented("A sudo rule for the loader")
        typed_by("alice", rule.replace("alice", "bob"))
        run = f"{INSTALLED} run --capture ebpf --db ~/store.db --"
        typed_by("bob", f"{run} python3 {ASKER_COPY} {url} 'by the rule'")
        assert answered(Path("/home/bob/store.db")) == ["by the rule"]

    def test_the_unit_records_another_users_agent(self, url):
        typed_by("alice", documented("As a service")[0])
        wait_for_the_unit()
        bob_asks(url, "first")
        recorded("first")

    def test_only_the_loader_keeps_the_units_capabilities(self):
        assert "CapPrm:\t0000000000000000" in Path(f"/proc/{unit('MainPID')}/status").read_text()

    def test_the_viewer_opens_for_root_and_for_whoever_has_the_token(self):
        page = f"curl --silent --show-error --fail --location {VIEWER}/sessions/last"
        token, listed = typed_by("alice", documented("As a service")[1]).split("\n", 1)
        assert "first" in listed
        assert "FIRST" in typed_by("alice", f"sudo {page}")
        assert "FIRST" in typed_by("bob", f"{page} -H 'Authorization: Bearer {token}'")
        assert "401" in typed_by("bob", f"curl -sSf {VIEWER}/api/sessions", status=22)

    def test_a_restart_loses_nothing_that_came_just_before(self, url):
        bob_asks(url, "before the restart")
        succeed(["systemctl", "restart", "witty-insight"])
        wait_for_the_unit()
        bob_asks(url, "after the restart")
        assert answered(STORE) == ["after the restart", "before the restart", "first"]

    @pytest.mark.parametrize("engine", ENGINES)
    def test_the_unit_records_containers_with_their_ids(self, engine, url, tmp_path):
        image = CHECKOUT / ".venv/kernels/bookworm-amd64/image"
        succeed([engine, "load", "--input", image], timeout=900)
        check_containers(engine, url, tmp_path, STORE, "from the host")

    @pytest.mark.parametrize("engine", ENGINES)
    def test_a_privileged_container_records_those_beside_it(self, engine, url, tmp_path):
        succeed(["systemctl", "stop", "witty-insight"])
        assert unit("Result") == "success"
        with watching_from_a_container(engine, tmp_path):
            check_containers(engine, url, tmp_path, tmp_path / "store.db", "from beside")

    def test_a_slice_holds_the_docker_containers_to_watch_and_the_daemons_cgroup_does_not(
        self, url, tmp_path
    ):
        succeed(["systemctl", "start", "agents.slice"])
        scope = ["--cgroup", "/agents.slice", "--cgroup", "/system.slice/docker.service"]
        with (
            watching(tmp_path / "store.db", *scope, witty=[INSTALLED]),
            Agent(
                url, in_a_container("docker", tmp_path / "in", "--cgroup-parent", "agents.slice")
            ) as inside,
            Agent(url, in_a_container("docker", tmp_path / "out")) as outside,
        ):
            time.sleep(PROBING_SECONDS)
            inside.do("ask in the slice")
            outside.do("ask outside it")
        assert answered(tmp_path / "store.db") == ["in the slice"]

    def test_a_call_is_made_just_before_the_reboot(self, url):
        succeed(["systemctl", "start", "witty-insight"])
        wait_for_the_unit()
        bob_asks(url, "before the reboot")
        Path("/run/reboot").touch()


class TestAfterTheReboot:
    __test__ = REBOOTED

    def test_the_unit_has_started_by_itself_and_has_kept_everything(self, url):
        wait_for_the_unit()
        bob_asks(url, "after the reboot")
        for query in ("after the reboot", "before the reboot", "first"):
            recorded(query)
        assert "before the reboot" in succeed(["curl", "-sSf", VIEWER]).stdout


def in_a_container(engine, id_file, *more):
    """Goes before ASKER. The container has the engine's default seccomp profile, and its own Python and libssl."""
    options = f"--rm --interactive --network host --cidfile {id_file} --volume {ASKER_COPY}:{ASKER[-1]}:ro"
    confined = 'grep -q "Seccomp:.2" /proc/self/status && exec python "$@"'
    return [engine, "run", *options.split(), *more, "--entrypoint", "sh", IMAGE, "-c", confined]


def check_containers(engine, url, folder, db, place):
    place += f" under {engine}"
    with Agent(url, in_a_container(engine, folder / "lasting")) as lasting:
        time.sleep(PROBING_SECONDS)
        lasting.do(f"ask lasting {place}")
        ids = {"lasting": (folder / "lasting").read_text()}
    brief = [*in_a_container(engine, folder / "brief"), *ASKER, url, f"brief {place}"]
    succeed(brief)
    ids["brief"] = (folder / "brief").read_text()
    for name, container_id in ids.items():
        (process,) = recorded(f"{name} {place}", db)["extra"]["processes"]
        assert process["container_id"] == container_id


@contextmanager
def watching_from_a_container(engine, folder):
    options = f"--rm --privileged --pid host --network none --volume {folder}:/var/lib/witty-insight"
    command = [engine, "run", *options.split(), IMAGE, "watch", "--all"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as watcher:
        try:
            said_until_ready(watcher)
            yield
        finally:
            watcher.send_signal(signal.SIGTERM)
            print(watcher.stderr.read())
    assert watcher.returncode == 0
