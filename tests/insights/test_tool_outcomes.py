"""Whether a tool failed, read from its result."""

import json
import random

import pytest

from bench.tool_errors import commands, held_out, wrappings
from bench.tool_errors.measure import mistakes
from tests.support.dialogue import Agent, Wire, documents, stored
from tests.support.parts import require_programs
from witty_insight.atif.reading import read
from witty_insight.comparing.runs import compare
from witty_insight.insights.findings.results import has_failed
from witty_insight.lineage.profile import Profiles, current_profiles
from witty_insight.model.step import Step, ToolUse

DEFAULT = Profiles().default
LOG = "Run the tests\n14 files compiled\nProcess completed with exit code 2."


def failed(result, name="shell", reply="", profile=DEFAULT, **arguments):
    step = Step(timestamp="", source="agent", thread="main", conversation="", trace="", message=reply)
    return has_failed(step, ToolUse(name, name, arguments, result), profile)


@pytest.mark.parametrize(
    "result",
    [
        "x\n" * 5000 + "(Command exited with code 2)",
        "no newline[exit 3]",
        "Command failed: ls nope\n\nStderr:\nsomething",
        "Error executing tool stock",
        "Script failed\nOutput:\n",
        "Call id: a1\nError:\nno such thing",
        "Observation: ValueError: no",
        "<tool_use_error>Not read yet</tool_use_error>",
        '<task id="1" state="error">\nIt went badly\n</task>',
        "<tool_response>\nError: no stock\n</tool_response>",
        "\x1b[31merror\x1b[0m: could not compile",
        "success=False output='x'",
        "ToolResult(output=None, error='no stock')",
        "Error: ValueError('no')\n Please try again.",
        '[{"result": "a", "success": true}, {"result": "b", "success": false}]',
        '{"success": true, "data": {"exit_code": 1}}',
        '{"exit_code": 1, "output": "cut off in the midd',
        "命令执行失败：超时",
        "退出码为 127",
        "错误：找不到文件",
    ],
)
def test_a_failure_is_read_however_it_is_put(result):
    assert failed(result)


@pytest.mark.parametrize(
    "result",
    [
        "",
        "Traceback (most recent call last):\nKeyError: 1\n[Command finished with exit code 0]",
        f"Exit code: 0\nOutput:\n{LOG}",
        f"{LOG}\nExit code: 0",
        json.dumps({"success": True, "result": LOG}),
        json.dumps({"output": LOG, "metadata": {"exit_code": 0}}),
        '{"id": 7, "status": "failed"}',
        '[{"level": "error", "message": "Error: a"}, {"level": "info", "message": "b"}]',
        '{"errors": [], "error": "", "failed": 0, "code": 200}',
        "10:00:02 worker exited with code 137",
        "def main():\n    sys.exit(1)",
        "if exit_code == 1:",
        "12\treturncode = 1",
        "cleanup\nexit 1",
        "Error handling is described below.",
        "ls: cannot access 'a': No such file or directory\ncarried on",
        "命令执行成功\n错误：0 个",
        "错误处理见第三章",
    ],
)
def test_a_mention_or_a_stated_success_is_no_failure(result):
    assert not failed(result)


@pytest.mark.parametrize(
    "content", [LOG, "ERROR: no database\nERROR: gave up", '{"a": 1, "b": 2, "ok": false}']
)
def test_what_a_file_holds_is_no_failure_to_read_it(content):
    assert failed(content, command="make")
    assert not failed(content, command="cd logs && cat ci.log | tail -n 5")
    assert not failed(content, command=["bash", "-lc", "cat ci.log"])
    assert not failed(content, "read_file", path="logs/ci.log")
    assert not failed(content, "", reply="I will look.\n```bash\ncat ci.log\n```")


@pytest.mark.parametrize(
    "result",
    ["Error: denied", "Error: the file is too large.\nAsk for a range.", "Traceback (most\nOSError: ci.log"],
)
def test_a_failure_to_read_is_one(result):
    assert failed(result, "read_file", path="logs/ci.log")


def test_no_text_breaks_the_reader():
    pieces = [
        *"{}[]()<>\"'\\:=,\n -1\0\ud800",
        "exit code",
        "error",
        "Output:",
        "A(",
        "true",
        "失败",
        "9" * 5000,
    ]
    chance = random.Random(1)
    texts = ["".join(chance.choices(pieces, k=chance.randint(1, 12))) for _ in range(3000)]
    for text in [*texts, *(piece * 20_000 for piece in pieces[:-1])]:
        assert failed(f"Exit code: 1\nOutput:\n{text}")
        assert failed(text) in (True, False)


@pytest.mark.parametrize(
    ("lines", "groups"),
    [(commands.WORKED_ON, wrappings.WORKED_ON), (held_out.COMMANDS, held_out.WRAPPINGS)],
    ids=["worked on", "held out"],
)
def test_real_commands_are_judged_by_their_exit_status(lines, groups):
    """The limits leave room for the wording of other versions of the programs."""
    require_programs("bash", "curl", "gcc", "git", "node")
    runs = commands.run_all(lines)
    for states, most_missed, most_false in (
        ("always", 0.02, 0.02),
        ("on failure", 0.04, 0.15),
        ("never", 0.45, 0.2),
    ):
        found = mistakes(runs, groups[states])
        assert len(found.missed) <= most_missed * found.failures, found.missed
        assert len(found.false_alarms) <= most_false * found.successes, found.false_alarms


def test_a_profile_adds_its_agents_wording(tmp_path, monkeypatch):
    monkeypatch.setenv("WITTY_INSIGHT_PROFILES", str(tmp_path))
    assert not failed("No luck.", profile=current_profiles().named("desk"))
    (tmp_path / "desk.toml").write_text(
        'name = "desk"\nrecognise = [{ from = "header.x-desk" }]\nfailures = ["^No luck"]\n'
    )
    for headers, kinds in (({"x-desk": "1"}, ["tool_error"]), (None, [])):
        agent = Agent(Wire(), headers=headers).user("Q").read("a", "No luck.").reply("Sorry")
        with stored(agent.wire.exchanges) as store:
            assert [one.kind for one in store.findings()] == kinds


@pytest.mark.parametrize(("name", "diverges"), [("codex", False), ("another", True)])
def test_noise_goes_by_the_name_of_the_documents_agent(name, diverges):
    agents = [Agent(Wire()).user("Q").read("a", f"Chunk ID: {id}\nA").reply("Done") for id in "12"]
    runs = [read(documents(agent.wire.exchanges)[0]) for agent in agents]
    for run in runs:
        run.agent = name
    assert bool(compare(*runs).first_divergence) == diverges
