"""One recording, replayed by each runtime over each transport that it has, is the trajectory of its import."""

import json
import sys

import pytest

from tests.live.recording import CALLS, HEADERS, HOST, LEDGER, PATH, ROUNDS, as_har
from tests.live.runtimes import CLIENTS, RUNTIMES, runtime, write_plan
from tests.support.codings import encoded
from tests.support.harbor import assert_valid_atif
from tests.support.product import WITTY_INSIGHT, exported, recording, results, steps, stored_bytes, succeed
from tests.support.provider import PROXY_URL, Answer
from tests.support.scripted_streams import as_messages

# Each with its scheme, and what the provider must say that it was.
TRANSPORTS = {
    "http": ("http", "http"),
    "https": ("https", "https"),
    "h2": ("https", "h2"),
    "websocket": ("wss", "websocket+deflate"),
    "encodings": ("https", "https"),
    "proxy": ("https", "proxy"),
}
PAIRS = [
    (name, transport)
    for name in RUNTIMES
    for transport in TRANSPORTS
    if not (name.startswith("curl") and transport == "websocket")
]
# These clients' libraries do not look at HTTPS_PROXY.
PAST_ANY_PROXY = {
    ("node", "h2"),
    ("bun", "h2"),
    ("node", "websocket"),
    ("bun", "websocket"),
    ("go", "websocket"),
}
CASES = [("ebpf", *pair) for pair in PAIRS] + [
    ("proxy", *pair) for pair in PAIRS if pair not in PAST_ANY_PROXY
]
# One for each call: the coding of both its bodies, and whether the response's is ever closed.
CODINGS = [(coding, close) for close in (True, False) for coding in ("gzip", "deflate", "br", "zstd")]
NO_CALL = b"a note that is for no model"
OF_THE_RUN = {
    "project",
    "timestamp",
    "port",
    "duration_ms",
    "time_to_first_token_ms",
    "pid",
    "processes",
    "recorded_through",
}
IDS = {"session_id", "conversation_id", "trace_id", "call_id", "origin_call_id"}


def plan(folder, transport, origin=None):
    origin = origin or f"{TRANSPORTS[transport][0]}://{HOST}"

    def request(call):
        fields = call.request | ({"type": "response.create"} if transport == "websocket" else {})
        body, headers = json.dumps(fields, ensure_ascii=False).encode(), HEADERS
        if transport == "encodings":
            coding, _ = CODINGS[CALLS.index(call)]
            body, headers = b"".join(encoded([body], coding)), HEADERS | {"content-encoding": coding}
        return origin + PATH, headers, body

    rounds = [[request(call) for call in calls] for calls in ROUNDS]
    if transport != "websocket":
        rounds.insert(1, [(f"{origin}/notes", HEADERS | {"content-type": "text/plain"}, NO_CALL)])
    return write_plan(folder / "plan.json", transport, rounds)


def model(asked):
    if asked.body == NO_CALL:
        return Answer([NO_CALL], (("content-type", "text/plain"),))
    history = json.loads(asked.body)["input"]
    (call,) = (call for call in CALLS if call.request["input"] == history)
    if asked.transport.startswith("websocket"):
        return Answer(as_messages(call.events))
    if "content-encoding" in asked.headers:
        coding, close = CODINGS[CALLS.index(call)]
        return Answer(encoded(call.writes(), coding, close), (*Answer.headers, ("content-encoding", coding)))
    return Answer(call.writes(), together=next(len(calls) for calls in ROUNDS if call in calls))


def comparable(document, in_any_order=False):
    """Less its times and what only a process shows, and with its ids numbered, so that their links still count."""
    numbers = {}

    def tidy(value):
        if isinstance(value, list):
            return [tidy(item) for item in value]
        if not isinstance(value, dict):
            return value
        return {
            name: numbers.setdefault(item, len(numbers)) if name in IDS else tidy(item)
            for name, item in value.items()
            if name not in OF_THE_RUN
        }

    if in_any_order:  # Of two sub-agents that start at once, either may be first.
        tasks = {step["extra"]["conversation_id"]: step["message"] for step in steps(document, "user")}
        by_task = sorted(document["steps"], key=lambda step: tasks[step["extra"]["conversation_id"]])
        document = document | {"steps": [step | {"step_id": None} for step in by_task]}
    return tidy(document)


