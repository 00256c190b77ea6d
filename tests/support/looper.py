"""An agent that asks the same thing again and again: looper.py URL MODEL CALLS [stubborn]"""

import json
import signal
import sys
import time
from urllib.request import Request, urlopen

url, model, calls, *stubborn = sys.argv[1:]
if stubborn:
    signal.signal(signal.SIGINT, lambda *_: print("interrupted", flush=True))
messages = [{"role": "user", "content": "Make the tests pass"}]
for _ in range(int(calls)):
    body = json.dumps({"model": model, "tools": [], "messages": messages}).encode()
    with urlopen(
        Request(f"{url}/v1/chat/completions", body, {"Content-Type": "application/json"})
    ) as response:
        message = json.load(response)["choices"][0]["message"]
    messages += [
        message,
        {"role": "tool", "tool_call_id": message["tool_calls"][0]["id"], "content": "$(touch x)"},
    ]
    time.sleep(0.2)
