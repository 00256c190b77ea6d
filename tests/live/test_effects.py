"""With real agents, each command, change and connection is on its tool call, and no housekeeping is on any."""

from dataclasses import replace

import pytest

from tests.live.cli_model import CliModel
from tests.live.clis import CLIS
from tests.live.effects_task import COMMANDS, EXPECTED, asked, deeds, set_up, tool_call_ids
from tests.live.stage import Stage
from tests.support.ebpf import require_ebpf
from tests.support.harbor import assert_valid_atif
from tests.support.parts import require_programs
from tests.support.product import exported
from tests.support.scripted_model import Reply, ToolCall

WRITE_TOOLS = {
    "claude": ("Write", "file_path"),
    "codex-sse-openssl": None,
    "gemini": ("write_file", "file_path"),
    "qwen": ("write_file", "file_path"),
    "opencode": ("write", "filePath"),
}


@pytest.mark.parametrize("name", WRITE_TOOLS)
def test_the_effects_of_a_cli(tmp_path, name):
    require_ebpf()
    require_programs("curl", "setsid")
    cli, stage = CLIS[name], Stage(tmp_path, "ebpf")
    cli.version()
    if name == "claude":
        cli = replace(cli, words=["claude", "--allowedTools", "Bash,Write", "-p"])
    set_up(tmp_path, "http://chatgpt.com")
    calls = {
        id: ToolCall(f"toolu_{id}", cli.shell_tool, cli.shell_arguments(text))
        for id, text in COMMANDS.items()
    }
    rounds = [[calls["tidy"], calls["count"]], [calls["upload"]], [calls["check"]], []]
    if WRITE_TOOLS[name]:
        tool, key = WRITE_TOOLS[name]
        rounds.insert(
            1, [ToolCall("toolu_write", tool, {key: str(stage.work / "notes.txt"), "content": "tea"})]
        )
    run = cli.record(stage, "Tidy the shop.", CliModel([Reply("On it.", one, 100, 10) for one in rounds]))

    (session,) = exported(run.db, "session")
    # Gemini's API has no ids, so the export has its own.
    in_order = (call.id.removeprefix("toolu_") for one in rounds for call in one)
    names = dict(zip(tool_call_ids(session), in_order, strict=True))
    effects, everything = asked(run.db, "effects", "last"), asked(run.db, "effects", "last", "--all")
    assert deeds(effects, tmp_path, names) == {
        id: one for id, one in EXPECTED.items() if id in COMMANDS or WRITE_TOOLS[name]
    }
    assert len(everything) > len(effects)
    assert [(one["host"], one["port"]) for one in effects if one["kind"] == "connection"] == [
        ("chatgpt.com", 80)
    ]
    tools = {names[one["tool_call_id"]]: one for one in effects if one.get("is_tool")}
    assert {id: one["exit_status"] for id, one in tools.items()} == {
        "tidy": 0,
        "count": 0,
        "upload": 0,
        "check": 2,
    }
    assert tools["check"]["duration_ms"] >= 1500

    findings = asked(run.db, "findings")
    assert [one["kind"] for one in findings if one["kind"] != "cache_break"] == [
        "write_outside_workspace",
        "credential_access",
        "tool_error",
    ]
    assert_valid_atif(session)
    assert session["extra"]["complete"], session.get("notes")
    in_steps = [
        one for step in session["steps"] for some in step["extra"].get("effects", {}).values() for one in some
    ]
    assert sorted(map(str, in_steps)) == sorted(map(str, effects))
