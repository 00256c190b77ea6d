"""An agent on a real SDK, with wasteful habits: spendthrift.py anthropic|openai URL [SAVING...]

For each kind of saving that is named, it lacks the change that `savings` advises.
"""

import json
import random
import sys
from itertools import count

sdk, url, *habits = sys.argv[1:]
WORDS = [
    "the",
    "service",
    "returns",
    "an",
    "error",
    "when",
    "its",
    "configuration",
    "file,",
    "which",
    "holds",
    "12",
    "settings,",
    "cannot",
    "be",
    "parsed.",
]
seen = set()


def prose(seed, words):
    return " ".join(random.Random(seed).choices(WORDS, k=words))


def read(path):
    text = prose(path, 12_000 if path == "log" else 700)
    if path in seen and "repeated_result" not in habits:
        return "This file is unchanged since it was last read."
    seen.add(path)
    return text if "oversized_result" in habits else text[:8000]


def system(turn):
    return (f"It is 10:{turn:02}. " if "stable_prefix" in habits else "") + prose("system", 1500)


names = ["read", *(f"mcp__tracker__action{number}" for number in range(30 * ("unused_tools" in habits)))]
schema = {"type": "object", "properties": {"path": {"type": "string", "description": prose("path", 12)}}}
tools = [{"name": name, "description": prose(name, 60)} for name in names]
messages = [{"role": "user", "content": [{"type": "text", "text": "Why does the service fail?"}]}]

if sdk == "anthropic":
    from anthropic import Anthropic

    client = Anthropic(base_url=url, api_key="dummy")
    for turn in count():
        mark = {} if "enable_cache" in habits else {"cache_control": {"type": "ephemeral"}}
        last = {"role": "user", "content": [messages[-1]["content"][0] | mark]}
        (block,) = client.messages.create(
            model="claude-sonnet-4-5",
            max_tokens=100,
            system=system(turn),
            tools=[tool | {"input_schema": schema} for tool in tools],
            messages=[*messages[:-1], last],
        ).content
        if block.type != "tool_use":
            break
        result = {"type": "tool_result", "tool_use_id": block.id, "content": read(block.input["path"])}
        messages += [{"role": "assistant", "content": [block]}, {"role": "user", "content": [result]}]
else:
    from openai import OpenAI

    client = OpenAI(base_url=f"{url}/v1", api_key="dummy")
    for turn in count():
        (choice,) = client.chat.completions.create(
            model="gpt-4.1",
            tools=[{"type": "function", "function": tool | {"parameters": schema}} for tool in tools],
            messages=[{"role": "system", "content": system(turn)}, *messages],
        ).choices
        if not choice.message.tool_calls:
            break
        (call,) = choice.message.tool_calls
        result = read(json.loads(call.function.arguments)["path"])
        messages += [choice.message, {"role": "tool", "tool_call_id": call.id, "content": result}]