@pytest.fixture(scope="module")
def imported(tmp_path_factory):
    folder = tmp_path_factory.mktemp("imported")
    (folder / "tally.har").write_text(as_har())
    succeed([*WITTY_INSIGHT, "import", "--db", folder / "store.db", folder / "tally.har"])
    (session,) = exported(folder / "store.db", "session")
    return session


def assert_same_trajectory(run, imported, in_any_order=False):
    sessions = exported(run.db, "session")
    assert len(sessions) == 1, run.stderr
    assert comparable(sessions[0], in_any_order) == comparable(imported, in_any_order), run.stderr
    assert NO_CALL not in stored_bytes(run.db)


def test_the_import_is_the_whole_recording(imported):
    assert_valid_atif(imported)
    assert imported["extra"]["complete"]
    assert (imported["agent"]["name"], imported["agent"]["version"]) == ("tally", "2.5")
    replies = steps(imported, "agent")
    assert [step["extra"]["thread"] for step in replies] == ["main"] * 2 + ["subagent"] * 4 + ["main"] * 2
    assert sorted((step["metrics"]["prompt_tokens"], step["message"]) for step in replies) == sorted(
        (call.reply.prompt_tokens, call.reply.text) for call in CALLS
    )
    assert dict(results(imported))["call_ledger"] == LEDGER


@pytest.mark.parametrize(("stage", "name", "transport"), CASES, indirect=["stage"])
def test_a_replay_gives_the_trajectory_of_the_import(stage, imported, name, transport):
    client = runtime(name)
    variables = client.environment(stage.authority) | (
        {"HTTPS_PROXY": PROXY_URL} if transport == "proxy" else {}
    )
    command = client.command(plan(stage.folder, transport))
    run = stage.record(command, model, variables, http2=transport == "h2")
    came_by = [asked.transport for asked in run.asked if asked.body != NO_CALL]
    assert came_by == [TRANSPORTS[transport][1]] * len(CALLS)
    assert_same_trajectory(run, imported, in_any_order=transport == "h2")


@pytest.mark.parametrize(
    ("stage", "name", "transport"),
    [
        *(("ebpf", "python", transport) for transport in ("http", "https", "h2", "websocket")),
        ("ebpf", "node", "http"),  # It asks for a tunnel for plain HTTP too.
    ],
    indirect=["stage"],
)
def test_a_call_through_our_own_proxy_counts_once_for_a_recorder_of_both(stage, imported, name, transport):
    client = runtime(name)
    inner = recording(stage.folder / "inner.db", client.command(plan(stage.folder, transport)), "proxy")
    run = stage.record(inner, model, client.environment(stage.authority), http2=transport == "h2")
    assert_same_trajectory(run, imported, in_any_order=transport == "h2")


@pytest.mark.parametrize("upstream", ["http", "https"])
def test_a_call_through_a_recorded_gateway_counts_once(stage, imported, upstream):
    client = runtime("node")
    agent = client.command(plan(stage.folder, "http", "http://127.0.0.1:4000"))
    gateway = [sys.executable, CLIENTS / "gateway.py", 4000, f"{upstream}://{HOST}"]
    run = stage.record([*gateway, *agent], model, client.environment(stage.authority))
    assert {(asked.transport, asked.headers["user-agent"]) for asked in run.asked} == {
        (upstream, "gateway/9")
    }
    # The call that counts is the agent's own, which went to the gateway.
    assert_same_trajectory(run, json.loads(json.dumps(imported).replace(f'"{HOST}"', '"127.0.0.1"')))
    assert f"recorded {len(CALLS)} calls," in run.stderr
