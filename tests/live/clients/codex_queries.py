"""Asks one Codex process several queries, each with its reasoning effort: EFFORTS_BY_QUERY_AS_JSON COMMAND..."""

import json
import subprocess
import sys


def send(**message):
    print(json.dumps(message), file=codex.stdin, flush=True)


def wait_for(key, value):
    return next(message for message in map(json.loads, codex.stdout) if message.get(key) == value)


def ask(method, **params):
    send(id=method, method=method, params=params)
    answer = wait_for("id", method)
    assert "result" in answer, answer
    return answer["result"]


efforts, *command = sys.argv[1:]
with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as codex:
    ask("initialize", clientInfo={"name": "tea-shop", "version": "1"})
    send(method="initialized")
    thread = ask("thread/start", model="gpt-6.2-sol")["thread"]["id"]
    for query, effort in json.loads(efforts).items():
        ask("turn/start", threadId=thread, effort=effort, input=[{"type": "text", "text": query}])
        print(wait_for("method", "turn/completed")["params"]["turn"]["status"])
    codex.communicate()
sys.exit(codex.returncode)
