"""An agent that answers from the files of the current folder: agent.py QUESTION"""

import json
import os
import sys
from pathlib import Path
from urllib.request import Request, urlopen

URL = os.environ.get("OPENAI_BASE_URL", "https://api.openai.com/v1") + "/chat/completions"
HEADERS = {"Content-Type": "application/json", "Authorization": f"Bearer {os.environ.get('OPENAI_API_KEY')}"}
PARAMETERS = {"type": "object", "properties": {"path": {"type": "string"}}}
TOOLS = [{"type": "function", "function": {"name": "read", "parameters": PARAMETERS}}]

messages = [{"role": "system", "content": "Answer from the files."}, {"role": "user", "content": sys.argv[1]}]
while True:
    body = json.dumps({"model": "gpt-4.1", "messages": messages, "tools": TOOLS}).encode()
    with urlopen(Request(URL, body, HEADERS)) as response:
        messages.append(reply := json.load(response)["choices"][0]["message"])
    if not reply.get("tool_calls"):
        break
    for call in reply["tool_calls"]:
        text = Path(json.loads(call["function"]["arguments"])["path"]).read_text()
        messages.append({"role": "tool", "tool_call_id": call["id"], "content": text})
print(reply["content"])
