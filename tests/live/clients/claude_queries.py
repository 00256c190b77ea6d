"""Asks one Claude Code process several queries, each once the last is answered: QUERIES_AS_JSON COMMAND..."""

import json
import subprocess
import sys

queries, *command = sys.argv[1:]
command += ["--input-format", "stream-json", "--output-format", "stream-json", "--verbose"]
with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as claude:
    for query in json.loads(queries):
        message = {"type": "user", "message": {"role": "user", "content": query}}
        print(json.dumps(message), file=claude.stdin, flush=True)
        print(next(event["result"] for event in map(json.loads, claude.stdout) if event["type"] == "result"))
    claude.communicate()
sys.exit(claude.returncode)
