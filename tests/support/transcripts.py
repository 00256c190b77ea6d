"""Writes one made-up story in the format of each agent's own files."""

import json
import sqlite3
import uuid
from contextlib import closing
from itertools import count

from tests.support.dialogue import SECOND, START_NS
from witty_insight.model.group import timestamp

FOLDER = "/home/user/tea"


class Writer:
    """Each method returns the writer, so that steps chain. A call has its number of prompt tokens for a name."""

    shell = "Bash"

    def __init__(self, home, name="a", start_ns=START_NS, folder=FOLDER):
        self.home, self.folder, self.now_ns = home, folder, start_ns
        self.session = str(uuid.uuid5(uuid.NAMESPACE_URL, name))
        self.records, self.parent, self.queries = [], None, []
        self._name, self._numbers = name, count()
        self.begin()

    def begin(self):
        pass

    def tick(self):
        self.now_ns += SECOND // 10
        return timestamp(self.now_ns)

    def new_id(self):
        return str(uuid.uuid5(uuid.NAMESPACE_URL, f"{self._name} {next(self._numbers)}"))

    def add(self, record):
        self.records.append(record)
        return self

    def rewind(self):
        """Takes the last query back."""
        self.parent = self.queries.pop()
        return self

    @property
    def text(self):
        return "".join(json.dumps(record, ensure_ascii=False) + "\n" for record in self.records)

    def save(self):
        self.path.parent.mkdir(parents=True, exist_ok=True)
        self.path.write_text(self.text, encoding="utf-8")
        return self


class Claude(Writer):
    name, agent_id = "claude-code", ""

    @property
    def path(self):
        own = self.home / ".claude/projects/-tea" / self.session
        return own / f"subagents/agent-{self.agent_id}.jsonl" if self.agent_id else own.with_suffix(".jsonl")

    def line(self, type, **fields):
        place = {
            "parentUuid": self.parent,
            "cwd": self.folder,
            "sessionId": self.session,
            "gitBranch": "oolong",
        }
        place |= {"agentId": self.agent_id, "isSidechain": True} if self.agent_id else {}
        self.parent = self.new_id()
        return self.add(
            place | {"type": type, "version": "2.1.0", "uuid": self.parent, "timestamp": self.tick()} | fields
        )

    def say(self, content, **fields):
        return self.line("user", message={"role": "user", "content": content}, **fields)

    def user(self, text):
        self.queries.append(self.parent)
        return self.say(text)

    def reply(self, tokens, text, *tools, id=None, stop="end_turn"):
        blocks = [{"type": "text", "text": text}]
        blocks += [
            {"type": "tool_use", "id": id, "name": self.shell, "input": {"command": what}}
            for id, what in tools
        ]
        for last, block in enumerate(blocks, 1 - len(blocks)):
            usage = {
                "input_tokens": tokens - 40,
                "cache_read_input_tokens": 40,
                "output_tokens": 1 if last else 10,
            }
            message = {
                "id": id or f"msg_{tokens}",
                "model": "claude-sonnet-4-6",
                "content": [block],
                "usage": usage,
            }
            self.line("assistant", message=message | {"stop_reason": None if last else stop})
        return self

    def result(self, id, text, **repeated):
        block = {"type": "tool_result", "tool_use_id": id, "content": text}
        return self.say([block], toolUseResult={"stdout": "only repeated"} | repeated)

    def subagent(self, id):
        other = Claude(self.home, id, self.now_ns)
        other.session, other.agent_id = self.session, id
        return other

    def fork(self, name):
        other = Claude(self.home, name, self.now_ns + SECOND)
        other.records, other.parent = (
            [one | {"sessionId": other.session} for one in self.records],
            self.parent,
        )
        return other


