"""What a reply holds beside its words."""

import base64
import json

import pytest

from tests.dialects.wire import aws_events, read, sse
from tests.support.dialogue import Wire, documents
from tests.support.harbor import assert_valid_atif
from witty_insight.model.call import Usage

REQUEST = {"model": "m", "messages": [{"role": "user", "content": "Q"}]}
CHAT, MESSAGES = "/v1/chat/completions", "/v1/messages"


def step(path, response, **request):
    wire = Wire()
    wire.send(REQUEST | request, response, path=path)
    (document,) = documents(wire.exchanges)
    assert_valid_atif(document)
    assert document["extra"]["complete"]
    return document["steps"][-1]


def message(*content, **fields):
    return {"type": "message", "content": list(content), "stop_reason": "end_turn", **fields}


def choices(*messages, **fields):
    listed = [{"index": at, "message": one, "finish_reason": "stop"} for at, one in enumerate(messages)]
    return {"choices": listed, **fields}


def text(words, **fields):
    return {"type": "text", "text": words, **fields}


def test_a_cited_sentence_is_whole_and_separate_texts_are_apart():
    cited = text("at six", citations=[{"url": "https://a.test", "title": "T", "cited_text": "06:00"}])
    search = {"type": "server_tool_use", "id": "s", "name": "web_search", "input": {}}
    found = step(
        MESSAGES, message(text("Looking."), search, text("It sails "), cited, text("."), text("Bye."))
    )
    assert found["message"] == "Looking.\nIt sails at six.\nBye."
    assert found["extra"]["cited_sources"] == [{"url": "https://a.test", "title": "T", "quote": "06:00"}]


def test_sources_beside_the_choices_are_cited_once():
    urls = ["https://a.test", "https://b.test"]
    event = {"choices": [{"delta": {"content": "A"}, "finish_reason": "stop"}], "citations": urls}
    found = step(CHAT, sse([event, event | {"search_results": [{"url": urls[0], "title": "T"}]}]))
    assert found["extra"]["cited_sources"] == [{"url": urls[0], "title": "T"}, {"url": urls[1]}]


def test_a_tool_that_a_chat_server_ran_has_its_result():
    started = {"index": 0, "type": "search", "arguments": '{"query": "tides"}'}
    deltas = [{"executed_tools": [started]}, {"executed_tools": [started | {"output": "High at six"}]}]
    found = step(CHAT, sse([*({"choices": [{"delta": delta}]} for delta in deltas), b"[DONE]"]))
    (call,) = found["tool_calls"]
    assert (call["function_name"], call["arguments"]) == ("search", {"query": "tides"})
    assert found["observation"]["results"] == [
        {"source_call_id": call["tool_call_id"], "content": "High at six"}
    ]
    assert found["extra"]["server_tool_calls"] == [call["tool_call_id"]]


FILTERED = {
    "message": {},
    "finish_reason": "content_filter",
    "content_filter_results": {"hate": {"filtered": True}},
}


@pytest.mark.parametrize(
    ("path", "response", "words", "detail"),
    [
        (
            MESSAGES,
            message(stop_reason="refusal", stop_details={"category": "c", "explanation": "E"}),
            "",
            "c: E",
        ),
        (CHAT, choices({"refusal": "No."}), "No.", None),
        (CHAT, {"choices": [FILTERED]}, "", "hate"),
    ],
)
def test_a_refusal_is_marked_and_has_its_reason(path, response, words, detail):
    found = step(path, response)
    assert (found["message"], found["extra"]["refused"], found["extra"].get("finish_detail")) == (
        words,
        True,
        detail,
    )


def test_other_choices_keep_their_tool_calls():
    other = {"tool_calls": [{"id": "1", "function": {"name": "f", "arguments": '{"a": 1}'}}]}
    extra = step(CHAT, choices({"content": "A"}, other))["extra"]
    assert extra["other_choices_tool_calls"] == [{"choice": 1, "function_name": "f", "arguments": {"a": 1}}]


def test_empty_fields_beside_a_tool_call_do_not_hide_it():
    call = {"id": "1", "function": {"name": "f", "arguments": "{}"}, "custom": {"name": "", "input": ""}}
    found = step(CHAT, choices({"tool_calls": [call], "function_call": {"name": "", "arguments": ""}}))
    assert found["tool_calls"] == [{"tool_call_id": "1", "function_name": "f", "arguments": {}}]


def test_the_reasoning_effort_is_the_one_asked_for():
    assert step(CHAT, choices({"content": "A"}), reasoning_effort="low")["reasoning_effort"] == "low"
    assert step(MESSAGES, message(text("A")), output_config={"effort": "max"})["reasoning_effort"] == "max"


@pytest.mark.parametrize("flag", [{"is_error": True}, {"status": "failed"}])
def test_a_result_can_fail_in_two_spellings(flag):
    request = {
        "messages": [{"role": "user", "content": [{"type": "tool_result", "tool_use_id": "1", **flag}]}]
    }
    assert read(MESSAGES, request).request.history.message.parts[0].is_error


