"""Each kind, planted; and beside it what comes close and must stay quiet."""

import pytest

from tests.support.dialogue import SECOND, START_NS, Agent, Wire, stored, tokens
from witty_insight.model.exchange import Exit
from witty_insight.pipeline.ingest import Ingest
from witty_insight.query import open_store

SUMMARY = "The user wants the codename, and the notes gave blue-heron-41."
TASK = "Read the notes and report."


@pytest.fixture
def agent():
    agent = Agent(Wire(), tools=("read", "grep"), pid=1).user("Q")
    # $2 a million tokens in, $0.50 from the cache, $8 out.
    agent.model = "gpt-4.1"
    return agent


def found(agent, exits=()):
    with stored(agent.wire.exchanges, exits) as store:
        return store.findings()


def kinds(agent, exits=()):
    return [(one.kind, one.step_id) for one in found(agent, exits)]


@pytest.mark.parametrize(
    "result",
    [
        "Error: no such file",
        "FileNotFoundError: [Errno 2] a.txt",
        "Traceback (most recent call last):\n  File",
        "Exit code 2\nmake: *** No rule",
        "Output: " + "x\n" * 500 + "Exit Code: 1\nSignal: 0",
        '{\n  "returncode": -9,\n  "output": ""\n}',
        '{"error": "no such order"}',
        "bash: line 1: foo: command not found\n",
    ],
)
def test_tool_error(agent, result):
    (one,) = found(agent.read("a", result).reply("Sorry"))
    assert (one.kind, one.step_id, one.summary) == ("tool_error", 3, 'read({"path":"a"}) failed')
    assert one.evidence.startswith(result.split()[0])


@pytest.mark.parametrize(
    "result",
    [
        "class ParseError(Exception):\n    pass",
        "Errors are handled in errors.py",
        "Output: Error: this is in the log\nError: (none)\nExit Code: 0",
        "log\n" * 200 + "Exit code 1\n" + "log\n" * 200,
        '{"error": null, "data": 1}',
    ],
)
def test_a_result_that_only_speaks_of_errors_is_none(agent, result):
    assert kinds(agent.read("a", result).reply("Done")) == []


def test_a_result_that_the_agent_marks_as_an_error_is_one():
    wire = Wire()
    call = {"type": "tool_use", "id": "toolu_1", "name": "read", "input": {}}
    result = {"type": "tool_result", "tool_use_id": "toolu_1", "content": "Nothing", "is_error": True}
    history = [{"role": "user", "content": "Q"}]
    for content in ([call], [{"type": "text", "text": "Sorry"}]):
        reply = {"type": "message", "content": content, "stop_reason": "end_turn"}
        wire.send({"model": "m", "messages": history}, reply, path="/v1/messages")
        history += [{"role": "assistant", "content": content}, {"role": "user", "content": [result]}]
    assert kinds(Agent(wire)) == [("tool_error", 2)]


def test_loop(agent):
    for _ in range(4):
        agent.read("a", "same")
    (one,) = found(agent.reply("Done"))
    assert (one.kind, one.step_id, one.lost_tokens) == ("loop", 5, 330)
    assert one.lost_cost_usd == pytest.approx(3 * (100 * 2 + 10 * 8) / 1e6)
    assert "4 times" in one.summary


def test_a_cycle_of_two_calls_is_one_loop(agent):
    for name in "ababab":
        agent.read(name, name.upper())
    assert kinds(agent.reply("Done")) == [("loop", 7)]


@pytest.mark.parametrize(
    "steps",
    [
        [("a", "same"), ("a", "same")],
        [("a", "1 of 3"), ("a", "2 of 3"), ("a", "3 of 3")],
        [("a", "same"), ("b", "same"), ("c", "same")],
        [("tests", "red"), ("edit 1", "ok"), ("tests", "red"), ("edit 2", "ok"), ("tests", "red")],
    ],
)
def test_progress_is_no_loop(agent, steps):
    for path, result in steps:
        agent.read(path, result)
    assert kinds(agent.reply("Done")) == []


def test_one_call_for_each_of_three_queries_is_no_loop(agent):
    for _ in range(3):
        agent.read("a", "same").reply("Done").user("Again")
        # Words that recur at once are taken for the agent's own.
        agent.wire.now_ns += 10 * SECOND
    assert kinds(agent) == []


@pytest.mark.parametrize(("words", "expected"), [(12_000, [("oversized_input", 3)]), (7_000, [])])
def test_oversized_input(agent, words, expected):
    agent.read("big", "word " * words).read("b", "B", usage=tokens(15_000)).reply(
        "Done", usage=tokens(15_000)
    )
    assert kinds(agent) == expected
    for one in found(agent):
        assert 29_500 < one.lost_tokens < 30_000
        assert one.lost_cost_usd == pytest.approx(one.lost_tokens * 2 / 1e6, rel=0.01)
        assert one.evidence == 'read({"path":"big"})'


