"""Reads streams with the OpenAI SDK, and prints how many characters came.

usage: streaming_client.py STREAMS objects|lines
"""

import json
import sys

from openai import OpenAI

completions = OpenAI(max_retries=0).chat.completions


def as_objects(**request):
    for event in completions.create(**request):
        yield from (choice.delta.content or "" for choice in event.choices)


def as_lines(**request):
    """Making objects is most of the SDK's work, so this client hides much less of a recorder's cost."""
    with completions.with_streaming_response.create(**request) as response:
        for line in response.iter_lines():
            if line.startswith("data: {"):
                yield from (choice["delta"].get("content", "") for choice in json.loads(line[6:])["choices"])


read, characters = {"objects": as_objects, "lines": as_lines}[sys.argv[2]], 0
for number in range(int(sys.argv[1])):
    messages = [{"role": "user", "content": f"Stream {number}, please."}]
    characters += sum(map(len, read(model="scripted", messages=messages, stream=True)))
print(characters)
