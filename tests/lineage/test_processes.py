"""What the process tree shows, and calls that were recorded twice."""

import pytest
from msgspec.structs import replace

from tests.support.dialogue import SECOND, START_NS, Agent, Wire, documents, outline, sessions
from witty_insight.model.exchange import Exit, Miss, Process
from witty_insight.pipeline.ingest import Ingest
from witty_insight.query import open_store

GATEWAY = Process(pid=9, started_ns=START_NS, command=("gateway",))


def in_child_process(wire, first, started_ns):
    """Moves the exchanges from `first` on into a grandchild of process 1."""
    child = Process(pid=3, started_ns=started_ns, ancestors=((2, started_ns), (1, START_NS)))
    wire.exchanges[first:] = [replace(exchange, process=child) for exchange in wire.exchanges[first:]]


@pytest.mark.parametrize("order", [list, reversed])
def test_an_agent_that_a_tool_starts_is_a_subagent_whatever_its_own_session(order):
    wire = Wire()
    main = Agent(wire, pid=1, headers={"x-session-id": "outer"}).user("Q")
    main.reply(None, ("read", {"path": "a"}), ("bash", {"command": "other-agent 'Check it'"}))
    started_ns = wire.now_ns + SECOND * 3 // 4
    Agent(wire, headers={"x-session-id": "inner"}).user("Check it").read("b", "B").reply("Fine")
    in_child_process(wire, 1, started_ns)
    main.result("A", "Fine").reply("Done")
    batches = [[exchange] for exchange in order(wire.exchanges)]
    assert [outline(session) for session in documents(*batches)] == [
        [
            "user: Q",
            "agent: read()=A bash()=Fine",
            "[subagent] user: Check it",
            "[subagent] agent: read()=B",
            "[subagent] agent: Fine",
            "agent: Done",
        ]
    ]
    results = documents(*batches, kind="conversation")[0]["steps"][2]["observation"]["results"]
    assert ["subagent_trajectory_ref" in result for result in results] == [False, True]


def test_a_child_process_that_no_tool_started_is_its_own_session():
    wire = Wire()
    Agent(wire, pid=1).user("Q").read("a", "A").reply("Done")
    started_ns = wire.now_ns + SECOND * 3 // 4
    Agent(wire).user("Other").reply("Fine")
    in_child_process(wire, 2, started_ns)
    assert len(sessions(wire)) == 2


def upstream(exchange, after_ms=10, **changes):
    """The exchange as a gateway sends it on."""
    started_ns = exchange.started_ns + after_ms * 10**6
    moved = {"url": "https://provider.test/v1/chat/completions", "process": GATEWAY, "relays": True}
    return replace(exchange, **(moved | {"started_ns": started_ns, "ended_ns": started_ns + 10**6} | changes))


def two_calls():
    wire = Wire()
    Agent(wire, pid=1).user("Q").read("a", "A").reply("Done")
    return wire.exchanges


def test_a_call_through_a_recorded_gateway_counts_once_and_keeps_its_ids(tmp_path):
    with Ingest(tmp_path / "store.db") as ingest, open_store(tmp_path / "store.db") as store:
        listed = set()
        for exchange in two_calls():
            for side in (
                upstream(exchange, 5, status=429, response_body=b"{}"),
                upstream(exchange),
                exchange,
            ):
                ingest.add([side])
                listed |= {session.id for session in store.sessions()}
        (alone,) = documents(two_calls())
        assert [store.export("session", id) for id in listed] == [alone] * len(listed)
        assert (ingest.summary().calls, [session.calls for session in store.sessions()]) == (2, [2])


def test_a_gateway_recorded_alone_keeps_its_calls():
    (session,) = documents(map(upstream, two_calls()))
    assert outline(session) == ["user: Q", "agent: read()=A", "agent: Done"]


def test_identical_concurrent_calls_through_a_gateway_each_count_once():
    outer = [replace(two_calls()[0], started_ns=START_NS + SECOND + number * 1000) for number in range(50)]
    assert (
        len(documents(*([upstream(exchange)] for exchange in outer), *([exchange] for exchange in outer)))
        == 50
    )