def test_a_timestamp_in_the_system_prompt_is_one_cache_break_that_shows_it(agent):
    for minute in range(3):
        agent.system = f"It is 10:0{minute}. You read files."
        agent.read(str(minute), "A", usage=tokens(5000, 0))
    (one,) = found(agent)
    assert (one.kind, one.step_id, one.lost_tokens) == ("cache_break", 5, 10_000)
    assert one.lost_cost_usd == pytest.approx(10_000 * 1.5 / 1e6)
    assert one.evidence.startswith('"It is 10:00. You read files." became "It is 10:01. You read files."')


def reorder_tools(agent):
    agent.tools = agent.tools[::-1]


def clear_old_result(agent):
    agent.history[2]["content"] = "[cleared]"


def wait(agent):
    agent.wire.now_ns += 900 * SECOND


def change_model(agent):
    agent.model = "gpt-4.1-mini"


@pytest.mark.parametrize(
    ("change", "cause", "evidence"),
    [
        (reorder_tools, "tool definitions", '"read, grep" became "grep, read"'),
        (clear_old_result, "earlier message", '"A" became "[cleared]"'),
        (wait, "expired", "s after the call before"),
        (change_model, "model changed", "gpt-4.1 became gpt-4.1-mini"),
    ],
)
@pytest.mark.parametrize("cached", [0, 4900])
def test_a_cache_break_names_its_cause_but_only_if_the_cache_missed(agent, change, cause, evidence, cached):
    agent.read("a", "A", usage=tokens(5000, 0)).read("b", "B", usage=tokens(5100, 4900))
    change(agent)
    breaks = found(agent.reply("Done", usage=tokens(5200, cached)))
    assert [(one.step_id, cause in one.summary, evidence in one.evidence) for one in breaks] == [
        (5, True, True)
    ] * (not cached)


def test_a_compaction_and_a_subagent_are_no_cache_breaks(agent):
    agent.read("a", "A", usage=tokens(9000, 8000)).reply(
        None, ("task", {"prompt": TASK}), usage=tokens(9100, 8900)
    )
    Agent(agent.wire, "Work.").user(TASK).reply("Found", usage=tokens(6000, 0))
    agent.result("Found").fork().user("Summarise.").reply(SUMMARY, usage=tokens(9200, 0))
    agent.history = []
    assert kinds(agent.user(SUMMARY).reply("Done", usage=tokens(5000, 0))) == []


@pytest.mark.parametrize("usage", [tokens(5000), tokens(900, 0)])
def test_a_changed_prompt_that_no_cache_could_have_held_is_no_break(agent, usage):
    agent.read("a", "A", usage=usage).system = "Changed."
    assert kinds(agent.reply("Done", usage=usage)) == []


def test_two_failures_are_errors_and_three_in_a_row_a_storm(agent):
    agent.fail().fail(500).read("a", "A")
    assert kinds(agent) == [("llm_error", 3), ("llm_error", 4)]
    agent.fail().fail().fail(529).reply("Done")
    (storm,) = [one for one in found(agent) if one.kind == "retry_storm"]
    assert (storm.step_id, storm.evidence) == (6, "Statuses: 429, 429, 529")


def test_a_reply_that_speaks_of_an_error_is_no_failed_call(agent):
    assert kinds(agent.reply("Error: rate limit exceeded means that you should wait.")) == []


@pytest.mark.parametrize(
    ("status", "message", "kind"),
    [
        (400, "This model's maximum context length is 128000 tokens.", "context_overflow"),
        (400, "prompt is too long: 210000 tokens > 200000 maximum", "context_overflow"),
        (400, "max_tokens must be at least 1", "llm_error"),
        (429, "Too many input tokens per minute", "llm_error"),
    ],
)
def test_context_overflow(agent, status, message, kind):
    assert kinds(agent.fail(status, message)) == [(kind, 3)]


@pytest.mark.parametrize(
    ("finish", "length", "expected"),
    [("length", 4096, [("truncated", 3)]), ("stop", 4096, []), ("length", 1, [])],
)
def test_truncated(agent, finish, length, expected):
    assert kinds(agent.reply("And so", finish=finish, usage={"completion_tokens": length})) == expected


@pytest.mark.parametrize(
    ("end", "summary"),
    [
        ({"signal": 11}, "The agent was killed by SIGSEGV"),
        ({"status": 1}, "The agent exited with status 1"),
        ({"status": 0}, None),
        ({"signal": 2}, None),
        ({"status": 143}, None),
    ],
)
def test_agent_crash_is_found_also_when_the_exit_comes_after_a_look(agent, tmp_path, end, summary):
    with Ingest(tmp_path / "store.db") as ingest, open_store(tmp_path / "store.db") as store:
        ingest.add(agent.read("a", "A").read("b", "B").wire.exchanges)
        assert store.findings() == []
        ingest.add([Exit(pid=1, started_ns=START_NS, at_ns=START_NS + 9 * SECOND, **end)])
        assert [(one.kind, one.step_id, one.summary) for one in store.findings()] == [
            ("agent_crash", 4, summary)
        ] * bool(summary)
