"""A harness that runs ten tasks with one variant of an agent: python examples/benchmark.py base|new

Each task is a process of its own, tagged through WITTY_INSIGHT_TAGS. The model is scripted, so no key is needed.
The new variant offers an issue tracker's tools too, and reads its file twice in some tasks.
"""

import json
import os
import ssl
import subprocess
import sys
import urllib.request

from witty_insight.demo.loopback import LoopbackRequest, LoopbackResponse, serve_https

TRACKER = [
    f"mcp__tracker__{verb}_{noun}" for verb in ("list", "get", "close") for noun in ("issue", "project")
]


def model(request: LoopbackRequest) -> LoopbackResponse:
    asked = json.loads(request.body)
    query, turns = asked["messages"][0]["content"], len(asked["messages"]) // 2
    reads = 2 if len(asked["tools"]) > 1 and query.endswith(("3.py", "7.py")) else 1
    id = os.urandom(12).hex()
    read = {"type": "tool_use", "id": f"toolu_{id}", "name": "read", "input": {"path": query.split()[-1]}}
    reply = {
        "id": f"msg_{id}",
        "type": "message",
        "role": "assistant",
        "model": asked["model"],
        "content": [read if turns < reads else {"type": "text", "text": "The loop is off by one."}],
        "stop_reason": "tool_use" if turns < reads else "end_turn",
        "usage": {"input_tokens": len(request.body) // 4, "output_tokens": 20},
    }
    return LoopbackResponse([("Content-Type", "application/json")], json.dumps(reply).encode())


def agent(url: str, authority: str, variant: str, task: str) -> None:
    context = ssl.create_default_context()
    context.load_verify_locations(authority)
    tools = [
        {
            "name": name,
            "description": f"What {name} does, at length. " * 8,
            "input_schema": {"type": "object"},
        }
        for name in ["read", *TRACKER * (variant == "new")]
    ]
    messages: list[object] = [{"role": "user", "content": f"Find the bug in {task}.py"}]
    while True:
        body = {"model": "claude-sonnet-4-5", "max_tokens": 500, "tools": tools, "messages": messages}
        body["system"] = "You review Python code, and answer in one sentence. " * 400
        request = urllib.request.Request(
            f"{url}/v1/messages", json.dumps(body).encode(), {"Content-Type": "application/json"}
        )
        with urllib.request.urlopen(request, context=context) as response:
            (block,) = json.load(response)["content"]
        if block["type"] != "tool_use":
            return
        result = {
            "type": "tool_result",
            "tool_use_id": block["id"],
            "content": f"# {task}\n" + "x += 1\n" * 600,
        }
        messages += [{"role": "assistant", "content": [block]}, {"role": "user", "content": [result]}]


def harness(variant: str) -> None:
    with serve_https(model) as endpoint:
        for task in (f"task-{number}" for number in range(10)):
            command = [sys.executable, __file__, endpoint.url, str(endpoint.authority_file), variant, task]
            subprocess.run(command, env=os.environ | {"WITTY_INSIGHT_TAGS": f"task={task}"}, check=True)


if __name__ == "__main__":
    harness(sys.argv[1]) if len(sys.argv) == 2 else agent(*sys.argv[1:])
