import pytest

from tests.dialects.servers import ANTHROPIC, CHAT, CONVERSE, DASHSCOPE, GEMINI, MESSAGES, RESPONSES, Answer
from witty_insight.dialects.common import USAGE_CUT_OFF
from witty_insight.model.call import Usage

USAGE_KEYS = ("usage", "usageMetadata", "prompt_eval_count", "prompt_eval_cached_count", "eval_count")


def usage(prompt, completion, **others):
    return Usage(
        prompt_tokens=prompt,
        completion_tokens=completion,
        **{f"{name}_tokens": count for name, count in others.items()},
    )


def usage_read(server, counts):
    key = "usageMetadata" if server is GEMINI else "usage"
    return server.reply(server.whole(Answer()) | {key: counts}).usage


@pytest.mark.parametrize(
    ("server", "prompt", "completion"),
    [(CHAT, "prompt", "completion"), (RESPONSES, "input", "output"), (DASHSCOPE, "input", "output")],
    ids=["chat", "responses", "dashscope"],
)
@pytest.mark.parametrize(
    ("counts", "expected"),
    [
        ({"in": {"cached_tokens": 80}, "total_tokens": 110}, usage(100, 10, cached=80)),
        ({"in": {"cached_tokens": 0}, "prompt_cache_hit_tokens": 64}, usage(100, 10, cached=64)),
        ({"cached_tokens": 64}, usage(100, 10, cached=64)),
        ({"in": {"cached_tokens": 0, "cache_write_tokens": 90}}, usage(100, 10, cached=0, cache_write=90)),
        ({"cache_read_input_tokens": 500, "total_tokens": 610}, usage(600, 10, cached=500)),
        ({"out": {"reasoning_tokens": 7}, "total_tokens": 110}, usage(100, 10, reasoning=7)),
        ({"out": {"reasoning_tokens": 7}, "total_tokens": 117}, usage(100, 17, reasoning=7)),
        ({"out": {"reasoning_tokens": 70}}, usage(100, 80, reasoning=70)),
    ],
)
def test_openai_style_counts(server, prompt, completion, counts, expected):
    names = {"in": f"{prompt}_tokens_details", "out": f"{completion}_tokens_details"}
    counts = {names.get(name, name): value for name, value in counts.items()}
    assert usage_read(server, {f"{prompt}_tokens": 100, f"{completion}_tokens": 10, **counts}) == expected


@pytest.mark.parametrize(("total", "completion"), [(122, 17), (115, 10), (None, 17)])
def test_gemini_thoughts_are_added_unless_the_total_has_them(total, completion):
    counts = {
        "promptTokenCount": 100,
        "toolUsePromptTokenCount": 5,
        "candidatesTokenCount": 10,
        "thoughtsTokenCount": 7,
    }
    assert usage_read(GEMINI, counts | {"totalTokenCount": total}) == usage(105, completion, reasoning=7)


def test_cache_reads_and_writes_are_added_to_the_prompt():
    expected = usage(125, 10, cached=100, cache_write=20, cache_write_1h=15)
    anthropic = {
        "input_tokens": 5,
        "output_tokens": 10,
        "cache_read_input_tokens": 100,
        "cache_creation_input_tokens": 20,
    }
    assert (
        usage_read(ANTHROPIC, anthropic | {"cache_creation": {"ephemeral_1h_input_tokens": 15}}) == expected
    )
    converse = {
        "inputTokens": 5,
        "outputTokens": 10,
        "cacheReadInputTokens": 100,
        "cacheWriteInputTokens": 20,
    }
    details = [{"ttl": "1h", "inputTokens": 15}, {"ttl": "5m", "inputTokens": 5}]
    assert usage_read(CONVERSE, converse | {"cacheDetails": details}) == expected


def test_anthropic_compaction_is_counted_with_its_call():
    own = {"input_tokens": 5, "output_tokens": 10}
    iterations = [
        {"type": "compaction", "input_tokens": 900, "output_tokens": 40},
        {"type": "message", **own},
    ]
    assert usage_read(ANTHROPIC, own | {"iterations": iterations}) == usage(905, 50)


def blanked(value):
    if isinstance(value, list):
        return [blanked(item) for item in value]
    if isinstance(value, dict):
        return {name: None if name in USAGE_KEYS else blanked(item) for name, item in value.items()}
    return value


def test_counts_that_are_not_given_are_unknown(server):
    reply = server.reply(blanked(server.stream(Answer(), 9)))
    assert (reply.usage, reply.finished) == (Usage(), True)


def test_counts_given_again_are_not_added_and_nulls_do_not_erase_them(server):
    events = server.stream(Answer(), 9)
    last = next(event for event in reversed(events) if blanked(event) != event)
    assert server.reply([*events, last, blanked(last)]).usage == server.reply(events).usage != Usage()


def test_counts_can_be_revised_down(server):
    events, lower = server.stream(Answer(), 9), server.stream(Answer(prompt=110, completion=4), 9)
    revised = server.reply([*events, *(event for event in lower if blanked(event) != event)]).usage
    assert (revised.prompt_tokens, revised.completion_tokens) == (110, 4)


@pytest.mark.parametrize(
    "server",
    [CONVERSE, CHAT._replace(request=MESSAGES | {"stream_options": {"include_usage": True}})],
    ids=["converse", "chat"],
)
def test_a_stream_that_ends_just_before_its_counts_says_so(server):
    assert server.reply(server.stream(Answer(), 9)[:-1]).problems == (USAGE_CUT_OFF,)
