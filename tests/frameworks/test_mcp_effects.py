"""The effects of tools that a long-lived MCP server runs are on their calls."""

from tests.frameworks.test_frameworks import AGENTS, PYTHON
from tests.live.effects_task import COMMANDS, EXPECTED, asked, deeds, set_up
from tests.support.parts import require, require_programs
from tests.support.sandbox import record_sandboxed
from tests.support.scripted_model import Reply, ToolCall


def test_the_effects_of_an_agent_with_an_mcp_server(tmp_path):
    require(PYTHON.exists(), "the frameworks are not installed: run scripts/setup --all")
    require_programs("curl", "setsid")
    set_up(tmp_path, "http://localhost:9")
    calls = {id: ToolCall(id, "shell", {"command": text}) for id, text in COMMANDS.items()}
    rounds = [
        [calls["tidy"], calls["count"]],
        [ToolCall("write", "write", {"path": "notes.txt", "content": "tea"})],
        [ToolCall("stock", "take_stock", {})],
        [calls["upload"]],
        [calls["check"]],
        [],
    ]
    run = record_sandboxed(
        tmp_path, [PYTHON, AGENTS / "with_mcp.py"], [Reply("On it.", one) for one in rounds]
    )
    effects = asked(run.db, "effects")
    names = {call.id: call.id for one in rounds for call in one}
    assert deeds(effects, tmp_path, names) == EXPECTED | {"stock": {"created work/ledger.txt"}}
    assert [one["linked_by"] for one in effects if one["tool_call_id"] in ("write", "stock")] == [
        "path",
        "time",
    ]
