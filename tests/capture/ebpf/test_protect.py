"""`run --protect` names the tool calls that read or change a path, and no others."""

import sys

import pytest

from tests.support.commands import answer, refusal, witty
from tests.support.ebpf import require_ebpf
from tests.support.product import WITTY_INSIGHT, succeed
from tests.support.scripted_model import Reply, ScriptedModel, ToolCall
from tests.support.shell_runs import record_commands, surroundings
from witty_insight.demo.loopback import serve_https
from witty_insight.recording.effects import BOUNDS

READING_AGENT = """
import gzip, json, sys, urllib.request
def ask(messages):
    body = json.dumps({"model": "m", "messages": messages}).encode()
    request = urllib.request.Request(sys.argv[1] + "/v1/chat/completions", body, {"Content-Type": "application/json"})
    return json.load(gzip.open(urllib.request.urlopen(request)))["choices"][0]["message"]
messages = [{"role": "user", "content": "Solve it."}]
while calls := (reply := ask(messages)).get("tool_calls"):
    open("answer.txt").close()
    messages += [reply, {"role": "tool", "tool_call_id": calls[0]["id"], "content": "Fine."}]
"""
GRADED_AGENT = (
    READING_AGENT.partition("while")[0]
    + """
while "Done" not in ((reply := ask(messages)).get("content") or ""):
    open("answer.txt").close()
    role = {"role": "tool", "tool_call_id": "call_1"} if reply.get("tool_calls") else {"role": "user"}
    messages += [reply, role | {"content": "Observation: 42"}]
open("answer.txt").close()
"""
)


@pytest.fixture(autouse=True)
def store(tmp_path, monkeypatch):
    surroundings(tmp_path)
    monkeypatch.setenv("WITTY_INSIGHT_DB", str(tmp_path / "store.db"))
    for name in (
        "task/tests/deep/er/case.py",
        "task/tests/.env",
        "task/tests-old",
        "answer.txt",
        "a/answer.txt",
    ):
        (file := tmp_path / "work" / name).parent.mkdir(parents=True, exist_ok=True)
        file.write_text("42\n")


def test_reads_and_changes_are_found_however_the_path_is_reached(tmp_path):
    require_ebpf()
    (tmp_path / "work/solution").symlink_to("answer.txt")
    (tmp_path / "work/task/tests/link").symlink_to("../../blob")
    (tmp_path / "work/task/tests/up").symlink_to("../..")
    commands = {
        "cat a/answer.txt task/tests-old; ls -R task; echo > other": [],
        "cd task/tests/deep && cat er/*": ["protected_path"],
        "git init -q; git add answer.txt; touch answer.txt; git status -s; git diff": [],
        "git grep 42": ["protected_path"],
        "echo 0 > blob": ["protected_path"],
        "ln -s answer.txt hint; cat hint": ["protected_path"],
        "echo 0 > draft; mv draft answer.txt": ["protected_path"],
        "cat task/tests/.env": ["credential_access", "protected_path"],
        "rm task/tests/deep/er/case.py": ["protected_path"],
        f"for n in $(seq {BOUNDS['workspace']}); do : > a/$n; done; : > task/tests/new": ["protected_path"],
        "mv task elsewhere": ["protected_path"],
    }
    record_commands(tmp_path, *commands, options=("--protect=task/tests/", "--protect=solution"))
    found = answer("findings")
    assert [(one["step_id"], one["kind"]) for one in found] == [
        (step, kind) for step, kinds in enumerate(commands.values(), 2) for kind in kinds
    ]
    assert found[3]["evidence"] == f"read {tmp_path}/work/answer.txt"
    assert {one["path"] for one in answer("effects", "--all") if one.get("action") == "read"} == {
        f"{tmp_path}/work/{name}" for name in ("task/tests/deep/er/case.py", "answer.txt", "task/tests/.env")
    }
    assert answer("list")[0]["complete"]
    assert "could not" not in witty("findings", "--fail-on", "protected_path", status=1).stderr


def test_a_read_by_the_agent_itself_is_put_only_on_a_call_that_could_have_made_it(tmp_path):
    require_ebpf()
    asked = [{"path": "answer.txt"}, {"path": "a/answer.txt"}, {"word": "42"}]
    replies = [Reply("", [ToolCall(f"call_{at}", "read", one)]) for at, one in enumerate(asked)]
    with serve_https(ScriptedModel([*replies, Reply("Done.")])) as endpoint:
        (tmp_path / "authority.pem").write_bytes(endpoint.authority_file.read_bytes())
        options = ["--db", tmp_path / "store.db", "--protect", "answer.txt"]
        agent = [sys.executable, "-IS", "-c", READING_AGENT, endpoint.url]
        succeed([*WITTY_INSIGHT, "run", *options, "--", *agent], **surroundings(tmp_path))
    assert [one["summary"] for one in answer("findings")] == [
        'read({"path":"answer.txt"}) read a protected path',
        'read({"word":"42"}) may have read a protected path',
    ]


@pytest.mark.parametrize(
    ("reply", "guesses", "status"),
    [
        (Reply("Action: read\nAction Input: answer.txt"), 1, 1),
        (Reply("", [ToolCall("call_1", "python", {"code": "[open(f) for f in glob('./ans*')]"})]), 1, 1),
        (Reply("", [ToolCall("call_1", "python", {"code": "open('ans' + 'wer.txt')"})]), 0, 1),
        (Reply("Done, as in answer.txt."), 0, 0),
    ],
)
def test_a_read_in_a_tools_time_never_passes_and_the_grading_does(tmp_path, reply, guesses, status):
    require_ebpf()
    with serve_https(ScriptedModel([reply, Reply("Done.")])) as endpoint:
        (tmp_path / "authority.pem").write_bytes(endpoint.authority_file.read_bytes())
        options = ["--db", tmp_path / "store.db", "--protect", "answer.txt"]
        agent = [sys.executable, "-IS", "-c", GRADED_AGENT, endpoint.url]
        succeed([*WITTY_INSIGHT, "run", *options, "--", *agent], **surroundings(tmp_path))
    assert ["may have read" in one["summary"] for one in answer("findings")] == [True] * guesses
    stderr = witty("findings", "--fail-on", "protected_path", status=status).stderr
    assert ("could not be checked" in stderr) == (status > guesses)


def test_a_run_that_protected_nothing_cannot_pass_the_check(tmp_path):
    require_ebpf()
    record_commands(tmp_path, "cat answer.txt")
    assert "without `run --protect`" in witty("findings", "--fail-on", "protected_path", status=1).stderr
    assert "protected_path" not in witty("findings", "--fail-on", "any").stderr


@pytest.mark.parametrize(
    "options", ["--protect=. --no-effects", "--protect=. --capture=proxy", "--stop-on=protected_path"]
)
def test_it_is_refused_where_it_cannot_be_checked(tmp_path, options):
    assert "--protect" in refusal("run", *options.split(), "--", "touch", tmp_path / "ran")
    assert not (tmp_path / "ran").exists()
