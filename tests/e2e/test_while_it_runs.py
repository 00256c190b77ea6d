"""Tags, limits and hooks under `run` and `watch`."""

import json
import os
import shlex
import signal
import sqlite3
import subprocess
import sys
import threading
from itertools import count
from pathlib import Path

import pytest

from tests.support.commands import answer, witty
from tests.support.ebpf import require_ebpf
from tests.support.product import PLANTED_KEY, WITTY_INSIGHT, bare_environment, eventually, stored_bytes
from tests.support.watching import watching
from witty_insight.demo.loopback import LoopbackResponse, serve_https

pytestmark = pytest.mark.slow

LOOPER = Path(__file__).parents[1] / "support/looper.py"
ENDLESS = 150


class Scene:
    """Each call of gpt-4.1 costs one cent."""

    def __init__(self, folder):
        self.folder, self.db, self._numbers = folder, folder / "store.db", count()

    def reply(self, request):
        id = f"{next(self._numbers):020}"
        call = {"id": f"call_{id}", "type": "function", "function": {"name": "test", "arguments": "{}"}}
        choice = {"message": {"role": "assistant", "tool_calls": [call]}, "finish_reason": "tool_calls"}
        usage = {"prompt_tokens": 1000, "completion_tokens": 1000}
        body = {"id": id, "model": json.loads(request.body)["model"], "choices": [choice], "usage": usage}
        return LoopbackResponse([("Content-Type", "application/json")], json.dumps(body).encode())

    def agent(self, calls, *more, model="gpt-4.1"):
        return [sys.executable, "-IS", LOOPER, self.endpoint.url, model, calls, *more]

    def environment(self, **variables):
        return bare_environment(self.folder, SSL_CERT_FILE=self.endpoint.authority_file, **variables)

    def run(self, options, command, capture="proxy", **variables):
        words = [*WITTY_INSIGHT, "run", "--db", self.db, "--capture", capture, *options, "--", *command]
        return subprocess.run(
            list(map(str, words)),
            env=self.environment(**variables),
            cwd=self.folder,
            capture_output=True,
            text=True,
            timeout=120,
            check=False,
        )

    def sessions(self):
        return answer("list", "--db", self.db)


@pytest.fixture
def scene(tmp_path):
    scene = Scene(tmp_path)
    with serve_https(scene.reply) as scene.endpoint:
        yield scene


@pytest.fixture(params=["ebpf", "proxy"])
def capture(request):
    if request.param == "ebpf":
        require_ebpf()
    return request.param


def test_a_process_is_tagged_from_its_own_environment(scene, capture):
    decoys = {
        "A": "WITTY_INSIGHT_TAGS=task=decoy",
        "NOT_WITTY_INSIGHT_TAGS": "task=decoy",
        "LONG": "x" * 50_000,
    }
    given = [f"{name}={value}" for name, value in decoys.items()]
    given += [f"WITTY_INSIGHT_TAGS= task = 鹭 1,broken,side=own,key={PLANTED_KEY}", "AFTER=a,b=c"]
    options = ["--tag", "side=new", "--tag", "suite=a, b"]
    assert scene.run(options, ["env", *given, *scene.agent(1)], capture).returncode == 0
    tags = scene.sessions()[0]["tags"]
    assert tags | {"key": ""} == {"key": "", "side": "own", "suite": "a, b", "task": "鹭 1"}
    assert PLANTED_KEY.encode() not in stored_bytes(scene.db)


@pytest.mark.parametrize(
    ("limit", "least"), [("max-calls 3", 3), ("max-cost 0.035", 4), ("stop-on loop", 4)], ids=str
)
def test_a_limit_ends_the_command_and_is_recorded(scene, capture, limit, least):
    done = scene.run(
        f"--{limit}".split(), ["sh", "-c", '"$@"; echo went on', "sh", *scene.agent(ENDLESS)], capture
    )
    (session,) = scene.sessions()
    assert (done.returncode, done.stdout) == (3, "")
    assert "KeyboardInterrupt" in done.stderr and f"reached its limit: --{limit}" in done.stderr
    assert least <= session["calls"] < ENDLESS / 3 and session["tags"] == {"stopped_by": limit}
    assert answer("findings", "--kind", "agent_crash", "--db", scene.db) == []


