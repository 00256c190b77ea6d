import base64
import hashlib
import json

import pytest

from tests.support.dialogue import SECOND, Agent, Wire, documents, outline, sessions
from tests.support.harbor import assert_valid_atif
from witty_insight.model.exchange import HOLE

PNG = b"\x89PNG\r\n\x1a\n" + bytes(range(40))


def only(wire, kind="session"):
    (document,) = documents(wire.exchanges, kind=kind)
    assert_valid_atif(document)
    return document


def stream(*chunks):
    return b"".join(b"data: %s\n\n" % json.dumps({"choices": [chunk]}).encode() for chunk in chunks)


def test_a_whole_document():
    wire = Wire()
    Agent(wire).user("Q").reply("Looking", ("read", {"path": None}), ids=["call_1"]).result("A").reply("Done")
    document = only(wire)
    first, second = (step["extra"]["call_id"] for step in document["steps"][2:])
    where = {"thread": "main", "conversation_id": f"c-{first}", "trace_id": f"t-{first}"}
    start, metrics = "2026-05-28T20:26:41.000Z", {"prompt_tokens": 100, "completion_tokens": 10}
    assert document == {
        "schema_version": "ATIF-v1.6",
        "session_id": f"s-{first}",
        "agent": {
            "name": "unknown",
            "version": "unknown",
            "model_name": "m-1",
            "tool_definitions": [{"type": "function", "function": {"name": "read", "parameters": {}}}],
        },
        "steps": [
            {
                "step_id": 1,
                "timestamp": start,
                "source": "system",
                "message": "You read files.",
                "extra": where | {"kind": "system_prompt"},
            },
            {"step_id": 2, "timestamp": start, "source": "user", "message": "Q", "extra": where},
            {
                "step_id": 3,
                "timestamp": start,
                "source": "agent",
                "model_name": "m-1",
                "message": "Looking",
                "tool_calls": [
                    {"tool_call_id": "call_1", "function_name": "read", "arguments": {"path": None}}
                ],
                "observation": {"results": [{"source_call_id": "call_1", "content": "A"}]},
                "metrics": metrics,
                "extra": where
                | {
                    "call_id": first,
                    "host": "llm.test",
                    "path": "/v1/chat/completions",
                    "tools": ["read"],
                    "linked_by": "first",
                    "finish_reason": "tool_calls",
                    "response_id": f"chatcmpl_a{1:020}",
                    "duration_ms": 500,
                },
            },
            {
                "step_id": 4,
                "timestamp": "2026-05-28T20:26:42.000Z",
                "source": "agent",
                "model_name": "m-1",
                "message": "Done",
                "metrics": metrics,
                "extra": where
                | {
                    "call_id": second,
                    "host": "llm.test",
                    "path": "/v1/chat/completions",
                    "linked_by": "tool_call_id",
                    "finish_reason": "stop",
                    "response_id": f"chatcmpl_a{2:020}",
                    "duration_ms": 500,
                },
            },
        ],
        "final_metrics": {"total_prompt_tokens": 200, "total_completion_tokens": 20, "total_steps": 4},
        "extra": {
            "kind": "session",
            "session_id": f"s-{first}",
            "complete": True,
            "sources": {"wire": {"lacks": []}},
        },
    }


def test_a_trace_in_mid_session_starts_with_the_system_prompt_and_its_query():
    wire = Wire()
    Agent(wire).user("Q1").reply("One").user("Q2").reply("Two")
    _, trace = documents(wire.exchanges, kind="trace")
    assert [step["message"] for step in trace["steps"]] == ["You read files.", "Q2", "Two"]


def test_repeated_tool_ids_are_made_unique_and_keep_their_own_results():
    wire = Wire()
    agent = Agent(wire).user("Q")
    for name in "abc":
        agent.system += "."
        agent.reply(None, ("read", {"path": name}), ids=["call_0"]).result(name.upper())
    agent.reply("Done")
    document = only(wire)
    assert outline(document)[1:4] == ["agent: read()=A", "agent: read()=B", "agent: read()=C"]
    ids = [call["tool_call_id"] for step in document["steps"] for call in step.get("tool_calls", [])]
    assert (ids[0], len(set(ids))) == ("call_0", 3)


def test_results_follow_rewritten_ids_in_any_order():
    wire = Wire()
    agent = Agent(wire).user("Q").reply(None, ("read", {"path": "a"}), ("read", {"path": "b"}))
    agent.history[-1]["tool_calls"].reverse()
    for call, id in zip(agent.history[-1]["tool_calls"], "ba", strict=True):
        call["id"] = id
    agent.history += [{"role": "tool", "tool_call_id": id, "content": id.upper()} for id in "ab"]
    agent.reply("Done")
    assert sessions(wire) == [["user: Q", "agent: read()=A read()=B", "agent: Done"]]


def test_a_reply_sent_back_as_a_turn_for_each_call_is_one_step():
    wire = Wire()
    agent = Agent(wire).user("Q").reply(None, *(("read", {"path": name}) for name in "abc"))
    for call, content in zip(agent.history.pop()["tool_calls"], "ABC", strict=True):
        agent.history.append({"role": "assistant", "tool_calls": [call]})
        agent.result(content)
    agent.reply("Done")
    assert outline(only(wire)) == ["user: Q", "agent: read()=A read()=B read()=C", "agent: Done"]


