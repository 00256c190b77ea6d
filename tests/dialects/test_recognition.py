import pytest

from tests.dialects.servers import CHAT, CONTENTS, MESSAGES, Answer
from tests.dialects.wire import is_kept, read, sse

TOKENS = {"usage": {"input_tokens": 3}}
INPUT = {"model": "m", "input": "hello"}


@pytest.mark.parametrize("where", ["{}", "/team/7/proxy{}/?trace=1", "/ask"])
def test_a_call_is_recognised_at_any_path(server, where):
    path, body = where.format(server.path), server.frame(server.stream(Answer(), 9))
    assert is_kept(path, server.request, body)
    call = read(path, server.request, body)
    assert (call.dialect, call.reply.message.parts) == (server.dialect, Answer().parts())


@pytest.mark.parametrize(
    ("body", "words"),
    [
        ({"error": {"message": "No."}}, "No."),
        ([{"error": {"message": "No."}}], "No."),
        ({"message": "No."}, "No."),
        (b"<b>No.", "<b>No."),
        (b"", "Too Many Requests"),
    ],
)
def test_a_refused_call_is_kept_with_the_servers_words(server, body, words):
    assert is_kept(server.path, server.request, body, 429)
    call = read(server.path, server.request, body, 429)
    assert (call.dialect, call.reply.error) == (server.dialect, words)


@pytest.mark.parametrize(
    ("path", "sent", "answer"),
    [
        ("/v1/messages/count_tokens?beta=true", MESSAGES, TOKENS),
        ("/v1/responses/input_tokens", INPUT, TOKENS),
        ("/v1beta/models/m:countTokens", CONTENTS, {"totalTokens": 3}),
        ("/v1/publishers/anthropic/models/count-tokens:rawPredict", MESSAGES, TOKENS),
        ("/model/m/count-tokens", {"input": {"converse": MESSAGES}}, {"inputTokens": 3}),
        ("/tokenize", MESSAGES, TOKENS),
        ("/v1/embeddings", INPUT, TOKENS),
        ("/api/embed", INPUT, {"prompt_eval_count": 3}),
        ("/model/amazon.titan-embed-text-v2%3A0/invoke", {"inputText": "hello"}, {"inputTextTokenCount": 3}),
        (
            "/v1/publishers/google/models/text-embedding-005:predict",
            {"instances": [{"content": "hello"}]},
            {},
        ),
        ("/serving/bge/invocations", INPUT, {"data": [{"embedding": [0.5]}], **TOKENS}),
        ("/v1/images/generations", {"model": "m", "prompt": "a cat"}, TOKENS),
        (
            "/api/generate",
            {"model": "m", "keep_alive": 0},
            {"model": "m", "done": True, "done_reason": "unload"},
        ),
        ("/api/chat", {"model": "m", "messages": []}, {"model": "m", "done": True, "done_reason": "load"}),
        ("/v1/log", MESSAGES, {"ok": True}),
        ("/api/public/generations", INPUT | {"output": "hi"} | TOKENS, {"id": "1"}),
        ("/api/chat.postMessage", {"channel": "C1", "text": "hello"}, {"ok": True}),
        ("/api/chat", {"messages": MESSAGES["messages"]}, {"reply": "hi"}),
        ("/v1/messages", {"to": "+15550100", "text": "hello"}, {"id": "1"}),
        ("/v1/messages", b"To=15550100&Body=hello", {"id": "1"}),
        ("/surveys/1/responses", b"--boundary\r\n", {"id": "1"}),
    ],
)
def test_other_traffic_is_no_call(path, sent, answer):
    assert not is_kept(path, sent, answer)


def test_a_redirect_is_no_call():
    assert not is_kept(CHAT.path, MESSAGES, status=307)


@pytest.mark.parametrize(
    ("path", "sent", "answer"),
    [
        ("/v1/chat", {"model": "m", "message": "hello"}, {"text": "hi"}),
        ("/model/meta.llama3/invoke", {"prompt": "hello"}, {"generation": "hi"}),
        ("/ask", INPUT, {"said": "hi", **TOKENS}),
    ],
)
def test_a_call_in_an_unknown_format_is_kept_and_says_so(path, sent, answer):
    assert is_kept(path, sent, answer)
    call = read(path, sent, answer)
    assert call.dialect == ""
    assert "not one that this release reads" in call.reply.problems[0]


@pytest.mark.parametrize(
    "body", [{"said": "hi"}, sse([{"said": "h"}, {"said": "i"}])], ids=["whole", "streamed"]
)
def test_a_strange_answer_at_a_known_path_says_so(server, body):
    assert server.reply(body).problems == (f"Its response is not in the {server.dialect} format.",)