def test_a_character_that_two_deltas_split_comes_out_whole():
    halves = ["a\\ud83d \ud83d", "\ude00 b"]
    chat = [json.dumps({"choices": [{"delta": {"content": half}}]}).encode() for half in halves]
    assert read(CHAT, REQUEST, sse(chat)).reply.message.text == "a\\ud83d \U0001f600 b"
    converse = [{"contentBlockDelta": json.dumps({"delta": {"text": half}}).encode()} for half in halves]
    whole = read("/model/m/converse-stream", REQUEST, aws_events(converse))
    assert whole.reply.message.text == "a\\ud83d \U0001f600 b"


@pytest.mark.parametrize(
    ("closing", "expected"),
    [
        ({"input_tokens": 0, "cache_read_input_tokens": 0, "output_tokens": 7}, (120, 7, 100)),
        ({"input_tokens": 0, "output_tokens": 0}, (120, 1, 100)),
        ({"input_tokens": 0, "cache_read_input_tokens": 120, "output_tokens": 7}, (120, 7, 120)),
        ({"output_tokens": 0}, (120, 0, 100)),
    ],
)
def test_closing_zeros_erase_nothing(closing, expected):
    usage = {"input_tokens": 20, "cache_read_input_tokens": 100, "output_tokens": 1}
    events = [
        {"type": "message_start", "message": {"usage": usage}},
        {"type": "message_delta", "usage": closing},
    ]
    found = read(MESSAGES, REQUEST, sse(events)).reply.usage
    assert (found.prompt_tokens, found.completion_tokens, found.cached_tokens) == expected


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        (
            {"usage": {"prompt_tokens": 10, "completion_tokens": 5, "total_tokens": 415}},
            Usage(prompt_tokens=10, completion_tokens=405, reasoning_tokens=400),
        ),
        (
            {
                "usage": {
                    "prompt_tokens": 10,
                    "completion_tokens": 5,
                    "total_tokens": 415,
                    "prompt_tokens_details": {"audio_tokens": 400},
                }
            },
            Usage(prompt_tokens=410, completion_tokens=5, input_audio_tokens=400),
        ),
        (
            {"timings": {"cache_n": 30, "prompt_n": 4, "predicted_n": 9}},
            Usage(prompt_tokens=34, completion_tokens=9, cached_tokens=30),
        ),
    ],
)
def test_counts_that_a_chat_server_gives_elsewhere(fields, expected):
    assert read(CHAT, REQUEST, choices({"content": "A"}, **fields)).reply.usage == expected


@pytest.mark.parametrize(
    ("usage", "cost"),
    [
        ({"cost": 0.25}, 0.25),
        ({"cost": 0}, 0),
        ({"cost": {"total_cost": 0.25}}, 0.25),
        ({"cost": 0.25, "is_byok": True, "cost_details": {"upstream_inference_cost": 5}}, 5.25),
        ({"cost": 0, "is_byok": True}, None),
        ({"cost_in_usd_ticks": 2_500_000_000}, 0.25),
        ({"cost": "much"}, None),
    ],
)
def test_a_stated_cost(usage, cost):
    assert read(CHAT, REQUEST, choices({"content": "A"}, usage=usage)).reply.billing.stated_cost_usd == cost


def test_cohere_is_priced_by_what_it_bills():
    def metrics(**usage):
        response = {"message": {"content": [text("A")]}, "finish_reason": "COMPLETE", "usage": usage}
        return step("/v2/chat", response, model="command-r-plus")["metrics"]

    small, large = ({"input_tokens": count, "output_tokens": 1} for count in (40, 1400))
    billed = metrics(tokens=large, billed_units=small)
    assert billed["prompt_tokens"] == 1400
    assert billed["cost_usd"] == metrics(tokens=small)["cost_usd"] < metrics(tokens=large)["cost_usd"]


@pytest.mark.parametrize(
    ("prompt", "events"),
    [
        (
            {"messages": REQUEST["messages"]},
            [
                {"choices": [{"delta": {"content": "A"}}]},
                {
                    "choices": [{"delta": {"content": "B"}, "finish_reason": "stop"}],
                    "amazon-bedrock-invocationMetrics": {"inputTokenCount": 8, "outputTokenCount": 2},
                },
            ],
        ),
        (
            {"prompt": "Q"},
            [
                {"generation": "A", "prompt_token_count": 8, "generation_token_count": 1},
                {
                    "generation": "B",
                    "prompt_token_count": None,
                    "generation_token_count": 2,
                    "stop_reason": "stop",
                },
            ],
        ),
    ],
)
def test_a_models_own_body_on_bedrock(prompt, events):
    chunks = [{"chunk": {"bytes": base64.b64encode(json.dumps(event).encode()).decode()}} for event in events]
    call = read("/model/v.m-1:0/invoke-with-response-stream", prompt, aws_events(chunks))
    assert (call.request.model, call.reply.message.text, call.reply.finished) == ("v.m-1:0", "AB", True)
    assert call.reply.usage == Usage(prompt_tokens=8, completion_tokens=2)


def test_a_completion_that_is_streamed_as_bare_values():
    reply = read(
        "/v1/completions", {"model": "m", "prompt": "Q"}, sse([{"value": "A"}, {"value": "B"}])
    ).reply
    assert (reply.message.text, reply.finished, reply.problems) == ("AB", True, ())