class Codex(Writer):
    name = "codex"

    @property
    def path(self):
        return self.home / f".codex/sessions/2026/05/28/rollout-{self.session}.jsonl"

    def line(self, kind, **payload):
        return self.add(
            {"timestamp": self.tick(), "ordinal": len(self.records), "type": kind, "payload": payload}
        )

    def begin(self):
        self.total = 0
        self.line(
            "session_meta", id=self.session, cwd=self.folder, cli_version="0.130.0", git={"branch": "oolong"}
        )

    def user(self, text):
        self.line("event_msg", type="task_started", turn_id=self.new_id()).line(
            "turn_context", model="gpt-5.5"
        )
        self.line("response_item", type="message", role="user", content="Something that the agent adds.")
        self.line("response_item", type="message", role="user", content=text)
        return self.line("event_msg", type="user_message", message=text)

    def reply(self, tokens, text, *tools):
        self.line("response_item", type="message", role="assistant", content=text)
        for id, what in tools:
            self.line(
                "response_item",
                type="function_call",
                call_id=id,
                name=self.shell,
                arguments=json.dumps({"command": what}),
            )
        self.total += tokens
        last = {"input_tokens": tokens, "cached_input_tokens": 40, "output_tokens": 10}
        info = {"total_token_usage": {"input_tokens": self.total}, "last_token_usage": last}
        return self.line("event_msg", type="token_count", info=info).line(
            "event_msg", type="token_count", info=info
        )

    def result(self, id, text):
        self.line("event_msg", type="exec_command_end", stdout="only repeated")
        return self.line("response_item", type="function_call_output", call_id=id, output=text)

    def rewind(self):
        return self.line("event_msg", type="thread_rolled_back", num_turns=1)

    def fork(self, name):
        other = Codex(self.home, name, self.now_ns + SECOND)
        other.records[0]["payload"]["forked_from_id"], other.total = self.session, self.total
        other.records += [one | {"timestamp": timestamp(other.now_ns)} for one in self.records]
        return other


class Gemini(Writer):
    name = "gemini-cli"

    @property
    def path(self):
        return self.home / f".gemini/tmp/tea/chats/session-{self.session}.jsonl"

    def begin(self):
        self.add({"sessionId": self.session, "projectHash": "0f", "startTime": self.tick(), "kind": "main"})

    def user(self, text):
        self.queries.append(id := self.new_id())
        return self.add({"id": id, "timestamp": self.tick(), "type": "user", "content": [{"text": text}]})

    def reply(self, tokens, text, *tools):
        counts = {"input": tokens, "output": 7, "thoughts": 3, "cached": 40, "total": tokens + 10}
        self.last = {"id": self.new_id(), "timestamp": self.tick(), "type": "gemini", "content": text}
        self.add(self.last | {"tokens": counts, "model": "gemini-2.5-pro"})
        calls = [{"id": id, "name": self.shell, "args": {"command": what}} for id, what in tools]
        self.last = self.records[-1] | {"toolCalls": calls}
        return self.add(self.last) if tools else self

    def result(self, id, text):
        result = {
            "result": [{"functionResponse": {"id": id, "response": {"output": text}}}],
            "resultDisplay": "only repeated",
        }
        self.last = self.last | {
            "toolCalls": [one | result if one["id"] == id else one for one in self.last["toolCalls"]]
        }
        return self.add(self.last)

    def rewind(self):
        return self.add({"$rewindTo": self.queries.pop()})

    def save(self):
        super().save()
        (self.path.parents[1] / ".project_root").write_text(self.folder)
        return self


class Qwen(Writer):
    name, line, agent_id = "qwen-code", Claude.line, ""

    @property
    def path(self):
        return self.home / f".qwen/projects/-tea/chats/{self.session}.jsonl"

    def user(self, text):
        self.queries.append(self.parent)
        return self.line("user", message={"role": "user", "parts": [{"text": text}]})

    def report(self, tokens, **event):
        event |= {
            "event.name": "qwen-code.api_response",
            "input_token_count": tokens,
            "output_token_count": 10,
        }
        return self.line(
            "system", subtype="ui_telemetry", systemPayload={"uiEvent": event | {"model": "qwen3-coder-plus"}}
        )

    def reply(self, tokens, text, *tools):
        parts = [
            {"text": text},
            *(
                {"functionCall": {"id": id, "name": self.shell, "args": {"command": what}}}
                for id, what in tools
            ),
        ]
        usage = {"promptTokenCount": tokens, "candidatesTokenCount": 10, "cachedContentTokenCount": 40}
        return self.report(tokens).line(
            "assistant", message={"role": "model", "parts": parts}, usageMetadata=usage
        )

    def result(self, id, text):
        message = {"role": "user", "parts": [{"functionResponse": {"id": id, "response": {"output": text}}}]}
        return self.line("tool_result", message=message, toolCallResult={"resultDisplay": "only repeated"})


