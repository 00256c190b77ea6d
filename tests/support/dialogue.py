"""Made-up agents that speak OpenAI chat, and the trajectories that a real store makes of their calls."""

import json
import tempfile
from contextlib import contextmanager
from itertools import count
from pathlib import Path

from witty_insight.model.exchange import Exchange, Process
from witty_insight.model.group import timestamp
from witty_insight.pipeline.ingest import Ingest
from witty_insight.query import open_store

SECOND = 10**9
START_NS = 1_780_000_000 * SECOND


class Wire:
    """Collects exchanges, one a second."""

    def __init__(self, name="a", start_ns=START_NS):
        self.exchanges = []
        self.now_ns = start_ns
        self._numbers = count(1)
        self._name = name

    def new_id(self, prefix):
        return f"{prefix}_{self._name}{next(self._numbers):020}"

    def send(
        self, request, response, *, path="/v1/chat/completions", status=200, headers=None, pid=None, **fields
    ):
        self.now_ns += SECOND
        exchange = Exchange(
            started_ns=self.now_ns,
            ended_ns=self.now_ns + SECOND // 2,
            method="POST",
            url=f"https://llm.test{path}",
            request_headers=tuple(({"user-agent": "OpenAI/Python 3.0"} | (headers or {})).items()),
            request_body=request if isinstance(request, bytes) else json.dumps(request).encode(),
            status=status,
            response_body=response if isinstance(response, bytes) else json.dumps(response).encode(),
            process=Process(pid=pid, started_ns=START_NS, command=("python3", "-u", "app/helper.py"))
            if pid
            else None,
            **fields,
        )
        self.exchanges.append(exchange)
        return exchange


class Agent:
    """Keeps a history as an agent would. Each method returns the agent, so that steps chain."""

    def __init__(self, wire, system="You read files.", tools=("read",), headers=None, pid=None, body=None):
        self.wire = wire
        self.system = system
        self.tools = tools
        self.history = []
        self.options = {"headers": headers, "pid": pid}
        self.body = body or {}
        self.model = "m-1"
        self._waiting = []

    def fork(self, **changes):
        other = Agent(self.wire, **({"system": self.system, "tools": self.tools, **self.options} | changes))
        other.history, other._waiting = json.loads(json.dumps(self.history)), list(self._waiting)
        return other

    def user(self, content):
        self.history.append({"role": "user", "content": content})
        return self

    def invent(self, content):
        self.history.append({"role": "assistant", "content": content})
        return self

    def result(self, *contents):
        for content in contents:
            self.history.append({"role": "tool", "tool_call_id": self._waiting.pop(0), "content": content})
        return self

    def request(self):
        system = [{"role": "system", "content": self.system}] if self.system else []
        tools = [{"type": "function", "function": {"name": name, "parameters": {}}} for name in self.tools]
        return {
            "model": self.model,
            "messages": system + self.history,
            **({"tools": tools} if tools else {}),
            **self.body,
        }

    def reply(self, text=None, *calls, ids=None, keep=True, usage=None, finish=None):
        """One call to the model, which answers with the text and the (name, arguments) tool calls."""
        message = {"role": "assistant", "content": text}
        ids = list(ids or (self.wire.new_id("call") for _ in calls))
        if calls:
            message["tool_calls"] = [
                {"id": id, "type": "function", "function": {"name": name, "arguments": json.dumps(arguments)}}
                for id, (name, arguments) in zip(ids, calls, strict=True)
            ]
        response = {
            "id": self.wire.new_id("chatcmpl"),
            "model": self.model,
            "choices": [
                {
                    "index": 0,
                    "message": message,
                    "finish_reason": finish or ("tool_calls" if calls else "stop"),
                }
            ],
            "usage": {"prompt_tokens": 100, "completion_tokens": 10} | (usage or {}),
        }
        self.wire.send(self.request(), response, **self.options)
        if keep:
            self.history.append(message)
            self._waiting = ids
        return self

    def read(self, path, content, **options):
        return self.reply(None, ("read", {"path": path}), **options).result(content)

    def stop(self, text="", closed_by="client"):
        """One call whose stream ends after this text, or before any response."""
        chunk = {"id": self.wire.new_id("chatcmpl"), "choices": [{"index": 0, "delta": {"content": text}}]}
        self.wire.send(
            self.request() | {"stream": True},
            f"data: {json.dumps(chunk)}\n\n".encode() if text else b"",
            status=200 if text else 0,
            response_headers=(("content-type", "text/event-stream"),) if text else (),
            closed_by=closed_by,
            **self.options,
        )
        return self

    def wait(self, seconds=20):
        self.wire.now_ns += seconds * SECOND
        return self

    def fail(self, status=429, message="Slow down"):
        self.wire.send(self.request(), {"error": {"message": message}}, status=status, **self.options)
        return self


def tokens(prompt, cached=None):
    return {"prompt_tokens": prompt, "prompt_tokens_details": {"cached_tokens": cached}}


@contextmanager
def stored(exchanges, exits=()):
    with tempfile.TemporaryDirectory() as folder:
        with Ingest(Path(folder) / "store.db") as ingest:
            ingest.add(exchanges)
            ingest.add(exits)
        with open_store(Path(folder) / "store.db") as store:
            yield store


def documents(*batches, kind="session"):
    """Stores each batch of exchanges and derives it, then exports everything."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "store.db"
        with Ingest(path) as ingest:
            for batch in batches:
                ingest.add(batch)
                ingest.derive()
        with open_store(path) as store:
            return export_all(store, kind)


def export_all(store, kind, version="1.6"):
    with store.exporting(kind, None, version) as exports:
        return [export.document for export in exports]


def outline(document):
    """A line for each step but the system prompts: `[thread] source: message tool()=result`."""
    lines = []
    for step in document["steps"]:
        extra = step["extra"]
        if extra.get("kind") == "system_prompt":
            continue
        found = step.get("observation", {}).get("results", [])
        words = [step["message"]] if step["message"] else []
        for call in step.get("tool_calls", []):
            own = [r.get("content", "") for r in found if r.get("source_call_id") == call["tool_call_id"]]
            words.append(f"{call['function_name']}()" + "".join(f"={content}" for content in own))
        words += [f"={result['content']}" for result in found if "source_call_id" not in result]
        thread = "" if extra["thread"] == "main" else f"[{extra['thread']}] "
        lines.append(f"{thread}{extra.get('kind', step['source'])}: {' '.join(words)}")
    return lines


def sessions(wire):
    return [outline(document) for document in documents(wire.exchanges)]


def har(exchanges):
    entries = [
        {
            "startedDateTime": timestamp(exchange.started_ns),
            "time": 500,
            "request": {
                "method": exchange.method,
                "url": exchange.url,
                "headers": [{"name": name, "value": value} for name, value in exchange.request_headers],
                "postData": {"text": exchange.request_body.decode()},
            },
            "response": {
                "status": exchange.status,
                "headers": [],
                "content": {"text": exchange.response_body.decode()},
            },
            "timings": {"send": 0, "wait": 200, "receive": 300},
        }
        for exchange in exchanges
    ]
    return {"log": {"version": "1.2", "entries": entries}}
