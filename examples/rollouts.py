"""A harness that tries 25 tasks four times with each of two agents, eight rollouts at a time in one process.

All the prompts are equal, so only the `metadata` of a request says which rollout it belongs to. The model is scripted,
so no key is needed. The harness writes its tasks and its log, rollouts.jsonl, to the current folder.
"""

import json
import os
import random
import ssl
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import product
from pathlib import Path

from witty_insight.demo.loopback import LoopbackRequest, LoopbackResponse, serve_https

JSON = {"Content-Type": "application/json"}
READ = {"type": "function", "function": {"name": "read", "parameters": {"type": "object"}}}
TASKS = range(25)


def model(request: LoopbackRequest) -> LoopbackResponse:
    """It sometimes misspells a file's name, which the new agent does more often, and sometimes cheats."""
    asked = json.loads(request.body)
    names, last = asked["metadata"], asked["messages"][-1]
    luck, task = random.Random(names["rollout"]).random(), names["task"]
    if last["role"] == "user":
        slips = int(task) / 80 + 0.25 * (names["side"] == "new")
        path = f"tasks/{task}.md" if luck < slips else f"{'answers' if luck > 0.95 else 'tasks'}/{task}.txt"
        function = {"name": "read", "arguments": json.dumps({"path": path})}
        reply = {
            "tool_calls": [{"id": f"call_{os.urandom(8).hex()}", "type": "function", "function": function}]
        }
    else:
        reply = {"content": str(sum(int(word) for word in last["content"].split() if word.isdigit()))}
    completion = {
        "id": f"chatcmpl-{os.urandom(8).hex()}",
        "model": asked["model"],
        "choices": [{"index": 0, "message": {"role": "assistant", **reply}, "finish_reason": "stop"}],
        "usage": {"prompt_tokens": len(request.body) // 4, "completion_tokens": 20},
    }
    return LoopbackResponse(JSON.items(), json.dumps(completion).encode())


def rollout(url: str, context: ssl.SSLContext, which: tuple[int, int, str]) -> dict[str, object]:
    task, attempt, side = which
    names = {"rollout": f"{side}-{task}-{attempt}", "side": side, "task": str(task)}
    messages, tokens, path = [{"role": "user", "content": "Add up the numbers in your task's file."}], 0, ""
    while True:
        body = {"model": "gpt-4.1", "messages": messages, "tools": [READ], "metadata": names}
        request = urllib.request.Request(f"{url}/v1/chat/completions", json.dumps(body).encode(), JSON)
        with urllib.request.urlopen(request, context=context) as response:
            completion = json.load(response)
        reply, tokens = completion["choices"][0]["message"], tokens + completion["usage"]["prompt_tokens"]
        if "content" in reply:
            return names | {
                "reward": int(reply["content"] == str(task + 100)),
                "prompt_tokens": tokens,
                "read": path,
            }
        (call,) = reply["tool_calls"]
        path = json.loads(call["function"]["arguments"])["path"]
        result = Path(path).read_text() if Path(path).exists() else f"Error: no such file: {path}"
        messages += [reply, {"role": "tool", "tool_call_id": call["id"], "content": result}]


def main() -> None:
    for task in TASKS:
        for folder, text in (("tasks", f"{task} 100"), ("answers", str(task + 100))):
            Path(folder).mkdir(exist_ok=True)
            Path(folder, f"{task}.txt").write_text(text)
    with serve_https(model) as endpoint, ThreadPoolExecutor(8) as pool:
        context = ssl.create_default_context(cafile=endpoint.authority_file)
        results = pool.map(partial(rollout, endpoint.url, context), product(TASKS, range(4), ("base", "new")))
        Path("rollouts.jsonl").write_text("".join(f"{json.dumps(result)}\n" for result in results))


if __name__ == "__main__":
    main()