def test_a_command_that_calls_on_after_ctrl_c_gets_sigterm_at_once(scene):
    done = scene.run(["--max-calls", "1"], scene.agent(ENDLESS, "stubborn"))
    assert (done.returncode, done.stdout) == (3, "interrupted\n")
    assert scene.sessions()[0]["calls"] < 10  # The whole grace would be time for 15.


def test_a_command_that_makes_no_more_calls_may_clean_up(scene):
    launcher = ["sh", "-c", 'trap "sleep 0.5; echo clean" INT; "$@"', "sh"]
    done = scene.run(["--max-calls", "1"], [*launcher, *scene.agent(ENDLESS)])
    assert (done.returncode, done.stdout) == (3, "clean\n")


def test_a_limit_holds_for_an_agent_that_starts_after_the_command_has_ended(scene, capture):
    script = f'{shlex.join(map(str, scene.agent(1)))}; (sleep 1.5; "$@") >/dev/null 2>&1 &'
    done = scene.run(["--max-calls=3"], ["sh", "-c", script, "sh", *scene.agent(ENDLESS)], capture)
    assert done.returncode == 3


def test_a_crash_passes_no_guard_where_the_exit_status_is_not_known(scene):
    check, wrapped = ("findings", "last", "--db", scene.db, "--fail-on"), ["sh", "-c", '"$@"; true', "sh"]
    assert scene.run(["--stop-on=agent_crash"], scene.agent(1)).returncode == 0
    witty(*check, "agent_crash")
    done = scene.run(["--stop-on=agent_crash"], [*wrapped, *scene.agent(1)])
    assert done.returncode == 1 and "agent_crash cannot be checked" in done.stderr
    assert "exit statuses were not recorded" in witty(*check, "agent_crash", status=1).stderr
    done = scene.run(["--stop-on=any"], [*wrapped, *scene.agent(1)])
    assert done.returncode == 0 and "could not look for agent_crash" in done.stderr
    assert "agent_crash could not be checked" in witty(*check, "any").stderr


def test_a_run_within_its_limits_keeps_its_status_and_ends_with_cost_findings_and_show(scene):
    scene.run([], scene.agent(5))
    done = scene.run(
        ["--max-calls", "6", "--max-cost", "$0.06", "--no-contents"],
        ["sh", "-c", '"$@"; exit 7', "sh", *scene.agent(5)],
    )
    totals, source, findings, last = done.stderr.splitlines()
    assert "the proxy was the source" in source
    assert (
        done.returncode == 7
        and "5 calls" in totals
        and "$0.0500" in totals
        and "1 finding (1 loop)" in findings
    )
    assert last.endswith(f"witty-insight show {scene.sessions()[1]['id']} --db {scene.db}")


def test_a_cost_that_cannot_be_counted_ends_the_command(scene):
    done = scene.run(["--max-cost=1"], scene.agent(ENDLESS, model="own"))
    assert done.returncode == 1 and "cannot count own, which has no known price" in done.stderr
    assert scene.sessions()[0]["calls"] < ENDLESS / 3


@pytest.mark.parametrize("ending", ["sleep 60", "true"])
def test_a_limit_ends_an_agent_in_the_background(scene, capture, ending):
    launcher = ["sh", "-c", f'(setsid "$@" >/dev/null 2>&1 & echo $! >pid); {ending}', "sh"]
    assert scene.run(["--max-calls=3"], [*launcher, *scene.agent(ENDLESS)], capture).returncode == 3
    state = Path(f"/proc/{(scene.folder / 'pid').read_text().strip()}/cmdline")
    assert not (state.exists() and state.read_bytes())
    assert scene.sessions()[0]["calls"] < ENDLESS / 3


@pytest.mark.parametrize(("limit", "status"), [("--max-cost=0.035", 3), ("--stop-on=agent_crash", 1)])
def test_a_locked_store_lets_no_run_past_its_limits(scene, limit, status):
    scene.run([], scene.agent(1))
    holder = sqlite3.connect(scene.db, isolation_level=None, check_same_thread=False)
    holder.execute("BEGIN IMMEDIATE")
    # The lock goes when the agent has ended, so that `run` can store its calls.
    ended = scene.folder / "ended"
    threading.Thread(target=lambda: (eventually(ended.exists), holder.close())).start()
    done = scene.run([limit], ["sh", "-c", 'trap "touch ended" EXIT INT; "$@"', "sh", *scene.agent(1000)])
    assert done.returncode == status and "KeyboardInterrupt" in done.stderr


