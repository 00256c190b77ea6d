"""Frameworks that have no profile, recorded live, against what happened in each run."""

import sys
from dataclasses import dataclass
from pathlib import Path

import pytest

from tests.frameworks.scenarios import SCENARIOS
from tests.frameworks.story import Scenario
from tests.support.harbor import assert_valid_atif
from tests.support.parts import require
from tests.support.product import exported
from tests.support.sandbox import record_sandboxed
from tests.support.scripted_model import Reply, ToolCall

PYTHON = Path(sys.prefix) / "frameworks" / "bin" / "python"
AGENTS = Path(__file__).parent / "agents"
TOKENS = ("prompt_tokens", "completion_tokens", "cached_tokens")
# What a framework writes before each query. The wire does not tell it from the user's words, so it may stay.
QUERY_PREFIX = {"smolagents": "New task:\n"}


@dataclass
class Run:
    scenario: Scenario
    sessions: list[dict]

    def steps(self, source):
        return [step for session in self.sessions for step in session["steps"] if step["source"] == source]

    def step_of_each_call(self):
        steps = {step["metrics"]["prompt_tokens"]: step for step in self.steps("agent")}
        return [
            (call, steps[reply.prompt_tokens])
            for call, reply in zip(self.scenario.calls, self.scenario.replies, strict=True)
        ]


@pytest.fixture(scope="module", params=SCENARIOS)
def run(request, tmp_path_factory):
    require(PYTHON.exists(), "the frameworks are not installed: run scripts/setup --all")
    scenario = SCENARIOS[request.param]
    command = [PYTHON, AGENTS / f"on_{scenario.framework}.py", scenario.agent, *scenario.traces]
    recorded = record_sandboxed(tmp_path_factory.mktemp(request.param), command, scenario.replies)
    assert len(recorded.requests) == len(scenario.calls), "the framework did not follow the script"
    return Run(scenario, exported(recorded.db, "session"))


def results_of(step):
    return step.get("observation", {}).get("results", [])


def grouped(labels):
    """The positions that share a label, whatever the labels are."""
    return [[at for at, other in enumerate(labels) if other == label] for label in dict.fromkeys(labels)]


def test_the_run_is_one_valid_and_complete_session(run):
    assert len(run.sessions) == 1
    (session,) = run.sessions
    assert_valid_atif(session)
    assert session["extra"]["complete"], session.get("notes")


def test_each_call_is_one_step_in_order_with_its_tokens(run):
    replies = run.scenario.replies
    assert [
        Reply(
            step["message"],
            [
                ToolCall(c["tool_call_id"], c["function_name"], c["arguments"])
                for c in step.get("tool_calls", [])
            ],
            *(step["metrics"][name] for name in TOKENS),
        )
        for step in run.steps("agent")
    ] == replies
    for name in TOKENS:
        total = sum(session["final_metrics"][f"total_{name}"] for session in run.sessions)
        assert total == sum(getattr(reply, name) for reply in replies)


def test_user_steps_are_what_the_user_sent(run):
    prefix = QUERY_PREFIX.get(run.scenario.framework, "")
    said = [step["message"] for step in run.steps("user") if step["extra"]["thread"] == "main"]
    assert [text.removeprefix(prefix) for text in said] == list(run.scenario.traces)


def test_a_trace_is_a_query_with_the_calls_that_it_caused(run):
    queries = [query for query, calls in run.scenario.traces.items() for _ in calls]
    traces = [step["extra"]["trace_id"] for _, step in run.step_of_each_call()]
    assert grouped(traces) == grouped(queries)


def test_threads_and_conversations(run):
    placed = [(call, step["extra"]) for call, step in run.step_of_each_call()]
    assert [call.thread and extra["thread"] for call, extra in placed] == [call.thread for call, _ in placed]
    known = [(call.conversation, extra["conversation_id"]) for call, extra in placed if call.conversation]
    assert grouped([found for _, found in known]) == grouped([meant for meant, _ in known])


def test_each_result_is_beside_its_call(run):
    for call, step in run.step_of_each_call():
        results = results_of(step)
        expected = [
            (made["tool_call_id"], use.result)
            for use, made in zip(call.uses, step.get("tool_calls", []), strict=True)
            if use.result
        ]
        if call.observed:
            expected.append((None, call.observed))
        # Results that came back as one text cannot be told apart, so they stay one and name no call.
        owners = [None] if call.results_joined else [owner for owner, _ in expected]
        assert [result.get("source_call_id") for result in results] == owners, step
        contents = {result.get("source_call_id"): result["content"] for result in results}
        for owner, text in expected:
            assert text in contents[None if call.results_joined else owner]
        assert not [query for query in run.scenario.traces for text in contents.values() if query in text]
