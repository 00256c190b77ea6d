"""What the real CLIs send only once a server or a user has switched a feature on."""

import json
import sys
from dataclasses import replace

from tests.live.cli_model import CliModel
from tests.live.clis import CLIS
from tests.live.comparing import on, served, told
from tests.live.runtimes import CLIENTS
from tests.support.harbor import assert_valid_atif
from tests.support.product import WITTY_INSIGHT, exported, results, steps, succeed
from tests.support.provider import Answer
from tests.support.scripted_model import Reply, ToolCall

QUERIES = ["How much 龙井 tea is left?", "What does a tin cost?", "Is any of it ordered?"]
FILES = {"stock.txt": "龙井: 12 tins", "prices.txt": "a tin: 7 €", "orders.txt": "none open 🍵"}


class LapsingModel(CliModel):
    """It has forgotten the message thread by the time that one query comes."""

    def __init__(self, turns, late_query):
        super().__init__(turns)
        self.late_query = late_query
        self.threads = []

    def __call__(self, asked):
        if b'"thread"' not in asked.body or not (thread := json.loads(asked.body).get("thread")):
            return super().__call__(asked)
        lapsed = thread["type"] == "continue" and self.late_query.encode() in asked.body
        self.threads.append("lapsed" if lapsed else thread["type"])
        if not lapsed:
            return super().__call__(asked)
        error = {"type": "not_found_error", "message": "Gone.", "details": {"error_code": "thread_not_found"}}
        body = json.dumps({"type": "error", "error": error}).encode()
        return Answer([body], (("content-type", "application/json"),), 404)


def only_session(run):
    sessions = exported(run.db, "session")
    assert len(sessions) == 1, run.stderr
    assert_valid_atif(sessions[0])
    assert sessions[0]["extra"]["complete"], sessions[0].get("notes")
    assert len({step["extra"]["conversation_id"] for step in on("main", sessions[0]["steps"])}) == 1
    return sessions[0]


def traced(run):
    """The queries and the replies on the main thread of each trace."""
    return [
        (
            [step["message"] for step in on("main", steps(trace, "user"))],
            [told(step) for step in on("main", steps(trace, "agent"))],
        )
        for trace in exported(run.db, "trace")
    ]


def test_claude_code_with_message_threads(stage):
    claude = CLIS["claude"]
    claude.version()
    claude = replace(claude, variables=claude.variables | {"CLAUDE_CODE_TETHER_LIVE": "true"})
    for name, text in FILES.items():
        (stage.work / name).write_text(text)
    stock, prices, orders = (
        ToolCall(f"toolu_{number}", "Bash", {"command": f"cat {name}"}) for number, name in enumerate(FILES)
    )
    task = {"description": "Find the price", "prompt": "Read prices.txt, and report the price of one tin."}
    start = ToolCall(
        "toolu_agent", "Agent", task | {"subagent_type": "general-purpose", "run_in_background": False}
    )
    first = [Reply("先看 the stock.", [stock], 2100, 41), Reply("12 tins.", [], 2200, 5, 2048)]
    second = [Reply("", [start], 2300, 60, 2176), Reply("7 € each.", [], 2400, 6, 2240)]
    delegated = [Reply("", [prices], 900, 15), Reply("One tin is 7 €.", [], 950, 8, 896)]
    third = [Reply("", [orders], 2500, 17, 2368), Reply("No orders 🍵", [], 2600, 7, 2432)]
    turns = [*first, second[0], *delegated, second[1], *third]
    model = LapsingModel(turns, QUERIES[2])

    asking = [sys.executable, CLIENTS / "claude_queries.py", json.dumps(QUERIES), *claude.command()]
    run = claude.record_command(stage, asking, model)
    assert run.stdout.splitlines() == [first[-1].text, second[-1].text, third[-1].text]
    assert model.threads == [
        *("create", "continue"),
        *("continue", "create", "continue", "continue"),
        *("lapsed", "create", "continue"),
    ]

    session = only_session(run)
    assert [step["message"] for step in on("main", steps(session, "user"))] == QUERIES
    assert traced(run) == [
        ([query], list(map(served, replies)))
        for query, replies in zip(QUERIES, (first, second, third), strict=True)
    ]
    replies = steps(session, "agent")
    assert [told(step) for step in on("subagent", replies)] == list(map(served, delegated))
    assert len({step["extra"]["conversation_id"] for step in on("subagent", replies)}) == 1
    assert len(replies) == len(turns + model.side_replies)
    assert model.results.keys() == {call.id for call in (stock, start, prices, orders)}
    assert sorted(results(session)) == sorted(model.results.items())
    findings = json.loads(succeed([*WITTY_INSIGHT, "findings", "--db", run.db, "--json"]).stdout)
    assert "llm_error" not in {finding["kind"] for finding in findings}


def test_codex_with_the_reasoning_effort_changed(stage):
    # It sends the update only to its built-in provider, and only if one process takes both queries.
    words = ["codex", "app-server", "--enable", "reasoning_effort_override"]
    codex = replace(CLIS["codex-websocket-rustls"], words=words)
    codex.version()
    efforts = {QUERIES[0]: "low", QUERIES[1]: "high"}
    turns = [Reply("12 tins.", [], 2100, 5), Reply("7 € each.", [], 2200, 6, 2048)]

    asking = [sys.executable, CLIENTS / "codex_queries.py", json.dumps(efforts), *codex.command()]
    run = codex.record_command(stage, asking, CliModel(turns))
    assert run.stdout.splitlines() == ["completed", "completed"]
    (second,) = [asked for asked in run.asked if QUERIES[1].encode() in asked.body]
    query, update = json.loads(second.body)["input"]
    assert query["content"][0]["text"] == QUERIES[1]
    assert update == {"type": "configuration_update", "reasoning": {"effort": "high"}}

    session = only_session(run)
    assert [step["message"] for step in steps(session, "user")] == list(efforts)
    assert traced(run) == [([query], [served(turn)]) for query, turn in zip(efforts, turns, strict=True)]