def test_a_kind_that_needs_effects_does_not_pass_without_them(scene):
    done = scene.run(["--stop-on=credential_access"], ["touch", "started"])
    assert done.returncode == 1 and "needs effects" in done.stderr
    assert not (scene.folder / "started").exists()
    done = scene.run(["--stop-on=any"], scene.agent(1))
    assert done.returncode == 0 and "could not look for credential_access" in done.stderr
    check = ("findings", "--db", scene.db, "--fail-on")
    assert "effects were not recorded" in witty(*check, "write_outside_workspace", status=1).stderr
    assert "credential_access could not be checked" in witty(*check, "any").stderr
    assert "no session to check" in witty(*check, "loop", "--tag", "side=other", status=1).stderr


def test_a_kind_that_needs_effects_passes_with_them(scene):
    require_ebpf()
    kinds, wrapped = ["credential_access", "agent_crash"], ["sh", "-c", '"$@"; true', "sh", *scene.agent(1)]
    assert scene.run([f"--stop-on={kind}" for kind in kinds], wrapped, "ebpf").returncode == 0
    witty("findings", "--db", scene.db, *(f"--fail-on={kind}" for kind in kinds))


def test_a_hook_gets_each_finding_once_on_stdin_and_is_not_waited_for(scene):
    hook = "echo noise; echo noise >&2; cat >>found; until [ -e over ]; do sleep 0.1; done; "
    hook += "grep SigBlk /proc/self/status >mask"
    try:
        done = scene.run(["--on-finding", hook], scene.agent(8))
    finally:
        (scene.folder / "over").touch()
    eventually(lambda: (scene.folder / "mask").exists() and (scene.folder / "mask").read_text())
    (finding,) = map(json.loads, (scene.folder / "found").read_text().splitlines())
    assert (done.returncode, finding["kind"], finding["session_id"]) == (0, "loop", scene.sessions()[0]["id"])
    assert "$(touch x)" in finding["evidence"] and not (scene.folder / "x").exists()
    assert "noise" not in done.stdout + done.stderr
    assert int((scene.folder / "mask").read_text().split()[1], 16) == 0


def test_a_hook_that_fails_is_reported_after_the_command(scene):
    done = scene.run(
        ["--on-finding", "no-such-program"], ["sh", "-c", '"$@"; echo last >&2', "sh", *scene.agent(12)]
    )
    assert done.stderr.startswith("last\n") and "--on-finding ended with status 127" in done.stderr


def test_watch_takes_tags_and_starts_the_hook_and_show_follows_the_findings(scene):
    require_ebpf()
    found, shown = scene.folder / "found", scene.folder / "shown"
    command = list(map(str, ["sh", "-c", 'read _; "$@"', "sh", *scene.agent(ENDLESS)]))
    environment = scene.environment(WITTY_INSIGHT_TAGS="task=7")
    with (
        subprocess.Popen(command, stdin=subprocess.PIPE, env=environment, start_new_session=True) as harness,
        watching(scene.db, "--pid", harness.pid, "--on-finding", f"cat >>{found}"),
        shown.open("w") as output,
    ):
        try:
            harness.stdin.close()
            eventually(scene.sessions)
            with subprocess.Popen(
                [*WITTY_INSIGHT, "show", "--follow", "--db", scene.db], stdout=output
            ) as follower:
                try:
                    eventually(
                        lambda: (
                            "loop: test({}) was called" in shown.read_text() and " 14 " in shown.read_text()
                        )
                    )
                finally:
                    follower.send_signal(signal.SIGINT)
        finally:
            os.killpg(harness.pid, signal.SIGTERM)
    assert [json.loads(line)["kind"] for line in found.read_text().splitlines()] == ["loop"]
    assert shown.read_text().count("Finding at step") == 1
    assert scene.sessions()[0]["tags"] == {"task": "7"}
