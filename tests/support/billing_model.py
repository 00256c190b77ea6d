"""A scripted model that counts tokens and caches prompts by Anthropic's or OpenAI's rules, and keeps the bill."""

import json
import re
from itertools import count
from os.path import commonprefix

from witty_insight.demo.loopback import LoopbackResponse

SMALLEST, OPENAI_STEP = 1024, 128
# Dollars for a million tokens: plain, read from the cache, written to it, and generated.
RATES = {"claude-sonnet-4-5": (3, 0.3, 3.75, 15), "gpt-4.1": (2, 0.5, 2, 8)}


def tokens_of(value):
    """It is unlike the product's estimate, which goes by length."""
    if isinstance(value, dict):
        return [
            token
            for key, item in value.items()
            if key != "cache_control"
            for token in (key, *tokens_of(item))
        ]
    if isinstance(value, list):
        return [token for item in value for token in tokens_of(item)]
    return re.findall(r"[A-Za-z]{1,7}|\d{1,3}|[^\w\s]", str(value))


class BillingModel:
    """It reads each of the paths, and then answers."""

    def __init__(self, paths):
        self.usd = 0
        self._paths, self._cache, self._numbers = paths, [], count()

    def __call__(self, request):
        asked, number = json.loads(request.body), next(self._numbers)
        prompt = tokens_of([asked["tools"], asked.get("system", ""), asked["messages"]])
        is_anthropic = request.target.endswith("/messages")
        read, written = self._marked(asked, prompt) if is_anthropic else self._automatic(prompt)
        counts = len(prompt) - read - written, read, written, 20
        self.usd += (
            sum(amount * rate for amount, rate in zip(counts, RATES[asked["model"]], strict=True)) / 10**6
        )
        path = self._paths[number] if number < len(self._paths) else None
        reply = (_anthropic if is_anthropic else _openai)(f"{id(self)}{number:04}", path, *counts)
        return LoopbackResponse(
            [("Content-Type", "application/json")], json.dumps(reply | {"model": asked["model"]}).encode()
        )

    def _marked(self, asked, prompt):
        if "cache_control" not in asked["messages"][-1]["content"][-1] or len(prompt) < SMALLEST:
            return 0, 0
        read = max((len(entry) for entry in self._cache if prompt[: len(entry)] == entry), default=0)
        self._cache.append(prompt)
        return read, len(prompt) - read

    def _automatic(self, prompt):
        shared = max((len(commonprefix([entry, prompt])) for entry in self._cache), default=0)  # noqa: RUF071
        self._cache.append(prompt)
        return shared // OPENAI_STEP * OPENAI_STEP if shared >= SMALLEST else 0, 0


def _anthropic(id, path, plain, read, written, output):
    use = {"type": "tool_use", "id": f"toolu_{id}", "name": "read", "input": {"path": path}}
    usage = {"cache_read_input_tokens": read, "cache_creation_input_tokens": written}
    return {
        "id": f"msg_{id}",
        "type": "message",
        "role": "assistant",
        "content": [use if path else {"type": "text", "text": "Done."}],
        "stop_reason": "tool_use" if path else "end_turn",
        "usage": usage | {"input_tokens": plain, "output_tokens": output},
    }


def _openai(id, path, plain, read, _, output):
    function = {"name": "read", "arguments": json.dumps({"path": path})}
    calls = {"tool_calls": [{"id": f"call_{id}", "type": "function", "function": function}]}
    message = {"role": "assistant"} | (calls if path else {"content": "Done."})
    usage = {"prompt_tokens": plain + read, "completion_tokens": output}
    return {
        "id": f"chatcmpl-{id}",
        "object": "chat.completion",
        "choices": [{"index": 0, "message": message, "finish_reason": "tool_calls" if path else "stop"}],
        "usage": usage | {"prompt_tokens_details": {"cached_tokens": read}},
    }
