"""In real agents' traffic, each reply in a chat line follows exactly the messages of its request."""

import json
from collections import Counter

from msgspec.structs import replace

from tests.support.commands import witty
from tests.support.corpus import corpus
from witty_insight.model.message import Image, Summary, Text, ToolCall, ToolResult
from witty_insight.query import open_store
from witty_insight.query.data_sets import DOUBTFUL

BILLING = "x-anthropic-billing-header:"


def sent_words(parts):
    """Results come first in a chat, and images are only counted."""
    for part in sorted(
        parts, key=lambda part: (not isinstance(part, ToolResult), isinstance(part, ToolCall))
    ):
        if isinstance(part, Text | Summary) and not part.text.startswith(BILLING):
            yield part.text
        elif isinstance(part, ToolResult):
            yield from sent_words([one for one in part.content if not isinstance(one, Image)])
        elif isinstance(part, ToolCall):
            yield part.name + json.dumps(part.arguments.get("_raw", part.arguments), sort_keys=True)


def written_words(message):
    content = message["content"]
    yield from [content] if isinstance(content, str) else [part.get("text", "") for part in content]
    for call in message.get("tool_calls", ()):
        try:
            arguments = json.loads(text := call["function"]["arguments"])
        except ValueError:
            arguments = text
        yield call["function"]["name"] + json.dumps(
            arguments if isinstance(arguments, dict) else text, sort_keys=True
        )


def squeezed(words):
    return "".join("".join(words).replace("[image]", "").split())


def requests(calls):
    """Each call with all that it sent or referred to, and its reply."""
    kept, items, fetched, system = {}, {}, {call.reply.id: call.reply for call in calls}, ()
    for call in calls:
        call = replace(call, reply=fetched[call.reply.id]) if call.reply.problems else call
        request, messages, node = call.request, [], call.request.history
        while node.message:
            messages.insert(
                0,
                items.get(node.message.signatures[0], node.message)
                if node.message.is_reference
                else node.message,
            )
            node = node.previous
        messages[:0] = kept.get(request.previous_response_id or request.server_conversation, [])
        if not call.reply.error:
            for name in filter(None, (call.reply.id, request.server_conversation)):
                kept[name] = [*messages, call.reply.message]
        items |= call.reply.items
        system = request.system or (system if request.steers or "thread" in call.fields else ())
        yield call, [*system, *messages]


def text_of(messages):
    runs = []
    for message in messages:
        if not (runs and message.role == runs[-1][0] == "assistant"):
            runs.append((message.role, []))
        runs[-1][1].extend(message.as_written or message.parts)
    return squeezed(word for _, parts in runs for word in sent_words(parts))


def test_each_recording(tmp_path, subtests):
    kept = [
        word
        for kind in DOUBTFUL
        if kind not in ("opaque", "incomplete", "prefilled")
        for word in ("--include", kind)
    ]
    checked = 0
    for at, har in enumerate(corpus("traffic/*/*.har") + corpus("cases/*/*.har")):
        witty("import", har, "--db", db := tmp_path / f"{at}.db")
        done = witty("export", "--all", "--format", "chat", *kept, "--db", db)
        with open_store(db) as store:
            sessions = [store.answered_calls(session.id) for session in store.sessions()]
        replies = {step.call.call_id for run, _ in sessions for step in run.calls if step.source == "agent"}
        calls = sorted(
            (call for _, some in sessions for call, _ in some), key=lambda call: call.exchange.started_ns
        )
        expected = Counter(
            (text_of(sent), said)
            for call, sent in requests(calls)
            if call.id in replies and (said := text_of([call.reply.message]))
        )
        found = Counter(
            (squeezed(word for one in messages[:at] for word in written_words(one)), said)
            for messages in (json.loads(line)["messages"] for line in done.stdout.split("\n") if line)
            for at, message in enumerate(messages)
            if message["role"] == "assistant"
            and "weight" not in message
            and (said := squeezed(written_words(message)))
        )
        checked += found.total()
        with subtests.test(har.name):
            assert not found - expected
            assert found == expected or "left out" in done.stderr
    assert checked > 600
