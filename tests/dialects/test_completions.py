import pytest

from tests.dialects.wire import history, is_kept, read, sse
from witty_insight.model.call import Usage
from witty_insight.model.message import Text

SENT = {"model": "m", "prompt": "A motto:"}
USAGE = {"usage": {"prompt_tokens": 7, "completion_tokens": 4}}


def chunk(text, index=0, reason=None):
    return {"id": "c1", "choices": [{"index": index, "text": text, "finish_reason": reason}]}


@pytest.mark.parametrize("path", ["/v1/completions", "/ask"])
@pytest.mark.parametrize(
    "body",
    [
        chunk("Keep rolling.", reason="stop") | USAGE,
        sse([chunk("Keep"), chunk(" rolling.", reason="stop"), {"choices": []} | USAGE, b"[DONE]"]),
    ],
    ids=["whole", "streamed"],
)
def test_the_prompt_is_the_query_and_the_text_is_the_reply(path, body):
    assert is_kept(path, SENT, body)
    call = read(path, SENT, body)
    assert history(call) == [("user", Text("A motto:"))]
    assert call.reply.message.parts == (Text("Keep rolling."),)
    assert call.reply.usage == Usage(prompt_tokens=7, completion_tokens=4)
    assert (call.reply.finish_reason, call.reply.problems) == ("stop", ())


def test_azure_names_the_model_in_the_path():
    call = read("/openai/deployments/mine/completions?api-version=1", {"prompt": "Hi"}, {}, 429)
    assert (call.dialect, call.request.model) == ("openai-completions", "mine")


def test_a_batch_keeps_each_prompt_and_each_answer():
    body = sse([chunk("a"), chunk("b", 1), chunk("c", reason="stop")])
    call = read("/v1/completions", SENT | {"prompt": ["One", "Two"]}, body)
    assert history(call) == [("user", Text("One"), Text("Two"))]
    assert [message.text for message in (call.reply.message, *call.reply.alternatives)] == ["ac", "b"]


def test_a_prompt_of_token_numbers_is_shown_as_those():
    assert history(read("/v1/completions", SENT | {"prompt": [5, 17]})) == [("user", Text("[5,17]"))]


def test_llama_cpps_timings_stand_in_for_usage():
    last = chunk("", reason="stop") | {"timings": {"cache_n": 5, "prompt_n": 2, "predicted_n": 4}}
    usage = read("/v1/completions", SENT, sse([chunk("a"), last])).reply.usage
    assert usage == Usage(prompt_tokens=7, cached_tokens=5, completion_tokens=4)
