"""show, usage, findings, search and compare."""

import csv
import io
import json
import os
import signal
import subprocess

import pytest

from tests.cli.test_commands import refusal, witty
from tests.support.dialogue import Agent, Wire
from tests.support.product import WITTY_INSIGHT
from witty_insight.pipeline.ingest import Ingest

TASK = "Read the notes and report."
ESCAPES = "\x1b]0;x\x07\x9b2J\r\u202e"


@pytest.fixture
def ingest(tmp_path, monkeypatch):
    monkeypatch.setenv("WITTY_INSIGHT_DB", str(tmp_path / "store.db"))
    with Ingest(tmp_path / "store.db") as opened:
        yield opened


@pytest.fixture
def recorded(ingest):
    wire = Wire()
    main = Agent(wire).user("Q").reply("On it", ("task", {"prompt": TASK}))
    Agent(wire, "Work.").user(TASK).read("a", "Error: gone").reply("Nothing")
    main.result("Nothing").reply("Done")
    ingest.add(wire.exchanges)


def test_show_indents_a_subagent_and_puts_each_result_by_its_call(recorded):
    assert [line for line in witty("show", "last").stdout.splitlines()[1:] if line.strip("│ ")] == [
        "unknown, m-1, 4 calls, 400 in, 40 out",
        "  1 system prompt You read files.",
        "  2 user",
        "    Q",
        "  3 m-1 (100 in, 10 out, 500 ms)",
        "    On it",
        f'    → task {{"prompt":"{TASK}"}}',
        "    ← task result Nothing",
        "│     4 subagent system prompt Work.",
        "│     5 subagent task",
        f"│       {TASK}",
        "│     6 subagent m-1 (100 in, 10 out, 500 ms)",
        '│       → read {"path":"a"}',
        "│       ✗ read error Error: gone",
        "│     7 subagent m-1 (100 in, 10 out, 500 ms)",
        "│       Nothing",
        "  8 m-1 (100 in, 10 out, 500 ms)",
        "    Done",
    ]


def test_follow_prints_only_what_is_new(ingest):
    agent = Agent(Wire()).user("Q").reply(None, ("read", {"path": "a"}))
    ingest.add(agent.wire.exchanges)
    command = [*WITTY_INSIGHT, "show", "last", "--follow"]
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True, env=os.environ
    ) as shown:
        try:
            assert "following" in shown.stderr.readline()
            ingest.add(agent.result("A").reply("Done").wire.exchanges)
            lines = [line.strip() for line in iter(shown.stdout.readline, "    Done\n")]
            shown.send_signal(signal.SIGINT)
            assert shown.wait(30) == 0
        finally:
            shown.kill()
    assert lines[-4:] == ['→ read {"path":"a"}', "← read result A", "", "4 m-1 (100 in, 10 out, 500 ms)"]
    assert lines.count("Q") == 1


def test_fail_on_is_a_check(recorded):
    (one,) = json.loads(witty("findings", "--json").stdout)
    assert (one["kind"], one["step_id"]) == ("tool_error", 6)
    witty("findings", "last", "--fail-on", "loop")
    witty("findings", "--fail-on", "loop", "--fail-on", "tool_error", status=1)
    witty("findings", "--fail-on", "any", "--kind", "loop", status=1)
    assert json.loads(witty("findings", one["conversation_id"][:9], "--json").stdout) == [one]


QUESTIONS = [("list",), ("usage",), ("findings",), ("search", "x")]


@pytest.mark.parametrize("words", QUESTIONS)
def test_an_empty_store_says_how_to_record(words):
    result = witty(*words, "--json")
    assert (json.loads(result.stdout), "witty-insight run" in result.stderr) == ([], True)


def test_an_empty_store_passes_no_check_and_has_nothing_to_show():
    for words in (("findings", "--fail-on", "loop"), ("show", "last"), ("compare", "a", "b")):
        assert "witty-insight run" in refusal(*words)


@pytest.mark.parametrize(
    "words",
    [
        *QUESTIONS,
        ("show", "last", "--full"),
        ("show", "last", "--format", "markdown"),
        ("usage", "last"),
        ("usage", "last", "--csv"),
        ("usage", "--by", "tool"),
        ("compare", "last", "last"),
        ("findings", "--json"),
    ],
)
def test_recorded_escape_sequences_never_reach_the_terminal(ingest, words):
    agent = Agent(Wire(), f"x{ESCAPES}", tools=(ESCAPES,)).user(f"x{ESCAPES}")
    agent.model = ESCAPES
    agent.reply(ESCAPES, (ESCAPES, {ESCAPES: ESCAPES})).result(f"Error: {ESCAPES}").fail(500, ESCAPES).reply(
        "A"
    )
    ingest.add(agent.wire.exchanges)
    done = subprocess.run([*WITTY_INSIGHT, *words], capture_output=True, check=True)
    output = done.stdout.decode()
    assert "2J" in output
    assert not set(output) & set("\x1b\x07\x9b\r" + "\u202e" * ("--json" not in words))


def test_recorded_text_is_no_formula_in_csv(ingest):
    wire = Wire()
    names = ["=1+1", "@SUM(A1)", " -2", "a;=3", 'plain, "name"']
    Agent(wire).user("Q").reply(None, *((name, {}) for name in names))
    ingest.add(wire.exchanges)
    rows = list(csv.DictReader(io.StringIO(witty("usage", "--by", "tool", "--csv").stdout)))
    assert sorted(row["tool"] for row in rows) == ["' -2", "'=1+1", "'@SUM(A1)", "a;'=3", 'plain, "name"']
    assert {(row["calls"], row["cost_usd"]) for row in rows} == {("1", "")}


def test_csv_is_utf8_in_an_ascii_locale(ingest):
    ingest.add(Agent(Wire()).user("Q").reply(None, ("读", {})).wire.exchanges)
    ascii_only = os.environ | {"LC_ALL": "C", "PYTHONCOERCECLOCALE": "0", "PYTHONUTF8": "0"}
    command = [*WITTY_INSIGHT, "usage", "--by", "tool", "--csv"]
    assert "读," in subprocess.run(command, env=ascii_only, capture_output=True, check=True).stdout.decode()


def test_a_search_for_what_looks_like_an_option(ingest):
    ingest.add(Agent(Wire()).user("git push --force").reply("No").wire.exchanges)
    assert [hit["step_id"] for hit in json.loads(witty("search", "--force", "--json").stdout)] == [2]


@pytest.mark.parametrize(
    "words",
    [
        ("list", "--since", "soon"),
        ("search", " "),
        ("findings", "--fail-on", "x"),
        ("show", "last", "--max-chars", "900"),
    ],
)
def test_wrong_usage_is_status_2(words):
    assert "Usage:" in witty(*words, status=2).stderr
