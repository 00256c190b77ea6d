"""Asks a server through the official SDKs, and prints the texts and tokens that they saw: URL PLAN

The plan is JSON, and gives the queries for each function below. Tokens are prompt, completion and cached.
"""

import json
import sys

import anthropic
import openai

SETTINGS = {"model": "smol"}
LIMIT = 10
gpt = openai.OpenAI(base_url=f"{sys.argv[1]}/v1", max_retries=0)
claude = anthropic.Anthropic(base_url=sys.argv[1], max_retries=0)


def openai_tokens(usage):
    return usage.prompt_tokens, usage.completion_tokens, usage.prompt_tokens_details.cached_tokens


def chat(history):
    reply = gpt.chat.completions.create(messages=history, max_tokens=LIMIT, **SETTINGS)
    return reply.choices[0].message.content, *openai_tokens(reply.usage)


def chat_chunks(history, **options):
    chunks = list(
        gpt.chat.completions.create(messages=history, max_tokens=LIMIT, stream=True, **SETTINGS, **options)
    )
    return "".join(choice.delta.content or "" for chunk in chunks for choice in chunk.choices), chunks


def chat_streamed(history):
    text, chunks = chat_chunks(history, stream_options={"include_usage": True})
    return text, *openai_tokens(chunks[-1].usage)


def chat_with_timings_only(history):
    text, chunks = chat_chunks(history)
    assert not any(chunk.usage for chunk in chunks)
    timings = chunks[-1].timings
    return text, timings["prompt_n"] + timings["cache_n"], timings["predicted_n"], timings["cache_n"]


def seen_in_response(reply):
    usage = reply.usage
    return (
        reply.output_text,
        usage.input_tokens,
        usage.output_tokens,
        usage.input_tokens_details.cached_tokens,
    )


def responses(history):
    return seen_in_response(gpt.responses.create(input=typed(history), max_output_tokens=LIMIT, **SETTINGS))


def responses_streamed(history):
    *_, last = gpt.responses.create(input=typed(history), max_output_tokens=LIMIT, stream=True, **SETTINGS)
    return seen_in_response(last.response)


def typed(history):
    """llama.cpp refuses an assistant's item that has no type."""
    return [{"type": "message"} | message for message in history]


def seen_in_message(reply):
    cached = reply.usage.cache_read_input_tokens
    text = "".join(block.text for block in reply.content)
    return text, reply.usage.input_tokens + cached, reply.usage.output_tokens, cached


def messages(history):
    return seen_in_message(claude.messages.create(messages=history, max_tokens=LIMIT, **SETTINGS))


def messages_streamed(history):
    with claude.messages.stream(messages=history, max_tokens=LIMIT, **SETTINGS) as stream:
        return seen_in_message(stream.get_final_message())


def completions(history):
    reply = gpt.completions.create(prompt=history[-1]["content"], max_tokens=LIMIT, **SETTINGS)
    return reply.choices[0].text, *openai_tokens(reply.usage)


def completions_streamed(history):
    chunks = list(
        gpt.completions.create(prompt=history[-1]["content"], max_tokens=LIMIT, stream=True, **SETTINGS)
    )
    text = "".join(choice.text for chunk in chunks for choice in chunk.choices)
    return text, *openai_tokens(chunks[-1].usage)


def converse(way, queries):
    history = []
    for query in queries:
        history.append({"role": "user", "content": query})
        seen = way(history)
        history.append({"role": "assistant", "content": seen[0]})
        yield seen


print(
    json.dumps(
        {way: list(converse(globals()[way], queries)) for way, queries in json.loads(sys.argv[2]).items()}
    )
)
