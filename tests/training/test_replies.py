"""Each reply in a chat line follows exactly the messages of its request, however an agent edits its history.

Every text is a word of its own, such as w17, so the words in a request's bytes say what the model saw.
"""

import json
import random
import re
from itertools import count

import pytest

from tests.dialects.servers import SERVERS, Answer, chat_message
from tests.support.commands import witty
from tests.support.dialogue import Wire
from tests.support.fleet import record

WORD = re.compile(r"\bw\d+\b")


def chat(role, said, arguments=json.dumps):
    if role == "assistant":
        return [chat_message(said, arguments)]
    return [{"role": role, "content": said[-1]} | ({"tool_call_id": said[0]} if role == "tool" else {})]


def blocks(text, use, result, parts="content", model="assistant"):
    def write(role, said):
        if role == "assistant":
            return [{"role": model, parts: [text(said.text), *(use(*call) for call in said.calls)]}]
        return [{"role": "user", parts: [result(*said) if role == "tool" else text(said[-1])]}]

    return write


def items(role, said):
    if role == "assistant":
        return [{"role": role, "content": said.text}] + [
            {"type": "function_call", "call_id": id, "name": name, "arguments": json.dumps(arguments)}
            for id, name, arguments in said.calls
        ]
    result = {"type": "function_call_output", "call_id": said[0], "output": said[-1]}
    return [result] if role == "tool" else chat(role, said)


def steps(role, said):
    if role == "assistant":
        return [{"type": "model_output", "content": [{"type": "text", "text": said.text}]}] + [
            {"type": "function_call", "id": id, "name": name, "arguments": arguments}
            for id, name, arguments in said.calls
        ]
    if role == "tool":
        return [{"type": "function_result", "call_id": said[0], "name": "read", "result": said[-1]}]
    return [{"type": "user_input", "content": [{"type": "text", "text": said[-1]}]}]


WRITERS = {
    "openai-chat": ("messages", chat),
    "cohere": ("messages", chat),
    "dashscope": ("input", chat),
    "ollama": ("messages", lambda role, said: chat(role, said, dict)),
    "openai-responses": ("input", items),
    "references": ("input", items),
    "kept-by-the-provider": ("input", items),
    "gemini-interactions": ("input", steps),
    "anthropic": (
        "messages",
        blocks(
            lambda text: {"type": "text", "text": text},
            lambda id, name, given: {"type": "tool_use", "id": id, "name": name, "input": given},
            lambda id, text: {"type": "tool_result", "tool_use_id": id, "content": text},
        ),
    ),
    "bedrock-converse": (
        "messages",
        blocks(
            lambda text: {"text": text},
            lambda id, name, given: {"toolUse": {"toolUseId": id, "name": name, "input": given}},
            lambda id, text: {"toolResult": {"toolUseId": id, "content": [{"text": text}]}},
        ),
    ),
    "gemini": (
        "contents",
        blocks(
            lambda text: {"text": text},
            lambda id, name, given: {"functionCall": {"id": id, "name": name, "args": given}},
            lambda id, text: {"functionResponse": {"id": id, "name": "read", "response": {"output": text}}},
            "parts",
            "model",
        ),
    ),
    "openai-completions": ("prompt", chat),
}


def edit(history, rng, word):
    """What agents do to a history: mask a result, reword a reply, drop a turn, or add a reminder."""
    at = rng.randrange(len(history))
    role, said = history[at]
    if role == "assistant" and rng.random() < 0.5:
        history[at] = role, said._replace(text=word())
    elif role == "assistant":
        del history[at : at + 1 + len(said.calls)]
    elif role == "tool":
        history[at] = role, (said[0], word())
    else:
        history.insert(at + 1, ("developer", (word(),)))


def converse(form, rng):
    """Gives the exchanges, and for each reply the words before it."""
    server, (field, write) = SERVERS.get(form, SERVERS["openai-responses"]), WRITERS[form]
    numbers, wire, seen, outputs, kept = count(), Wire(), {}, {}, {}

    def word():
        return f"w{next(numbers)}"

    history, sent = [("user", (word(),))], 0
    for call in range(12):
        if rng.random() < 0.3 and form != "kept-by-the-provider":
            edit(history, rng, word)
        calls = [(f"call_{next(numbers):020}", "read", {"path": word()}) for _ in range(rng.randrange(3))]
        answer = Answer("", word(), () if field == "prompt" else tuple(calls))
        seen[answer.text] = WORD.findall(json.dumps([write(*one) for one in history]))
        messages = [item for one in history[sent:] for item in outputs.get(repr(one)) or write(*one)]
        value = {"messages": messages} if form == "dashscope" else messages
        request, path, response = server.request | kept | {field: value}, server.path, server.whole(answer)
        response = json.loads(re.sub(r'"(r1|rs|msg)"', rf'"\1_{call}"', json.dumps(response)))
        if field == "prompt":
            request, path = {"model": "m", "prompt": " ".join(seen[answer.text])}, "/v1/completions"
            response = {"choices": [{"text": answer.text, "finish_reason": "stop"}]}
        wire.send(request, response, path=path, headers={"x-session-id": "one"})
        history.append(("assistant", answer))
        if form == "references":
            outputs[repr(history[-1])] = [
                {"type": "item_reference", "id": one["id"]} for one in response["output"]
            ]
        if form == "kept-by-the-provider":
            kept, sent = {"previous_response_id": response["id"]}, len(history)
        history += [("tool", (id, word())) for id, *_ in answer.calls] or [("user", (word(),))]
    return wire.exchanges, seen


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("form", WRITERS)
def test_each_reply_is_trained_on_once_and_after_its_own_request(form, seed):
    exchanges, seen = converse(form, random.Random(f"{form} {seed}"))
    record(exchanges)
    kept = [word for kind in ("side", "abandoned", "incomplete") for word in ("--include", kind)]
    lines = [
        json.loads(line) for line in witty("export", "--all", "--format", "chat", *kept).stdout.splitlines()
    ]
    found = [
        (message["content"], WORD.findall(json.dumps(line["messages"][:at])))
        for line in lines
        for at, message in enumerate(line["messages"])
        if message["role"] == "assistant" and "weight" not in message
    ]
    assert sorted(found) == sorted(seen.items())
    assert len(lines) < len(seen) or form == "openai-completions"
