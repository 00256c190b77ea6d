"""A machine that has only cgroups of version 1. `scripts/test-kernel cgroup1` names this file to pytest there."""

import shutil
import subprocess
from pathlib import Path

import pytest

from tests.live.runtimes import runtime, write_plan
from tests.support.product import WITTY_INSIGHT, bare_environment, exported, recording, succeed
from tests.support.watching import Agent, answered, shouting_model, watching
from tests.watch.test_containers import ID, joining
from witty_insight.demo.loopback import serve_https


@pytest.fixture
def endpoint():
    assert "witty.guest" in Path("/proc/cmdline").read_text().split()
    assert " cgroup2 " not in Path("/proc/mounts").read_text()
    with serve_https(shouting_model) as serving:
        yield serving


def test_run_records_a_command_and_its_children(endpoint, tmp_path):
    db = tmp_path / "store.db"
    with Agent(endpoint.url, recording(db, [])) as agent:
        agent.do("ask itself", "child its child")
    assert answered(db) == ["its child", "itself"]


def test_the_remedy_for_a_cgroup_records_it_with_its_containers_id(endpoint, tmp_path):
    (cgroup := Path("/sys/fs/cgroup/cpu/docker", ID)).mkdir(parents=True)
    db = tmp_path / "store.db"
    with Agent(endpoint.url, joining(cgroup)) as inside, Agent(endpoint.url) as outside:
        command = [*WITTY_INSIGHT, "watch", "--db", db, "--cgroup", "/docker"]
        refused = subprocess.run(command, capture_output=True, text=True, check=False)
        assert refused.returncode == 1
        remedy = refused.stderr.partition("replace --cgroup with ")[2]
        with watching(db, *succeed(["sh", "-c", f"echo {remedy}"]).stdout.split()):
            inside.do("ask inside", "child its child")
            outside.do("ask outside")
    assert answered(db) == ["inside", "its child"]
    assert {one["container_id"] for run in exported(db, "session") for one in run["extra"]["processes"]} == {
        ID
    }


def test_with_version_2_mounted_beside_it_the_first_call_of_a_new_program_is_recorded(endpoint, tmp_path):
    (unified := Path("/sys/fs/cgroup/unified")).mkdir()
    succeed(["mount", "-t", "cgroup2", "none", unified])
    body = b'{"model": "m", "stream": true, "messages": [{"role": "user", "content": "first"}]}'
    request = f"{endpoint.url}/v1/chat/completions", {"content-type": "application/json"}, body
    program, plan = runtime("go").command(write_plan(tmp_path / "plan.json", "https", [[request]]))
    shutil.copy(program, tmp_path / "agent")
    command = [
        *WITTY_INSIGHT,
        "run",
        "--db",
        tmp_path / "store.db",
        "--",
        "sh",
        "-c",
        'cd "$HOME"; ./a* "$0"',
        plan,
    ]
    succeed(command, env=bare_environment(tmp_path, SSL_CERT_FILE=endpoint.authority_file))
    assert answered(tmp_path / "store.db") == ["first"]
