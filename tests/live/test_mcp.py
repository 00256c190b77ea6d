"""A recorded Claude Code reads its earlier session through the MCP server."""

import json

from tests.live.cli_model import CliModel
from tests.live.clis import CLIS
from tests.support.product import WITTY_INSIGHT
from tests.support.scripted_model import Reply, ToolCall


def test_last_is_not_the_session_that_asks(stage):
    cli = CLIS["claude"]
    cli.version()
    cli.record(stage, "Remember the code 4711.", CliModel([Reply("It is noted.", [], 100, 5)]))
    stage.authority.parent.rename(stage.folder / "used")
    server = {
        "command": WITTY_INSIGHT[0],
        "args": [*WITTY_INSIGHT[1:], "mcp", "--db", str(stage.folder / "store.db")],
    }
    settings = [
        "--mcp-config",
        json.dumps({"mcpServers": {"past": server}}),
        "--allowedTools",
        "mcp__past",
        "Bash",
    ]
    calls = [
        # By the end of this, the asking session is in the store.
        ToolCall("toolu_wait", "Bash", {"command": "sleep 1.5"}),
        ToolCall("toolu_list", "mcp__past__list", {}),
        ToolCall("toolu_show", "mcp__past__show", {"id": "last"}),
    ]
    model = CliModel([*(Reply("", [call], 200, 5) for call in calls), Reply("It was 4711.", [], 300, 5)])
    command = [cli.command()[0], *settings, "-p", "What was the code?"]
    stage.record(command, model, cli.settle_in(stage) | {"ENABLE_TOOL_SEARCH": "false"})
    assert '"is_yours":true' in model.results["toolu_list"]
    assert (
        "Remember the code 4711." in (shown := model.results["toolu_show"])
        and "What was the code?" not in shown
    )
