"""An agent with a shell: agent.py URL [QUERY]. With no query it fetches each, so a test can act as the user."""

import gzip
import json
import ssl
import subprocess
import sys
from urllib.request import Request, urlopen

context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
tools, messages = [{"type": "function", "function": {"name": "shell", "parameters": {}}}], []
for query in sys.argv[2:] or iter(
    lambda: urlopen(f"{sys.argv[1]}/query", context=context).read().decode(), ""
):
    messages.append({"role": "user", "content": query})
    while messages[-1]["role"] != "assistant":
        body = json.dumps({"model": "m", "messages": messages, "tools": tools}).encode()
        request = Request(f"{sys.argv[1]}/v1/chat/completions", body, {"content-type": "application/json"})
        with urlopen(request, context=context) as response:
            data = (
                gzip.decompress(response.read()) if response.headers["content-encoding"] else response.read()
            )
        messages.append(json.loads(data)["choices"][0]["message"])
        for call in messages[-1].get("tool_calls", []):
            command = json.loads(call["function"]["arguments"])["command"]
            done = subprocess.run(command, shell=True, capture_output=True, text=True, errors="replace")
            messages.append(
                {"role": "tool", "tool_call_id": call["id"], "content": done.stdout + done.stderr}
            )
