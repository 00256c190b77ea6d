"""In real agents' traffic, `context` gives each request part by part."""

import json

from tests.corpus.test_training_data import requests
from tests.support.commands import witty
from tests.support.corpus import corpus
from witty_insight.model.message import Reasoning, Text, ToolCall, ToolResult
from witty_insight.query import open_store


def sent(messages):
    for part in (part for message in messages for part in message.as_written or message.parts):
        if isinstance(part, Text | Reasoning):
            yield part.text
        elif isinstance(part, ToolCall):
            yield f"{part.name}({json.dumps(part.arguments, ensure_ascii=False, separators=(',', ':'))[:12]}"
        elif isinstance(part, ToolResult):
            yield next((one.text for one in part.content[:1] if isinstance(one, Text)), "")


def test_each_recording(tmp_path, subtests):
    checked = 0
    for at, har in enumerate(corpus("traffic/*/*.har") + corpus("cases/*/*.har")):
        witty("import", har, "--db", db := tmp_path / f"{at}.db")
        with open_store(db) as store, subtests.test(har.name):
            sessions = [store.answered_calls(session.id) for session in store.sessions()]
            calls = sorted(
                (call for _, some in sessions for call, _ in some), key=lambda one: one.exchange.started_ns
            )
            by_id = {call.id: (call, messages) for call, messages in requests(calls)}
            for run, step in [(one, step) for one, _ in sessions for step in one.calls[-12:]]:
                context, (call, messages) = store.context(run.id, step.number), by_id[step.call.call_id]
                expected = list(sent(messages))
                # The rest are images and files, which are named in brackets, and summaries.
                shown = [part.text for part in context.parts if part.kind != "tool"]
                found = iter(shown)
                assert all(any(text.startswith(start) for text in found) for start in expected), step.number
                assert len(shown) - bool(context.notes) <= sum(
                    len(one.as_written or one.parts) for one in messages
                )
                tools = [json.loads(part.text) for part in context.parts if part.kind == "tool"]
                assert all(tool in tools for tool in call.request.tools)
                assert step.usage.prompt_tokens in (None, sum(part.tokens for part in context.parts))
                checked += 1
    assert checked > 600
