"""`watch` records what it was asked to, all of it, and nothing else."""

import shutil
import signal
import subprocess
import time
from pathlib import Path

import psutil
import pytest

from tests.live.runtimes import runtime, write_plan
from tests.support.parts import require_programs
from tests.support.product import WITTY_INSIGHT, bare_environment, exported, fetch, free_port, succeed
from tests.support.stories import recorded_run
from tests.support.watching import ASKER, Agent, answered, wakeups, watching
from tests.watch.test_containers import joining
from witty_insight.pipeline.ingest import Ingest


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM], ids=lambda number: number.name)
def test_a_pid_with_its_later_children_and_nothing_of_a_neighbour(url, db, stop):
    with Agent(url) as agent, Agent(url) as neighbour:
        agent.do("ask before")
        with watching(db, "--pid", agent.pid, stop=stop) as watcher:
            neighbour.do("ask private", "child private child")
            agent.do("ask on an open connection", "child of a child", "ask last")
    assert answered(db) == ["last", "of a child", "on an open connection"]
    assert watcher.said == "witty-insight: recorded 3 calls\n"


def test_an_idle_watch_seldom_wakes_and_misses_nothing_afterwards(url, db):
    with Agent(url) as agent, watching(db, "--pid", agent.pid) as watcher:
        agent.do("ask before")
        counts = [wakeups(watcher)]
        while len(counts) < 4 or counts[-1] - counts[-4] > 9:
            assert len(counts) < 90, counts
            time.sleep(1)
            counts.append(wakeups(watcher))
        agent.do("child on a new connection", "ask on the old one")
    assert answered(db) == ["before", "on a new connection", "on the old one"]
    assert watcher.said == "witty-insight: recorded 3 calls\n"


def test_descendants_that_were_running_already(url, db):
    with Agent(url, under=["sh", "-c", '"$@"; true', "sh"]) as shell, watching(db, "--pid", shell.pid):
        shell.do("ask behind a launcher")
    assert answered(db) == ["behind a launcher"]


