"""An agent with one endless dialogue: looping_agent.py PORT. Each line on stdin is a number of calls to make."""

import json
import os
import sys
import time
from http.client import HTTPSConnection

# The calls that only lengthen the session are paced, so that the recorder is not flooded.
PAUSE_SECONDS = 0.01

connection = HTTPSConnection("127.0.0.1", int(sys.argv[1]))
messages = [{"role": "user", "content": "Find the bug."}]
print(os.getpid(), flush=True)
for line in sys.stdin:
    for _ in range(int(line)):
        body = json.dumps({"model": "gpt-4.1", "messages": messages})
        connection.request("POST", "/v1/chat/completions", body, {"content-type": "application/json"})
        reply = json.load(connection.getresponse())["choices"][0]["message"]
        result = f"Line {len(messages)} is as it should be."
        messages += [reply, {"role": "tool", "tool_call_id": reply["tool_calls"][0]["id"], "content": result}]
        time.sleep(PAUSE_SECONDS)
    print("done", flush=True)
