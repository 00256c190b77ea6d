"""`findings --by kind`, and `tag` with filters, which gives it the scores."""

import json

import pytest

from tests.support.commands import answer, refusal, witty
from tests.support.dialogue import Agent, Wire
from tests.support.fleet import record
from witty_insight.insights.findings.causes import cause_of

TRACEBACK = 'Traceback (most recent call last):\n  File "/a/b.py", line 7, in f\n    g(x)\nKeyError: 12\n'


@pytest.mark.parametrize(
    ("result", "cause"),
    [
        ("cat: src/a1.py: No such file or directory\nExit code: 1", "cat: PATH: No such file or directory"),
        ("Exit code 127\nbash: line 3: rg: command not found", "bash: line N: rg: command not found"),
        ("Error: notes.md was not found", "Error: PATH was not found"),
        (
            "Error: job 3f9a1c2e-77b0-4c1d-9e55-0a1b2c3d4e5f timed out after 1.5s",
            "Error: job N timed out after Ns",
        ),
        ("log\n" * 9000 + TRACEBACK + "Process exited with code 1", "KeyError: N"),
        (json.dumps({"output": TRACEBACK, "metadata": {"exit_code": 1}}), "KeyError: N"),
        ("E   AssertionError: 3 != 4\n=== 1 failed in 0.2s ===", "AssertionError: N != N"),
        ("json.decoder.JSONDecodeError: Extra data", "json.decoder.JSONDecodeError: Extra data"),
        ("<tool_use_error>The text was not found.</tool_use_error>", "The text was not found."),
        (
            "ls: cannot access 'nope': No such file or directory",
            "ls: cannot access 'PATH': No such file or directory",
        ),
        ("Output: make: *** Stop.\nError: (none)\nExit Code: 2", "make: *** Stop."),
        ("Script error:\nThe patch does not fit", "The patch does not fit"),
        ("Exit code 2", "Exit code N"),
        ("", ""),
    ],
    ids=lambda text: text[:30],
)
def test_an_error_is_reduced_to_its_line_without_numbers_and_paths(result, cause):
    assert cause_of(result) == cause


@pytest.fixture
def runs():
    wire = Wire()
    results = [["Error: no a/1.txt", "Error: no b/2.txt"], ["Error: no c/3.txt"], ["Error: denied"], [], []]
    for number, errors in enumerate(results):
        agent = Agent(wire, wire.new_id("system"), body={"metadata": {"run": number}}).user(
            wire.new_id("query")
        )
        for at, error in enumerate(errors):
            agent.read(str(at), error)
        agent.reply("Done")
    record(wire.exchanges)
    return [one["id"] for one in answer("list")]


def test_a_group_has_its_share_of_runs_and_the_mean_score_with_and_without_it(runs):
    assert witty("tag", "--tag", "run<=3", "reward=1").stdout.split() == runs[:4]
    witty("tag", "--tag", "run=0", "Reward=0")
    groups = answer("findings", "--by", "kind")
    assert [(one["tool"], one["cause"], one["findings"], one["share"]) for one in groups] == [
        ("read", "Error: no PATH", 3, 0.4),
        ("read", "Error: denied", 1, 0.2),
    ]
    assert groups[0]["scores"] == {"reward": {"with_finding": 0.5, "without_finding": 1}}
    assert groups[0]["example"] == answer("findings")[0]
    (only,) = answer("findings", runs[2], "--by", "kind")
    assert (only["share"], only["scores"]["reward"]["without_finding"]) == (1, None)
    assert answer("findings", "--by", "kind", "--kind", "loop") == []


def test_tag_changes_nothing_unless_it_is_clear_which_sessions_are_meant(runs):
    assert "nothing was tagged" in refusal("tag", "--tag", "run=9", "reward=1")
    for words in (["--tag", "run=0"], ["last", "--tag", "run=0", "reward=1"], ["--remove", "run"], []):
        witty("tag", *words, status=2)
    witty("tag", "--tag", "run>=1", "--remove", "run")
    assert [one.get("tags") or {} for one in answer("list")] == [{"run": "0"}, {}, {}, {}, {}]
