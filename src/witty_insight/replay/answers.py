"""Responses of the replay's own: errors in each provider's shape, token counts and lists of models."""

import re
from collections.abc import Collection

from msgspec import Struct

from witty_insight.dialects import anthropic, bedrock_converse, cohere, dashscope, gemini, ollama
from witty_insight.model.exchange import Headers
from witty_insight.model.json_text import Json, dumps

_JSON = (("content-type", "application/json"),)
_COUNTS_TOKENS = re.compile(r"(?i)(?:count[-_]?tokens(?::rawPredict)?|input_tokens)$")
_MODELS = re.compile(r"/(?:models|api/tags)(?:/([^/]+))?$")
_BYTES_A_TOKEN = 4


class Answer(Struct, frozen=True):
    status: int | None
    """None for a call that got no response."""
    headers: Headers = ()
    body: bytes = b""
    """On a WebSocket, a message on each line."""
    is_cut: bool = False
    wait_seconds: float = 0
    body_seconds: float = 0


def refusal(dialect: str, message: str, *, is_socket: bool = False) -> Answer:
    """The status is 400, which no client retries."""
    message = f"witty-insight replay: {message}"
    error = {"type": "invalid_request_error", "message": message}
    shapes: dict[str, Json] = {
        anthropic.NAME: {"type": "error", "error": error},
        gemini.NAME: {"error": {"code": 400, "message": message, "status": "INVALID_ARGUMENT"}},
        bedrock_converse.NAME: {"message": message},
        cohere.NAME: {"message": message},
        dashscope.NAME: {"code": "InvalidParameter", "message": message},
        ollama.NAME: {"error": message},
    }
    body = shapes.get(dialect, {"error": error | {"param": None, "code": "not_recorded"}})
    headers = (*_JSON, ("x-should-retry", "false"), ("x-amzn-errortype", "ValidationException"))
    return Answer(
        400, headers, dumps(body | ({"type": "error", "status": 400} if is_socket else {})).encode()
    )


def count_of_tokens(method: str, path: str, size: int) -> Answer | None:
    """An estimate under each provider's name for it, since these requests are not recorded."""
    if method != "POST" or not _COUNTS_TOKENS.search(path):
        return None
    counts = dict.fromkeys(("input_tokens", "totalTokens", "inputTokens"), size // _BYTES_A_TOKEN + 1)
    return Answer(200, _JSON, dumps({"object": "response.input_tokens"} | counts).encode())


def other_answer(method: str, path: str, models: Collection[str]) -> Answer:
    """For what a model's server is asked besides calls."""
    found = _MODELS.search(path) if method == "GET" else None
    if not found:
        return Answer(
            404, _JSON, refusal("", f"{method} {path} is no model call, so it was not recorded").body
        )
    listed = [
        {"id": name, "name": name, "model": name, "display_name": name, "object": "model", "type": "model"}
        | {"created": 0, "created_at": "1970-01-01T00:00:00Z", "owned_by": "replay"}
        for name in ([found[1]] if found[1] else sorted(models))
    ]
    body = listed[0] if found[1] else {"object": "list", "data": listed, "models": listed, "has_more": False}
    return Answer(200, _JSON, dumps(body).encode())