def test_a_result_that_comes_turns_later_finds_its_call():
    wire = Wire()
    agent = (
        Agent(wire)
        .user("Q")
        .reply(None, ("slow", {}), ids=["call_slow"])
        .user("<reminder>x</reminder>")
        .reply("Wait")
    )
    agent.history.append({"role": "tool", "tool_call_id": "call_slow", "content": "Late"})
    agent.reply("Done")
    assert outline(only(wire))[1] == "agent: slow()=Late"


def test_a_result_that_never_reached_the_wire_is_named():
    wire = Wire()
    Agent(wire).user("Q").reply(None, ("submit", {}), ids=["call_1"])
    assert only(wire)["steps"][-1]["extra"]["unanswered_tool_calls"] == ["call_1"]


def test_a_refused_call_is_a_system_step_with_its_error():
    wire = Wire()
    Agent(wire).user("Q").fail(529)
    document = only(wire)
    step = document["steps"][-1]
    assert (step["source"], step["extra"]["error"]) == ("system", {"status": 529, "message": "Slow down"})
    assert document["final_metrics"] == {"total_steps": 3}
    assert document["extra"]["complete"] is True


def test_a_stream_that_stops_midway_keeps_what_arrived_and_is_retried():
    wire = Wire()
    agent = Agent(wire).user("Q")
    chunks = stream({"delta": {"content": "Ha"}}, {"delta": {"content": "lf"}})
    wire.send(agent.request(), chunks + b'data: {"choi', first_byte_ns=wire.now_ns + SECOND * 5 // 4)
    agent.reply("Whole")
    document = only(wire)
    assert outline(document) == ["user: Q", "agent: Half", "agent: Whole"]
    extra = document["steps"][2]["extra"]
    assert (extra["error"]["status"], extra["time_to_first_token_ms"]) == (200, 250)
    assert document["extra"]["complete"] is False
    assert document["notes"].startswith("Step 3: ")


def test_bytes_that_the_capture_lost_are_a_note_and_no_failure():
    wire = Wire()
    wire.send(
        Agent(wire).user("Q").request(), stream({"delta": {"content": "Ha"}}), losses=("90 bytes were lost.",)
    )
    document = only(wire)
    assert "error" not in document["steps"][-1]["extra"]
    assert document["notes"] == "Step 3: 90 bytes were lost."


def test_a_call_in_an_unknown_format_is_counted_in_the_session_beside_it():
    wire = Wire()
    Agent(wire).user("Q").reply("A")
    wire.send({"model": "x", "prompt": "Hi"}, {"words": "Hello"}, path="/v9/generate")
    document = only(wire)
    assert document["steps"][-1]["extra"]["kind"] == "unread_call"
    assert "/v9/generate" in document["notes"]


def test_a_request_that_is_cut_off_gives_what_could_be_read():
    wire = Wire()
    Agent(wire).user("A long query").reply("A")
    (exchange,) = wire.exchanges
    wire.exchanges.clear()
    wire.send(exchange.request_body.partition(b" query")[0], exchange.response_body)
    document = only(wire)
    assert outline(document) == ["user: A long", "agent: A"]
    assert "cut off" in document["notes"]


def test_an_image_is_named_by_its_bytes_whatever_its_label():
    wire = Wire()
    url = "data:image/jpeg;base64," + base64.b64encode(PNG).decode()
    Agent(wire).user([{"type": "text", "text": "Q"}, {"type": "image_url", "image_url": {"url": url}}]).reply(
        "A"
    )
    source = {"media_type": "image/png", "path": f"images/{hashlib.sha256(PNG).hexdigest()}.png"}
    assert only(wire)["steps"][1]["message"] == [
        {"type": "text", "text": "Q"},
        {"type": "image", "source": source},
    ]


@pytest.mark.parametrize(
    ("url", "message", "complete"),
    [
        ("https://x.test/a.png?sig=1", "[image: https://x.test/a.png]", True),
        ("data:image/bmp;base64,Qk0=", "[image/bmp]", False),
    ],
)
def test_an_image_that_cannot_be_a_file_is_named(url, message, complete):
    wire = Wire()
    Agent(wire).user([{"type": "image_url", "image_url": {"url": url}}]).reply("A")
    document = only(wire)
    assert (document["steps"][1]["message"], document["extra"]["complete"]) == (message, complete)


def test_half_an_emoji_in_the_history_breaks_nothing():
    wire = Wire()
    Agent(wire).user("Q").read("a", "cut \ud83d").read("b", "whole \U0001f600").reply("Done")
    assert outline(only(wire))[1:3] == ["agent: read()=cut \ufffd", "agent: read()=whole \U0001f600"]


def test_fragments_are_not_joined_across_a_hole():
    def arguments(text, **names):
        return {"delta": {"tool_calls": [{"index": 0, "function": {"arguments": text, **names}}]}}

    before = stream({"delta": {"content": "Do "}}, arguments('{"path": "/tmp', name="remove"))
    after = stream({"delta": {"content": "delete it"}}, arguments('"}'), {"finish_reason": "tool_calls"})
    usage = b'data: {"choices": [], "usage": {"prompt_tokens": 7}}\n\n'
    wire = Wire()
    wire.send(Agent(wire).user("Q").request(), before + HOLE + after + usage, losses=("Lost.",))
    step = only(wire)["steps"][-1]
    assert (step["message"], step["metrics"]) == ("Do [… lost …]delete it", {"prompt_tokens": 7})
    assert [call["arguments"] for call in step["tool_calls"]] == [{"_raw": '{"path": "/tmp'}]
