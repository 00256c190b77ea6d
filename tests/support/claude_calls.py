"""Turns of a dialogue on Anthropic's API, with the counts, headers and pauses that a test chooses."""

from msgspec.structs import replace

from tests.support.dialogue import SECOND


class Talk:
    def __init__(self, wire, model="claude-sonnet-4-5", headers=None, **body):
        self.wire, self.messages = wire, []
        self.body = {"model": model, "system": f"You are {wire.new_id('bot')}. " + "word " * 2000} | body
        self.headers = {"x-session-id": wire.new_id("session")} | (headers or {})

    def turn(self, fresh=10, read=0, written=0, *, hour=False, pause=0, headers=None, **reply):
        self.wire.now_ns += pause * SECOND
        self.messages.append({"role": "user", "content": f"What about {self.wire.new_id('berth')}?"})
        usage = {
            "input_tokens": fresh,
            "output_tokens": 10,
            "cache_read_input_tokens": read,
            "cache_creation_input_tokens": written,
            "cache_creation": {"ephemeral_1h_input_tokens": written * hour},
        }
        said = {
            "role": "assistant",
            "content": [{"type": "text", "text": f"{self.wire.new_id('It')} is free."}],
        }
        head = {
            "type": "message",
            "id": self.wire.new_id("msg"),
            "model": self.body["model"],
            "stop_reason": "end_turn",
        }
        exchange = self.wire.send(
            self.body | {"messages": self.messages},
            head | said | {"usage": usage} | reply,
            headers=self.headers,
            response_headers=tuple((headers or {}).items()),
        )
        self.wire.exchanges[-1] = replace(exchange, url="https://api.anthropic.com/v1/messages")
        self.messages.append(said)
        return self
