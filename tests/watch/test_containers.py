"""Processes in namespaces of their own, whose libraries the host does not have."""

import os
import shlex
import shutil
import signal
import ssl
import subprocess
import sys
from pathlib import Path

import pytest

from tests.live.runtimes import runtime, write_plan
from tests.support.product import WITTY_INSIGHT, exported, succeed
from tests.support.watching import ASKER, Agent, answered, watching
from witty_insight.capture import containers
from witty_insight.model.exchange import Container

ID = "3f" * 32
CONTAINER = ["unshare", "--pid", "--fork", "--mount-proc", "--propagation=private"]


def private_libssl(folder):
    """The start of a command that loads a copy of libssl, which is on no file system of the host's."""
    assert ssl.OPENSSL_VERSION
    (libssl,) = {word for word in Path("/proc/self/maps").read_text().split() if "/libssl.so" in word}
    script = f'mount -t tmpfs none {folder}; cp {libssl} {folder}; LD_LIBRARY_PATH={folder} exec "$@"'
    return [*CONTAINER, "sh", "-ec", script, "sh"]


def joining(cgroup):
    return ["sh", "-ec", f'echo $$ > {cgroup}/cgroup.procs; exec "$@"', "sh"]


def test_running_and_later_containers_with_their_ids(url, db, cgroup, tmp_path):
    scope = cgroup / f"docker-{ID}.scope"
    scope.mkdir()
    (tmp_path / "lib").mkdir()
    under = [*joining(scope), *private_libssl(tmp_path / "lib")]
    with Agent(url, under) as running, watching(db, "--cgroup", cgroup), Agent(url, under) as later:
        running.do("ask running", "child its child")
        later.do("ask later")
    assert answered(db) == ["its child", "later", "running"]
    processes = [process for session in exported(db, "session") for process in session["extra"]["processes"]]
    assert {process["container_id"] for process in processes} == {ID}
    assert min(process["pid"] for process in processes) > 10, "pids are the host's, not the container's"


def test_a_container_that_is_gone_before_its_call_is_read_keeps_its_id(url, db, cgroup):
    (scope := cgroup / f"libpod-{ID}.scope").mkdir()
    with watching(db, "--cgroup", cgroup) as watcher:
        watcher.send_signal(signal.SIGSTOP)
        try:
            succeed([*joining(scope), *CONTAINER, *ASKER, url, "brief"])
            scope.rmdir()
        finally:
            watcher.send_signal(signal.SIGCONT)
    (session,) = exported(db, "session")
    assert [process["container_id"] for process in session["extra"]["processes"]] == [ID]


def test_another_network_namespace(url, db, cgroup):
    script = f"""
import subprocess
from tests.support.watching import ASKER, shouting_model
from witty_insight.demo.loopback import serve_https
subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
with serve_https(shouting_model) as endpoint:
    subprocess.run([*{joining(cgroup)}, *ASKER, endpoint.url, "elsewhere"], check=True)
"""
    with watching(db, "--cgroup", cgroup):
        succeed(["unshare", "--net", sys.executable, "-c", script], cwd=Path(__file__).parents[2])
    assert answered(db) == ["elsewhere"]


def test_containers_of_one_image_do_not_double_the_bytes(endpoint, url, db, tmp_path):
    """Go's bytes are taken on entry, so a second probe on the same inode would take them again."""
    (program,) = runtime("go").command("plan")[:-1]
    image = tmp_path / "image"
    for name in ("image", "empty", "a", "b"):
        (tmp_path / name).mkdir()
    shutil.copy(program, image / "agent")
    lines = []
    for name in "ab":
        body = (
            b'{"model": "m", "stream": true, "messages": [{"role": "user", "content": "%b"}]}' % name.encode()
        )
        request = f"{url}/v1/chat/completions", {"content-type": "application/json"}, body
        plan = write_plan(tmp_path / f"{name}.json", "https", [[request]])
        lines += [f"mount -t overlay none -o lowerdir=image:empty {name}", f"{name}/agent {plan}"]
    command = [*WITTY_INSIGHT, "run", "--db", db, "--", *CONTAINER, "sh", "-ec", "\n".join(lines)]
    succeed(command, cwd=tmp_path, env=os.environ | {"SSL_CERT_FILE": str(endpoint.authority_file)})
    assert answered(db) == ["a", "b"]


def test_the_recorder_inside_a_pid_namespace(url, db, tmp_path):
    watch = shlex.join([*WITTY_INSIGHT, "watch", "--db", str(db), "--pid"])
    script = f"""
mkfifo go said
(read line < go; {shlex.join([*ASKER, url, "inside"])}) & agent=$!
{watch} $agent 2> said & watcher=$!
exec 3< said; read line <&3
{shlex.join([*ASKER, url, "a neighbour"])}
echo > go; wait $agent; wait $watcher
"""
    subprocess.run([*CONTAINER, "sh", "-ec", script], cwd=tmp_path, check=True, timeout=300)
    assert answered(db) == ["inside"]


POD = "0a1b2c3d-1111-2222-3333-444455556666"


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        (f"0::/system.slice/docker-{ID}.scope", Container(ID)),
        (f"4:memory:/docker/{ID}\n0::/", Container(ID)),
        (f"0::/machine.slice/libpod-{ID}.scope/container", Container(ID)),
        (f"0::/kubepods/burstable/pod{POD}/{ID}", Container(ID, "coder-0", "team")),
        (
            f"0::/../../kubepods-besteffort-pod{POD.replace('-', '_')}.slice/cri-containerd-{ID}.scope",
            Container(ID, "coder-0", "team"),
        ),
        ("0::/user.slice/user-1000.slice/session-2.scope", None),
    ],
)
def test_what_a_cgroup_shows(tmp_path, monkeypatch, line, expected):
    monkeypatch.setattr(containers, "POD_LOGS", tmp_path)
    (tmp_path / f"team_coder-0_{POD}").mkdir()
    assert containers.in_cgroups(line) == expected
