"""The openai SDK's calls that take more than one request and one response, recorded live."""

import json
import sys
from itertools import count

from tests.live.recording import HOST
from tests.support.harbor import assert_valid_atif
from tests.support.product import PLANTED_KEY, exported, results, steps
from tests.support.provider import Answer

OPENING = f"import openai\nclient = openai.OpenAI(base_url='https://{HOST}/v1', max_retries=0)\n"
JSON = (("content-type", "application/json"),)


def response(id, text="", status="completed", **more):
    said = [{"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": text}]}]
    usage = {"input_tokens": 10, "output_tokens": 3} if text else None
    whole = {"id": id, "object": "response", "model": "m", "status": status, "output": said if text else []}
    return whole | {"usage": usage} | more


def messages(*events):
    return Answer([json.dumps(event).encode() for event in events])


def document(body):
    return Answer([json.dumps(body).encode()], JSON)


def record(stage, script, model):
    variables = {"OPENAI_API_KEY": PLANTED_KEY, "SSL_CERT_FILE": stage.authority}
    run = stage.record([sys.executable, "-c", OPENING + script], model, variables)
    sessions = exported(run.db, "session")
    for session in sessions:
        assert_valid_atif(session)
        assert session["extra"]["complete"], session["notes"]
    return run, sessions


def dialogue(session):
    said = [step["message"] for step in session["steps"] if step["source"] != "system"]
    return said, session["final_metrics"]["total_prompt_tokens"]


def test_a_background_response_in_a_conversation_is_one_call(stage):
    # Longer than what the kernel hands on of a response that it takes for no call's.
    essay, polls = "Tides turn. " * 5000 + "End.", count()

    def model(asked):
        if asked.target.endswith("/conversations"):
            return document({"id": "conv_1", "object": "conversation"})
        is_over = not asked.body and next(polls)
        return document(response("resp_1", essay) if is_over else response("resp_1", status="queued"))

    script = """
talk = client.conversations.create(items=[{"role": "user", "content": "Why tides?"}])
reply = client.responses.create(model="m", input=[], conversation=talk.id, background=True)
print([client.responses.retrieve(reply.id).status for _ in range(3)])"""
    run, (session,) = record(stage, script, model)
    assert run.stdout.strip() == "['queued', 'completed', 'completed']"
    assert dialogue(session) == (["Why tides?", essay], 10)


def test_a_steered_response_and_its_successor_are_two_calls(stage):
    def model(asked):
        if json.loads(asked.body)["type"] == "response.create":
            return messages({"type": "response.created", "response": response("r1"), "stream_id": "a"})
        events = [
            {"type": "response.incomplete", "response": response("r1", "North", "incomplete")},
            {"type": "response.created", "response": response("r2", previous_response_id="r1")},
            {"type": "response.completed", "response": response("r2", "South")},
        ]
        return messages(*(event | {"stream_id": "a"} for event in events))

    script = """
with client.responses.connect() as socket:
    socket.response.create(model="m", input="Which way?", stream_id="a")
    socket.response.steer(previous_response_id=socket.recv().response.id, input="Turn round.")
    while socket.recv().type != "response.completed": pass"""
    _, (session,) = record(stage, script, model)
    assert dialogue(session) == (["Which way?", "North", "Turn round.", "South"], 20)


def test_realtime_pairs_a_tool_call_with_its_result(stage):
    call = {"type": "function_call", "call_id": "c1", "name": "clock", "arguments": "{}"}
    replies = iter([response("r1", "Wait.") | {"output": [call]}, response("r2", "Noon.")])

    def model(asked):
        if json.loads(asked.body)["type"] != "response.create":
            return messages()
        reply = next(replies) | {"object": "realtime.response"}
        begun = reply | {"output": [], "usage": None, "status": "in_progress"}
        return messages(
            {"type": "response.created", "response": begun}, {"type": "response.done", "response": reply}
        )

    script = """
with client.realtime.connect(model="m") as socket:
    socket.session.update(session={"type": "realtime", "instructions": "Be brief.", "tools": [{"name": "clock"}]})
    for item in ({"type": "message", "role": "user", "content": [{"type": "input_text", "text": "Time?"}]},
                 {"type": "function_call_output", "call_id": "c1", "output": "12:00"}):
        socket.conversation.item.create(item=item)
        socket.response.create()
        while socket.recv().type != "response.done": pass"""
    _, (session,) = record(stage, script, model)
    assert dialogue(session) == (["Time?", "", "Noon."], 20)
    assert [step["message"] for step in steps(session, "system")] == ["Be brief."]
    assert len(results(session)) == 1
    assert steps(session, "agent")[0]["observation"]["results"] == [
        {"source_call_id": "c1", "content": "12:00"}
    ]