class Pi(Writer):
    name = "pi"

    @property
    def path(self):
        return self.home / f".pi/agent/sessions/--tea--/{self.session}.jsonl"

    def begin(self):
        self.add({"type": "session", "id": self.session, "timestamp": self.tick(), "cwd": self.folder})

    def message(self, **message):
        before, self.parent = self.parent, self.new_id()[:8]
        return self.add(
            {
                "type": "message",
                "id": self.parent,
                "parentId": before,
                "timestamp": self.tick(),
                "message": message,
            }
        )

    def user(self, text):
        self.queries.append(self.parent)
        return self.message(role="user", content=text)

    def reply(self, tokens, text, *tools):
        calls = [
            {"type": "toolCall", "id": f"{id}|fc", "name": self.shell, "arguments": {"command": what}}
            for id, what in tools
        ]
        usage = {"input": tokens - 40, "cacheRead": 40, "output": 10}
        return self.message(
            role="assistant", content=[{"type": "text", "text": text}, *calls], model="gpt-5.5", usage=usage
        )

    def result(self, id, text):
        return self.message(
            role="toolResult", toolCallId=f"{id}|fc", content=text, details={"diff": "only repeated"}
        )


class Opencode(Writer):
    """Its records are the messages, each with its parts."""

    name = "opencode"

    @property
    def path(self):
        return self.home / ".local/share/opencode/opencode.db"

    def message(self, parts, **data):
        self.tick()
        return self.add((f"msg_{self.now_ns}", data | {"time": {"created": self.now_ns // 10**6}}, parts))

    def user(self, text):
        self.queries.append(len(self.records))
        return self.message([{"type": "text", "text": text}], role="user")

    def reply(self, tokens, text, *tools):
        calls = [
            {"type": "tool", "callID": id, "tool": self.shell, "state": {"input": {"command": what}}}
            for id, what in tools
        ]
        counts = {
            "total": tokens + 10,
            "input": tokens - 40,
            "output": 7,
            "reasoning": 3,
            "cache": {"read": 40},
        }
        return self.message(
            [{"type": "text", "text": text}, *calls], role="assistant", modelID="gpt-5.5", tokens=counts
        )

    def result(self, id, text):
        (part,) = (part for part in self.records[-1][2] if part.get("callID") == id)
        part["state"] |= {"status": "completed", "output": text, "metadata": {"output": "only repeated"}}
        return self

    def rewind(self):
        del self.records[self.queries.pop() :]
        return self

    def save(self):
        self.path.parent.mkdir(parents=True, exist_ok=True)
        with closing(sqlite3.connect(self.path)) as database, database:
            database.executescript("""
                PRAGMA journal_mode = WAL;
                CREATE TABLE IF NOT EXISTS session (
                    id PRIMARY KEY, parent_id, directory, title, version, revert, time_updated
                );
                CREATE TABLE IF NOT EXISTS message (id, session_id, time_created, time_updated, data);
                CREATE TABLE IF NOT EXISTS part (id, message_id, session_id, time_updated, data);
                CREATE TABLE IF NOT EXISTS credential AS SELECT 'a login of its own' AS value;
            """)
            (now,) = database.execute("SELECT strftime('%s') * 1000").fetchone()
            database.execute(
                "REPLACE INTO session VALUES (?, NULL, ?, 'Tea', '1.19.5', NULL, ?)",
                (self.session, self.folder, now),
            )
            for table in ("message", "part"):
                database.execute(f"DELETE FROM {table} WHERE session_id = ?", (self.session,))
            for id, data, parts in self.records:
                database.execute(
                    "INSERT INTO message VALUES (?, ?, ?, ?, ?)",
                    (id, self.session, id, now, json.dumps(data)),
                )
                rows = [
                    (f"prt_{id}_{at}", id, self.session, now, json.dumps(part))
                    for at, part in enumerate(parts)
                ]
                database.executemany("INSERT INTO part VALUES (?, ?, ?, ?, ?)", rows)
        return self


LINE_WRITERS = (Claude, Codex, Gemini, Qwen, Pi)
WRITERS = (*LINE_WRITERS, Opencode)


def first_turn(writer):
    writer.user("How much 龙井 is left?").reply(100, "Looking.", ("t1", "cat stock"), ("t2", "cat prices"))
    return writer.result("t2", "7 €").result("t1", "12 tins").reply(200, "12 tins.")


def outline(document, *kinds):
    """The queries and calls, with any system steps of these kinds."""
    return [
        (
            step["message"],
            step.get("metrics", {}).get("prompt_tokens"),
            *["abandoned"] * ("abandoned" in step["extra"]),
        )
        for step in document["steps"]
        if step["source"] != "system" or step["extra"]["kind"] in kinds
    ]


FIRST_TURN = [("How much 龙井 is left?", None), ("Looking.", 100), ("12 tins.", 200)]