def test_one_question_to_two_providers_at_once_is_two_calls():
    first = two_calls()[0]
    second = upstream(first, relays=False, response_body=first.response_body.replace(b"chatcmpl", b"other"))
    assert len(documents([first, second])) == 2


def test_a_process_that_two_recorders_watch_counts_once():
    def by_other_recorder(exchange):
        process = replace(exchange.process, started_ns=START_NS + 3000)
        return replace(exchange, started_ns=exchange.started_ns + 3000, process=process)

    assert documents(two_calls(), map(by_other_recorder, two_calls())) == documents(two_calls())


@pytest.mark.parametrize(("recorder", "expected"), [(1, [False, True]), (0, [False, False])])
def test_what_a_recorder_missed_concerns_only_its_own_calls(recorder, expected):
    wire = Wire()
    for pid in (1, 2):
        Agent(wire, pid=pid).user(f"Task {pid}").reply("Done")
    calls = [replace(one, recorder=one.process.pid) for one in wire.exchanges]
    found = documents(calls, [Miss(at_ns=calls[0].ended_ns, note="Lost.", recorder=recorder)])
    assert [session["extra"]["complete"] for session in found] == expected


@pytest.mark.parametrize(("exit_seconds", "is_complete"), [(20, True), (90, False), (None, False)])
def test_a_recorder_that_fails_during_a_pause_may_miss_the_next_call(exit_seconds, is_complete):
    (call,) = Agent(Wire(), pid=1).user("Q").reply("Done").wire.exchanges
    facts = [Miss(at_ns=START_NS + 60 * SECOND, note="It ended early.", recorder=1)]
    if exit_seconds:
        facts.append(Exit(pid=1, started_ns=START_NS, at_ns=START_NS + exit_seconds * SECOND, status=0))
    (session,) = documents([replace(call, recorder=1)], *([fact] for fact in facts))
    assert session["extra"]["complete"] == is_complete


def test_an_export_says_how_its_process_ended_and_what_was_missed_of_it(tmp_path):
    first, second = two_calls()
    with Ingest(tmp_path / "store.db") as ingest:
        ingest.add(
            [Exit(pid=pid, started_ns=START_NS, at_ns=START_NS + 9 * SECOND, signal=9) for pid in (1, 2)]
        )
        ingest.add([first, second])
        ingest.add(
            [
                Miss(
                    at_ns=first.ended_ns,
                    process=first.process,
                    note="A request to https://a.test/?key=k was lost.",
                ),
                Miss(at_ns=first.ended_ns, process=GATEWAY, note="Another's."),
            ]
        )
    with open_store(tmp_path / "store.db") as store:
        session = store.export("session", "last")
    assert session["notes"] == "Step 3: A request to https://a.test/?key=[REDACTED] was lost."
    assert session["extra"]["complete"] is False
    assert session["extra"]["processes"] == [
        {
            "pid": 1,
            "command": ["python3", "-u", "app/helper.py"],
            "started": "2026-05-28T20:26:40.000Z",
            "ended": "2026-05-28T20:26:49.000Z",
            "signal": 9,
        }
    ]


@pytest.mark.parametrize("kept_bytes", [0, 90, 400])
@pytest.mark.parametrize("has_replies", [True, False])
def test_calls_that_were_cut_or_lost_stay_in_their_processs_conversation(kept_bytes, has_replies):
    wire = Wire()
    agent = Agent(wire, pid=1).user("Find the release codename, please.")
    for number in range(14):
        agent.read(f"file {number}", "A")
    agent.reply("Done")
    for at in (3, 4, 5):
        whole = wire.exchanges[at]
        reply = whole.response_body if has_replies else b""
        wire.exchanges[at] = replace(
            whole, request_body=whole.request_body[:kept_bytes], response_body=reply, losses=("Lost.",)
        )
    del wire.exchanges[6:13]
    for kind in ("session", "trace", "conversation"):
        (document,) = documents(wire.exchanges, kind=kind)
        assert [step["source"] for step in document["steps"]].count("user") == 1
        assert not document["extra"]["complete"]