def test_two_threads_that_are_first_seen_at_once_are_no_loss(db, tmp_path):
    require_programs("cc")
    program = tmp_path / "two_threads"
    succeed(["cc", "-pthread", Path(__file__).with_name("two_threads.c"), "-o", program])
    with subprocess.Popen([program], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as parent:
        assert parent.stdout.readline() == "started\n"
        with watching(db, "--pid", parent.pid) as watcher:
            assert parent.communicate()[0] == "." * 200
    assert "no room" not in watcher.said


def test_a_cgroup_holds_a_process_only_while_it_is_there(url, db, cgroup):
    watched, other = cgroup / "watched", cgroup / "other"
    for folder in (watched, watched / "below", other):
        folder.mkdir()
    with Agent(url) as early, Agent(url) as visitor:
        (watched / "below" / "cgroup.procs").write_text(str(early.pid))
        with watching(db, "--cgroup", f"/{cgroup.name}/watched"):
            early.do("ask there first", "child born there")
            visitor.do("child not yet")
            (watched / "cgroup.procs").write_text(str(visitor.pid))
            visitor.do("ask moved in")
            (other / "cgroup.procs").write_text(str(visitor.pid))
            visitor.do("child moved out", "ask moved out")
    assert answered(db) == ["born there", "moved in", "there first"]


def test_a_cgroup_is_followed_when_it_and_its_parent_are_made_again(url, db, cgroup):
    service, neighbour = cgroup / "agents.slice" / "one.service", cgroup / "agents.slice" / "one.service2"
    service.mkdir(parents=True)
    with watching(db, "--cgroup", service) as watcher:
        succeed([*joining(service), *ASKER, url, "first"])
        service.rmdir()
        assert "has gone" in watcher.stderr.readline()
        service.parent.rmdir()
        # The kernel follows it by itself, so that not even a call in the first moment is missed.
        (loader,) = psutil.Process(watcher.pid).children()
        loader.suspend()
        for folder in (service / "worker", neighbour):
            folder.mkdir(parents=True)
        with Agent(url, joining(service / "worker")) as restarted:
            loader.resume()
            restarted.do("ask restarted")
        succeed([*joining(neighbour), *ASKER, url, "private"])
    assert answered(db) == ["first", "restarted"]


def test_a_watch_of_pids_ends_with_their_last_descendant(url, db):
    # The shell leaves the agent behind, with its own stdin.
    under = ["sh", "-c", 'exec 3<&0; "$@" <&3 & exec sleep 600', "sh"]
    with Agent(url, under) as agent, watching(db, "--pid", agent.pid) as watcher:
        agent.kill()
        assert f"process {agent.pid} has ended" in watcher.stderr.readline()
        agent.do("ask as an orphan")
        agent.stdin.close()
        assert watcher.wait(30) == 0
    assert "have all ended" in watcher.said
    assert answered(db) == ["as an orphan"]


def test_the_viewer_outlasts_the_watched_process(url, db):
    port = free_port()
    with Agent(url) as agent, watching(db, "--pid", agent.pid, "--serve", "--port", port) as watcher:
        agent.do("ask hello")
        agent.stdin.close()
        assert any("served until" in line for line in iter(watcher.stderr.readline, ""))
        assert len(fetch(f"http://127.0.0.1:{port}/api/sessions")) == 1


def test_the_first_call_of_a_new_program_is_recorded(endpoint, db, cgroup, tmp_path):
    body = b'{"model": "m", "stream": true, "messages": [{"role": "user", "content": "first"}]}'
    request = f"{endpoint.url}/v1/chat/completions", {"content-type": "application/json"}, body
    program, plan = runtime("go").command(write_plan(tmp_path / "plan.json", "https", [[request]]))
    command = [*joining(cgroup), shutil.copy(program, tmp_path / "agent"), plan]
    with watching(db, "--cgroup", cgroup):
        succeed(command, env=bare_environment(tmp_path, SSL_CERT_FILE=endpoint.authority_file))
    assert answered(db) == ["first"]


def test_a_call_is_served_while_the_watch_goes_on(url, db):
    port = free_port()
    with Agent(url) as agent, watching(db, "--pid", agent.pid, "--serve", "--port", port):
        agent.do("ask hello")
        while not fetch(f"http://127.0.0.1:{port}/api/sessions"):
            pass
        document = fetch(f"http://127.0.0.1:{port}/api/export/atif/session/last")
    assert [document] == exported(db, "session")
    with pytest.raises(OSError, match="refused"):
        fetch(f"http://127.0.0.1:{port}/health")


@pytest.mark.parametrize(
    ("options", "status", "words"),
    [
        (["--pid", "4194305"], 1, "there is no process 4194305"),
        (["--cgroup", "/no/such"], 1, "there is no cgroup /no/such"),
        (["--cgroup", ""], 1, "there is no cgroup"),
        (["--cgroup", "/tmp"], 1, "there is no cgroup /tmp"),
        ([], 2, "--pid N, --cgroup PATH or --all"),
    ],
)
def test_a_bad_scope_is_refused(url, db, options, status, words):
    done = subprocess.run([*WITTY_INSIGHT, "watch", "--db", db, *options], capture_output=True, text=True)
    assert done.returncode == status
    assert words in done.stderr.splitlines()[-1]
    assert status == 2 or len(done.stderr.splitlines()) == 1
    assert not db.exists()


def test_retention_prunes_what_is_old_and_recording_goes_on(url, db):
    with Ingest(db) as ingest:
        ingest.add(recorded_run().exchanges)
    with (
        Agent(url) as agent,
        watching(db, "--pid", agent.pid, "--keep-for", "1d", "--max-size", "1G") as watcher,
    ):
        agent.do("ask before")
        assert "pruned 1 session with 8 calls" in watcher.said + watcher.stderr.readline()
        agent.do("ask after")
    assert answered(db) == ["after", "before"]
