"""Real CLIs are recorded, and then replayed in a fresh home with no model in the network."""

import json
import sys
from dataclasses import replace

import pytest

from tests.live.cli_model import CliModel
from tests.live.clis import CLIS
from tests.live.effects_task import asked
from tests.live.runtimes import CLIENTS
from tests.live.stage import Stage
from tests.support.ebpf import require_ebpf
from tests.support.product import exported, steps
from tests.support.provider import Answer
from tests.support.scripted_model import Reply, ToolCall

QUERY = "Count the tins."
ANSWER = "12 tins of 龙井 🍵"


class OverloadedOnce(CliModel):
    """It fails the first request that brings a result."""

    has_failed = False

    def __call__(self, asked):
        if b"12 tins" in asked.body and not self.has_failed and not asked.transport.startswith("websocket"):
            self.has_failed = True
            error = {"type": "error", "error": {"type": "api_error", "code": 500, "message": "Overloaded."}}
            return Answer([json.dumps(error).encode()], (("content-type", "application/json"),), 500)
        return super().__call__(asked)


def shell(cli, id, command):
    return ToolCall(f"toolu_{id}", cli.shell_tool, cli.shell_arguments(command))


def script(cli, folder="."):
    reading = [shell(cli, "stock", "cat stock.txt"), shell(cli, "prices", "cat prices.txt")]
    return [
        Reply("先看.", reading),
        Reply("", [shell(cli, "copy", f"cat stock.txt > {folder}/count.txt")]),
        Reply(ANSWER),
    ]


def lay_out(stage, stock="12 tins"):
    stage.start_afresh()
    (stage.work / "stock.txt").write_text(stock)
    (stage.work / "prices.txt").write_text("7 €")


def usable(name):
    CLIS[name].version()
    words = ["claude", "--allowedTools", "Bash,Write,Edit", "-p"]
    return replace(CLIS[name], words=words) if name == "claude" else CLIS[name]


def said(session):
    return [(step["extra"]["thread"], step["message"]) for step in steps(session, "agent")]


@pytest.fixture
def stage(tmp_path):
    require_ebpf()
    return Stage(tmp_path, "ebpf")


@pytest.mark.parametrize(
    "name", ["claude", "codex-sse-rustls", "codex-websocket-rustls", "gemini", "qwen", "opencode"]
)
def test_a_replay_in_a_copy_makes_the_same_files_and_answer_and_passes_strict(stage, name):
    cli = usable(name)
    lay_out(stage)
    model = OverloadedOnce(script(cli, stage.work))
    first = cli.record(stage, QUERY, model)
    assert model.has_failed == (cli.transport == "https")
    spent = asked(first.db, "usage")

    recorded_in, stage.work = stage.work, stage.folder / "copy"
    (recorded_in / "count.txt").unlink()
    stage.work.mkdir()
    lay_out(stage)
    again = stage.replay(cli.asking(QUERY), cli.settle_in(stage), "--strict")
    assert ANSWER in again.stdout
    assert again.stdout == first.stdout
    assert (stage.work / "count.txt").read_text() == "12 tins"
    assert not (recorded_in / "count.txt").exists()
    original, replayed = exported(again.db, "session")
    assert replayed["extra"]["replay_of"] == original["session_id"]
    assert sorted(said(replayed)) == sorted(said(original))
    assert [one["failed_calls"] for one in asked(again.db, "list")] == [int(model.has_failed)] * 2
    assert asked(again.db, "usage") == spent
    assert asked(again.db, "effects", "last", "--path", "count.txt")


def test_a_changed_file_fails_strict_and_a_fork_sends_only_the_later_calls(stage):
    cli = usable("claude")
    lay_out(stage)
    (original,) = exported(cli.record(stage, QUERY, CliModel(script(cli))).db, "session")
    reading, copying, _ = (
        step["step_id"] for step in steps(original, "agent") if step["extra"]["thread"] == "main"
    )

    lay_out(stage, "11 tins")
    failed = stage.replay(cli.asking(QUERY), cli.settle_in(stage), "--strict", status=1)
    assert f"step {copying}: the result of Bash in step {reading} differed" in failed.stderr
    assert "    -12 tins\n    +11 tins\n" in failed.stderr

    lay_out(stage)
    model = CliModel([Reply("Another answer.", [], 777, 7)])
    fork = stage.replay(cli.asking(QUERY), cli.settle_in(stage), "--live-from", copying, model=model)
    assert fork.stdout.strip() == "Another answer."
    (live,) = [one for one in fork.asked if "/messages" in one.target]
    assert b"12 tins" in live.body
    spent = {row["key"]: row for row in asked(fork.db, "usage", "--by", "session")}
    assert (len(spent), spent[asked(fork.db, "list")[-1]["id"]]["prompt_tokens"]) == (2, 777)


class Delegating(CliModel):
    """Two sub-agents ask at once, so a request's own text chooses its reply."""

    def __init__(self, turns, tasks):
        super().__init__(turns)
        self.tasks = {task: iter(replies) for task, replies in tasks.items()}
        self.threads = {}

    def reply_to(self, body):
        text = json.dumps(body)
        task = next((task for task in self.tasks if task in text and "toolu_agent" not in text), None)
        task = task or next((task for task in self.tasks if f"toolu_{task.split()[1]}" in text), None)
        return next(self.tasks[task]) if task else super().reply_to(body)


def test_parallel_subagents_a_compaction_and_message_threads(stage):
    cli = usable("claude")
    cli = replace(cli, variables=cli.variables | {"CLAUDE_CODE_TETHER_LIVE": "true"})
    tasks = {
        f"Read {name} for me": [Reply("", [shell(cli, name, f"cat {name}.txt")]), Reply(f"Found the {name}.")]
        for name in ("stock", "prices")
    }
    settings = {"description": "Read", "subagent_type": "general-purpose", "run_in_background": False}
    starts = [
        ToolCall(f"toolu_agent{at}", "Agent", settings | {"prompt": task}) for at, task in enumerate(tasks)
    ]
    summary = Reply(
        "<summary>The user counts tins, and the two helpers have read the stock and prices.</summary>"
    )
    turns = [Reply("", starts), Reply("Counted."), summary, Reply(ANSWER)]
    queries = [QUERY, "/compact", "And again?"]
    command = [sys.executable, CLIENTS / "claude_queries.py", json.dumps(queries), *cli.command()]
    lay_out(stage)
    first = cli.record_command(stage, command, Delegating(turns, tasks))
    assert any(b'"continue"' in one.body for one in first.asked)

    lay_out(stage)
    again = stage.replay(command, cli.settle_in(stage), "--strict")
    assert again.stdout == first.stdout
    assert ANSWER in again.stdout
    original, replayed = exported(again.db, "session")
    assert sorted(said(replayed)) == sorted(said(original))
    assert [thread for thread, _ in said(replayed)].count("subagent") == 4
    assert any(step["extra"].get("compacted") for step in replayed["steps"])
    refused = stage.replay(command, cli.settle_in(stage), "--live-from", 6, status=1)
    assert (refused.stdout, "leaves its history with the provider" in refused.stderr) == ("", True)
