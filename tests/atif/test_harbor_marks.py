"""Trajectories in the shapes that the converters of Harbor 0.26.0 write."""

import json

import pytest

from tests.support.commands import answer, document, witty
from tests.support.stories import write
from witty_insight.atif.imported_steps import failed_tool_calls, metrics_of

HOURLY = {"cache_creation_input_tokens": 100_000, "cache_creation": {"ephemeral_1h_input_tokens": 100_000}}


def imported(folder, steps, **more):
    steps = [
        step | {"step_id": at, "timestamp": f"2026-12-14T09:00:{at:02}Z"} for at, step in enumerate(steps, 1)
    ]
    agent = {"name": "claude-code", "version": "2.1.300", "model_name": "claude-sonnet-4-5"}
    witty(
        "import",
        write(folder / "t.json", {"schema_version": "ATIF-v1.7", "agent": agent, "steps": steps, **more}),
    )
    return steps


def said(source, message, agent_id=None, **more):
    extra = {"is_sidechain": agent_id is not None} | ({"agent_id": agent_id} if agent_id else {})
    return {"source": source, "message": message, "extra": extra, **more}


def reply(prompt, **metrics):
    return said("agent", "Done", metrics={"prompt_tokens": prompt, "completion_tokens": 0} | metrics)


@pytest.mark.parametrize("names", [("a1", "a2"), ("", "")])
def test_each_sidechain_is_a_sub_agent(tmp_path, names):
    sides = [
        [said("user", f"Task {at}", name), said("agent", f"Report {at}", name)]
        for at, name in enumerate(names)
    ]
    laid = [sides[0][0], sides[1][0], sides[0][1], sides[1][1]] if names[0] else [*sides[0], *sides[1]]
    steps = imported(tmp_path, [said("user", "Go"), said("agent", "Asking"), *laid, said("agent", "Done")])
    assert len(answer("list", "traces")) == 1
    assert [one["thread"] for one in answer("list", "conversations")] == ["main", "subagent", "subagent"]
    lines = map(json.loads, witty("export", "last", "--format", "chat").stdout.splitlines())
    assert [[message["content"] for message in line["messages"]] for line in lines] == [
        ["Go", "Asking", "Done"],
        ["Task 0", "Report 0"],
        ["Task 1", "Report 1"],
    ]
    assert document("session", "last", "--atif-version", "1.7")["steps"] == steps


@pytest.mark.parametrize(
    ("replies", "totals", "costs"),
    [
        ([reply(1000), reply(3000)], {"total_cost_usd": 1}, [0.25, 0.75]),
        ([reply(1000, cost_usd=0.3), reply(3000, cost_usd=0.1)], {"total_cost_usd": 1}, [0.75, 0.25]),
        ([reply(1000, cost_usd=0.3), reply(3000)], {"total_cost_usd": 0.3}, [0.3, 0.009]),
        ([reply(1000), reply(3000)], {"total_cost_usd": 0}, [0.003, 0.009]),
        (
            [reply(100_000, cost_usd=0.375, extra=HOURLY | {"cost_source": "litellm_estimate"}), reply(0)],
            {"total_cost_usd": 0.375, "extra": {"cost_source": "litellm_estimate"}},
            [0.6, 0],
        ),
    ],
)
def test_a_stated_bill_counts_and_a_wrong_estimate_does_not(tmp_path, replies, totals, costs):
    imported(
        tmp_path, [said("user", "One"), replies[0], said("user", "Two"), replies[1]], final_metrics=totals
    )
    assert [trace["cost_usd"] for trace in answer("list", "traces")] == pytest.approx(costs)
    assert answer("usage")[0]["cost_usd"] == pytest.approx(sum(costs))


@pytest.mark.parametrize(
    "extra",
    [
        {"cache_write_input_tokens": 7, "reasoning_output_tokens": 3},
        {"input_cache_creation": 7, "thoughts_tokens": 3},
        {"cacheWriteTokens": 7, "completion_tokens_details": {"reasoning_tokens": 3}},
    ],
)
def test_each_name_for_cache_writes_and_reasoning(extra):
    expected = {"cache_write_tokens": 7, "reasoning_tokens": 3}
    assert metrics_of({"extra": extra})["extra"] == expected
    assert (
        metrics_of({"extra": {"total_cache_write_input_tokens": 7, "total_reasoning_tokens": 3}}, "total_")[
            "extra"
        ]
        == expected
    )


def test_a_part_that_is_more_than_its_whole_is_added_to_it():
    extra = {"cache_write_tokens": 900, "reasoning_tokens": 50}
    for prompt, completion in ((110, 10), (1010, 60)):
        read = metrics_of(
            {"prompt_tokens": prompt, "cached_tokens": 100, "completion_tokens": completion, "extra": extra}
        )
        assert (read["prompt_tokens"], read["completion_tokens"]) == (1010, 60)


def test_each_mark_of_a_failed_tool():
    marks = [
        {"tool_result_is_error": True},
        {"status": "error"},
        {"error": "No such file"},
        {"tool_result_is_error": False},
        {"status": "success"},
    ]
    results = [{"source_call_id": str(at), "extra": extra} for at, extra in enumerate(marks)]
    assert failed_tool_calls({"observation": {"results": results}}) == ["0", "1", "2"]
