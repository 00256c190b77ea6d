"""A small agent with one tool, a shell: shell_agent.py URL. It runs a reply's commands one after another."""

import gzip
import json
import ssl
import subprocess
import sys
from urllib.request import Request, urlopen

context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
tools = [{"type": "function", "function": {"name": "shell", "parameters": {}}}]
messages = [{"role": "user", "content": "Do the work."}]
while True:
    body = json.dumps({"model": "m", "stream": False, "messages": messages, "tools": tools}).encode()
    request = Request(f"{sys.argv[1]}/v1/chat/completions", body, {"content-type": "application/json"})
    with urlopen(request, context=context) as response:
        reply = gzip.decompress(response.read()) if response.headers["content-encoding"] else response.read()
    messages.append(json.loads(reply)["choices"][0]["message"])
    if not (calls := messages[-1].get("tool_calls")):
        break
    for call in calls:
        command = json.loads(call["function"]["arguments"])["command"]
        done = subprocess.run(command, shell=True, capture_output=True, text=True)
        messages.append(
            {"role": "tool", "tool_call_id": call["id"], "content": (done.stdout + done.stderr)[-500:]}
        )
